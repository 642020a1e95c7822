"""What blind and decision-directed loops need of a constellation: symmetry, moment and cells."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import eval_laguerre, factorial

from hwnleq.dsp.kernels import RASTER_LIMIT
from hwnleq.signals.constellation import Constellation

_MAX_ORDER = 32
_SYMMETRY_TOLERANCE = 0.15  # in minimum distances
_NOISE_DEVIATION = 0.2  # of one rail, in minimum distances: a few percent of symbol errors
_CELLS_PER_DISTANCE = 32
_MAX_CELLS = 2**8  # per rail


@dataclass(frozen=True, eq=False)
class Geometry:
    symmetry_order: int  # a rotation by 2 pi over it maps the points onto themselves
    moment_order: int  # the power of the symbols that has the clearest spectral line
    moment_phasor: complex  # of the mean of that power
    # The nearest point of each cell [I, Q] between +-RASTER_LIMIT. Empty for a square grid.
    raster: np.ndarray

    @property
    def period_rad(self) -> float:
        return 2 * np.pi / self.symmetry_order


@lru_cache(maxsize=8)
def get_geometry(constellation: Constellation) -> Geometry:
    """The result does not depend on the priors, so a run and its replay agree."""
    if constellation.levels:
        raster = np.empty((0, 0), np.complex64)
        return Geometry(2 * constellation.rails, 4, (-1) ** (constellation.rails - 1), raster)
    points, distance = constellation.complex_points, constellation.min_distance
    symmetry_order = _find_symmetry_order(points, distance)
    orders = np.arange(symmetry_order, _MAX_ORDER + 1, symmetry_order)[:, None]
    moments = np.mean(points**orders, axis=1)
    # E|x + n|^(2 M) for circular Gaussian noise n.
    noise_power = 2 * (_NOISE_DEVIATION * distance) ** 2
    laguerre = eval_laguerre(orders, -np.square(np.abs(points)) / noise_power)
    powers = np.mean(factorial(orders) * noise_power**orders * laguerre, axis=1)
    best = np.argmax(np.square(np.abs(moments)) / powers)
    phasor = complex(np.exp(1j * np.angle(moments[best])))
    return Geometry(symmetry_order, int(orders[best, 0]), phasor, _build_raster(constellation))


def raise_symbols(symbols: np.ndarray, order: int) -> np.ndarray:
    """Return `symbols` ** `order` by squaring, which is several times faster for complex values."""
    return symbols**order if order % 2 else raise_symbols(np.square(symbols), order // 2)


def count_slip_angles(constellation: Constellation | None) -> int:
    """Return how many phases a carrier recovery can lock to: 4, or more for PSK."""
    return max(4, get_geometry(constellation).symmetry_order if constellation else 0)


def _find_symmetry_order(points: np.ndarray, min_distance: float) -> int:
    outermost = points[np.argsort(-np.abs(points))[: 4 * _MAX_ORDER]]

    def is_symmetric(order: int) -> bool:
        rotated = outermost[:, None] * np.exp(2j * np.pi / order)
        return np.abs(rotated - points).min(axis=1).max() < _SYMMETRY_TOLERANCE * min_distance

    return next(filter(is_symmetric, range(min(_MAX_ORDER, len(points)), 0, -1)))


def _build_raster(constellation: Constellation) -> np.ndarray:
    count = round(2 * RASTER_LIMIT * _CELLS_PER_DISTANCE / constellation.min_distance)
    count = min(count, _MAX_CELLS)
    centers = RASTER_LIMIT * ((2 * np.arange(count) + 1) / count - 1)
    cells = np.stack(np.meshgrid(centers, centers, indexing="ij"), axis=-1).reshape(-1, 2)
    indices = constellation.decide_indices(cells[:, : constellation.rails])
    return constellation.complex_points[indices].astype(np.complex64).reshape(count, count)
