"""Decisions on the points at which a link delivers its symbols.

A nonlinearity moves these off the constellation. A blind loop that aimed at the constellation
itself would settle at another gain and phase than the equalizer was trained for.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from hwnleq.dsp.carrier import nearest
from hwnleq.dsp.geometry import get_geometry
from hwnleq.link.waveform import mean_power
from hwnleq.signals.constellation import Constellation

_CELLS_PER_LEVEL = 32
_ROTATION_COUNT = 61
_PRIOR_COUNT = 4  # keeps the centroid of a rare point near that point
_MAX_FITTED_SYMBOLS = 2**17
_MAX_SYMBOL_ERROR = 8.0  # limits the weight of an impulse


@dataclass(frozen=True, eq=False)
class Centroids:
    """The mean output for each constellation point. Arrays of rails are on the grid scale."""

    constellation: Constellation
    points: np.ndarray  # [constellation.size, constellation.rails]
    nearest_index: np.ndarray  # for each cell of a raster from -1 to 1 on every rail
    cell_variance: float  # the mean squared decision error of unlocked samples

    @classmethod
    def fit(cls, rails: np.ndarray, target: np.ndarray, constellation: Constellation) -> Centroids:
        """Average `rails` by the sent point in `target`, over all channels."""
        rail_count, grid_points = constellation.rails, constellation.grid_points
        step = len(rails) // _MAX_FITTED_SYMBOLS + 1
        is_data = ~constellation.find_pilots(target[::step])
        rails, target = rails[::step][is_data], target[::step][is_data]
        index = constellation.decide_indices(target).ravel()
        sums = _PRIOR_COUNT * grid_points.astype(np.float64)
        np.add.at(sums, index, rails.reshape(-1, rail_count))
        points = sums / (np.bincount(index, minlength=len(sums)) + _PRIOR_COUNT)[:, None]
        cell_count = _CELLS_PER_LEVEL * round(len(points) ** (1 / rail_count))
        centers = (np.arange(cell_count) + 0.5) * 2 / cell_count - 1
        raster = np.stack(np.meshgrid(*[centers] * rail_count, indexing="ij"), axis=-1)
        nearest_index, variance = KDTree(points).query(raster)[1], _compute_variance(constellation)
        return cls(constellation, points.astype(np.float32), nearest_index, variance)

    def slice_rails(self, rails: np.ndarray) -> np.ndarray:
        """Return the nearest centroids as rails."""
        return self.points[self._find_nearest(rails)].reshape(rails.shape)

    def decide_sent(self, rails: np.ndarray) -> np.ndarray:
        """Return the constellation points of the nearest centroids as rails."""
        return self.constellation.grid_points[self._find_nearest(rails)].reshape(rails.shape)

    def compute_errors(self, rails: np.ndarray) -> np.ndarray:
        """Return the decision error [symbols, channels]: squared distance over `cell_variance`."""
        errors = np.square(rails - self.slice_rails(rails))
        if self.constellation.rails == 2:
            errors = errors[:, 0::2] + errors[:, 1::2]
        return np.minimum(errors / np.float32(self.cell_variance), _MAX_SYMBOL_ERROR)

    def _find_nearest(self, rails: np.ndarray) -> np.ndarray:
        cell_count = len(self.nearest_index)
        cells = ((rails + 1) * (cell_count / 2)).clip(0, cell_count - 1).astype(np.int32)
        return self.nearest_index[tuple(cells.reshape(-1, self.constellation.rails).T)]


def _compute_variance(constellation: Constellation) -> float:
    """Unlocked samples fill the cells of a grid. Those of PSK stay on its circle, and rotate."""
    points = constellation.complex_points
    if constellation.levels or constellation.rails == 1:
        spacing = np.ptp(points.real) / ((constellation.levels or len(points)) - 1)
        return float(spacing**2 / 12 * constellation.rails)
    angles = np.linspace(0, get_geometry(constellation).period_rad, _ROTATION_COUNT, endpoint=False)
    rotated = np.outer(points, np.exp(1j * angles))
    return mean_power(rotated - nearest(rotated, constellation))
