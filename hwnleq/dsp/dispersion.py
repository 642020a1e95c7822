"""Measuring dispersion on any roll-off. Values are beta2 L in symbols squared.

Dispersion spreads each symbol over its neighbors, and so makes the signal Gaussian. The fourth
moment of the power therefore has a narrow minimum where the dispersion is compensated.
"""

from collections.abc import Iterable

import numpy as np
from scipy import fft

from hwnleq.dsp.arrays import interpolate_peak
from hwnleq.dsp.receiver_state import compute_spread
from hwnleq.link.fiber import dispersion_response

_SYMBOLS = 2**14
_STEP_SYMBOLS = 1.5  # of spread; the minimum is about twice as wide
_RANGE_SYMBOLS = 48
_RANGE_FRACTION = 0.06  # standard fibers differ by this much
_MIN_DIP_DEPTH = 0.04


def find_dispersion(samples: np.ndarray, guesses: Iterable[float]) -> float | None:
    """Search near each of `guesses`, at two samples per symbol. None if no minimum is distinct."""
    middle = max(0, len(samples) // 2 - _SYMBOLS)
    count = fft.prev_fast_len(min(len(samples), 2 * _SYMBOLS))
    spectrum = fft.fft(samples[middle : middle + count].T.astype(np.complex64, order="C"))
    depth, dispersion = max(_find_minimum(spectrum, guess) for guess in guesses)
    return dispersion if depth > _MIN_DIP_DEPTH else None


def _find_minimum(spectrum: np.ndarray, guess: float) -> tuple[float, float]:
    frequency = fft.fftfreq(spectrum.shape[1], 1 / 2)
    step = _STEP_SYMBOLS / (2 * np.pi)
    radius = int((_RANGE_SYMBOLS + _RANGE_FRACTION * compute_spread(guess)) / _STEP_SYMBOLS)
    first = guess - radius * step
    spectrum = spectrum * dispersion_response(frequency, -first)
    advance = dispersion_response(frequency, -step)
    moments = np.empty(2 * radius + 1)
    for trial in range(len(moments)):
        squares = np.square(fft.ifft(spectrum).view(np.float32)).sum(axis=0)
        power = squares[::2] + squares[1::2]
        moments[trial] = power @ power * len(power) / (power.sum() ** 2 or 1)
        spectrum *= advance
    best = 1 + int(np.argmin(moments[1:-1]))
    vertex = interpolate_peak(*-moments[best - 1 : best + 2])
    depth = 1 - moments[best] / (np.median(moments) or 1)
    return float(depth), float(first + (best + vertex) * step)
