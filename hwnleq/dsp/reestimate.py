"""Blind correction of a stored filter's output, for a record that differs from the run's."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.linalg import fractional_matrix_power

from hwnleq.dsp.arrays import as_complex, as_rails
from hwnleq.dsp.centroids import Centroids
from hwnleq.dsp.channel_tracking import track_channel
from hwnleq.dsp.geometry import get_geometry
from hwnleq.dsp.lock_detector import MAX_LOCKED_ERROR, LockDetector, find_signal_rows
from hwnleq.dsp.mimo import Filter, fit_filter, list_lengths
from hwnleq.dsp.receiver_state import EDGE_SYMBOLS, Received, Receiver, TrackerConfig
from hwnleq.link.waveform import mean_power, phasor

_SAMPLE_SYMBOLS = 4096  # a memoryless correction is estimated on about this many
_REFIT_SYMBOLS = 2**15
_MIN_REFIT_SYMBOLS = 2048
_MIN_REFIT_TAPS = 11
_ROWS_PER_PARAMETER = 3
_DECISION_PASSES = 4
_SEARCH_ANGLES = 32
_MIN_TRACKED_SYMBOLS = 2048
_TRACKING_WINDOW = 512
_MIN_STATIC_REDUCTION = 0.03  # relative, in decision error
_MIN_ADAPTIVE_REDUCTION = 0.1
_MIN_LOG_LIKELIHOOD_RATIO = 12.0


def correct_blindly(
    received: Received, inputs: np.ndarray, filtered: np.ndarray, rows: slice
) -> tuple[np.ndarray, list[str]]:
    """Return the corrected and tracked rails, and the corrections' names, or raise LockError.

    `filtered` is the stored filter's output for `inputs`, and `rows` are those with a signal. A
    correction is applied only if it is significant, so an unchanged link keeps the run's filter.
    """
    detector = LockDetector.from_received(received)
    centroids, corrections = detector.centroids, []
    constellation, receiver = centroids.constellation, received.receiver

    def measure_error(candidate: np.ndarray) -> float:
        return float(centroids.compute_errors(candidate[rows]).mean())

    def is_better(candidate: np.ndarray, parameter_count: int, min_reduction: float) -> bool:
        before, after = measure_error(rails), measure_error(candidate)
        return (
            after < (1 - min_reduction) * before
            and is_significant(before, after, candidate[rows].size, parameter_count)
            and detector.has_run_power(candidate[rows])
        )

    rails = run_trackers(filtered, received)
    if static := fit_static_correction(filtered[rows], detector):
        candidate = run_trackers(static(filtered), received)
        # Decision errors hardly depend on the gain at a low SNR, but the power does.
        if is_better(candidate, static.taps.size + static.bias.size, _MIN_STATIC_REDUCTION) or (
            measure_error(rails) > MAX_LOCKED_ERROR
            and not detector.has_run_power(rails[rows])
            and detector.has_run_power(candidate[rows])
        ):
            rails = candidate
            corrections.append("gain, phase and offset")

    def is_degraded() -> bool:
        error_limit = detector.run_error / (1 - _MIN_ADAPTIVE_REDUCTION)
        return len(rails[rows]) >= _MIN_REFIT_SYMBOLS and measure_error(rails) > error_limit

    if is_degraded():
        refitted = _refit_filter(inputs, rails, rows, receiver, centroids)
        candidate = run_trackers(refitted(inputs), received)
        if is_better(candidate, refitted.taps.size, _MIN_ADAPTIVE_REDUCTION):
            rails = candidate
            corrections.append("the filter")
    if is_degraded():
        window, candidate = _TRACKING_WINDOW, rails.copy()
        power = mean_power(detector.run_rails) * constellation.rails
        phase_window, skews = window * (constellation.rails == 2), tuple(receiver.skews.tolist())
        tracking = TrackerConfig(window, phase_window, window, power, skews)
        track_channel(candidate[rows], constellation, tracking)
        if is_better(candidate, 0, _MIN_ADAPTIVE_REDUCTION):
            rails = candidate
            corrections.append("their drift" if corrections else "a drift of gain, phase or offset")
    detector.require_lock(rails, rows, MAX_LOCKED_ERROR, is_fitted=bool(corrections))
    return rails, corrections


def is_significant(before: float, after: float, value_count: int, parameter_count: int) -> bool:
    """Whether a fit reduced a mean squared error by more than its parameters do by chance."""
    log_likelihood_ratio = value_count / 2 * np.log((before + 1e-12) / (after + 1e-12))
    return bool(log_likelihood_ratio > _MIN_LOG_LIKELIHOOD_RATIO + parameter_count)


def can_fit_memoryless(row_count: int, column_count: int) -> bool:
    return row_count >= _ROWS_PER_PARAMETER * (column_count + 1)


def fit_static_correction(rails: np.ndarray, detector: LockDetector) -> Filter | None:
    """Fit a memoryless, widely linear map with a bias that restores the run's constellation.

    A fit to decisions is biased by noise. The same fit on the run's output
    measures that bias, and is undone.
    """
    if not can_fit_memoryless(*rails.shape):
        return None
    centroids = detector.centroids
    rails, run_rails = (x[:: len(x) // _SAMPLE_SYMBOLS or 1] for x in (rails, detector.run_rails))
    extended, run_extended = (np.c_[x, np.ones(len(x))] for x in (rails, run_rails))
    fits = [
        _fit_to_decisions(extended, _search_gains(start, centroids), centroids)
        for start in _normalize_moments(rails, run_rails, centroids.constellation.rails)
    ]

    def rank_fit(fit: np.ndarray) -> tuple[bool, float]:
        output = (extended @ fit).astype(np.float32)
        return not detector.has_run_power(output), detector.measure_error(output)

    best = min(fits, key=rank_fit)
    run_fit = _fit_to_decisions(run_extended, run_rails, centroids)
    inverse = np.linalg.pinv(run_fit[:-1])
    skews = np.zeros(rails.shape[1], int)
    return Filter((best[:-1] @ inverse)[None], (best[-1] - run_fit[-1]) @ inverse, skews)


def _normalize_moments(
    rails: np.ndarray, run_rails: np.ndarray, rail_count: int
) -> Iterator[np.ndarray]:
    """Yield `rails` with the run's power, then also its mean, then also its covariance.

    Each further moment corrects more, and is noisier in a short record.
    """

    def scale_power(x: np.ndarray, reference: np.ndarray) -> np.ndarray:
        squares = (np.square(each).reshape(len(each), -1, rail_count) for each in (x, reference))
        powers, expected = (each.mean(axis=(0, 2)) for each in squares)
        return x * np.repeat(np.sqrt(expected / (powers + 1e-20)), rail_count)

    def raise_covariance(x: np.ndarray, exponent: float) -> np.ndarray:
        covariance = x.T.astype(np.float64) @ x / len(x)
        ridge = (1e-9 * covariance.trace() + 1e-30) * np.eye(len(covariance))
        return fractional_matrix_power(covariance + ridge, exponent).real

    run_mean = run_rails.mean(axis=0)
    centered, run_centered = rails - rails.mean(axis=0), run_rails - run_mean
    yield scale_power(rails, run_rails)
    yield scale_power(centered, run_centered) + run_mean
    whitened = centered @ raise_covariance(centered, -0.5)
    yield whitened @ raise_covariance(run_centered, 0.5) + run_mean


def _search_gains(rails: np.ndarray, centroids: Centroids) -> np.ndarray:
    """Multiply each channel by the complex gain that minimizes its decision error."""
    constellation = centroids.constellation
    symbols = as_complex(rails.astype(np.float32), constellation.rails)
    gains = 1 + np.linspace(-1, 1, 7) / len(rails) ** 0.5  # the uncertainty of the power estimate
    if constellation.rails == 2:
        geometry = get_geometry(constellation)
        count = _SEARCH_ANGLES * max(4 // geometry.symmetry_order, 1)
        angles = geometry.period_rad * (np.arange(count) / count - 0.5)
        gains = np.outer(gains[:: 1 if len(rails) < 1024 else 3], phasor(angles)).ravel()

    def apply_gain(gain: np.ndarray) -> np.ndarray:
        scaled = symbols * np.complex64(gain)
        return as_rails(scaled if constellation.rails == 2 else scaled.real)

    errors = [centroids.compute_errors(apply_gain(g)).mean(axis=0) for g in gains]
    return apply_gain(gains[np.argmin(errors, axis=0)])


def _fit_to_decisions(extended: np.ndarray, rails: np.ndarray, centroids: Centroids) -> np.ndarray:
    """Return the least-squares map from `extended` to decisions, starting from those of `rails`."""
    pseudoinverse = np.linalg.pinv(extended)
    for _ in range(_DECISION_PASSES):
        decided = centroids.slice_rails(rails)
        fit = pseudoinverse @ decided
        # Least squares shrinks a noisy signal, which would move the decision thresholds.
        fit *= np.square(decided).sum(axis=0) / (np.square(extended @ fit).sum(axis=0) + 1e-20)
        rails = (extended @ fit).astype(np.float32)
    return fit


def _refit_filter(
    inputs: np.ndarray, rails: np.ndarray, rows: slice, receiver: Receiver, centroids: Centroids
) -> Filter:
    stop = min(rows.stop, rows.start + _REFIT_SYMBOLS)
    inputs, rails, index = inputs[:stop], rails[:stop], np.arange(stop)
    validation = index >= stop - (stop - rows.start) // 5
    train = (index >= rows.start) & ~validation
    lengths = list_lengths(max(len(receiver.taps), _MIN_REFIT_TAPS))
    for _ in range(_DECISION_PASSES):
        decided = centroids.slice_rails(rails)
        refitted = fit_filter(inputs, decided, train, validation, lengths, receiver.skews)
        rails = refitted(inputs)
    return refitted


def run_trackers(filtered: np.ndarray, received: Received) -> np.ndarray:
    """Run the stored trackers on a copy, with the run's idle rows outside their windows."""
    receiver = received.receiver
    if not (receiver.tracking and receiver.constellation):
        return filtered
    rails, first = filtered.copy(), receiver.idle_symbols
    last = first + len(received.symbols)
    has_idle_tail = find_signal_rows(filtered).stop < len(rails) or len(rails) - last < EDGE_SYMBOLS
    for start, stop in pairwise((0, first, last if has_idle_tail else len(rails), len(rails))):
        if len(rails[start:stop]) >= _MIN_TRACKED_SYMBOLS:
            track_channel(rails[start:stop], receiver.constellation, receiver.tracking)
    return rails
