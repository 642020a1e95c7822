"""Hard decisions and exact LLRs for any constellation in Gaussian noise."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hwnleq.signals.constellation import Constellation, Indices, find_best_scores

_CHUNK_SCORES = 2**15
# exp() of them is still a normal number.
_MIN_EXPONENTS: dict[type, float] = {np.float64: -700.0, np.float32: -80.0}


@dataclass(frozen=True)
class Demapper:
    """The score of point x for a symbol y is y . x - |x|^2 / 2 + noise_variance ln P(x).

    It is linear in y, and equals noise_variance ln P(x | y) up to a term that all points share.
    """

    constellation: Constellation
    noise_variance: float  # of one rail, on the grid scale

    @property
    def weights(self) -> NDArray[np.float64]:
        """[rails, size]"""
        return self.constellation.grid_points.T.astype(np.float64)

    @property
    def offsets(self) -> NDArray[np.float64]:
        """[size]"""
        probabilities = self.constellation.probabilities
        log_priors = np.log(probabilities / probabilities.max())
        return self.noise_variance * log_priors - np.square(self.weights).sum(axis=0) / 2

    def decide_indices(self, rails: NDArray) -> Indices:
        """Return the most probable points [symbols, channels] of rails on the grid scale."""
        constellation = self.constellation
        if not constellation.priors:
            return constellation.decide_indices(rails)
        if constellation.rails == 2 and constellation.has_independent_rails:
            levels = self.rail_demapper.decide_indices(rails)
            return levels[:, 0::2] * constellation.levels + levels[:, 1::2]
        vectors = rails.reshape(-1, constellation.rails)
        return find_best_scores(vectors, self.weights, self.offsets).reshape(len(rails), -1)

    def compute_llrs(self, rails: NDArray, dtype: type = np.float64) -> NDArray[np.float64]:
        """Return ln P(0 | y) / P(1 | y) for each bit: [symbols, channels, bits_per_symbol].

        Magnitudes saturate near 700, or near 80 with the much faster `dtype` float32.
        """
        constellation = self.constellation
        shape = (len(rails), -1, constellation.bits_per_symbol)
        if constellation.rails == 2 and constellation.is_separable:
            return self.rail_demapper.compute_llrs(rails, dtype).reshape(shape)
        vectors, ones = rails.reshape(-1, constellation.rails), constellation.label_bits
        weights, offsets = self.weights / self.noise_variance, self.offsets / self.noise_variance
        vectors, weights, offsets, members = (
            np.asarray(each, dtype)
            for each in (vectors, weights, offsets, np.hstack([1 - ones, ones]))
        )
        llrs, step = np.empty((len(vectors), ones.shape[1])), _CHUNK_SCORES // len(ones)
        for start in range(0, len(vectors), step):
            exponents = vectors[start : start + step] @ weights
            exponents += offsets
            exponents -= exponents.max(axis=1, keepdims=True)
            np.maximum(exponents, _MIN_EXPONENTS[dtype], out=exponents)
            sums = np.exp(exponents, out=exponents) @ members
            llrs[start : start + step] = np.subtract(*np.hsplit(np.log(sums), 2))
        return llrs.reshape(shape)

    @property
    def rail_demapper(self) -> Demapper:
        """The demapper of one rail of a constellation with independent rails."""
        return Demapper(self.constellation.rail_constellation, self.noise_variance)
