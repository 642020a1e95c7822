"""Pulse shaping and band-limited interpolation. Arrays are [samples, channels]."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import fft

from hwnleq.link.compiled import jit_compile
from hwnleq.signals.chunks import split_rows

_TABLE_PHASES = 2048
_KAISER_BETA = 7.0
_BATCH_SAMPLES = 2**15  # of one channel; small enough to stay in the processor's cache
_TAIL_SAMPLES = 96


def root_raised_cosine(
    frequency: np.ndarray, rolloff: float, dtype: type = np.float32
) -> np.ndarray:
    """The pulse's spectrum, 1 at 0, at frequencies in units of the symbol rate."""
    transition = (np.abs(frequency) - (1 - rolloff) / 2) / rolloff
    return np.sin(np.pi / 2 * np.clip(1 - transition, 0, 1)).astype(dtype)


def filtered(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Circular filtering by a response given at `fft.fftfreq(len(samples))`."""
    spectrum = fft.fft(samples.T)
    spectrum *= response
    return fft.ifft(spectrum, overwrite_x=True).T


def block_frequencies(memory: int) -> np.ndarray:
    """Return the FFT frequencies of an `apply_overlap_save` block, in cycles per sample."""
    return fft.fftfreq(max(2048, 2 ** int(np.ceil(np.log2(16 * (memory + _TAIL_SAMPLES))))))


def by_blocks(
    samples: np.ndarray, memory: int, process: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply a system with `memory` samples of memory on each side to a periodic complex record.

    `process` may overwrite its overlapping blocks [channels, blocks, samples], and treats each as
    periodic. Unlike one long FFT, this takes a time that is linear in the record's length.
    """
    margin, block = memory + _TAIL_SAMPLES, len(block_frequencies(memory))
    hop = block - 2 * margin
    count = -(-len(samples) // hop)
    result = np.empty((samples.shape[1], count, hop), np.complex64)
    batch = max(2, _BATCH_SAMPLES // block)
    for first in range(0, count, batch):
        start, stop = first * hop - margin, min(first + batch, count) * hop + margin
        is_interior = start >= 0 and stop <= len(samples)
        part = samples[slice(start, stop) if is_interior else np.arange(start, stop) % len(samples)]
        blocks = np.lib.stride_tricks.sliding_window_view(part.T, block, axis=1)[:, ::hop]
        processed = process(np.array(blocks, np.complex64, order="C"))
        result[:, first : first + batch] = processed[..., margin:-margin]
    return result.reshape(len(result), -1)[:, : len(samples)].T


def phasor(phase_rad: np.ndarray) -> np.ndarray:
    """exp(j phase) in single precision, accurate for phases of any size."""
    phases = np.atleast_1d(phase_rad)
    result = np.empty(phases.shape, np.complex64)
    for start in range(0, len(phases), _BATCH_SAMPLES):
        part, turns = result[start:][:_BATCH_SAMPLES], phases[start:][:_BATCH_SAMPLES] / (2 * np.pi)
        wrapped = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
        part.real, part.imag = np.cos(wrapped), np.sin(wrapped)
    return result.reshape(np.shape(phase_rad))


def mean_power(samples: np.ndarray) -> float:
    sums = [np.sum(np.abs(samples[r]) ** 2, dtype=np.float64) for r in split_rows(len(samples))]
    return float(np.sum(sums) / samples.size)


def shape_pulses(
    symbols: np.ndarray, samples_per_symbol: int, rolloff: float, delay_symbols: float = 0.0
) -> np.ndarray:
    """Return one period of the root-raised-cosine waveform, with the power of the symbols."""
    frequency = fft.fftfreq(len(symbols) * samples_per_symbol, 1 / samples_per_symbol)
    spectrum = np.tile(fft.fft(symbols.T.astype(np.complex64)), samples_per_symbol)
    spectrum *= samples_per_symbol * root_raised_cosine(frequency, rolloff)
    spectrum *= phasor(-2 * np.pi * frequency * delay_symbols)
    return fft.ifft(spectrum, overwrite_x=True).T


def interpolate(
    samples: np.ndarray, positions: np.ndarray, cutoff: float = 1.0, lobes: int = 16
) -> np.ndarray:
    """The signal at fractional sample `positions`, zero outside the record.

    The kernel is a Kaiser-windowed sinc with `lobes` on each side. It passes frequencies up to
    `cutoff` times the Nyquist frequency, with an edge of +-2.3 / lobes of that.
    """
    table = _build_kernel_table(cutoff, lobes)
    is_complex = np.iscomplexobj(samples)
    result = np.empty((samples.shape[1], len(positions)), np.complex64 if is_complex else "f4")
    for rows in split_rows(len(positions)):
        first = max(int(positions[rows].min()) - table.shape[1], 0)
        part = samples[first : max(int(positions[rows].max()) + table.shape[1], 0)]
        local = positions[rows] - first
        for column, row in zip(part.T, result[:, rows], strict=True):
            row.real = _convolve_at(np.ascontiguousarray(column.real, "f4"), local, table)
            if is_complex:
                row.imag = _convolve_at(np.ascontiguousarray(column.imag, "f4"), local, table)
    return result.T


@lru_cache(maxsize=4)
def _build_kernel_table(cutoff: float, lobes: int) -> np.ndarray:
    half = int(np.ceil(lobes / cutoff))
    fractions = np.linspace(0, 1, int(_TABLE_PHASES * cutoff) + 2)
    distance = np.arange(1 - half, half + 1) - fractions[:, None]
    window = np.i0(_KAISER_BETA * np.sqrt(1 - (distance / half) ** 2)) / np.i0(_KAISER_BETA)
    return (cutoff * np.sinc(cutoff * distance) * window).astype(np.float32)


@jit_compile
def _convolve_at(signal: np.ndarray, positions: np.ndarray, table: np.ndarray) -> np.ndarray:
    width = table.shape[1]
    result = np.zeros(len(positions), np.float32)
    for k in range(len(positions)):
        integer_part = int(np.floor(positions[k]))
        phase = int((positions[k] - integer_part) * (len(table) - 1) + 0.5)
        first = integer_part + 1 - width // 2
        taps = table[phase, max(0, -first) :]
        window_samples = signal[max(0, first) : max(0, first + width)]
        total = np.float32(0)
        for i in range(len(window_samples)):
            total += window_samples[i] * taps[i]
        result[k] = total
    return result
