"""Index sets (m, n) of perturbation triplets."""

from itertools import product


def list_square_triplets(size: int) -> list[tuple[int, int]]:
    """(m, n) row by row."""
    offsets = range(-(size // 2), size // 2 + 1)
    return list(product(offsets, offsets))


def list_nearest_triplets(k: int) -> list[tuple[int, int]]:
    """The (m, n) with |m| + |n| <= k and |m n| < k."""
    return [
        (m, n)
        for m, n in list_square_triplets(2 * k + 1)
        if abs(m) + abs(n) <= k and abs(m * n) < k
    ]
