"""Decision-directed tracking of slow changes in gain, phase, offset and filter response.

`track_channel` uses no sent symbols, so training, test and new records are processed alike.
`add_tracking` selects its parameters, and uses the sent training and validation symbols only.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import itemgetter

import numpy as np

from hwnleq.dsp.adaptive import LMS_STEPS, dd_lms, get_lms_tap_count
from hwnleq.dsp.arrays import as_complex, as_rails, slice_head
from hwnleq.dsp.carrier import nearest, sum_triangular
from hwnleq.dsp.equalize import Equalized
from hwnleq.dsp.geometry import get_geometry, raise_symbols
from hwnleq.dsp.mimo import Filter, fit_filter, list_lengths
from hwnleq.dsp.receiver_state import TrackerConfig
from hwnleq.dsp.reference_symbols import Reference
from hwnleq.link.waveform import phasor
from hwnleq.signals.constellation import Constellation

_BLOCK_SYMBOLS = 8  # symbols that share one estimate
_CHUNK_SYMBOLS = 2**14
_WINDOWS = (64, 128, 256, 512, 1024, 2048, 4096, 16384)
_MIN_MOMENT_WINDOW = 512  # a shorter window leaves too much data-dependent noise in a moment
_DECISION_PASSES = 4
_MIN_GAIN = 0.1  # bounds the noise amplification in a dropout
_MIN_ERROR_REDUCTION = 0.002  # relative, in mean squared error
_ERROR_TOLERANCE = 0.01  # relative; a smaller difference does not justify another candidate
_REFIT_SYMBOLS = 2**16
_LMS_SELECTION_SYMBOLS = 2**14


def track_channel(rails: np.ndarray, constellation: Constellation, tracking: TrackerConfig) -> None:
    """Correct C-contiguous float32 `rails` [symbols, columns] on the grid scale, in place.

    Gain, phase and offset are not estimated in fewer than _MIN_MOMENT_WINDOW symbols.
    """
    if tracking.has_window and len(rails) >= _MIN_MOMENT_WINDOW:
        _roll_columns(rails, tracking.skews, 1)
        gains, offsets = _estimate_channel(rails, constellation, tracking)
        for rows, blocks, symbols in _iterate_chunks(rails, constellation.rails):
            corrected = (symbols - offsets[blocks, None]) / gains[blocks, None]
            rails[rows] = _flatten_blocks(corrected, constellation.rails)[: len(rails[rows])]
        _roll_columns(rails, tracking.skews, -1)
    if tracking.lms_step and rails.any():
        dd_lms(rails, constellation, tracking.lms_step, taps=tracking.lms_taps, overwrite=True)
    if tracking.scales:
        rails *= np.array(tracking.scales, np.float32)
        rails += np.array(tracking.biases, np.float32)


def add_tracking(result: Equalized) -> Equalized:
    """Select the trackers that reduce the error, and run them on `result.symbols` in place.

    The filter is refitted if the drift had biased it.
    """
    inputs, fitted, rails, known = result.inputs, result.filter, result.symbols, result.known
    if (constellation := known.constellation) is None:
        return result
    rows = result.alignment.rows
    fit_rows = slice(rows.start, slice_head(known.fit_mask).stop)
    tracking, head = TrackerConfig(), known[fit_rows]
    calibrate = partial(_calibrate_tracker, rails[fit_rows], head, mask=head.fit_mask)
    # The phase drifts either before an I/Q skew, in the receiver, or after one in the transmitter.
    skew_choices = [(), tuple(fitted.skews.tolist())] if fitted.skews.any() else [()]
    choices = (_select_windows(rails[rows], known[rows], skews) for skews in skew_choices)
    reduction, windows = max(choices, key=itemgetter(0))
    if windows.has_window:
        # The drift may lie outside `fit_rows`, so there the tracker may cost what it should gain.
        error = calibrate(tracking)[0] * (1 + min(reduction, _ERROR_TOLERANCE))
        for candidate in _list_candidates(windows, known):
            candidate_error, candidate = calibrate(candidate)
            if candidate_error < error * (1 - _ERROR_TOLERANCE * tracking.has_window):
                error, tracking = candidate_error, candidate
    if tracking.has_window:
        refitted = _refit_filter(result, tracking)
        rails[:] = refitted(inputs)
        refitted_error, candidate = calibrate(tracking)
        if refitted_error < error:
            fitted, tracking = refitted, candidate
        else:
            rails[:] = fitted(inputs)
    tracking = _select_lms_step(result, tracking)
    if not (tracking.has_window or tracking.lms_step):
        return replace(result, tracking=None)
    # Idle rows before and after the pattern must not enter the windows of the pattern's rows.
    for start, stop in pairwise((0, rows.start, rows.stop, len(rails))):
        track_channel(rails[start:stop], constellation, tracking)
    return replace(result, filter=fitted, tracking=tracking)


def _iterate_chunks(
    rails: np.ndarray, rail_count: int
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yield row range, block range and complex symbols [blocks, _BLOCK_SYMBOLS, channels]."""
    for start in range(0, len(rails), _CHUNK_SYMBOLS):
        rows = slice(start, start + _CHUNK_SYMBOLS)
        symbols = as_complex(rails[rows], rail_count)
        if remainder := -len(symbols) % _BLOCK_SYMBOLS:
            symbols = np.pad(symbols, ((0, remainder), (0, 0)), mode="reflect")
        blocks = slice(start // _BLOCK_SYMBOLS, rows.stop // _BLOCK_SYMBOLS)
        yield rows, blocks, symbols.reshape(-1, _BLOCK_SYMBOLS, symbols.shape[1])


def _roll_columns(rails: np.ndarray, skews: tuple[int, ...], sign: int) -> None:
    """Restore the `skews` that the filter removed (`sign` 1) or remove them again, in place."""
    for column, skew in enumerate(skews):
        rails[:, column] = np.roll(rails[:, column], sign * skew)


def _flatten_blocks(symbols: np.ndarray, rail_count: int) -> np.ndarray:
    symbols = symbols.reshape(-1, symbols.shape[2])
    return as_rails(symbols) if rail_count == 2 else symbols.real


def _sum_neighbors(values: np.ndarray, window: int) -> np.ndarray:
    """Sum block `values` over a triangular window of `window` symbols, without the own block.

    An estimate that included a symbol would pull it toward its decision and inflate the SNR.
    """
    block_count = window // _BLOCK_SYMBOLS | 1
    margin = block_count // 2  # Without padding, the weights fall at both ends.
    sums = sum_triangular(np.pad(values, ((margin, margin), (0, 0))), block_count)[margin:-margin]
    sums -= (margin + 1) * values
    return sums


def _average_neighbors(values: np.ndarray, weights: np.ndarray, window: int) -> np.ndarray:
    return _sum_neighbors(values, window) / np.maximum(_sum_neighbors(weights, window), 1e-3)


def _sum_products(symbols: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return np.einsum("bkc,bkc->bc", symbols, reference.conj())


def _estimate_channel(
    rails: np.ndarray, constellation: Constellation, tracking: TrackerConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return complex gains and offsets [blocks, channels]: symbols = gain * sent + offset."""
    shape = (-(-len(rails) // _BLOCK_SYMBOLS), rails.shape[1] // constellation.rails)
    counts = np.full((shape[0], 1), _BLOCK_SYMBOLS, np.float32)
    gains, offsets = np.ones(shape, np.complex64), np.zeros(shape, np.complex64)
    products, residuals = np.empty((2, *shape), np.complex64)
    powers = np.empty(shape, np.float32)

    if tracking.signal_power:  # Moments give initial values where decisions would be wrong.
        windows = (window and max(window, _MIN_MOMENT_WINDOW) for window in tracking.windows)
        gain_window, phase_window, offset_window = windows
        geometry = get_geometry(constellation)
        if offset_window:
            for _, blocks, symbols in _iterate_chunks(rails, constellation.rails):
                residuals[blocks] = symbols.sum(axis=1)
            offsets = _average_neighbors(residuals, counts, offset_window)
        for _, blocks, symbols in _iterate_chunks(rails, constellation.rails):
            centered = symbols - offsets[blocks, None]
            powers[blocks] = _sum_products(centered, centered).real
            moments = raise_symbols(centered, geometry.moment_order).sum(axis=1)
            products[blocks] = moments * geometry.moment_phasor.conjugate()
        if gain_window:
            power = _average_neighbors(powers, counts, gain_window) / tracking.signal_power
            gains *= np.sqrt(np.maximum(power, _MIN_GAIN**2))
        if phase_window:
            gains *= phasor(
                np.angle(_sum_neighbors(products, phase_window)) / geometry.moment_order
            )

    for _ in range(_DECISION_PASSES):
        for _, blocks, symbols in _iterate_chunks(rails, constellation.rails):
            centered = symbols - offsets[blocks, None]
            decided = nearest(centered * (1 / gains[blocks, None]), constellation)
            products[blocks] = _sum_products(centered, decided)
            powers[blocks] = _sum_products(decided, decided).real
            residuals[blocks] = symbols.sum(axis=1) - gains[blocks] * decided.sum(axis=1)
        gains = np.ones_like(gains)
        if tracking.phase_window:
            gains = phasor(np.angle(_sum_neighbors(products, tracking.phase_window)))
        if tracking.gain_window:
            gain = _average_neighbors((products * gains.conj()).real, powers, tracking.gain_window)
            gains *= np.maximum(gain, _MIN_GAIN)
        if tracking.offset_window:
            offsets = _average_neighbors(residuals, counts, tracking.offset_window)
    return gains, offsets


def _sum_errors(rails: np.ndarray, known: Reference, skews: tuple[int, ...]) -> list[np.ndarray]:
    """Return the block sums of e x*, e, |x|^2 and |e|^2, for the error e = symbol - x.

    x is the sent symbol in training and validation rows, and the decision in all others.
    """
    assert known.constellation is not None
    target, fit_mask, sums = known.target, known.fit_mask, []
    for start in range(0, len(rails), _CHUNK_SYMBOLS):
        chunk = slice(start, start + _CHUNK_SYMBOLS)
        decided = nearest(as_complex(rails[chunk], known.rails)[:, None], known.constellation)
        decided = _flatten_blocks(decided, known.rails)
        expected = np.where(fit_mask[chunk, None], target[chunk], decided)
        blocks = []
        for part in (expected, rails[chunk] - expected):
            _roll_columns(part, skews, 1)
            blocks.append(next(_iterate_chunks(part, known.rails))[2])
        reference, error = blocks
        powers = (_sum_products(x, x).real.copy() for x in blocks)
        sums.append((_sum_products(error, reference), np.einsum("bkc->bc", error), *powers))
    return [np.concatenate(column) for column in zip(*sums, strict=True)]


def _select_windows(
    rails: np.ndarray, known: Reference, skews: tuple
) -> tuple[float, TrackerConfig]:
    """Cross-validate each window: every block is predicted from the blocks around it.

    Returns the relative reduction of the squared error, and the windows.
    """
    products, residuals, powers, error_powers = _sum_errors(rails, known, skews)
    uses_decisions = ~known.fit_mask[::_BLOCK_SYMBOLS, None]
    products -= _estimate_decision_bias(rails, known, skews) * powers * uses_decisions
    counts = np.full((len(powers), 1), _BLOCK_SYMBOLS, np.float32)
    total_error = float(error_powers.sum(dtype=np.float64)) or 1.0

    def select_window(values: np.ndarray, weights: np.ndarray) -> tuple[float, int]:
        def compute_reduction(window: int) -> float:
            estimate = _average_neighbors(values, weights, window)
            return float(np.vdot(estimate, 2 * values - estimate * weights).real) / total_error

        reduction, window = max((compute_reduction(window), window) for window in _WINDOWS)
        return (reduction, window) if reduction > _MIN_ERROR_REDUCTION else (0.0, 0)

    gain_reduction, gain = select_window(products.real.copy(), powers)
    phase_reduction, phase = select_window(products.imag.copy(), powers)
    offset_reduction, offset = select_window(residuals, counts)
    reduction = gain_reduction + phase_reduction + offset_reduction
    return reduction, TrackerConfig(gain, phase, offset, skews=skews)


def _estimate_decision_bias(rails: np.ndarray, known: Reference, skews: tuple) -> np.ndarray:
    """Return each channel's complex gain against decisions minus that against sent symbols.

    Nonlinear distortion makes it nonzero, which would look like a step at the first test row.
    """
    rows = slice_head(known.train, _CHUNK_SYMBOLS)
    head, empty = known[rows], np.zeros_like(known.train[rows])
    gains = []
    for reference in (replace(head, train=empty, validation=empty), head):
        products, _, powers, _ = _sum_errors(rails[rows], reference, skews)
        gains.append(products.sum(axis=0) / powers.sum(axis=0))
    return gains[0] - gains[1]


def _list_candidates(windows: TrackerConfig, known: Reference) -> list[TrackerConfig]:
    """Decision errors add noise to an estimate, so longer windows are candidates too."""
    head = known[slice_head(known.train, _REFIT_SYMBOLS)]
    signal_power = float(np.mean(head.target[head.train] ** 2)) * known.rails
    gain, phase, offset = windows.windows
    return [
        TrackerConfig(factor * gain, factor * phase, factor * offset, power, windows.skews)
        for power in (signal_power, 0.0)
        for factor in (1, 4)
    ]


def _calibrate_tracker(
    rails: np.ndarray, known: Reference, tracking: TrackerConfig, mask: np.ndarray
) -> tuple[float, TrackerConfig]:
    """Track a copy of `rails`, and fit the scales and biases that make the result unbiased.

    Returns its noise-to-signal ratio on `mask`.
    """
    assert known.constellation is not None
    tracked, tracking = rails.copy(), replace(tracking, scales=(), biases=())
    track_channel(tracked, known.constellation, tracking)
    train = known.train.copy()
    if tracking.lms_step:  # The first half of the training rows is its convergence time.
        train[slice_head(train, int(train.sum()) // 2)] = False
    errors, scales, biases = [], [], []
    for column, sent in zip(tracked.T, known.target.T, strict=True):
        x, y = sent[train], column[train]
        x_mean, y_mean = x.mean(), y.mean()
        x -= x_mean
        scales.append(float(x @ x / (x @ y or 1)))
        biases.append(float(x_mean - scales[-1] * y_mean))
        x, y = sent[mask], scales[-1] * column[mask] + biases[-1]
        x *= x @ y / (x @ x)  # Shrinking the output must not count as an improvement.
        y -= x
        errors.append(y @ y / (x @ x or 1e-20))
    return float(np.mean(errors)), replace(tracking, scales=tuple(scales), biases=tuple(biases))


def _get_selection_rows(known: Reference, first_row: int, symbol_count: int) -> slice:
    """Return up to `symbol_count` rows on either side of the first validation row."""
    boundary = int(np.argmax(known.validation))
    train = slice_head(known.train[:boundary] if known.train[:boundary].any() else known.train)
    start = max(min(boundary, train.stop) - symbol_count, first_row)
    return slice(start, max(slice_head(known.validation, symbol_count).stop, train.stop))


def _refit_filter(result: Equalized, tracking: TrackerConfig) -> Filter:
    """Fit the filter without the drift, which the first fit had treated as noise."""
    rows = _get_selection_rows(result.known, 0, _REFIT_SYMBOLS)
    inputs, known = result.inputs[rows], result.known[rows]
    target = known.target.copy()
    if windows := [window for window in tracking.windows[:2] if window]:
        products, _, powers, _ = _sum_errors(result.symbols[rows], known, tracking.skews)
        _roll_columns(target, tracking.skews, 1)
        gains = 1 + _average_neighbors(products, powers, min(windows))
        for chunk, blocks, sent in _iterate_chunks(target, known.rails):
            scaled = _flatten_blocks(sent * gains[blocks, None], known.rails)
            target[chunk] = scaled[: len(target[chunk])]
        _roll_columns(target, tracking.skews, -1)
    centered = inputs
    if tracking.offset_window:  # One high-pass filter on both sides keeps a notch out of the fit.
        mask, window = known.fit_mask[:, None].astype(np.float32), tracking.offset_window | 1
        smooth = partial(sum_triangular, window=window)
        weights = np.maximum(smooth(mask), 1)
        centered, target = (x - smooth(x * mask) / weights * mask for x in (inputs, target))
    lengths, skews = list_lengths(result.settings.max_taps), result.filter.skews
    refitted = fit_filter(centered, target, known.train, known.validation, lengths, skews)
    mean_error = (known.target - refitted(inputs))[known.train].mean(axis=0)
    return replace(refitted, bias=refitted.bias + mean_error)


def _select_lms_step(result: Equalized, tracking: TrackerConfig) -> TrackerConfig:
    """Add DD-LMS if it reduces the validation error, as it does where the response changes."""
    known, taps = result.known, get_lms_tap_count(result.settings.max_taps)
    rows = _get_selection_rows(known, result.alignment.rows.start, _LMS_SELECTION_SYMBOLS)
    rails, known = result.symbols[rows], known[rows]
    calibrate = partial(_calibrate_tracker, rails, known, mask=known.validation)
    bound = calibrate(tracking)[0] * (1 - _ERROR_TOLERANCE)
    candidates = (replace(tracking, lms_step=step, lms_taps=taps) for step in LMS_STEPS)
    return min((bound, tracking), *map(calibrate, candidates), key=itemgetter(0))[1]
