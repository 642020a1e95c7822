"""The metrics of a waveform that the power amplifier literature uses: NMSE and ACPR."""

import math

import numpy as np
from numpy.typing import NDArray

from hwnleq.signals.chunks import split_rows
from hwnleq.signals.constellation import from_rails

OCCUPIED_POWER_FRACTION = 0.99
CHANNEL_FILL_FACTOR = 0.9  # occupied bandwidth over channel spacing, as in LTE
_SEGMENT_SAMPLES = 512
_MAX_SPECTRUM_SAMPLES = 2**18
_MAX_LEAKAGE_RATIO = 4.0  # of a sent segment's adjacent-channel power to the median


def compute_nmse_db(target: NDArray, soft: NDArray) -> float | None:
    """Return 10 log10(sum |soft - target|^2 / sum |target|^2), with no gain correction."""
    error = power = 0.0
    for rows in split_rows(len(target)):
        error += float(np.square(soft[rows] - target[rows], dtype=np.float64).sum())
        power += float(np.square(target[rows], dtype=np.float64).sum())
    return 10 * math.log10(error / power) if 0 < error < math.inf and power else None


def compute_acpr_db(target: NDArray, soft: NDArray, rails: int) -> float | None:
    """Return the power of `soft` in the stronger adjacent channel, in dB relative to the main one.

    The main channel is the occupied bandwidth of `target`. The result is None if no adjacent
    channel lies within the sampled band.
    """
    if len(target) < _SEGMENT_SAMPLES or not np.isfinite(soft).all():
        return None
    sent, received = (_compute_segment_spectra(each, rails) for each in (target, soft))
    cumulative = np.cumsum(sent.sum(axis=1))
    tail = (1 - OCCUPIED_POWER_FRACTION) / 2
    low, high = np.searchsorted(cumulative, np.array([tail, 1 - tail]) * cumulative[-1])
    main_bins = np.arange(low, high + 1)
    spacing = math.ceil(len(main_bins) / CHANNEL_FILL_FACTOR)
    candidates = (main_bins - spacing, main_bins + spacing)
    channels = [bins for bins in candidates if bins[0] >= 0 and bins[-1] < len(sent)]
    if not channels:
        return None
    # A segment that spans a gap between two test ranges has a discontinuity, in `target` too.
    leakage = sent[np.concatenate(channels)].sum(axis=0)
    spectrum = received[:, leakage <= _MAX_LEAKAGE_RATIO * np.median(leakage)].sum(axis=1)
    adjacent, main = max(spectrum[bins].sum() for bins in channels), spectrum[main_bins].sum()
    return 10 * math.log10(adjacent / main) if adjacent > 0 and main > 0 else None


def _compute_segment_spectra(values: NDArray, rails: int) -> NDArray[np.float64]:
    """Return power [frequency bin, segment] over all channels; one-sided for a real signal."""
    from scipy.signal import spectrogram  # reading a stored Quality needs no SciPy

    samples = from_rails(values[:_MAX_SPECTRUM_SAMPLES].astype(np.float64), rails)
    frequencies, _, power = spectrogram(
        samples.T,
        window="blackmanharris",
        nperseg=_SEGMENT_SAMPLES,
        noverlap=_SEGMENT_SAMPLES * 3 // 4,
        detrend=False,
        return_onesided=rails == 1,
    )
    return np.asarray(power.sum(axis=0)[np.argsort(frequencies)])
