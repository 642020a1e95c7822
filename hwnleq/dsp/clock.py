"""Clock recovery, which also measures the dispersion.

The two edges of a signal's spectrum, one symbol rate apart, carry the same data. The phase between
them is the timing (Godard's clock tone), and dispersion delays one edge against the other.
Samples are [samples, channels] at nominally two per symbol.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.special import gammainccinv

from hwnleq.dsp.arrays import find_peak_frequency
from hwnleq.dsp.frontend import resample
from hwnleq.link.waveform import interpolate, phasor
from hwnleq.signals.chunks import split_rows

_SEARCH_SYMBOLS = 2**15
_LONG_SEARCH_SYMBOLS = 2**17
_LONG_SEARCH_RATES = 200
_FALSE_ALARM_RATE = 1e-5  # the probability that noise is detected as a tone
_EDGE_FRACTION = 4  # each edge is a quarter of the symbol rate wide
_TIMING_NOISE_RAD = 0.05
_BALANCE_GROUPS, _MIN_BALANCE_BINS = 64, 16
_KNOT_SAMPLES = 16  # `retime` interpolates the timing linearly over this many samples


@dataclass(frozen=True)
class ClockTone:
    rate: float  # the true symbol rate over the nominal one
    dispersion: float  # beta2 L in nominal symbols squared
    strength: float  # its power over that of noise, per symbol of observation


def find_clock_tone(samples: np.ndarray, tolerance: float) -> ClockTone | None:
    """Search over any dispersion and over symbol rates within 1 +- `tolerance` of the nominal."""
    available = len(samples) // (2 * _EDGE_FRACTION)
    max_count = min(_EDGE_FRACTION * fft.prev_fast_len(available, real=True), _LONG_SEARCH_SYMBOLS)
    tone = _search_tone(samples, min(max_count, _SEARCH_SYMBOLS), tolerance)
    if tone is None and max_count > _SEARCH_SYMBOLS and tolerance * max_count < _LONG_SEARCH_RATES:
        tone = _search_tone(samples, max_count, tolerance)  # a small roll-off gives a weak tone
    return tone


def _search_tone(samples: np.ndarray, symbols: int, tolerance: float) -> ClockTone | None:
    spectrum = fft.fft(samples[: 2 * symbols].T)
    radius = int(tolerance * symbols) + 1
    shifts = range(-radius, radius + 1)
    shift = max(shifts, key=lambda s: _compute_delay_profile(spectrum, s, 1).max())
    power = _compute_delay_profile(spectrum, shift, 32)
    # Noise is gamma-distributed, with one degree for each independent pair of channels.
    variance = np.mean(np.abs(power - 1)) ** 2 * np.pi / 2
    degrees = np.clip(1 / (variance + 1e-9), 1, len(spectrum) ** 2)
    if power.max() < gammainccinv(degrees, _FALSE_ALARM_RATE / (radius * symbols)) / degrees:
        return None
    delay_symbols = fft.fftfreq(len(power), 1 / symbols)[np.argmax(power)]
    rate = 1 + shift / symbols
    dispersion = float(-delay_symbols / (2 * np.pi * rate))
    return ClockTone(rate, dispersion, float(power.max() * degrees / symbols))


def track_timing(samples: np.ndarray, tone: ClockTone) -> np.ndarray:
    """For each sample, the symbols by which the signal's clock is ahead of the nominal one.

    Dispersion must have been removed. A drift or a wander that is within the noise of the
    measurement is left out, so a record with a perfect clock gets a constant.
    """
    upper, lower, drift = _split_edge_blocks(samples, tone.rate)
    _, count, block = upper.shape
    block_symbols = block * _EDGE_FRACTION
    pairs = np.einsum("ibt,jbt->bij", upper, lower.conj()).reshape(count, -1)
    # The dominant combination of polarizations holds the tone whatever the differential delay.
    direction = np.linalg.svd(pairs, full_matrices=False)[2][0]
    trace = direction.reshape(len(upper), -1).trace()
    beat = pairs @ direction.conj() * np.exp(1j * np.angle(trace))

    centers = (np.arange(count) + 0.5) * 2 * block_symbols
    blocks_to_average = 1 / (2 * _TIMING_NOISE_RAD**2 * tone.strength * block_symbols)
    slope, phase = _fit_phase(beat, int(np.clip(blocks_to_average, 3, count)) | 1)
    drift = (drift + slope / (2 * np.pi * block_symbols)) / 2
    offset = slope / (2 * np.pi) * 0.5  # the first block's center is not the first sample
    knots = np.r_[0, centers, len(samples)]
    ahead = np.pad(phase, 1, "edge") / (2 * np.pi) - offset + drift * knots
    return np.interp(np.arange(len(samples), dtype=float), knots, ahead)


def measure_skew(first: np.ndarray, second: np.ndarray, rate: float) -> np.ndarray:
    """For each channel, the symbols by which `second` is ahead. 0 if that is within the noise."""
    tones = []
    for samples in (first, second):
        upper, lower, _ = _split_edge_blocks(samples, rate, max_block=512)
        tones.append(np.einsum("cbt,cbt->cb", upper, lower.conj()))
    # Two rails of one signal share their noise within a block, so neighbors are compared.
    products = tones[1][:, 1:-1] * (tones[0][:, :-2] + tones[0][:, 2:]).conj()
    mean = products.mean(axis=1)
    scatter = np.std((products * mean[:, None].conj()).imag, axis=1) / np.sqrt(products.shape[1])
    angle, power = np.angle(mean), np.abs(mean) ** 2
    is_significant = (np.abs(angle) * power > 5 * scatter) & (scatter < 0.1 * power)
    return np.where(is_significant, angle / (2 * np.pi), 0)


def retime(samples: np.ndarray, ahead_symbols: np.ndarray) -> np.ndarray:
    """Resample so that the signal's clock, which is `ahead_symbols` ahead, becomes the nominal."""
    knots = np.r_[: len(samples) - 1 : _KNOT_SAMPLES, len(samples) - 1]
    clock = knots + 2 * ahead_symbols[knots]
    positions = np.arange(round(clock[-1] - clock[0]) + 1, dtype=float)
    for rows in split_rows(len(positions)):
        positions[rows] = np.interp(positions[rows], clock, knots)
    return interpolate(samples, positions)


def remove_clock_offset(samples: np.ndarray, ppm: float) -> np.ndarray:
    """Resample a record whose sampling clock is `ppm` too fast."""
    return resample(samples, 1 + ppm * 1e-6, 1)


def _split_edge_blocks(
    samples: np.ndarray, rate: float, max_block: int = _SEARCH_SYMBOLS // 16
) -> tuple[np.ndarray, np.ndarray, float]:
    """The two edges in time [channels, blocks, samples], and their distance less the nominal.

    A block has at most `max_block` symbols, within which an error of `rate` does not matter.
    """
    symbols = _EDGE_FRACTION * fft.next_fast_len(-(-len(samples) // (2 * _EDGE_FRACTION)), True)
    shift = round((rate - 1) * symbols)
    spectra = (fft.fft(channel, 2 * symbols)[None] for channel in samples.T)
    edges = np.concatenate([_extract_edges(spectrum, shift) for spectrum in spectra], axis=1)
    edges = fft.ifft(_balance_edges(edges), overwrite_x=True)
    block = min(max_block, len(samples) // 32) // _EDGE_FRACTION
    count = len(samples) // (2 * _EDGE_FRACTION * block)
    upper, lower = edges[..., : count * block].reshape(2, -1, count, block)
    return upper, lower, shift / symbols


def _balance_edges(edges: np.ndarray) -> np.ndarray:
    """Scale both edges in place to the same power spectrum, which keeps their product in each bin.

    Otherwise the strong passband of one edge beats with that of the other. That noise leaks into
    every block's sum, and masks the tone of a band-limited signal.
    """
    bin_count = edges.shape[-1]
    group = max(bin_count // _BALANCE_GROUPS, min(bin_count, _MIN_BALANCE_BINS))
    power = np.square(np.abs(edges[..., : bin_count // group * group])).sum(axis=1)
    power = power.reshape(2, -1, group).mean(axis=2)
    upper, lower = np.log(power + 1e-8 * power.max() + 1e-30)
    centers = (np.arange(len(upper)) + 0.5) * group
    gain = np.exp(np.interp(np.arange(bin_count), centers, lower - upper) / 4).astype(np.float32)
    edges[0] *= gain
    edges[1] /= gain
    return edges


def _extract_edges(spectrum: np.ndarray, shift: int) -> np.ndarray:
    """[upper and lower, channels, bins], `shift` bins more than the nominal symbol rate apart."""
    symbols = spectrum.shape[1] // 2
    width = symbols // _EDGE_FRACTION
    upper = (symbols + shift - width) // 2
    lower = upper + symbols - shift
    return np.stack([spectrum[:, upper : upper + width], spectrum[:, lower : lower + width]])


def _compute_delay_profile(spectrum: np.ndarray, shift: int, oversampling: int) -> np.ndarray:
    """The squared correlation of the edges over its mean, by delay."""
    upper, lower = _extract_edges(spectrum, shift)
    products = (upper[:, None] * lower.conj()).reshape(-1, upper.shape[1])
    power = np.square(np.abs(fft.ifft(products, oversampling * upper.shape[1]))).sum(axis=0)
    return power / (power.mean() or 1)


def _fit_phase(beat: np.ndarray, window: int) -> tuple[float, np.ndarray]:
    """The phase of `beat` as a slope per block, and the rest."""
    index = np.arange(len(beat))
    slope: float = np.float64(
        2 * np.pi * find_peak_frequency(np.abs(fft.fft(beat, 64 * len(beat))))
    )
    level = beat * phasor(-slope * index)
    noise = np.mean(np.abs(np.diff(level)) ** 2) / (4 * np.mean(np.abs(level)) ** 2)  # rad^2
    summed = np.convolve(level, np.ones(window))[window // 2 :][: len(beat)]
    phase = np.unwrap(np.angle(summed))
    if np.var(phase) > 6 * noise / window:
        return slope, phase
    slope += np.polyfit(index, (level / level.mean()).imag, 1)[0]
    if slope**2 < 16 * 12 * noise / len(beat) ** 3:
        slope = 0.0
    return slope, np.full(len(beat), np.angle(np.sum(beat * phasor(-slope * index))))
