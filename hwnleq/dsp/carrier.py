"""Frequency offset and carrier phase. Symbols are complex [symbols, channels] on the grid scale."""

import numpy as np
from scipy import fft

from hwnleq.dsp.arrays import as_complex, as_rails, find_peak_frequency
from hwnleq.dsp.geometry import get_geometry
from hwnleq.dsp.kernels import (
    SEARCH_BLOCK,
    compute_moving_sum,
    slice_points,
    sum_distances,
    sum_raster_distances,
)
from hwnleq.link.waveform import phasor
from hwnleq.signals.chunks import split_rows
from hwnleq.signals.constellation import Constellation

_FREQUENCY_SYMBOLS = 2**16


def nearest(symbols: np.ndarray, constellation: Constellation) -> np.ndarray:
    """The closest constellation points. Off a square grid, a raster approximates their cells."""
    if constellation.points:
        flat = np.ascontiguousarray(symbols, np.complex64).ravel()
        return slice_points(flat, get_geometry(constellation).raster).reshape(symbols.shape)
    points = as_complex(constellation.slice_to_grid(as_rails(np.asarray(symbols, np.complex64))))
    if constellation.rails == 1:
        points.imag = 0
    return points


def compute_periodogram(products: np.ndarray) -> np.ndarray:
    """Return the zero-padded periodogram of the first rows, summed over the columns."""
    size = fft.next_fast_len(2 * min(len(products), _FREQUENCY_SYMBOLS), real=True)
    return np.square(np.abs(fft.fft(products[:_FREQUENCY_SYMBOLS].T, size))).sum(axis=0)


def frequency_offset(symbols: np.ndarray, order: int = 4) -> float:
    """Blind, from the symbols to the power of `order`: within +-0.5 / `order` cycles per symbol."""
    return find_peak_frequency(compute_periodogram(symbols[:_FREQUENCY_SYMBOLS] ** order)) / order


def without_offset(samples: np.ndarray, cycles_per_sample: float) -> np.ndarray:
    """Return a C-contiguous copy of `samples`, shifted in frequency by -`cycles_per_sample`."""
    result = np.array(samples, np.result_type(samples, np.complex64), order="C")
    shift_frequency(result, -cycles_per_sample)
    return result


def shift_frequency(samples: np.ndarray, cycles_per_sample: float) -> None:
    """Shift complex `samples` up by `cycles_per_sample`, in place."""
    for rows in split_rows(len(samples)):
        phase = 2 * np.pi * cycles_per_sample * np.arange(rows.start, rows.stop)
        samples[rows] *= phasor(phase)[:, None]


def remove_phase(symbols: np.ndarray, phasors: np.ndarray) -> np.ndarray:
    """Return `symbols` times the conjugate of `phasors`, without a temporary array."""
    result = np.empty(symbols.shape, np.result_type(symbols, phasors))
    np.conjugate(phasors, out=result)
    return np.multiply(symbols, result, out=result)


def sum_triangular(values: np.ndarray, window: int) -> np.ndarray:
    """The centered moving sum over `window` rows, with weights that fall linearly to its ends."""
    half = (window + 1) // 2
    return compute_moving_sum(compute_moving_sum(values, half, half // 2), half, (half - 1) // 2)


def estimate_phase(
    symbols: np.ndarray, reference: np.ndarray, window: int, joint: bool = False
) -> np.ndarray:
    """Unit phasors of the phase by which `symbols` lead `reference`, whose unknown rows are 0.

    With `joint`, the channels share one estimate. A row is left out of its own estimate, which
    would otherwise pull it toward its reference and inflate the SNR.
    """
    result = np.empty((len(symbols), 1 if joint else reference.shape[1]), np.complex64)
    for rows in split_rows(len(symbols)):
        first = max(rows.start - window // 2 - 1, 0)
        extended = slice(first, rows.stop + window // 2 + 1)
        products = symbols[extended] * reference[extended].conj()
        if joint:
            products = products @ np.ones((products.shape[1], 1), np.complex64)
        sums = sum_triangular(products, window) - (window + 1) // 2 * products + np.float32(1e-20)
        sums = sums[rows.start - first : rows.stop - first]
        result[rows] = sums / np.abs(sums)
    return result


def blind_phase_search(
    symbols: np.ndarray,
    constellation: Constellation,
    window: int,
    *,
    joint: bool = True,
    angles: int = 32,
    reach_rad: float | None = None,
    conjugated: tuple[bool, ...] = (),
) -> np.ndarray:
    """The phase [symbols, 1 or channels] that brings `window` symbols closest to the points.

    It is unwrapped, and known up to the constellation's symmetry: 90 degrees for QAM. With
    `reach_rad`, only phases within +- that are tried, so no cycle can slip. The channels
    that are `conjugated` hold the mirrored constellation.
    """
    geometry = get_geometry(constellation)
    period = geometry.period_rad
    if constellation.points and reach_rad is None:
        angles *= max(4 // geometry.symmetry_order, 1)
    q_signs = 1 - 2 * np.array(conjugated or [False] * symbols.shape[1], np.float32)
    radius = period / 2 if reach_rad is None else reach_rad
    trials = radius * ((2 * np.arange(angles) + 1) / angles - 1)
    half = np.float32(constellation.levels // 2)
    cos, sin = as_rails(phasor(-trials)[:, None] * half).T.copy()
    block_window = max(1, window // SEARCH_BLOCK) | 1
    margin, estimates = block_window * SEARCH_BLOCK, []
    for rows in split_rows(len(symbols)):
        first = max(rows.start - margin, 0)
        chunk = np.ascontiguousarray(symbols[first : rows.stop + margin], np.complex64)
        if constellation.points:
            rotations = phasor(-trials)
            distances = sum_raster_distances(chunk, rotations, geometry.raster, q_signs, joint)
        else:
            distances = sum_distances(chunk, cos, sin, half, constellation.rails == 2, joint)
        sums = sum_triangular(distances.reshape(len(distances), -1), block_window)
        blocks = slice((rows.start - first) // SEARCH_BLOCK, -((first - rows.stop) // SEARCH_BLOCK))
        estimates.append(trials[sums.reshape(distances.shape)[blocks].argmin(axis=2)])
    phase = np.concatenate(estimates)
    if reach_rad is None:
        phase = _unwrap_phase(phase, period, max(3, 4 * window // SEARCH_BLOCK))
    return np.repeat(phase, SEARCH_BLOCK, axis=0)[: len(symbols)]


def _unwrap_phase(phase: np.ndarray, period: float, window: int) -> np.ndarray:
    """Unwrap along a smoothed copy, so that a single outlier causes no cycle slip."""
    scale = 2 * np.pi / period
    smoothed = np.angle(sum_triangular(phasor(phase * scale), window))
    return phase + period * np.rint((np.unwrap(smoothed, axis=0) / scale - phase) / period)
