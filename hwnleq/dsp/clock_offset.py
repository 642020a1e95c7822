"""The fine correction of the sampling clock's offset, on equalized training symbols.

A waveform has no clock tone, and a roll-off near 0 or a narrow channel leaves only a weak one.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from hwnleq.dsp.arrays import group_indices, intersect_rows
from hwnleq.dsp.clock import remove_clock_offset
from hwnleq.dsp.equalize import Equalized, equalize
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.dsp.synchronize import Synchronized

_BLOCKS = 32
_CORRECTIONS = 5
_MIN_ERROR_FRACTION = 0.01  # of the error
_THRESHOLD_SIGMAS = 5
# A windowed differentiator: the weights of x[k + m] - x[k - m] for m = 1, 2, ...
_DERIVATIVE_TAPS = (0.950, -0.406, 0.204, -0.097, 0.038, -0.008)


def equalize_synchronized(record: Synchronized, settings: ReceiverSettings) -> Equalized:
    """Run `equalize` and resample in turn, until no significant clock offset remains."""
    front, alignment = record.front, record.alignment
    ppm, remaining = 0.0, _CORRECTIONS if record.sent.can_drift(front) else 0
    while True:
        samples = remove_clock_offset(record.samples, ppm)
        rows = intersect_rows(alignment.rows, slice(0, len(samples) // front.sps))
        corrected = replace(front, clock_offset_ppm=front.clock_offset_ppm + ppm)
        resampled = replace(record, front=corrected, samples=samples)
        result = equalize(replace(resampled, alignment=replace(alignment, rows=rows)), settings)
        if not (remaining and (correction := estimate_drift_ppm(result))):
            return result
        del samples, resampled, result  # so that two equalized records are never in memory
        ppm, remaining = ppm + correction, remaining - 1


def estimate_drift_ppm(result: Equalized) -> float:
    """Return the residual sampling clock offset, or 0 if it is insignificant.

    A symbol that is sampled t too late holds t times its successor less its predecessor
    (Mueller and Mueller's timing error). A sample of a waveform holds t times its derivative.
    """
    known = result.known
    taps = (1.0,) if known.constellation else _DERIVATIVE_TAPS
    inner = ndimage.minimum_filter1d(known.train, 2 * len(taps) + 1, mode="constant")
    rows = group_indices(inner, int(inner.sum()) // _BLOCKS)

    def compute_sums(block: np.ndarray) -> np.ndarray:
        error = (result.symbols[block] - known.target[block]).ravel()
        slope = np.zeros_like(error)
        for distance, tap in enumerate(taps, 1):
            slope += tap * (known.target[block + distance] - known.target[block - distance]).ravel()
        return np.array([error @ slope, slope @ slope + 1e-20, error @ error], float)

    correlation, energy, error_energy = np.transpose([compute_sums(block) for block in rows])
    late = correlation / energy
    (rate, _), covariance = np.polyfit(rows.mean(axis=1), late, 1, w=np.sqrt(energy), cov=True)
    cost = (rate * len(result.symbols)) ** 2 * energy.sum() / 4
    is_significant = rate**2 > _THRESHOLD_SIGMAS**2 * covariance[0, 0]
    is_relevant = cost > _MIN_ERROR_FRACTION * error_energy.sum()
    return float(-1e6 * rate) if is_significant and is_relevant else 0.0
