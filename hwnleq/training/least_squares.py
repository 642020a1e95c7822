"""Least squares from accumulated second moments, real or complex."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

RIDGE = 1e-4  # relative to each term's energy; regularizes the fit on short captures


def accumulate_moments(blocks: Iterable[Tensor]) -> Tensor:
    """Return the Gram matrix of the columns of `blocks`, summed in double precision."""
    products = (block.mH @ block for block in blocks)
    first = next(products)
    return sum(products, first.to(torch.promote_types(first.dtype, torch.float64)))


def solve_ridge(moments: Tensor, term_count: int) -> Tensor:
    """Return the weights that predict the remaining columns from the first `term_count`."""
    gram = moments[:term_count, :term_count]
    ridge = (RIDGE * gram.diagonal().real).clamp(min=1e-12)  # a term can be all zeros
    return torch.linalg.solve(gram + ridge.diag(), moments[:term_count, term_count:])


def rank_terms(moments: Tensor, count: int, row_count: int) -> tuple[list[int], int]:
    """Rank `count` terms by orthogonal least squares, starting with term 0.

    The last column is the target. Each step selects the term that lowers the residual most.
    Also returns how many leading terms minimize the Bayesian information criterion.
    """
    residual = moments + (RIDGE * moments.diagonal().real).clamp(min=1e-12).diag()
    ranking: list[int] = []
    criteria = []
    for _ in range(count):
        gains = residual[:-1, -1].abs().square() / residual.diagonal().real[:-1]
        gains[ranking] = -1
        ranking.append(term := int(gains.argmax()) if ranking else 0)
        residual = residual - residual[:, term].outer(residual[term] / residual[term, term])
        error = float(residual[-1, -1].real)
        criteria.append(row_count * math.log(error) + len(ranking) * math.log(row_count))
    return ranking, criteria.index(min(criteria)) + 1
