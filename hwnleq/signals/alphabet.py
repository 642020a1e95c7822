"""Finding the distinct values of sent symbols: levels per rail, points, and pilots among them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hwnleq.signals.constellation import MAX_LEVELS, MAX_POINTS, view_as_rails

HEAD_SYMBOLS = 2**16
TX_LEVEL_TOLERANCE = 0.04  # tighter than any received symbols, to distinguish tx from rx
_MAX_PILOT_POINTS = 64
_CELLS_PER_PEAK = 2**12  # values in adjacent cells are one point
_MIN_MEAN_COUNT = 3
_RARE_FRACTION = 0.25  # of a typical point's count
_MIN_PILOT_COUNT = 16
_PILOT_FRACTIONS = (1.5e-3, 0.2)  # of the symbols
_GAP_COUNT = 6  # at the highest pilot fraction, as many gap lengths cover 74% of random gaps
_MIN_GAP_COVERAGE = 0.9


@dataclass(frozen=True, eq=False)
class Alphabet:
    """The symbols of one channel are `points[indices]`."""

    points: NDArray
    indices: NDArray[np.intp]

    @property
    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.indices)

    def find_pilot_points(self) -> NDArray[np.bool_]:
        """Return the mask of the points that carry no data: pilots, a preamble or padding.

        They occur in blocks or at regular positions, where data points occur at random.
        """
        counts, scaled = self.counts, self.points / np.abs(self.points).max()
        is_pilot = np.zeros(len(counts), bool)
        # The points of a QPSK pilot are tested together: they share their fourth power.
        powers = scaled.astype(complex) ** 4 / np.maximum(np.abs(scaled), 1e-9) ** 3
        groups = (np.abs(powers[:, None] - powers) < 4e-3).argmax(axis=1)
        low, high = np.multiply(_PILOT_FRACTIONS, len(self.indices))
        for group in np.unique(groups):
            members, min_count = groups == group, max(low, _MIN_PILOT_COUNT)
            if (min_count if self.points[group] else 0) <= counts[members].sum() <= high:
                is_pilot |= members & self._is_regular(members)
        # A preamble may have any points, if they are much rarer than uniform data points.
        typical = np.median(counts[self.indices])
        is_rare = ~is_pilot & (counts < _RARE_FRACTION * typical)
        if is_rare.any() and (np.abs(np.log2(counts[~is_rare & ~is_pilot] / typical)) < 1).all():
            is_pilot |= is_rare & self._is_regular(is_rare | is_pilot)
        return is_pilot

    def _is_regular(self, members: NDArray[np.bool_]) -> bool:
        """Whether the symbols on the points `members` have only a few distinct gaps."""
        gaps = np.diff(np.flatnonzero(members[self.indices]))
        covered = np.sort(np.bincount(gaps))[-_GAP_COUNT:].sum()
        return bool(covered >= _MIN_GAP_COVERAGE * len(gaps))


def find_alphabet(values: NDArray) -> Alphabet | None:
    """Return the alphabet of a complex or real vector, or None if it has too many values."""
    limit = MAX_POINTS + _MAX_PILOT_POINTS if np.iscomplexobj(values) else MAX_LEVELS
    limit = min(limit, len(values) // _MIN_MEAN_COUNT)
    if len(values) > HEAD_SYMBOLS and find_alphabet(values[:HEAD_SYMBOLS]) is None:
        return None
    cell = float(np.abs(values).max()) / _CELLS_PER_PEAK or 1.0
    codes = np.rint(values.real / cell).astype(np.int64) * 4 * _CELLS_PER_PEAK
    codes += np.rint(values.imag / cell).astype(np.int64)
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    if len(first) > 2 * limit:
        return None
    points = values[first].astype(np.result_type(values, np.float64))
    roots = (np.abs(points[:, None] - points) < 2 * cell).argmax(axis=1)
    roots, merged = np.unique(roots, return_inverse=True)
    return Alphabet(points[roots], merged[inverse]) if len(roots) <= limit else None


def find_levels(column: NDArray, tolerance: float) -> NDArray[np.float64] | None:
    """The medians of the tight clusters in `column`, or None if its values are spread out."""
    ordered = np.sort(column).astype(np.float64)
    span = ordered[-1] - ordered[0]
    starts = np.r_[0, np.flatnonzero(np.diff(ordered) > span / (2 * MAX_LEVELS)) + 1]
    ends = np.r_[starts[1:], len(ordered)]
    levels = ordered[(starts + ends) // 2]
    spacing = np.diff(levels).min() if len(levels) > 1 else 0.0
    max_width = (ordered[ends - 1] - ordered[starts]).max()
    return levels if max_width <= 2 * tolerance * spacing else None


def detect_alphabet_size(values: NDArray) -> int | None:
    """M, if `values` are symbol indices from 0 to M - 1 or from 1 to M, with M a power of two."""
    if np.iscomplexobj(values) or values.min() not in (0, 1) or values.max() > MAX_POINTS:
        return None
    indices = values.astype(np.int64)
    counts = np.bincount(indices.ravel())[indices.min() :]
    size = len(counts)
    if (indices != values).any() or size & (size - 1):
        return None
    # ADC codes are integers too, but a waveform rarely reaches the ends of their range.
    return size if min(counts[:2].min(), counts[-2:].min()) * size * 4 > values.size else None


def has_discrete_levels(values: NDArray) -> bool:
    """Whether `values` look like sent symbols or their indices, and not like a waveform."""
    head = values[:HEAD_SYMBOLS]
    if not np.isfinite(head).all():
        return False
    levels = (find_levels(column, TX_LEVEL_TOLERANCE) for column in view_as_rails(head).T)
    if detect_alphabet_size(head) is not None or all(each is not None for each in levels):
        return True
    return np.iscomplexobj(head) and find_alphabet(head.ravel()) is not None
