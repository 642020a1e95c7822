"""Estimating the priors of probabilistically shaped symbols."""

import numpy as np
from numpy.typing import NDArray

# Below this divergence, decisions with the priors lower the BER by less than 1%.
MIN_DIVERGENCE_BITS = 0.01
_MIN_SIGMAS = 6.0
_PSEUDOCOUNT = 0.5  # keeps a point that never occurred possible


def compute_entropy_bits(probabilities: NDArray) -> float:
    positive = probabilities[probabilities > 0]
    return float(-positive @ np.log2(positive))


def estimate_priors(counts: NDArray) -> NDArray[np.float64] | None:
    """Return the probabilities behind `counts`, or None if they are consistent with uniform ones.

    For `counts` [I level, Q level], the rails share one distribution unless the data rule it out.
    """
    if not _is_different(counts, np.full(counts.shape, 1 / counts.size)):
        return None
    if counts.ndim == 2:
        marginal = _normalize_counts(counts.sum(axis=0) + counts.sum(axis=1))
        if not _is_different(counts, product := np.outer(marginal, marginal)):
            return product
    return _normalize_counts(counts)


def _normalize_counts(counts: NDArray) -> NDArray[np.float64]:
    return (counts + _PSEUDOCOUNT) / (counts + _PSEUDOCOUNT).sum()


def _is_different(counts: NDArray, probabilities: NDArray) -> bool:
    """A G-test, which also requires a divergence of MIN_DIVERGENCE_BITS."""
    total, seen = counts.sum(), counts > 0
    excess = 2 * counts[seen] @ np.log(counts[seen] / (total * probabilities[seen])) - counts.size
    min_excess = 2 * total * MIN_DIVERGENCE_BITS * np.log(2)
    return bool(excess > max(min_excess, _MIN_SIGMAS * (2 * counts.size) ** 0.5))
