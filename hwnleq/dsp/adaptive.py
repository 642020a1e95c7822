"""Filters that adapt symbol by symbol: CMA with radius-directed refinement, and DD-LMS."""

import numpy as np

from hwnleq.dsp.arrays import count_rows, shift_columns
from hwnleq.dsp.geometry import get_geometry
from hwnleq.dsp.kernels import adapt_decisions, adapt_modulus
from hwnleq.link.waveform import mean_power
from hwnleq.signals.chunks import split_rows
from hwnleq.signals.constellation import Constellation

LMS_STEPS = (1e-3, 4e-3, 16e-3)
_LMS_TAPS = 21
_STAGE_SYMBOLS = 2**16
_DELAY_SYMBOLS = 2**12
_CMA_STEPS = (4e-3, 1e-3, 2.5e-4)
_RADIUS_STEP = 2.5e-4


def cma(
    samples: np.ndarray,
    constellation: Constellation,
    *,
    samples_per_symbol: int = 2,
    taps: int = 15,
    outputs: int | None = None,
) -> np.ndarray:
    """Blind equalizer and polarization demultiplexer: symbols [symbols, outputs], grid scale.

    `taps` is the length in symbols. The start of the record is passed several times with a falling
    step, first toward one modulus and then toward the nearest ring. The second output starts
    orthogonal to the converged first, so the two do not lock to the same polarization.
    """
    channels = samples.shape[1]
    outputs = outputs or channels
    length = taps * samples_per_symbol | 1
    padded = np.pad(samples / mean_power(samples) ** 0.5, ((length // 2, length // 2), (0, 0)))
    parts = np.array([padded.real, padded.imag], np.float32, order="C").reshape(2, -1)
    count, hop = len(samples) // samples_per_symbol, samples_per_symbol * channels
    squares = np.square(constellation.grid_points).sum(axis=1)
    priors = constellation.probabilities.astype(np.float32)
    scale = float(np.sqrt(priors @ squares))
    squares = squares / (priors @ squares)
    modulus, rings = np.array([priors @ squares**2]), np.unique(squares.round(4))

    def run_cma(weights: np.ndarray, radii: np.ndarray, step: float, rows: int) -> np.ndarray:
        w = np.array([weights.real.ravel(), weights.imag.ravel()])
        y = adapt_modulus(parts, w, hop, count, rows, radii, np.float32(step))
        weights[:] = (w[0] + 1j * w[1]).reshape(weights.shape)
        return y

    weights = np.zeros((length, channels), np.complex64)
    weights[length // 2, np.argmax(np.var(samples[:_STAGE_SYMBOLS], axis=0))] = 1
    symbols = np.empty((count, outputs), np.complex64)
    delays = np.zeros(outputs)
    for output in range(outputs):
        for step in _CMA_STEPS[output:]:
            run_cma(weights, modulus, step, _STAGE_SYMBOLS)
        run_cma(weights, rings, _RADIUS_STEP, _STAGE_SYMBOLS)
        symbols[:, output] = scale * run_cma(weights, rings, _RADIUS_STEP, count)
        delays[output] = _estimate_delay(symbols[:, output], padded, samples_per_symbol, length)
        if channels == 2:  # the other row of a unitary Jones matrix, at the same delay
            mirrored = weights[::-1, ::-1].conj() * np.array([-1, 1], np.complex64)
            weights = np.roll(mirrored, round(2 * delays[output]), axis=0)
    # The outputs may converge at different delays, but a nonlinear equalizer needs them aligned.
    return shift_columns(symbols, np.rint((delays[0] - delays) / samples_per_symbol).astype(int))


def _estimate_delay(output: np.ndarray, padded: np.ndarray, hop: int, length: int) -> float:
    """How many samples after the filter's center the symbols of `output` arrive."""
    output = output[:_DELAY_SYMBOLS].conj()
    response = np.array([output @ padded[j::hop][: len(output)] for j in range(length)])
    weight = np.square(np.square(np.abs(response)).sum(axis=1, dtype=np.float64))
    return float(weight @ np.arange(length) / weight.sum()) - length // 2


def get_lms_tap_count(max_taps: int) -> int:
    """Return the odd DD-LMS length that `receiver.max_taps` allows."""
    return min(_LMS_TAPS, (max_taps - 1) | 1)


def dd_lms(
    rails: np.ndarray,
    constellation: Constellation,
    step: float,
    *,
    taps: int = _LMS_TAPS,
    sent: np.ndarray | None = None,
    is_known: np.ndarray | None = None,
    overwrite: bool = False,
) -> np.ndarray:
    """A widely linear MIMO filter on rails at the grid scale, which follows its own decisions.

    Where `sent` is not 0, it follows that instead; with the mask `is_known`, only in those rows.
    """
    output = rails if overwrite else np.array(rails, np.float32, order="C")
    sent = np.zeros((0, rails.shape[1]), np.float32) if sent is None else sent
    is_known = np.ones(len(sent), bool) if is_known is None else is_known
    normalized_step = np.float32(step / (taps * rails.shape[1] * mean_power(rails)))
    weights = np.zeros((rails.shape[1], taps * rails.shape[1]), np.float32)
    np.fill_diagonal(weights[:, taps // 2 * rails.shape[1] :], 1)
    half = np.float32(constellation.levels // 2)
    slicer = half, get_geometry(constellation).raster, constellation.rails
    history = np.zeros((taps // 2, rails.shape[1]), np.float32)
    for rows in split_rows(len(rails)):
        row_count = count_rows(rows)
        window = np.vstack([history, output[rows.start : rows.stop + taps // 2]])
        window = np.pad(window, ((0, row_count + taps - 1 - len(window)), (0, 0)))
        history = window[row_count : row_count + taps // 2]
        reference = sent[rows] * is_known[rows, None]
        output[rows] = adapt_decisions(window.ravel(), reference, weights, normalized_step, *slicer)
    return output
