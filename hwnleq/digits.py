"""Canonical signed digit (CSD) form: the fewest signed powers of two that sum to an integer."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def to_signed_digits(value: int) -> list[tuple[int, int]]:
    """Return (shift, sign) of each non-zero digit: 7 = 8 - 1 has (0, -1) and (3, 1)."""
    digits, shift = [], 0
    while value:
        if value & 1:
            sign = 2 - (value & 3)
            digits.append((shift, sign))
            value -= sign
        value >>= 1
        shift += 1
    return digits


def count_signed_digits(values: ArrayLike) -> NDArray[np.uint8]:
    """Count the non-zero CSD digits of each value: n ^ 3n has one bit set for each."""
    magnitude = np.abs(values)
    return np.bitwise_count(magnitude ^ 3 * magnitude)
