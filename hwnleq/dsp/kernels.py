"""The Numba kernels. They share one file because Numba's cache tracks only the caller's file."""

import numpy as np

from hwnleq.link.compiled import jit_compile

SEARCH_BLOCK = 8  # symbols that share one result of the phase search
RASTER_LIMIT = 1.25  # a raster of nearest points covers this range of each rail, on the grid scale


@jit_compile
def _slice_level(value: np.float32, half: np.float32) -> np.float32:
    """Return the nearest of 2 * `half` levels that have a spacing of 1 and a mean of 0."""
    return min(max(np.floor(value), -half), half - np.float32(1)) + np.float32(0.5)


@jit_compile
def _slice_point(i: np.float32, q: np.float32, raster: np.ndarray) -> np.complex64:
    scale, last = np.float32(len(raster) / 2 / RASTER_LIMIT), len(raster) - 1
    row, column = int((i + RASTER_LIMIT) * scale), int((q + RASTER_LIMIT) * scale)
    return raster[min(max(row, 0), last), min(max(column, 0), last)]


@jit_compile
def slice_points(symbols: np.ndarray, raster: np.ndarray) -> np.ndarray:
    """Return the entry of `raster` for each of the flat complex `symbols`."""
    result = np.empty(len(symbols), np.complex64)
    for k in range(len(symbols)):
        result[k] = _slice_point(symbols[k].real, symbols[k].imag, raster)
    return result


@jit_compile
def adapt_modulus(
    x: np.ndarray, w: np.ndarray, hop: int, count: int, rows: int, radii: np.ndarray, step: float
) -> np.ndarray:
    """w += step (R^2 - |y|^2) y conj(x) for the nearest R, over `rows` of the looping record.

    `x` and `w` are [real and imaginary part, values]. `radii` holds each R^2.
    """
    w_re, w_im, y = w[0], w[1], np.empty(rows, np.complex64)
    for row in range(rows):
        first = row % count * hop
        x_re, x_im = x[0][first : first + len(w_re)], x[1][first : first + len(w_re)]
        y_re, y_im = np.float32(0), np.float32(0)
        for i in range(len(w_re)):
            y_re += w_re[i] * x_re[i] - w_im[i] * x_im[i]
            y_im += w_re[i] * x_im[i] + w_im[i] * x_re[i]
        y[row] = complex(y_re, y_im)
        power = y_re * y_re + y_im * y_im
        error = radii[0] - power
        for square in radii:
            error = square - power if abs(square - power) < abs(error) else error
        error = step * max(error, np.float32(-2))  # limits the update by an impulse
        for i in range(len(w_re)):
            w_re[i] += error * (y_re * x_re[i] + y_im * x_im[i])
            w_im[i] += error * (y_im * x_re[i] - y_re * x_im[i])
    return y


@jit_compile
def adapt_decisions(
    flat: np.ndarray,
    sent: np.ndarray,
    weights: np.ndarray,
    step: np.float32,
    half: np.float32,
    raster: np.ndarray,
    rails: int,
) -> np.ndarray:
    """Update `weights` in place. `sent` may have no rows. With `half` = 0, `raster` decides."""
    columns = len(weights)
    taps = weights.shape[1] // columns
    rows = len(flat) // columns - taps + 1
    y = np.empty((rows, columns), np.float32)
    for row in range(rows):
        x = flat[row * columns : (row + taps) * columns]
        for column in range(columns):
            w = weights[column]
            total = np.float32(0)
            for i in range(len(w)):
                total += w[i] * x[i]
            y[row, column] = total
        for column in range(columns):
            w, total = weights[column], y[row, column]
            expected = sent[row, column] if row < len(sent) else np.float32(0)
            if expected == 0 and half:
                expected = _slice_level(total * half, half) / half
            elif expected == 0:
                first = column - column % rails
                q = y[row, first + rails - 1] * np.float32(rails - 1)
                point = _slice_point(y[row, first], q, raster)
                expected = point.real if column == first else point.imag
            error = step * np.float32(expected - total)
            for i in range(len(w)):
                w[i] += error * x[i]
    return y


@jit_compile
def sum_distances(
    symbols: np.ndarray, cos: np.ndarray, sin: np.ndarray, half: float, square: bool, joint: bool
) -> np.ndarray:
    """Squared distance to the nearest point [blocks, 1 or channels, angles], in level spacings."""
    count, channels = symbols.shape
    shape = (-(-count // SEARCH_BLOCK), 1 if joint else channels, len(cos))
    result = np.zeros(shape, np.float32)
    has_levels = np.float32(square)
    for k in range(count):
        for channel in range(channels):
            re, im = symbols[k, channel].real, symbols[k, channel].imag
            sums = result[k // SEARCH_BLOCK, 0 if joint else channel]
            for a in range(len(cos)):
                i, q = re * cos[a] - im * sin[a], re * sin[a] + im * cos[a]
                i -= _slice_level(i, half)
                q -= _slice_level(q, half) * has_levels
                sums[a] += i * i + q * q
    return result


@jit_compile
def sum_raster_distances(
    symbols: np.ndarray, rotations: np.ndarray, raster: np.ndarray, q_signs: np.ndarray, joint: bool
) -> np.ndarray:
    """Like `sum_distances`, for any points. A channel whose `q_signs` is -1 is conjugated."""
    count, channels = symbols.shape
    shape = (-(-count // SEARCH_BLOCK), 1 if joint else channels, len(rotations))
    result = np.zeros(shape, np.float32)
    for k in range(count):
        for channel in range(channels):
            sums = result[k // SEARCH_BLOCK, 0 if joint else channel]
            for a in range(len(rotations)):
                rotated = symbols[k, channel] * rotations[a]
                i, q = rotated.real, rotated.imag * q_signs[channel]
                point = _slice_point(i, q, raster)
                sums[a] += (i - point.real) ** 2 + (q - point.imag) ** 2
    return result


@jit_compile
def compute_moving_sum(values: np.ndarray, width: int, ahead: int) -> np.ndarray:
    """result[k] = sum of the `width` rows that end at row k + ahead."""
    result = np.empty(values.shape, values.dtype)
    for column in range(values.shape[1]):
        total = values[0, column] * 0.0  # double precision
        for k in range(len(values) + ahead):
            if k < len(values):
                total += values[k, column]
            if k >= width:
                total -= values[k - width, column]
            if k >= ahead:
                result[k - ahead, column] = total
    return result
