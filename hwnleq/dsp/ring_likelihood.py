"""Blind acquisition of strongly shaped QAM, from the likelihood of the symbols' radii.

Its moments are those of Gaussian noise, so CMA and the fourth power have nothing to lock to. The
gaps between its inner rings remain.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import minimize
from scipy.special import ive

from hwnleq.link.waveform import mean_power
from hwnleq.signals.chunks import split_rows
from hwnleq.signals.constellation import Constellation

_MAX_CMA_KURTOSIS = 1.7  # uniform QAM has at most 1.4, and Gaussian noise 2
_NOISE_DEVIATION = 0.18  # of one rail, in minimum distances
_RADII = np.linspace(0, 4, 513)  # relative to the RMS
_OUTLIER_FRACTION = 0.1
_FITTED_SYMBOLS = 2**13
_TAP_SYMBOLS = 9
_POLARIZATION_COUNT = 96  # initial states, evenly spread over the Poincare sphere
_TIMING_COUNT = 4  # initial sampling phases
_REFINED_COUNT = 3
_MAX_ITERATIONS = 60
_REGULARIZATION = 0.05  # of the whitening, relative to the largest eigenvalue


def is_nearly_gaussian(constellation: Constellation) -> bool:
    powers, priors = np.abs(constellation.complex_points) ** 2, constellation.probabilities
    return bool(priors @ powers**2 > _MAX_CMA_KURTOSIS * (priors @ powers) ** 2)


@dataclass(frozen=True, eq=False)
class RingModel:
    """Functions of the radius of a noisy symbol, at `_RADII`."""

    rms: float  # of the noisy symbols, on the grid scale
    log_ratios: np.ndarray  # of the density to that of Gaussian noise with the same power
    weights: np.ndarray  # their `order`-th power is the mean of exp(-j `order` phase)

    @classmethod
    def create(cls, constellation: Constellation, order: int) -> Self:
        points, priors = constellation.complex_points, constellation.probabilities
        noise_power = 2 * (_NOISE_DEVIATION * constellation.min_distance) ** 2
        rms = float(np.sqrt(priors @ np.abs(points) ** 2 + noise_power))
        radii, rings, variance = _RADII[:, None], np.abs(points) / rms, noise_power / rms**2
        # The Fourier series in the phase of a Gaussian around each point.
        envelope = priors * np.exp(radii**2 - (radii - rings) ** 2 / variance) / variance
        ratios, moments = (
            envelope * ive(n, 2 * radii * rings / variance) @ np.exp(-1j * n * np.angle(points))
            for n in (0, order)
        )
        ratios = (1 - _OUTLIER_FRACTION) * ratios.real + _OUTLIER_FRACTION
        return cls(rms, np.log(ratios), (moments / ratios) ** (1 / order))

    def weight_symbols(self, symbols: np.ndarray) -> np.ndarray:
        """Return values whose `order`-th power has the clearest line at the carrier offset."""
        weights = self.weights[_index_radii(np.abs(symbols) / self.rms)]
        return weights * np.exp(1j * np.angle(symbols))

    def equalize_samples(self, samples: np.ndarray, sps: int, output_count: int) -> np.ndarray:
        """Return the symbols [symbols, output_count] of the most likely fixed filters."""
        length = _TAP_SYMBOLS * sps | 1
        padded = np.pad(samples, ((length // 2, length // 2), (0, 0)))
        windows = sliding_window_view(padded, length, axis=0)[::sps][: len(samples) // sps]
        inputs = windows[:_FITTED_SYMBOLS].reshape(-1, samples.shape[1] * length)
        states = _list_polarizations(samples.shape[1])
        delays = np.arange(_TIMING_COUNT if sps > 1 else 1) * sps / _TIMING_COUNT
        pulses = np.sinc(np.arange(length) - length // 2 - delays[:, None])
        # The second output starts orthogonal to the first.
        pairs = np.stack([states, states[:, ::-1].conj() * [-1, 1][: states.shape[1]]])
        starts = np.einsum("osc,dk->sdock", pairs[:output_count], pulses)
        starts = starts.reshape(-1, output_count, inputs.shape[1]).astype(np.complex64)
        scores = [self._score_outputs(inputs @ start.T) for start in starts]
        refined = (
            np.array([self._refine_taps(inputs, taps) for taps in starts[index]])
            for index in np.argsort(scores)[-_REFINED_COUNT:]
        )
        best = max(refined, key=lambda taps: self._score_outputs(inputs @ taps.T))
        blocks = (windows[rows].reshape(-1, inputs.shape[1]) for rows in split_rows(len(windows)))
        symbols = np.vstack([block @ best.T for block in blocks])
        return symbols * (self.rms / symbols.std(axis=0))

    def _score_outputs(self, outputs: np.ndarray) -> float:
        radii = np.abs(outputs)
        radii /= np.sqrt(np.square(radii).mean(axis=0))
        return float(self.log_ratios[_index_radii(radii)].mean())

    def _refine_taps(self, inputs: np.ndarray, taps: np.ndarray) -> np.ndarray:
        """Maximize the mean of `log_ratios`, in whitened coordinates."""
        eigenvalues, vectors = np.linalg.eigh(inputs.conj().T @ inputs / len(inputs))
        basis = vectors / np.sqrt(eigenvalues + _REGULARIZATION * eigenvalues[-1])
        whitened, slopes = inputs @ basis, np.gradient(self.log_ratios, _RADII)

        def compute_cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            outputs = whitened @ parameters.view(complex).astype(whitened.dtype)
            rms = mean_power(outputs) ** 0.5
            radii = np.abs(outputs) / rms + 1e-9
            slope = slopes[_index_radii(radii)]
            factors = (slope / radii - np.mean(slope * radii)) / (rms**2 * len(outputs))
            gradient = ((outputs * factors).conj().astype(whitened.dtype) @ whitened).conj()
            cost = -np.interp(radii, _RADII, self.log_ratios).mean()
            return cost, -gradient.astype(complex).view(float)

        start = np.linalg.solve(basis, taps).astype(complex)
        start, options = (start / np.linalg.norm(start)).view(float), {"maxiter": _MAX_ITERATIONS}
        result = minimize(compute_cost, start, jac=True, method="L-BFGS-B", options=options)
        return (basis @ result.x.view(complex)).astype(np.complex64)


def _index_radii(radii: np.ndarray) -> np.ndarray:
    return np.minimum(radii / _RADII[1] + 0.5, len(_RADII) - 1).astype(np.intp)


def _list_polarizations(channel_count: int) -> np.ndarray:
    """Return Jones vectors on a Fibonacci lattice of the Poincare sphere."""
    if channel_count == 1:
        return np.ones((1, 1))
    index = np.arange(_POLARIZATION_COUNT)
    fractions = (index + 0.5) / _POLARIZATION_COUNT
    return np.c_[fractions**0.5, (1 - fractions) ** 0.5 * np.exp(1j * np.pi * (3 - 5**0.5) * index)]
