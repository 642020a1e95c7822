"""Least-squares MIMO filters.

On complex columns the filter is strictly linear. On rails it is widely linear. Two samples per
symbol enter as twice the columns, which makes it a T/2 filter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from hwnleq.dsp.arrays import shift_columns
from hwnleq.signals.chunks import split_rows

_LENGTHS = (1, 3, 5, 7, 11, 15, 21, 31, 45, 65, 95, 129, 181, 257, 363, 513)
_ROWS_PER_TAP = 4
_RIDGE = 1e-8
_LENGTH_TOLERANCE = 1.001
_FFT_ROWS = 2048
_CHUNK_ROWS = 2**14


@dataclass(frozen=True, eq=False)
class Filter:
    """y[k, o] = bias[o] + sum over j, i of taps[j, i, o] x[k + skews[o] + j - length // 2, i]"""

    taps: np.ndarray  # [length, inputs, outputs]
    bias: np.ndarray  # [outputs]
    skews: np.ndarray  # [outputs], in rows

    def __call__(self, x: np.ndarray) -> np.ndarray:
        forward, inverse = _get_transforms(x)
        length = len(self.taps)
        response = forward(self.taps[::-1].astype(x.dtype), _FFT_ROWS, axis=0)
        y, done = np.empty((len(x), len(self.bias)), x.dtype), 0
        for _, blocks in _iterate_blocks(x, slice(0, len(x)), length):
            if length == 1:  # needs no FFT
                rows = blocks @ self.taps[0].astype(x.dtype)
            else:
                product = forward(blocks, axis=1).transpose(1, 0, 2) @ response
                rows = inverse(product.transpose(1, 0, 2), axis=1)[:, length - 1 :]
            rows = rows.reshape(-1, len(self.bias))[: len(x) - done]
            y[done : done + len(rows)] = rows + self.bias.astype(x.dtype)
            done += len(rows)
        for column in np.flatnonzero(self.skews):
            y[:, column] = shift_columns(y[:, column, None], self.skews[column, None])[:, 0]
        return y


def list_lengths(max_count: int) -> list[int]:
    return [length for length in _LENGTHS if length <= max_count]


def fit_filter(
    x: np.ndarray,
    target: np.ndarray,
    train: np.ndarray,
    validation: np.ndarray | None,
    lengths: Sequence[int],
    skews: np.ndarray | None = None,
    tolerance: float = _LENGTH_TOLERANCE,
) -> Filter:
    """Fit on the rows of the mask `train`, at the odd length that is best on `validation`.

    That is the shortest whose error is within the factor `tolerance` of the least.
    Without `validation` the longest length that the rows support is taken. The filter is
    unbiased: each output has a gain of 1 for its target, so decision thresholds stay in place.
    """
    skews = np.zeros(target.shape[1], int) if skews is None else skews
    supported = np.count_nonzero(train) // (_ROWS_PER_TAP * x.shape[1])
    lengths = [length for length in lengths if length <= supported] or [1]
    lengths = lengths[-1:] if validation is None else lengths
    x_mean, target_mean = _compute_masked_mean(x, train), _compute_masked_mean(target, train)

    fits = [np.zeros((length, x.shape[1], target.shape[1]), x.dtype) for length in lengths]
    errors = np.zeros(len(lengths))
    for skew in np.unique(skews):
        outputs = skews == skew
        columns = np.flatnonzero(outputs)
        regression = _Regression(x, x_mean, target, target_mean, columns, int(skew), lengths[-1])
        moments = regression.compute_moments(train)
        weights = [moments.solve_weights(length) for length in lengths]
        for taps, weight in zip(fits, weights, strict=True):
            taps[:, :, outputs] = moments.remove_bias(weight).reshape(len(taps), x.shape[1], -1)
        del moments
        if validation is not None:
            held_out = regression.compute_moments(validation)
            errors += [held_out.compute_error(weight) for weight in weights]
    taps = fits[np.argmax(errors <= np.abs(errors).min() * tolerance)]
    return Filter(taps, target_mean - x_mean @ taps.sum(axis=0), skews)


@dataclass(frozen=True, eq=False)
class _Regression:
    """Windows of `length` rows of x, against the `columns` of the target delayed by `skew` rows.

    The means are subtracted one chunk at a time, so that no array is copied as a whole.
    """

    x: np.ndarray
    x_mean: np.ndarray
    target: np.ndarray
    target_mean: np.ndarray
    columns: np.ndarray
    skew: int
    length: int

    def compute_moments(self, mask: np.ndarray) -> _Moments:
        x, length, inputs = self.x, self.length, self.x.shape[1]
        mask = np.roll(mask, self.skew)
        steps = np.diff(mask.view(np.int8), prepend=np.int8(0), append=np.int8(0))
        edges = np.flatnonzero(steps)
        sums, power = self._correlate_windows(mask, slice(edges[0], edges[-1]))
        # Block (i + 1, j + 1) of X^H X is block (i, j) but for the rows at the edges of the mask.
        rows = edges[:, None] + np.arange(length) - length // 2
        is_inside = (rows >= 0) & (rows < len(x))
        windows = (x[rows * is_inside] - self.x_mean) * is_inside[..., None]
        windows = windows.reshape(len(edges), -1).astype(sums.dtype)
        gram = np.empty((length, inputs, length, inputs), sums.dtype)
        gram[0] = sums[:, :inputs].transpose(1, 0, 2)
        gram[:, :, 0] = sums[:, :inputs].transpose(0, 2, 1).conj()
        signed = (windows.conj().T * -steps[edges]).reshape(length, inputs, -1)
        for i in range(1, length):
            change = (signed[i - 1] @ windows).reshape(inputs, length, inputs)
            gram[i, :, 1:] = gram[i - 1, :, :-1] + change[:, :-1]
        cross = sums[:, inputs:].conj().transpose(0, 2, 1).reshape(length * inputs, -1)
        return _Moments(gram.reshape(len(cross), -1), cross, power, inputs)

    def _correlate_windows(self, mask: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return sums[j, p, q] = sum of conj(a[k, p]) x[k + j - length // 2, q], and t^H t.

        k runs over `mask`. Row k of a is the first row of its window of x, and then the target t.
        """
        x, length = self.x, self.length
        forward, inverse = _get_transforms(x)
        double, hop = np.result_type(x, np.float64), _FFT_ROWS - length + 1
        total, power = 0, np.zeros(len(self.columns))
        for start, blocks in _iterate_blocks(x, rows, length, self.x_mean):
            index = np.arange(start, start + len(blocks) * hop)
            weights = (mask.take(index, mode="clip") & (index < rows.stop))[:, None]
            target = self.target.take(index - self.skew, axis=0, mode="wrap") - self.target_mean
            target = (target[:, self.columns] * weights).astype(double)
            power += np.einsum("kc,kc->c", target, target.conj()).real
            first_rows = blocks[:, :hop] * weights.reshape(-1, hop, 1)
            part = np.concatenate([first_rows, target.reshape(len(blocks), hop, -1)], axis=2)
            if length == 1:  # needs no FFT
                total += (part.conj().transpose(0, 2, 1) @ blocks.astype(double)).sum(axis=0)
                continue
            left = forward(part, _FFT_ROWS, axis=1)
            right = forward(blocks.astype(double), axis=1)
            total += left.conj().transpose(1, 2, 0) @ right.transpose(1, 0, 2)
        return np.array([total]) if length == 1 else inverse(total, axis=0)[:length], power


@dataclass(frozen=True)
class _Moments:
    """X^H X, X^H t and t^H t, where each row of X is a window of x. X is never formed."""

    gram: np.ndarray
    cross: np.ndarray
    power: np.ndarray
    inputs: int

    def solve_weights(self, length: int) -> np.ndarray:
        gram, cross = self._get_central_part(length * self.inputs)
        ridge = _RIDGE * np.trace(gram).real / len(gram) + np.finfo(np.float32).tiny
        regularized = gram.copy()
        regularized.flat[:: len(gram) + 1] += ridge
        return np.linalg.solve(regularized, cross)

    def remove_bias(self, weights: np.ndarray) -> np.ndarray:
        explained = (weights.conj() * self._get_central_part(len(weights))[1]).real.sum(axis=0)
        return weights * self.power / np.maximum(explained, 1e-6 * self.power + 1e-30)

    def compute_error(self, weights: np.ndarray) -> float:
        gram, cross = self._get_central_part(len(weights))
        return float(self.power.sum() + np.vdot(weights, gram @ weights - 2 * cross).real)

    def _get_central_part(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        part = slice((len(self.gram) - size) // 2, (len(self.gram) + size) // 2)
        return self.gram[part, part], self.cross[part]


def _compute_masked_mean(x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    sums = [mask[rows].astype(np.float64) @ x[rows] for rows in split_rows(len(x))]
    return (np.sum(sums, axis=0) / np.count_nonzero(mask)).astype(x.dtype)


def _get_transforms(x: np.ndarray) -> tuple:
    return (fft.fft, fft.ifft) if np.iscomplexobj(x) else (fft.rfft, fft.irfft)


def _iterate_blocks(
    x: np.ndarray, rows: slice, length: int, mean: np.ndarray | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first row and the overlapping blocks [blocks, _FFT_ROWS, columns] of each chunk.

    The blocks hold the centered windows of `rows` of x - `mean`, with zeros outside x.
    """
    hop = _FFT_ROWS - length + 1
    chunk, end = _CHUNK_ROWS // _FFT_ROWS * hop, rows.stop + (rows.start - rows.stop) % hop
    for start in range(rows.start, rows.stop, chunk):
        first, stop = start - length // 2, min(start + chunk, end) + length // 2
        # Column-major, because NumPy is slow on rows of a few values.
        part, inside = np.zeros((stop - first, x.shape[1]), x.dtype, "F"), x[max(first, 0) : stop]
        filled = part[max(-first, 0) :][: len(inside)]
        filled[:] = inside
        if mean is not None:
            filled -= mean
        blocks = np.lib.stride_tricks.sliding_window_view(part, _FFT_ROWS, axis=0)[::hop]
        yield start, blocks.transpose(0, 2, 1)
