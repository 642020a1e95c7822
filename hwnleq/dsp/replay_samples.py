"""A new capture as the input of hardware that takes ADC codes. Nothing adapts to the capture."""

from dataclasses import dataclass

import numpy as np

from hwnleq.dsp import lock_detector, replay
from hwnleq.dsp.adc_samples import convert_to_codes, fit_sample_filter
from hwnleq.dsp.arrays import trim_rows
from hwnleq.dsp.centroids import Centroids
from hwnleq.dsp.lock_detector import LockDetector
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receive import validate_signal
from hwnleq.dsp.receiver_state import EDGE_SYMBOLS, Received
from hwnleq.dsp.reference_symbols import SentPattern
from hwnleq.errors import InputError
from hwnleq.link.waveform import mean_power
from hwnleq.signals.capture import Capture
from hwnleq.threads import use_one_blas_thread

_MAX_ERROR_RATIO = 1.5  # in error power
_PHASE_ERROR_RATIO = 0.9  # the other sampling phase must be better by this factor
_FIX = "The hardware's filter is fixed: record with the run's level and sampling phase, or retrain."
_PHASE_NOTE = "The first sample was dropped, so that each pair has the run's sampling phase."


@dataclass(frozen=True, eq=False)
class SampleRecord:
    codes: np.ndarray  # [symbols, codes], in the order of the record
    row_mapping: replay.RowMapping  # from those rows to the sent symbols
    notes: list[str]


@use_one_blas_thread()
def replay_samples(received: Received, capture: Capture, *, require_lock: bool) -> SampleRecord:
    """Return the codes of `capture`. The run's least-squares filter tests their lock.

    A failed test raises InputError, or adds a note without `require_lock`.
    """
    receiver = received.receiver
    assert receiver.sample_format and received.samples is not None
    rx = validate_signal(capture.rx, "received samples")
    replay.adapt_front_end(receiver, capture, rx)  # checks the channels and the rates
    linear_filter = fit_sample_filter(received, [receiver.sample_format.filter_symbols])
    run_rails = linear_filter(received.samples.astype(np.float32))
    # A record may begin at either sample of a symbol.
    phases = range(receiver.sample_format.samples_per_symbol)
    codes = [convert_to_codes(rx[phase:], receiver) for phase in phases]
    rails = [linear_filter(each.astype(np.float32)) for each in codes]
    mapping: replay.RowMapping = receiver.starts, receiver.pattern_symbols, receiver.idle_symbols
    phase = 0
    try:
        if capture.tx is None:
            phase, notes = _check_lock(received, rails, run_rails)
        else:
            sent = replay.read_sent_pattern(receiver, capture.tx)
            fits = [_align_sent(each, sent, mapping) for each in rails]
            phase = _select_phase([error for error, _ in fits])
            error, mapping = fits[phase]
            index = received.split.validation
            notes = _check_error(error, mean_power(run_rails[index] - received.target[index]), sent)
    except InputError as failure:
        if require_lock:
            raise
        phase, notes = 0, [f"The integers are exact, but the decisions are invalid. {failure}"]
    return SampleRecord(codes[phase], mapping, [_PHASE_NOTE] * phase + notes)


def _select_phase(errors: list[float]) -> int:
    return int(errors[-1] < _PHASE_ERROR_RATIO * errors[0])


def _check_lock(
    received: Received, rails_by_phase: list[np.ndarray], run_rails: np.ndarray
) -> tuple[int, list[str]]:
    """Return the locked sampling phase, and notes."""
    phase, rails, notes = 0, rails_by_phase[0], []
    rows = trim_rows(lock_detector.find_signal_rows(rails), EDGE_SYMBOLS)
    if len(rails[rows]) < lock_detector.WINDOW_SYMBOLS:
        return phase, ["The input is too short for the lock test."]
    try:
        if received.constellation is None:
            lock_detector.require_run_statistics(rails[rows], run_rails, received.rails)
        else:
            centroids = Centroids.fit(run_rails, received.target, received.constellation)
            detector = LockDetector.from_run(run_rails, centroids)
            phase = _select_phase([detector.measure_error(each[rows]) for each in rails_by_phase])
            detector.require_lock(rails_by_phase[phase], rows, lock_detector.MAX_LOCKED_ERROR)
            if not detector.has_run_power(rails_by_phase[phase][rows]):
                notes = [f"The signal level differs from the run's. {_FIX}"]
    except LockError as error:
        raise InputError(f"{error} {_FIX}") from error
    return phase, notes


def _align_sent(
    rails: np.ndarray, sent: SentPattern, stored: replay.RowMapping
) -> tuple[float, replay.RowMapping]:
    """Return the error power at the correlation peak, or else at the `stored` alignment."""
    peak = replay.find_alignment(rails, sent)
    mapping = replay.get_row_mapping(peak, sent) if peak else stored
    rows = np.arange(len(rails))[trim_rows(peak.rows if peak else slice(0, len(rails)), 256)]
    starts = np.repeat(mapping[0], sent.rails)
    target = np.take_along_axis(sent.pattern, (rows[:, None] + starts) % len(sent.pattern), 0)
    return mean_power(rails[rows] - target), mapping


def _check_error(error_power: float, run_error_power: float, sent: SentPattern) -> list[str]:
    if error_power <= _MAX_ERROR_RATIO * run_error_power + 1e-9:
        return []
    if error_power > mean_power(sent.pattern):
        raise InputError(f"The filtered input does not match the sent symbols `tx`. {_FIX}")
    ratio = error_power / run_error_power
    return [f"The filter's error power is {ratio:.1f} times the run's. {_FIX}"]
