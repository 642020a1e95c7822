"""Splitting the symbols into training, validation and test sets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.signals.patterns import RUN_SYMBOLS, find_first_occurrences

SPLIT_QUANTILES = (0.6, 0.7)
FALLBACK_QUANTILES = (0.5, 0.75)  # where repeats would leave too little for validation
MIN_DISTINCT_SYMBOLS = (1000, 100, 500)  # distinct symbols for training, validation and test


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted symbol indices. If the pattern repeats, each set has several time ranges."""

    train: NDArray[np.int64]
    validation: NDArray[np.int64]
    test: NDArray[np.int64]


def split_symbols(target: NDArray, guard_symbols: int, excluded: NDArray | None = None) -> Split:
    """Split the sent rails 60/10/30 in time, with `guard_symbols` between parts and at both ends.

    Sent symbols that repeat are split by their index in the pattern, so that every copy of a
    segment falls in the same part. `excluded` is a mask of symbols, such as pilots, in no part.
    """
    origins: NDArray | None = find_first_occurrences(target)
    repeats = origins is not None
    margin = (guard_symbols + 1) // 2 + (RUN_SYMBOLS if repeats else 0)
    usable = np.ones(len(target), bool) if excluded is None else ~excluded
    usable[:guard_symbols] = usable[max(len(target) - guard_symbols, 0) :] = False
    if origins is None:
        origins = np.arange(len(target), dtype=np.int32)[:, None]
    candidates = [(origins, SPLIT_QUANTILES)]
    if repeats:
        origin_maps = (origins, _fold_origins(origins))
        candidates = [(o, q) for q in (SPLIT_QUANTILES, FALLBACK_QUANTILES) for o in origin_maps]

    def count_symbols(split: Split) -> list[int]:
        return [_count_distinct(origins[index, 0]) for index in vars(split).values()]

    splits = (_split_by_origin(*candidate, margin, usable) for candidate in candidates)
    best = max(splits, key=lambda split: min(np.divide(count_symbols(split), MIN_DISTINCT_SYMBOLS)))
    if (np.less(counts := count_symbols(best), MIN_DISTINCT_SYMBOLS)).any():
        distinct = _count_distinct(origins)
        raise InputError(_describe_shortage(len(target), distinct, counts, guard_symbols, repeats))
    return best


def split_unseen(
    target: NDArray, guard_symbols: int, excluded: NDArray, is_seen: NDArray | None
) -> Split:
    """Like `split_symbols`, with no test symbol in the mask `is_seen`, which trained a model."""
    split = split_symbols(target, guard_symbols, excluded)
    if is_seen is None or not is_seen[split.test].any():
        return split
    usable = ~excluded
    usable[:guard_symbols] = usable[len(target) - guard_symbols :] = False
    test = np.flatnonzero(usable & ~is_seen)[-len(split.test) :]
    is_other = np.ones(len(target), bool)
    is_other[test] = False
    others = np.flatnonzero(usable & _erode_mask(is_other, guard_symbols))
    train_count = round(len(others) * SPLIT_QUANTILES[0] / SPLIT_QUANTILES[1])
    split = Split(others[:train_count], others[train_count:], test)
    if np.less([*map(len, vars(split).values())], MIN_DISTINCT_SYMBOLS).any():
        raise InputError(
            f"Too few symbols: {len(test):,} of {len(target):,} differ from the run's training "
            "data. Record more symbols, or send another pattern."
        )
    return split


def _count_distinct(origins: NDArray) -> int:
    return int(np.count_nonzero(np.bincount(origins.ravel())))


def _fold_origins(origins: NDArray) -> NDArray:
    """Origins modulo the delay, where one rail is a delayed copy of another.

    A symbol belongs to a part only if all its rails do, which a long delay would never allow.
    """
    earliest = origins.min(axis=1)
    for _ in range(len(earliest).bit_length()):
        earliest = earliest[earliest]
    return earliest[origins]


def _split_by_origin(
    origins: NDArray, quantiles: tuple[float, float], margin: int, usable: NDArray
) -> Split:
    used = np.flatnonzero(np.bincount(origins[usable].ravel()))
    bounds = np.quantile(used, quantiles, overwrite_input=True) if len(used) else (0, 0)
    del used
    parts = np.add(origins > bounds[0], origins > bounds[1], dtype=np.int8)
    masks = (_erode_mask((parts == part).all(axis=1), margin) for part in range(3))
    return Split(*(np.flatnonzero(mask & usable) for mask in masks))


def _erode_mask(mask: NDArray[np.bool_], margin: int) -> NDArray[np.bool_]:
    """Return where `mask` is also true for `margin` symbols on both sides."""
    gap_counts = np.cumsum(np.pad(~mask, (margin + 1, margin)), dtype=np.int32)
    return gap_counts[2 * margin + 1 :] == gap_counts[: len(mask)]


def _describe_shortage(
    symbols: int, distinct: int, counts: list[int], guard: int, repeats: bool
) -> str:
    remaining = (
        "That leaves {:,} for training, {:,} for validation and {:,} for test, "
        "where at least {:,}, {:,} and {:,} are needed."
    ).format(*counts, *MIN_DISTINCT_SYMBOLS)
    min_symbols = 3000 + round(12 * (guard + 2 * RUN_SYMBOLS * repeats), -3)
    if repeats:
        return (
            f"The sent pattern repeats: only about {distinct:,} of its {symbols:,} symbols are "
            "distinct, and a network would learn them instead of the channel. Repeats of training "
            f"symbols are kept out of validation and test. {remaining} "
            f"Send at least {min_symbols:,} random symbols, different on every rail."
        )
    return (
        f"Too few symbols: the capture has {symbols:,}, and guard gaps take {guard:,} each. "
        f"{remaining} Record at least {min_symbols:,} symbols."
    )
