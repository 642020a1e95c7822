"""The blocks between the oscilloscope and the equalizer. Arrays are [samples, channels].

Frequencies and rates may be in any one unit: Hz, or multiples of the symbol rate.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import fft, signal

from hwnleq.dsp.carrier import shift_frequency
from hwnleq.link.fiber import dispersion_response
from hwnleq.link.waveform import interpolate, mean_power, root_raised_cosine
from hwnleq.signals.chunks import split_rows

type _Response = Callable[[np.ndarray], np.ndarray]  # frequency to complex gain

_SPECTRUM_BINS = 1024
_SPECTRUM_SAMPLES = 2**18


def normalize(samples: np.ndarray) -> np.ndarray:
    """Remove each channel's mean, and scale all alike to a mean power of 1."""
    double = np.result_type(samples, np.float64)
    mean = np.array([column.mean(dtype=double) for column in samples.T])
    chunks = list(split_rows(len(samples)))
    # Single precision holds any scale after the division by the peak.
    peak = max(float(np.abs(samples[rows] * 1.0).max()) for rows in chunks)
    result = np.empty(samples.shape, np.complex64 if double.kind == "c" else np.float32)
    for rows in chunks:
        for column, output, column_mean in zip(samples[rows].T, result[rows].T, mean, strict=True):
            output[:] = (column - column_mean) * (1 / peak)
    result *= np.float32(mean_power(result) ** -0.5)
    return result


def gsop(samples: np.ndarray, *, overwrite: bool = False) -> np.ndarray:
    """Gram-Schmidt orthogonalization: make Q orthogonal to I and as strong, in each channel."""
    result = samples if overwrite else samples.copy(order="K")
    for column in result.T:
        power = mean_power(column.real)
        if power > 0:
            projection = np.mean(column.real * column.imag) / power
            for rows in split_rows(len(column)):
                column.imag[rows] -= projection * column.real[rows]
            column.imag *= (power / (mean_power(column.imag) or power)) ** 0.5
    return result


def deskew(samples: np.ndarray, ahead: np.ndarray, *, overwrite: bool = False) -> np.ndarray:
    """Delay the Q rail of each channel by the samples that it is `ahead` of the I rail."""
    result = samples if overwrite else samples.copy(order="K")
    for column, delay in zip(result.T, ahead, strict=True):
        quadrature = column.imag[:, None].copy()
        for rows in split_rows(len(column)):
            positions = np.arange(rows.start, rows.stop) - delay
            column.imag[rows] = interpolate(quadrature, positions)[:, 0]
    return result


def downconvert(samples: np.ndarray, carrier: float, sample_rate: float) -> np.ndarray:
    """Move `carrier` to 0. Real samples first lose their negative frequencies."""
    if np.iscomplexobj(samples):
        result = samples.copy(order="K")
    else:
        result = _filter_padded(samples, lambda f: np.float32(2**0.5) * (f > 0), sample_rate)
    shift_frequency(result, -carrier / sample_rate)
    return result


def resample(samples: np.ndarray, sample_rate: float, new_rate: float) -> np.ndarray:
    """Change the rate by any ratio, low-pass filtering at half the lower of the two."""
    step = sample_rate / new_rate
    if step == 1:
        return samples
    dtype = np.complex64 if np.iscomplexobj(samples) else np.float32
    result = np.empty((round(len(samples) / step), samples.shape[1]), dtype)
    # Below 1.5 samples per symbol, the signal reaches close to the Nyquist frequency.
    lobes = 48 if step < 0.75 else 16
    for rows in split_rows(len(result)):
        positions = np.arange(rows.start, rows.stop) * step
        result[rows] = interpolate(samples, positions, min(1, 1 / step), lobes)
    return result


def low_pass(samples: np.ndarray, cutoff: float, sample_rate: float) -> np.ndarray:
    """Keep frequencies up to +-`cutoff`, with a raised-cosine edge of +-10% of it."""
    relative_rate = sample_rate / (2 * cutoff)
    return _filter_real(samples, lambda f: root_raised_cosine(f, 0.1) ** 2, relative_rate)


def matched_filter(samples: np.ndarray, samples_per_symbol: float, rolloff: float) -> np.ndarray:
    """The root-raised-cosine filter."""
    return _filter_real(samples, lambda f: root_raised_cosine(f, rolloff), samples_per_symbol)


def compensate_dispersion(samples: np.ndarray, beta2: float, sample_rate: float) -> np.ndarray:
    """Undo the accumulated dispersion `beta2` = beta2 L, in s^2 for a rate in Hz."""
    return _filter_padded(samples, lambda f: dispersion_response(f, -beta2), sample_rate)


def estimate_spectrum(samples: np.ndarray) -> np.ndarray:
    """Welch's estimate at `fft.fftfreq(len(result))`, averaged over the channels."""
    bins = min(_SPECTRUM_BINS, len(samples))
    welch = partial(signal.welch, noverlap=0, detrend=False, return_onesided=False)
    window = np.hanning(bins).astype(np.float32)
    return np.mean([welch(x, window=window)[1] for x in samples[:_SPECTRUM_SAMPLES].T], axis=0)


def find_carrier(samples: np.ndarray, samples_per_symbol: float) -> float:
    """The center of the strongest band one symbol rate wide, in symbol rates.

    For real samples it is the positive intermediate frequency.
    """
    amplitude = np.sqrt(estimate_spectrum(samples))  # the root weighs spurs less
    frequency = fft.fftfreq(len(amplitude), 1 / samples_per_symbol)
    if not np.iscomplexobj(samples):
        amplitude[frequency <= 0] = 0
    band = root_raised_cosine(frequency, 0.1) ** 2
    strength = fft.irfft(fft.rfft(amplitude) * fft.rfft(band), len(band))
    return float(frequency[np.argmax(strength)])


def _filter_real(samples: np.ndarray, response: _Response, sample_rate: float) -> np.ndarray:
    """Apply a filter with a real impulse response, which keeps real samples real."""
    result = _filter_padded(samples, response, sample_rate)
    return result if np.iscomplexobj(samples) else result.real


def _filter_padded(samples: np.ndarray, response: _Response, sample_rate: float) -> np.ndarray:
    size = fft.next_fast_len(len(samples), real=True)
    padded = np.zeros((size, samples.shape[1]), np.result_type(samples, np.complex64))
    padded[: len(samples)] = samples
    spectrum = fft.fft(padded, axis=0, overwrite_x=True)
    for rows in split_rows(size):
        bins = (np.arange(rows.start, rows.stop) + size // 2) % size - size // 2
        spectrum[rows] *= response(bins * (sample_rate / size))[:, None]
    return fft.ifft(spectrum, axis=0, overwrite_x=True)[: len(samples)]
