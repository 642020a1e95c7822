"""Exact arithmetic on quantization steps. Every float is an odd integer times a power of two."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Reals = NDArray[np.float64]

# A factor with more significant bits is a trained float, not a fixed-point number.
SHORT_BITS = 16


def _split_odd_factor(values: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """|values| = odd x 2**power; zero has an odd part of 0."""
    fraction, exponent = np.frexp(np.abs(np.asarray(values, np.float64)))
    whole = np.ldexp(fraction, 53).astype(np.int64)
    lowest = np.maximum(whole & -whole, 1)
    return whole // lowest, exponent - 54 + np.frexp(lowest)[1]


def find_common_step(values: ArrayLike, axis: int | None = None) -> Reals:
    """The greatest number of which all are whole multiples; 0 if all are zero."""
    odd, power = _split_odd_factor(values)
    least = np.where(odd == 0, 900, power).min(axis)
    return np.ldexp(np.gcd.reduce(odd, axis).astype(np.float64), least)


def is_short(values: ArrayLike) -> bool:
    return bool((_split_odd_factor(values)[0] < 2**SHORT_BITS).all())


def is_power_of_two(values: ArrayLike) -> bool:
    """Of either sign; zero counts too."""
    return bool((_split_odd_factor(values)[0] <= 1).all())


def is_whole(values: ArrayLike) -> bool:
    return bool((np.rint(values) == values).all())


def get_frac_bits(step: ArrayLike) -> int:
    """Where the binary point lies for the finest of these steps; 0 if they have none."""
    finest = find_common_step(step)
    return (
        1 - int(np.frexp(finest)[1]) if finest and is_short(step) and is_power_of_two(finest) else 0
    )


def round_float32(values: ArrayLike) -> Reals:
    """Rounded to float32, in which a model keeps its scales. Short factors stay as they are."""
    return np.asarray(values).astype(np.float32).astype(np.float64)


def is_nearly_whole(values: Reals) -> NDArray[np.bool_]:
    """Integer up to float32 rounding, like a bias divided by a step that is not a power of two."""
    return np.abs(values - np.rint(values)) <= np.abs(values) * 2.0**-22


def find_unique_rows(*columns: NDArray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The index and inverse of np.unique over the rows of `columns`, which may differ in dtype."""
    order = np.lexsort(columns[::-1])
    ranked = [column[order] for column in columns]
    starts = np.r_[True, np.any([item[1:] != item[:-1] for item in ranked], axis=0)]
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(starts) - 1
    return order[starts], inverse
