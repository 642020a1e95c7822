"""A constellation: points, bit labels and priors, and the map to the transmitter's scale.

On the grid scale level i of L lies at (2i + 1 - L) / L, so the decision cells end at +-1. Any
other point set is scaled likewise: its largest rail value plus half its minimum distance is 1.
"Rails" are real arrays [symbols, channels * rails] in the order ch0.I, ch0.Q, ch1.I, ch1.Q.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hwnleq.signals.priors import compute_entropy_bits, estimate_priors

Rails = NDArray[np.float32]
Indices = NDArray[np.int64]

MAX_LEVELS = 32
MAX_POINTS = MAX_LEVELS**2
DEFAULT_LABELING = "a Gray code per rail"
_CHUNK_SCORES = 2**18


def to_rails(array: NDArray) -> Rails:
    """[symbols, channels], complex or real, as rails. The scale is kept."""
    return view_as_rails(array).astype(np.float32)


def from_rails(array: NDArray, rails: int) -> NDArray:
    """Rails as [symbols, channels]: complex for two rails, real for one."""
    return array[:, 0::2] + 1j * array[:, 1::2] if rails == 2 else array


def view_as_rails(array: NDArray) -> NDArray:
    """Like `to_rails`, in the precision of `array`."""
    array = array.reshape(len(array), -1)
    if np.iscomplexobj(array):
        return np.ascontiguousarray(array).view(array.real.dtype)
    return array


def encode_gray(level: NDArray) -> NDArray:
    return level ^ (level >> 1)


def compute_min_distance(points: NDArray) -> float:
    """Return the smallest distance between two of the complex or real `points`."""
    distances = np.abs(points[:, None] - points)
    return float(distances[np.triu_indices(len(points), 1)].min())


def find_best_scores(vectors: NDArray, weights: NDArray, offsets: NDArray) -> Indices:
    """Return the argmax of `vectors @ weights + offsets` in each row, with bounded memory."""
    result, step = np.empty(len(vectors), np.int64), _CHUNK_SCORES // len(offsets)
    for start in range(0, len(vectors), step):
        scores = vectors[start : start + step] @ weights
        scores += offsets
        result[start : start + step] = scores.argmax(axis=1)
    return result


def _find_nearest(rails: NDArray, points: NDArray) -> Indices:
    vectors, points = rails.reshape(-1, points.shape[1]), points.astype(np.float64)
    indices = find_best_scores(vectors, points.T, -np.square(points).sum(axis=1) / 2)
    return indices.reshape(len(rails), rails.shape[1] // points.shape[1])


def _to_tuples(rows: NDArray | tuple) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(map(float, row)) for row in rows)


@dataclass(frozen=True)
class Constellation:
    """Square QAM or PAM with `levels` per rail, or any `points` with `levels` = 0.

    The index of a square point is i_level * levels + q_level, and its label is by default a Gray
    code per rail. Other points are in the order of their labels. Field names are stored keys.
    """

    levels: int
    rails: int
    # The transmitter's value of each level, per column of rails; with `points`, its values of -1
    # and 1. Empty: the grid scale itself.
    tx_levels: tuple[tuple[float, ...], ...] = ()
    points: tuple[tuple[float, ...], ...] = ()  # [size, rails] on the grid scale
    labels: tuple[int, ...] = ()  # of each point, where they differ from the default
    priors: tuple[float, ...] = ()  # of each point; empty if uniform
    pilots: tuple[tuple[float, ...], ...] = ()  # sent points that carry no data, like `points`
    labeling: str = DEFAULT_LABELING  # the origin of the labels, for the report

    def __post_init__(self) -> None:
        # JSON deserializes tuples as lists.
        for name in ("tx_levels", "points", "pilots"):
            object.__setattr__(self, name, _to_tuples(getattr(self, name)))
        object.__setattr__(self, "labels", tuple(map(int, self.labels)))
        object.__setattr__(self, "priors", tuple(map(float, self.priors)))
        if bool(self.levels) == bool(self.points):
            raise ValueError(f"Expected either levels or points, got levels={self.levels}")
        if {len(self.labels), len(self.priors)} - {0, self.size}:
            raise ValueError(f"Expected one label and one prior for each of {self.size} points")

    @classmethod
    def from_points(cls, points: NDArray, labels: NDArray | None = None) -> Self:
        """Create a constellation from complex or real `points` on the transmitter's scale.

        Without `labels`, the index of a point is its label.
        """
        labels = np.arange(len(points)) if labels is None else labels
        order = np.argsort(labels)
        rails = view_as_rails(points[order].astype(np.result_type(points, np.float64)))
        low, high = rails.min(axis=0), rails.max(axis=0)
        # A carrier rotates complex points about 0, unless they are unsigned DAC codes.
        center = (low + high) / 2 * (len(low) == 1 or low.min() >= 0)
        scale = np.abs(rails - center).max() + compute_min_distance(points) / 2
        return cls(
            levels=0,
            rails=len(center),
            tx_levels=_to_tuples(center[:, None] + [-scale, scale]),
            points=_to_tuples(((rails - center) / scale).round(7)),
            labels=tuple(labels[order]) if labels.max() >= len(points) else (),
            labeling="the order of the given points",
        )

    @property
    def size(self) -> int:
        return len(self.points) or self.levels**self.rails

    @property
    def bits_per_symbol(self) -> int:
        """The length of a label: 3 for PAM6."""
        return (self.size - 1).bit_length()

    @property
    def name(self) -> str:
        if self.rails == 1:
            name = f"PAM{self.size}"
        elif np.ptp(np.abs(self.complex_points)) < 0.01:
            name = {2: "BPSK", 4: "QPSK"}.get(self.size, f"{self.size}-PSK")
        elif self.points and math.isqrt(self.size) ** 2 == self.size:
            name = f"{self.size}-point QAM"
        else:
            name = f"{self.size}-QAM"
        return f"PS-{name}" if self.priors else name

    @property
    def has_slicer(self) -> bool:
        """Whether evenly spaced thresholds on each rail give the best decisions."""
        return bool(self.levels) and not self.priors

    @cached_property
    def is_separable(self) -> bool:
        """Whether each rail is an independent `rail_constellation` with a Gray code."""
        return not self.labels and self.has_independent_rails

    @cached_property
    def has_independent_rails(self) -> bool:
        """Whether the points are a square grid on which each rail can be decided alone."""
        if not self.levels or self.rails == 1 or not self.priors:
            return bool(self.levels)
        marginal = self.rail_constellation.probabilities
        return np.allclose(np.outer(marginal, marginal).ravel(), self.priors, rtol=1e-6, atol=0)

    @property
    def rail_constellation(self) -> Constellation:
        """The PAM on one rail of a square constellation."""
        priors = self.probabilities.reshape(self.levels, -1).sum(axis=1) if self.priors else ()
        return Constellation(self.levels, 1, priors=tuple(priors))

    @property
    def grid_levels(self) -> NDArray[np.float32]:
        return ((2 * np.arange(self.levels) + 1 - self.levels) / self.levels).astype(np.float32)

    @cached_property
    def grid_points(self) -> Rails:
        """[size, rails] on the grid scale."""
        if self.points:
            return np.array(self.points, np.float32)
        return self.grid_levels[self.indices_to_levels(np.arange(self.size)[:, None])]

    @property
    def complex_points(self) -> NDArray[np.complex128]:
        return from_rails(self.grid_points, self.rails)[:, 0].astype(np.complex128)

    @cached_property
    def min_distance(self) -> float:
        """The smallest distance between two points, on the grid scale."""
        return 2 / self.levels if self.levels else compute_min_distance(self.complex_points)

    @cached_property
    def point_labels(self) -> Indices:
        """The bit label of each point, as an integer."""
        indices = np.arange(self.size)
        if self.labels or self.points:
            return np.array(self.labels or indices)
        return encode_gray(indices // self.levels) * self.levels + encode_gray(
            indices % self.levels
        )

    @property
    def label_bits(self) -> Indices:
        """[size, bits_per_symbol], the most significant bit first."""
        return self.point_labels[:, None] >> np.arange(self.bits_per_symbol)[::-1] & 1

    def simplify_labels(self) -> Self:
        """Return a copy with the default labels, if they only reorder or invert the bits.

        BER and GMI are then the same, and faster to compute.
        """
        if not (self.levels and self.labels):
            return self
        default = replace(self, labels=())
        own, gray = (sorted((x.label_bits ^ x.label_bits[0]).T.tolist()) for x in (self, default))
        return default if own == gray else self

    @property
    def probabilities(self) -> NDArray[np.float64]:
        return np.array(self.priors) if self.priors else np.full(self.size, 1 / self.size)

    @property
    def entropy_bits(self) -> float:
        return compute_entropy_bits(self.probabilities)

    def fit_priors(self, target: NDArray) -> Self:
        """Return a copy with the priors of the sent rails `target`, if they are not uniform."""
        indices = self.decide_indices(target[~self.find_pilots(target)])
        counts = np.bincount(indices.ravel(), minlength=self.size)
        shape = (self.levels,) * self.rails if self.levels else (self.size,)
        priors = estimate_priors(counts.reshape(shape))
        return replace(self, priors=() if priors is None else tuple(priors.ravel()))

    def find_pilots(self, target: NDArray) -> NDArray[np.bool_]:
        """Return the mask of the rows of sent rails `target` that hold one of `pilots`."""
        if not self.pilots:
            return np.zeros(len(target), bool)
        return (_find_nearest(target, self._sent_points) >= self.size).any(axis=1)

    @property
    def _sent_points(self) -> Rails:
        return np.vstack([self.grid_points, *self.pilots], dtype=np.float32)

    def slice_levels(self, rails: NDArray) -> Indices:
        """The nearest level of each value on a square grid. A tie goes to the upper level."""
        return self._slice_signed(rails).astype(np.int64) + self.levels // 2

    def slice_to_grid(self, rails: NDArray) -> NDArray:
        """Return the nearest points as rails, in the float type of `rails`."""
        if self.points:
            vectors = rails.reshape(-1, self.rails)
            points = self.grid_points.astype(rails.dtype)
            return points[self.decide_indices(vectors)].reshape(rails.shape)
        values = self._slice_signed(rails)
        values += 0.5
        values /= self.levels // 2
        return values

    def _slice_signed(self, rails: NDArray) -> NDArray:
        """Return the level numbers minus `levels` / 2, without a temporary array."""
        if not self.levels:
            raise ValueError(f"{self.name} has no levels per rail")
        half = self.levels // 2
        cells = rails * half
        return np.floor(cells, out=cells).clip(-half, half - 1, out=cells)

    def decide_indices(self, rails: NDArray) -> Indices:
        """Rails on the grid scale to the indices [symbols, channels] of the nearest points.

        This ignores the priors; `hwnleq.signals.demapper.Demapper` decides with them.
        """
        if self.points:
            return _find_nearest(rails, self.grid_points)
        levels = self.slice_levels(rails)
        return levels[:, 0::2] * self.levels + levels[:, 1::2] if self.rails == 2 else levels

    def indices_to_levels(self, index: NDArray) -> Indices:
        """Square point indices [symbols, channels] to level indices in the layout of rails."""
        index = np.asarray(index, np.int64)
        if self.rails == 1:
            return index
        return np.stack(np.divmod(index, self.levels), axis=-1).reshape(len(index), -1)

    def to_tx(self, index: NDArray) -> NDArray:
        """Point indices [symbols, channels] to points on the scale of the sent symbols."""
        if self.points:
            points = np.array(self.points)[np.asarray(index, np.int64)]
            return self.to_tx_scale(points.reshape(len(index), -1))
        levels = self.indices_to_levels(index)
        table = self._get_level_table(levels.shape[1])
        return from_rails(table[np.arange(len(table)), levels], self.rails)

    def to_tx_scale(self, rails: NDArray) -> NDArray:
        """Rails on the grid scale to [symbols, channels] on the scale of the sent symbols."""
        low, high, peak = self._get_tx_range(rails.shape[1])
        low, high = low.astype(rails.dtype), high.astype(rails.dtype)
        return from_rails(low + (high - low) * (rails / (2 * peak) + 0.5), self.rails)

    def from_tx_scale(self, tx: NDArray) -> NDArray:
        """The inverse of `to_tx_scale`."""
        columns = view_as_rails(tx)
        low, high, peak = self._get_tx_range(columns.shape[1])
        return (columns - (high + low) / 2) * (2 * peak / (high - low))

    def from_tx(self, tx: NDArray) -> Rails:
        """Sent symbols [symbols, channels] to rails that lie exactly on points or pilots."""
        if self.points or self.pilots:
            points = self._sent_points
            return points[_find_nearest(self.from_tx_scale(tx), points)].reshape(len(tx), -1)
        columns = view_as_rails(tx)
        table = self._get_level_table(columns.shape[1])
        edges = (table[:, 1:] + table[:, :-1]) / 2
        rails = np.empty(columns.shape, np.float32)
        for rail, thresholds, column in zip(rails.T, edges, columns.T, strict=True):
            rail[:] = self.grid_levels[np.searchsorted(thresholds, column)]
        return rails

    def _get_level_table(self, columns: int) -> NDArray[np.float64]:
        default = self.grid_levels if self.levels else (-1, 1)
        table = np.array(self.tx_levels or [default], np.float64)
        return np.resize(table, (columns, table.shape[1]))

    def _get_tx_range(self, columns: int) -> tuple[NDArray, NDArray, float]:
        """Return each column's sent values at -peak and +peak of the grid scale, and the peak."""
        low, high = self._get_level_table(columns).T[[0, -1]]
        return low, high, 1 - 1 / self.levels if self.levels else 1
