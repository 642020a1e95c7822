"""Layout conversion, row selection and peak search on arrays [rows, columns]."""

import numpy as np
from scipy import fft, ndimage


def as_complex(array: np.ndarray, rails: int = 2) -> np.ndarray:
    """Single-precision rails as complex [symbols, channels], without a copy where possible."""
    if rails == 1:
        return array.astype(np.complex64)
    return np.ascontiguousarray(array).view(np.complex64)


def as_rails(array: np.ndarray) -> np.ndarray:
    """Single-precision [symbols, channels] as rails, without a copy where possible."""
    return np.ascontiguousarray(array).view(np.float32)


def group_indices(mask: np.ndarray, block: int) -> np.ndarray:
    """The rows of `mask` as indices [blocks, block], less the remainder."""
    rows = np.flatnonzero(mask)
    return rows[: len(rows) // block * block].reshape(-1, block)


def slice_head(mask: np.ndarray, count: int | None = None) -> slice:
    """From the record's start to the end of the first `count` rows of `mask`, or of all."""
    return slice(0, int(np.flatnonzero(mask)[:count][-1]) + 1)


def stack_samples(samples: np.ndarray, sps: int) -> np.ndarray:
    """[samples, channels] with `sps` samples per symbol as [symbols, phases * channels]."""
    whole = np.ascontiguousarray(samples[: len(samples) // sps * sps])
    return whole.reshape(-1, sps * samples.shape[1])


def shift_columns(x: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """y[k, c] = x[k + shifts[c], c], and zero where that lies outside."""
    if not shifts.any():
        return x
    y = np.zeros_like(x)
    for column, shift in enumerate(shifts):
        kept = x[max(shift, 0) : max(len(x) + min(shift, 0), 0), column]
        y[max(-shift, 0) :][: len(kept), column] = kept
    return y


def find_peak_frequency(spectrum: np.ndarray) -> float:
    """Return the frequency of the largest FFT bin, in cycles per row."""
    return float(fft.fftfreq(len(spectrum))[np.argmax(spectrum)])


def interpolate_peak(before: np.ndarray, at: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the offset, within +-1, of the maximum of the parabola through three values."""
    return np.clip((after - before) / np.maximum(2 * (2 * at - before - after), 1e-9), -1, 1)


def intersect_rows(first: slice, second: slice) -> slice:
    return slice(max(first.start, second.start), min(first.stop, second.stop))


def trim_rows(rows: slice, edge: int) -> slice:
    """Remove `edge` rows from each end of `rows`, but keep at least half."""
    edge = min(edge, (rows.stop - rows.start) // 4)
    return slice(rows.start + edge, rows.stop - edge)


def find_runs(mask: np.ndarray) -> list[slice]:
    return [run for (run,) in ndimage.find_objects(ndimage.label(mask)[0])]


def count_rows(rows: slice) -> int:
    return rows.stop - rows.start
