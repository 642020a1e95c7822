"""Testing without sent symbols whether a receiver's output is locked, against the run's output.

The statistic is the decision error: the squared distance from the nearest of the run's centroids,
normalized so that it is 1 for samples that are uniform over a decision cell.
"""

from dataclasses import dataclass

import numpy as np

from hwnleq.dsp.arrays import as_complex
from hwnleq.dsp.centroids import Centroids
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receiver_state import Received

MAX_LOCKED_ERROR = 0.7  # 16-QAM in white noise has about 10% symbol errors here
WINDOW_SYMBOLS = 256
RUN_TOLERANCE = 1.15
_MAX_WINDOW_RATIO = 2.0  # a window's decision error over the median window's
_ERROR_FREE_LEVEL = 0.25  # below this decision error, symbol errors are rare
_POWER_TOLERANCE = 0.08
_SIGMA_COUNT = 5.0
_MAX_CORRELATION_CHANGE = 0.25
_IDLE_WINDOW_SYMBOLS = 32
_IDLE_POWER_RATIO = 0.12
_MIN_WAVEFORM_SAMPLES = 32
_MAX_COMPARED_WINDOWS = 2048
_WAVEFORM_POWER_RATIO = 1.25
_WAVEFORM_OFFSET_RATIO = 0.1  # of the RMS amplitude
_DEFAULT_FIX = "Give the sent symbols with `tx`, or record with the settings of the run."


def average_windows(values: np.ndarray, window: int = WINDOW_SYMBOLS) -> np.ndarray:
    """Return the means [windows, columns] of consecutive windows; the last ends at the last row."""
    window = min(window, len(values))
    whole = values[: len(values) // window * window].reshape(-1, window, values.shape[1])
    return np.vstack([whole.mean(axis=1), values[-window:].mean(axis=0)])


def find_signal_rows(rails: np.ndarray) -> slice:
    """Return the rows between an idle head and an idle tail, which hold only noise."""
    window = _IDLE_WINDOW_SYMBOLS
    if len(rails) < WINDOW_SYMBOLS:
        return slice(0, len(rails))
    powers = average_windows(np.square(np.diff(rails, axis=0)), window).sum(axis=1)
    first, last = np.flatnonzero(powers >= _IDLE_POWER_RATIO * np.quantile(powers, 0.9))[[0, -1]]
    start = int(first + 1) * window if first else 0
    return slice(start, max(int(last) * window, start) if last < len(powers) - 1 else len(rails))


@dataclass(frozen=True, eq=False)
class LockDetector:
    """Compares rails on the grid scale with `run_rails`, the run's own output."""

    run_rails: np.ndarray
    centroids: Centroids
    run_error: float  # the decision error of the run's worst channel
    run_window_error: float  # and of its worst window

    @classmethod
    def from_run(cls, run_rails: np.ndarray, centroids: Centroids) -> LockDetector:
        errors = centroids.compute_errors(run_rails)
        window_errors = average_windows(errors)
        inner = window_errors[1:-2] if len(window_errors) > 3 else window_errors
        return cls(run_rails, centroids, float(np.median(inner, axis=0).max()), inner.max())

    @classmethod
    def from_received(cls, received: Received) -> LockDetector:
        assert received.constellation is not None
        centroids = Centroids.fit(received.symbols, received.target, received.constellation)
        return cls.from_run(received.symbols, centroids)

    def measure_error(self, rails: np.ndarray) -> float:
        """Return the decision error of the worst channel."""
        errors = self.centroids.compute_errors(rails)
        return float(errors.mean(axis=0, dtype=np.float64).max())

    def has_run_power(self, rails: np.ndarray) -> bool:
        """Whether each rail has the run's variance, within the uncertainty of its estimate."""
        found, expected = (each.var(axis=0, dtype=np.float64) for each in (rails, self.run_rails))
        tolerance = _POWER_TOLERANCE + 4 / len(rails) ** 0.5
        return bool((np.abs(np.log(found / expected + 1e-12)) < tolerance).all())

    def require_lock(
        self, rails: np.ndarray, rows: slice, max_error: float, is_fitted: bool = False
    ) -> None:
        """Raise LockError unless `rows` are locked, as a whole and in every window.

        Rows are locked if their decision error is that of the run, or below `max_error`.
        `is_fitted` says that the rails were fitted to their own decisions.
        """
        symbols = as_complex(rails[rows], self.centroids.constellation.rails)
        require_run_correlation(rails[rows], self.run_rails, self.centroids.constellation.rails)
        errors = self.centroids.compute_errors(rails[rows])
        window_errors, run_limit = average_windows(errors), RUN_TOLERANCE * self.run_error
        median = np.median(window_errors, axis=0)
        limit = np.clip(_MAX_WINDOW_RATIO * median, _ERROR_FREE_LEVEL, max_error)
        limit = np.maximum(limit, run_limit) * self._get_margin(min(len(errors), WINDOW_SYMBOLS))
        is_unlocked = window_errors > np.maximum(limit, RUN_TOLERANCE * self.run_window_error)
        means = errors.mean(axis=0, dtype=np.float64)
        margin = self._get_margin(len(errors))
        # A fit to few decisions, or a wrong gain, can give a low decision error by chance.
        is_doubtful = is_fitted or not self.has_run_power(rails[rows])
        mean_limit = max(max_error / margin**2 if is_doubtful else max_error, run_limit * margin)
        if median.max() <= max(max_error, run_limit) and is_unlocked.any():
            window, channel = np.argwhere(is_unlocked)[0]
            row = rows.start + min(window * WINDOW_SYMBOLS, max(len(errors) - WINDOW_SYMBOLS, 0))
            cause = f"channel {channel} is not locked from about symbol {row:,}"
            error = window_errors[window, channel]
        elif is_unlocked.any() or means.max() > mean_limit:
            cause, error = f"channel {means.argmax()} does not match the constellation", means.max()
        else:
            return
        detail = f"Its decision error is {error:.2f} and the run's is {self.run_error:.2f}"
        raise create_lock_error(f"{cause}. {detail}, where noise has 1", symbols)

    def _get_margin(self, symbol_count: int) -> float:
        """Return the factor by which a mean of `symbol_count` errors may exceed its true value."""
        return 1 + _SIGMA_COUNT * (2 / (self.centroids.constellation.rails * symbol_count)) ** 0.5


def require_run_correlation(rails: np.ndarray, run_rails: np.ndarray, rail_count: int) -> None:
    """Raise LockError if adjacent rows correlate unlike the run's, as oversampled ones do."""
    if len(rails) < 3:
        return
    found, expected = _correlate_adjacent(rails), _correlate_adjacent(run_rails)
    if abs(found - expected) > max(_MAX_CORRELATION_CHANGE, 4.5 / rails.size**0.5):
        raise _create_rate_error(found, expected, as_complex(rails, rail_count))


def require_run_statistics(rails: np.ndarray, run_rails: np.ndarray, rail_count: int) -> None:
    """Raise LockError unless a waveform has the power, offset and bandwidth of the run's.

    A waveform has no constellation, so a change of gain cannot be told from one of the signal.
    The limits come from the run's windows of the same length.
    """
    if len(rails) < _MIN_WAVEFORM_SAMPLES:
        return
    samples, run_samples = as_complex(rails, rail_count), as_complex(run_rails, rail_count)
    mean, deviation = run_samples.mean(axis=0), run_samples.std(axis=0)
    centered, run_centered = (samples - mean) / deviation, (run_samples - mean) / deviation
    window = min(len(rails), len(run_rails) // 8)
    offsets = np.abs(centered.mean(axis=0))
    run_offsets = np.abs(average_windows(run_centered, window)).max(axis=0)
    powers = np.mean(np.abs(centered) ** 2, axis=0)
    run_powers = average_windows(np.abs(run_centered) ** 2, window)
    is_outside = powers > _WAVEFORM_POWER_RATIO * run_powers.max(axis=0)
    is_outside |= powers < run_powers.min(axis=0) / _WAVEFORM_POWER_RATIO
    if (offsets > 2 * run_offsets + _WAVEFORM_OFFSET_RATIO).any():
        cause = f"the waveform is offset from the run's by {offsets.max():.2f} of its RMS amplitude"
    elif is_outside.any():
        channel = int(is_outside.argmax())
        cause = f"channel {channel} has {powers[channel] ** 0.5:.2f} times the run's amplitude"
    else:
        # 1 - correlation is proportional to the squared bandwidth, which oversampling divides by 4.
        found = _correlate_adjacent(rails)
        parts = np.array_split(run_rails, len(run_rails) // window)[:_MAX_COMPARED_WINDOWS]
        expected = np.array([_correlate_adjacent(part) for part in parts])
        if (1 - expected.max()) / 2 <= 1 - found <= 2 * (1 - expected.min()):
            return
        raise _create_rate_error(found, float(np.median(expected)), samples)
    raise create_lock_error(cause, samples)


def _correlate_adjacent(rails: np.ndarray) -> float:
    """Return the correlation coefficient of adjacent rows, over all columns."""
    centered = rails - rails.mean(axis=0, dtype=np.float64).astype(np.float32)
    return float(np.mean(centered[1:] * centered[:-1]) / (np.mean(np.square(centered)) or 1))


def _create_rate_error(found: float, expected: float, samples: np.ndarray) -> LockError:
    cause = (
        f"adjacent outputs have a correlation of {found:.2f} and the run's have {expected:.2f}, "
        "so the input has another number of samples per symbol or another bandwidth"
    )
    return create_lock_error(cause, samples, "Record at the run's rates, or run this capture.")


def create_lock_error(cause: str, samples: np.ndarray, fix: str = _DEFAULT_FIX) -> LockError:
    return LockError("the lock test", f"{cause}. {fix}", samples)
