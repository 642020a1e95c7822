"""A constant matrix in parallel, with the fewest multiplications that its structure allows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from hwnleq.backends.rtl.adder_tree import Term, count_trailing_zeros, scale_terms, sum_terms
from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.multipliers import (
    DspAllocator,
    OperandPair,
    find_packing_shift,
)
from hwnleq.backends.rtl.shared_sums import share_partial_sums
from hwnleq.backends.rtl.signal import Signal, make_constant
from hwnleq.digits import to_signed_digits
from hwnleq.ir.ops import Ints

WeightRow = tuple[Signal, dict[int, int]]  # an input and its non-zero weights, by column
COMMON_SUM_WORDS = 3  # the common term of a complex output is registered, then enters two sums


def apply_matrix(
    module: Module, inputs: Sequence[Signal], weights: Ints, bias: Ints, allocator: DspAllocator
) -> list[Signal]:
    """inputs @ weights + bias. `allocator.steps` are relative to the non-zero weight count."""
    steps, width = allocator.steps, len(bias)
    rows: list[WeightRow] = [
        (x, {column: weight for column, weight in enumerate(row) if weight})
        for x, row in zip(inputs, weights.tolist(), strict=True)
        if any(row)
    ]
    steps["powers_of_two"] -= int(np.count_nonzero(weights)) - _count_products(rows).total()
    before = _count_products(rows).total()
    rows = _pre_add_rows(module, rows)
    steps["pre_added"] += _count_products(rows).total() - before
    steps["repeated"] += len(_count_products(rows)) - _count_products(rows).total()
    before = len(_count_products(rows))
    rows = _apply_three_multiply(module, rows, width, allocator)
    uses = _count_products(rows)
    steps["three_multiply"] += len(uses) - before

    products = allocator.build_products(module, uses)
    share_partial_sums(module, products, uses)
    terms: list[list[Term]] = [[] for _ in range(width + (width + 1) // 2)]
    for x, row in rows:
        for column, weight in row.items():
            odd = _get_odd_part(weight)
            factor = products[x, make_constant(odd)] if odd > 1 else [Term(x)]
            terms[column] += scale_terms(factor, weight // odd)
    common = [Term(sum_terms(module, each)) for each in terms[width:]]
    return [sum_terms(module, [*terms[k], common[k // 2]], bias[k]) for k in range(width)]


def _get_odd_part(weight: int) -> int:
    return abs(weight) >> count_trailing_zeros(weight)


def _count_products(rows: list[WeightRow]) -> Counter[OperandPair]:
    """The use count of each distinct product; signs and powers of two need no multiplier."""
    odd_parts = ((x, _get_odd_part(weight)) for x, row in rows for weight in row.values())
    return Counter((x, make_constant(odd)) for x, odd in odd_parts if odd > 1)


def _pre_add_rows(module: Module, rows: list[WeightRow]) -> list[WeightRow]:
    """Add inputs with equal or opposite weights first, as in a symmetric filter."""
    duplicates: dict[tuple[tuple[int, int], ...], list[Term]] = {}
    for x, row in rows:
        negated = tuple((column, -weight) for column, weight in row.items())
        if negated in duplicates:
            duplicates[negated].append(Term(x, sign=-1))
        else:
            duplicates.setdefault(tuple(row.items()), []).append(Term(x))
    return [(sum_terms(module, terms), dict(row)) for row, terms in duplicates.items()]


def _apply_three_multiply(
    module: Module, rows: list[WeightRow], width: int, allocator: DspAllocator
) -> list[WeightRow]:
    """Compute (a + jb)(c + jd) with three products where that is cheaper than four.

    It is (1 + j) c(a + b) - (c + d)b + j(d - c)a, and also (1 + j) d(a - b) + (c - d)a + j(c + d)b.
    Column `width` + k holds the common term of outputs 2k and 2k + 1.
    """
    extra: list[WeightRow] = []
    for real in range(0, width - 1, 2):
        imaginary = real + 1
        options, total_gain, sum_bits = [], 0.0, 0
        for pair in _find_complex_pairs(rows, real):
            x, row = pair[0]
            gain, shares_c = _estimate_three_multiply(
                module, x, row[real], row[imaginary], allocator
            )
            if gain > 0:
                options.append((shares_c, pair))
                total_gain += gain
                sum_bits = max(sum_bits, x.bits + abs(row[real]).bit_length())
        if total_gain <= COMMON_SUM_WORDS * sum_bits:
            continue
        for shares_c, ((a, a_row), (b, b_row)) in options:
            c, d = a_row.pop(real), a_row.pop(imaginary)
            del b_row[real], b_row[imaginary]
            if shares_c:
                a_row[imaginary], b_row[real], shared, sign = d - c, -c - d, c, 1
            else:
                a_row[real], b_row[imaginary], shared, sign = c - d, c + d, d, -1
            combined = sum_terms(module, [Term(a), Term(b, sign=sign)])
            extra.append((combined, {width + real // 2: shared}))
    return rows + extra


def _estimate_three_multiply(
    module: Module, x: Signal, c: int, d: int, allocator: DspAllocator
) -> tuple[float, bool]:
    """The LUTs saved on a product with c + jd, and whether the common term should take c."""
    if min(_get_odd_part(c), _get_odd_part(d)) == 1 or _get_odd_part(c) == _get_odd_part(d):
        return 0, True  # there are only two products
    estimate = partial(_estimate_product_luts, x, allocator=allocator)
    cost = x.bits + 2 + estimate(c + d) + estimate(c - d) + min(estimate(c), estimate(d))
    return 2 * _estimate_pair_luts(module, x, c, d, allocator) - cost, estimate(c) <= estimate(d)


def _find_complex_pairs(rows: list[WeightRow], real: int) -> Iterator[tuple[WeightRow, WeightRow]]:
    """Rows with weights (c, d) and (-d, c) in this column and the next, neither of them zero."""
    unpaired: dict[tuple[int, int], WeightRow] = {}
    for row in rows:
        if (c := row[1].get(real)) and (d := row[1].get(real + 1)):
            if (d, -c) in unpaired:
                yield unpaired.pop((d, -c)), row
            elif (-d, c) in unpaired:
                yield row, unpaired.pop((-d, c))
            else:
                unpaired[c, d] = row


def _estimate_product_luts(x: Signal, weight: int, allocator: DspAllocator) -> float:
    """The cost in LUTs of adding x * weight to a sum."""
    factor = make_constant(_get_odd_part(weight))
    return min(x.bits * len(to_signed_digits(weight)), x.bits + factor.bits + allocator.dsp_cost)


def _estimate_pair_luts(
    module: Module, x: Signal, c: int, d: int, allocator: DspAllocator
) -> float:
    separate_cost = sum(_estimate_product_luts(x, weight, allocator) for weight in (c, d))
    factors = [make_constant(_get_odd_part(weight)) for weight in (c, d)]
    if not find_packing_shift(module.library, x, *factors):
        return separate_cost
    return min(separate_cost, sum(x.bits + k.bits for k in factors) + allocator.dsp_cost)
