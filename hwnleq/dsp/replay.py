"""Running the stored receiver on a new capture."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hwnleq.dsp import frontend, lock_detector
from hwnleq.dsp.align import Alignment, align_rails
from hwnleq.dsp.arrays import as_complex, count_rows, shift_columns, stack_samples, trim_rows
from hwnleq.dsp.baseband import MAX_BASEBAND_OFFSET, rerun_front_end
from hwnleq.dsp.centroids import Centroids
from hwnleq.dsp.clock import remove_clock_offset
from hwnleq.dsp.geometry import get_geometry
from hwnleq.dsp.lock_detector import WINDOW_SYMBOLS, LockDetector, find_signal_rows
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.mimo import Filter, fit_filter
from hwnleq.dsp.receive import validate_signal
from hwnleq.dsp.receiver_state import EDGE_SYMBOLS, FrontEnd, Received, Receiver
from hwnleq.dsp.reestimate import can_fit_memoryless, correct_blindly, is_significant, run_trackers
from hwnleq.dsp.reference_symbols import SentPattern
from hwnleq.dsp.retrain import retrain_blind, retrain_receiver
from hwnleq.errors import InputError
from hwnleq.link.waveform import mean_power
from hwnleq.signals.capture import Capture
from hwnleq.signals.constellation import to_rails
from hwnleq.threads import use_one_blas_thread

_LEVEL_SYMBOLS = 2048  # enough to know a record's level to about 1%
_LEVEL_TOLERANCE = 0.04
_RATE_TOLERANCE = 0.02
_MAX_SHIFT_FRACTION = 0.05  # of the record; a larger shift is a pattern offset, not a latency
_MAX_ERROR_RATIO = 1.5  # in error power
_MAX_SHORT_DELAY = 16
_TRANSIENT_ENERGY = 0.002  # the share of a filter's energy that may fall outside the record
_SAME_OUTPUT_ERROR = 0.1  # of the run's error power
_MAX_SENT_ERROR = 0.3  # of the sent power
_MAX_BLIND_SYMBOL_ERROR_RATE = 0.15
_MIN_REPORTED_ROTATION_RAD = 0.1
# Toward 45 degrees, the nearest quadrant is no more likely than the next. The limits scale
# with the symmetry angle.
_MAX_ROTATION_RAD = 0.5
_MAX_TRACKED_ROTATION_RAD = 0.7

ReplayResult = tuple[np.ndarray, list[str]]
RowMapping = tuple[tuple[int, ...], int, int]  # the last three arguments of `map_rows`


@use_one_blas_thread()
def replay(received: Received, capture: Capture) -> ReplayResult:
    """Return rails on the grid scale, one row per symbol of the record, and notes for the user.

    The stored filter is used wherever it can be. A moving carrier is locked again: on `capture.tx`
    if it is there, and blindly if not. So is a record that has changed. Rows that `capture.tx`
    does not confirm must pass the lock test, or LockError is raised.
    """
    receiver = received.receiver
    rx = validate_signal(capture.rx, "received samples")
    front = adapt_front_end(receiver, capture, rx)
    sent = None if capture.tx is None else read_sent_pattern(receiver, capture.tx)
    if receiver.carrier:
        samples = rerun_front_end(rx, front, receiver.rails)
        if sent:
            return _replay_trained(received, samples, front, sent)
        return _replay_blind(received, samples, front)

    samples, notes = _run_static_front_end(rx, front, receiver)
    inputs = to_rails(stack_samples(samples, front.sps))
    filtered = Filter(receiver.taps, receiver.bias, receiver.skews)(inputs)
    mapping = receiver.starts, receiver.pattern_symbols, receiver.idle_symbols
    if sent:
        rails, notes_after = map_rows(tracked := run_trackers(filtered, received), notes, *mapping)
        if _matches_sent(rails, sent.pattern, receiver):
            covered = slice(receiver.idle_symbols, receiver.idle_symbols + len(sent.pattern))
            return rails, notes_after + _check_uncovered(received, tracked, covered)
        try:
            normalized = frontend.normalize(rx) if front.sps == 1 else samples
            return _replay_trained(received, normalized, front, sent)
        except InputError as error:
            peak = find_alignment(tracked, sent)
            if peak and isinstance(error, LockError) and len(tracked) >= _LEVEL_SYMBOLS:
                raise  # the sent symbols are this record's, so the failure is real
            if fitted := _fit_short_record(tracked, receiver, sent, peak):
                return fitted[0], notes + fitted[1]
            if front.sps == 2:
                raise
            notes.append(f"The run's filter was used, though its output differs from `tx`. {error}")
    elif front.sps == 2:
        notes.append(
            "Without sent symbols, the delay, phase and polarization of a raw record are "
            "ambiguous, and are taken to be those of the run. Give `tx` to fix them."
        )
    try:
        rails, lock_notes = _lock_stored_filter(received, inputs, filtered)
    except LockError as error:
        is_coherent = receiver.constellation and receiver.rails == 2 and np.iscomplexobj(samples)
        if front.sps == 1 or not is_coherent:
            raise
        try:
            return _replay_blind(received, samples, front)
        except InputError:
            raise error from None
    return map_rows(rails, notes + lock_notes, *mapping)


def run_stored_receiver(received: Received, capture: Capture) -> np.ndarray:
    """Return the rails of a receiver without carrier recovery, with no fit and no lock test."""
    receiver, rx = received.receiver, validate_signal(capture.rx, "received samples")
    samples, _ = _run_static_front_end(rx, receiver.front, receiver)
    inputs = to_rails(stack_samples(samples, receiver.front.sps))
    return run_trackers(Filter(receiver.taps, receiver.bias, receiver.skews)(inputs), received)


def _run_static_front_end(rx: np.ndarray, front: FrontEnd, receiver: Receiver) -> ReplayResult:
    if front.sps == 2:
        return rerun_front_end(rx, front, receiver.rails), []
    samples, notes = _normalize_level(rx, receiver)
    return remove_clock_offset(samples, front.clock_offset_ppm), notes


def _is_run_output(rails: np.ndarray, received: Received) -> bool:
    """Whether `rails` come from the run's own record, whose lock the sent symbols have proven."""
    own = rails[received.receiver.idle_symbols :][: len(received.symbols)]
    max_error = _SAME_OUTPUT_ERROR * received.receiver.error_power
    return len(own) == len(received.symbols) and mean_power(own - received.symbols) <= max_error


def _lock_stored_filter(
    received: Received, inputs: np.ndarray, filtered: np.ndarray
) -> ReplayResult:
    """Correct the stored filter's output blindly, and test its lock."""
    receiver, rails = received.receiver, run_trackers(filtered, received)
    signal_rows = find_signal_rows(filtered)
    notes = _describe_idle_rows(signal_rows, len(rails))
    edge = _count_transient_symbols(receiver)
    if receiver.front.sps == 2:
        edge = max(edge, min(receiver.front.edge_symbols, len(rails) // 4))
    rows = slice(signal_rows.start + edge, signal_rows.stop - edge)
    if rows.start >= rows.stop:
        return rails, [*notes, "The input is shorter than the filter, so its lock is not tested."]
    if _is_run_output(rails, received):
        return rails, notes
    if receiver.constellation is None:
        lock_detector.require_run_statistics(rails[rows], received.symbols, receiver.rails)
        return rails, notes

    # Before a refit, which would hide a wrong sampling rate.
    lock_detector.require_run_correlation(filtered[rows], received.symbols, receiver.rails)
    rails, corrections = correct_blindly(received, inputs, filtered, rows)
    if corrections:
        notes.append(f"Re-estimated without sent symbols: {', then '.join(corrections)}.")
    return rails, notes + _check_rotation(filtered[rows], rails[rows], receiver)


def _count_transient_symbols(receiver: Receiver) -> int:
    """Return how many outputs at each end of a record lack a significant part of their inputs."""
    energies = np.square(receiver.taps).sum(axis=(1, 2))
    half = len(energies) // 2
    outside = np.maximum(np.cumsum(energies[:half]), np.cumsum(energies[:half:-1]))
    count = np.count_nonzero(outside > _TRANSIENT_ENERGY * energies.sum())
    return int(count + np.abs(receiver.skews).max())


def _check_rotation(filtered: np.ndarray, rails: np.ndarray, receiver: Receiver) -> list[str]:
    """Refuse a phase correction so large that the quadrant is unknown, and note a smaller one."""
    if receiver.rails == 1 or len(rails) < 2:
        return []
    before, after = (as_complex(each - each.mean(axis=0)) for each in (filtered, rails))
    rotation = np.abs(np.angle(lock_detector.average_windows(before * after.conj()))).max()
    is_tracked = receiver.tracking and receiver.tracking.phase_window
    limit = _MAX_TRACKED_ROTATION_RAD if is_tracked else _MAX_ROTATION_RAD
    assert receiver.constellation
    if rotation > limit * 4 / get_geometry(receiver.constellation).symmetry_order:
        cause = f"the phase differs from the run's by {rotation:.2f} rad or more"
        raise lock_detector.create_lock_error(f"{cause}, so the quadrant is unknown", before)
    if is_tracked or rotation < _MIN_REPORTED_ROTATION_RAD:
        return []
    return [
        f"The phase differs from the run's by up to {rotation:.2f} rad, and was corrected toward "
        "the nearest quadrant. Give `tx` to confirm the quadrant."
    ]


def _describe_idle_rows(signal_rows: slice, row_count: int) -> list[str]:
    if count_rows(signal_rows) >= row_count - 2 * EDGE_SYMBOLS:
        return []
    return [
        f"Only symbols {signal_rows.start:,} to {signal_rows.stop - 1:,} of the record's "
        f"{row_count:,} hold a signal. The outputs for the others are invalid."
    ]


def _check_uncovered(received: Received, rails: np.ndarray, covered: slice) -> list[str]:
    """Test the lock before and after the rows `covered`, which the sent symbols have confirmed."""
    receiver, signal_rows = received.receiver, find_signal_rows(rails)
    notes = _describe_idle_rows(signal_rows, len(rails))
    if not receiver.constellation or len(rails[covered]) < WINDOW_SYMBOLS:
        return notes
    centroids = Centroids.fit(received.symbols, received.target, receiver.constellation)
    detector = LockDetector.from_run(rails[covered], centroids)
    first, last, _ = trim_rows(signal_rows, receiver.front.edge_symbols).indices(len(rails))
    for start, stop in ((first, min(covered.start, last)), (max(covered.stop, first), last)):
        if stop - start < WINDOW_SYMBOLS:
            continue
        try:
            detector.require_lock(rails, slice(start, stop), lock_detector.MAX_LOCKED_ERROR)
        except LockError:
            if stop - start > _MAX_SHIFT_FRACTION * len(rails) and not _is_run_output(
                rails, received
            ):
                raise
            notes.append(
                f"Symbols {start:,} to {stop - 1:,} of the record lie outside the sent symbols "
                "and are not locked. The outputs for them are invalid."
            )
    return notes


def _replay_trained(
    received: Received, samples: np.ndarray, front: FrontEnd, sent: SentPattern
) -> ReplayResult:
    result = retrain_receiver(received.receiver, samples, front, sent)
    rows = result.alignment.rows
    notes = ["The linear receiver was trained anew on the first 70% of the sent symbols."]
    if result.carrier and count_rows(rows) < 0.95 * len(result.symbols):
        notes.append(
            f"The sent symbols cover {count_rows(rows):,} of {len(result.symbols):,} rows. "
            "The phase of the others is followed blindly, where a cycle slip goes unnoticed."
        )
    notes += _check_uncovered(received, result.symbols, rows)
    return map_rows(result.symbols, notes, *get_row_mapping(result.alignment, sent))


def find_alignment(rails: np.ndarray, sent: SentPattern) -> Alignment | None:
    """Return the alignment at the correlation peak, if there is a significant one."""
    if min(len(rails), len(sent.pattern)) >= EDGE_SYMBOLS:
        with suppress(LockError):
            return align_rails(rails, sent.pattern, sent.rails)
    return None


def _fit_short_record(
    rails: np.ndarray, receiver: Receiver, sent: SentPattern, peak: Alignment | None
) -> ReplayResult | None:
    """Fit gain, phase, offset and delay to sent symbols that are too few to train a filter.

    Returns None if the sent symbols do not match `rails`.
    """
    edge = _count_transient_symbols(receiver)
    for alignment in _iterate_alignments(len(rails), receiver, peak):
        target, mask = alignment.build_target(sent.pattern, len(rails)), np.zeros(len(rails), bool)
        mask[alignment.rows][edge : min(len(rails) - edge, len(sent.pattern))] = True
        if not can_fit_memoryless(int(mask.sum()), rails.shape[1]):
            continue
        fitted = fit_filter(rails, target, mask, None, [1])(rails)
        before, after = (mean_power((each - target)[mask]) for each in (rails, fitted))
        if after > _MAX_SENT_ERROR * mean_power(target[mask]):
            continue
        column_count, notes = rails.shape[1], []
        if is_significant(before, after, target[mask].size, column_count * (column_count + 1)):
            rails, notes = fitted, ["Gain, phase and offset were fitted to the sent symbols."]
        return map_rows(rails, notes, *get_row_mapping(alignment, sent))
    return None


def _iterate_alignments(
    row_count: int, receiver: Receiver, peak: Alignment | None
) -> Iterator[Alignment]:
    """Yield the run's alignment, then the correlation `peak` or else those near the run's."""
    no_skews = np.zeros_like(receiver.skews)
    stored = Alignment(np.array(receiver.starts), no_skews, slice(0, row_count), coherent=True)
    yield stored
    if peak:
        yield peak
    elif EDGE_SYMBOLS <= row_count < _LEVEL_SYMBOLS:  # too short for a significant peak
        for delay in sorted(range(-_MAX_SHORT_DELAY, _MAX_SHORT_DELAY + 1), key=abs)[1:]:
            yield replace(stored, starts=stored.starts + delay)


def _replay_blind(received: Received, samples: np.ndarray, front: FrontEnd) -> ReplayResult:
    receiver = received.receiver
    if receiver.constellation is None:
        raise InputError(
            "The receiver needs pilots to follow the carrier of a waveform. Give them with `tx`."
        )
    detector = LockDetector.from_received(received)
    is_wrong = detector.centroids.decide_sent(received.symbols) != received.target
    is_wrong = is_wrong[~receiver.constellation.find_pilots(received.target)]
    error_rate = is_wrong.reshape(-1, receiver.rails).any(axis=1).mean()
    if error_rate > _MAX_BLIND_SYMBOL_ERROR_RATE:
        raise InputError(
            f"The run's linear receiver has {error_rate:.0%} symbol errors, and above "
            f"{_MAX_BLIND_SYMBOL_ERROR_RATE:.0%} its decisions cannot follow the carrier. Give the "
            "sent symbols with `tx`."
        )
    rails = retrain_blind(receiver, samples, front, detector)
    symmetry_order = get_geometry(receiver.constellation).symmetry_order
    ambiguity = {2: "polarity", 4: "quadrant (a turn by 90, 180 or 270 degrees)"}.get(
        symmetry_order, f"phase (in steps of {360 / symmetry_order:g} degrees)"
    )
    order = ", and so does the order of the channels" if receiver.channels > 1 else ""
    return rails, [
        f"Without sent symbols the record was recovered blindly. The delay and the {ambiguity} of "
        f"each channel stay ambiguous{order}, and a cycle slip is not detected. Give `tx` to "
        "resolve them.",
        *_describe_idle_rows(find_signal_rows(rails), len(rails)),
    ]


def adapt_front_end(receiver: Receiver, capture: Capture, rx: np.ndarray) -> FrontEnd:
    if (rx.shape[1], np.iscomplexobj(rx)) != (receiver.input_channels, receiver.input_is_complex):
        kinds = ("real", "complex")
        raise InputError(
            f"The run received {receiver.input_channels} {kinds[receiver.input_is_complex]} "
            f"channel(s), but this input has {rx.shape[1]} {kinds[np.iscomplexobj(rx)]}. "
            "Pick the same channels with `rx_key`."
        )
    front = receiver.front
    if capture.sample_rate and capture.symbol_rate:
        stated = capture.sample_rate / capture.symbol_rate
        expected = receiver.stated_samples_per_symbol
        if abs(stated / expected - 1) > _RATE_TOLERANCE:
            raise InputError(
                f"The run received {expected:.6g} samples per symbol, but this input states "
                f"{stated:.6g}. Record at the run's rates, or run this capture."
            )
    if len(rx) < front.samples_per_symbol * front.sps:
        raise InputError("The input is shorter than two symbols. Give a longer record.")
    if front.sps == 2 and receiver.carrier and np.iscomplexobj(rx):  # the lasers may have moved
        carrier = frontend.find_carrier(frontend.normalize(rx[: 2**18]), front.samples_per_symbol)
        if abs(carrier - front.carrier) > MAX_BASEBAND_OFFSET:
            front = replace(front, carrier=carrier)
    return front


def _normalize_level(rx: np.ndarray, receiver: Receiver) -> tuple[np.ndarray, list[str]]:
    """Scale as in the run, unless the level differs by more than _LEVEL_TOLERANCE."""
    ratio = float(np.sqrt(np.var(rx, axis=0).mean())) / receiver.input_deviation
    if receiver.constellation and len(rx) >= _LEVEL_SYMBOLS and abs(ratio - 1) > _LEVEL_TOLERANCE:
        note = f"The input is {ratio:.3g} times as large as the run's, and was scaled to match."
        return frontend.normalize(rx), [note]
    mean = np.array(receiver.input_mean).view(complex if receiver.input_is_complex else float)
    return (rx - mean) / receiver.input_deviation, []


def read_sent_pattern(receiver: Receiver, tx: np.ndarray) -> SentPattern:
    tx = validate_signal(tx, "sent symbols")
    if to_rails(tx[:1]).shape[1] != len(receiver.bias):
        raise InputError("The sent symbols have other channels than the run's. Check `tx_key`.")
    constellation = receiver.constellation
    pattern = constellation.from_tx(tx) if constellation else receiver.from_waveform(tx)
    return SentPattern(pattern, receiver.rails, constellation)


def _matches_sent(rails: np.ndarray, pattern: np.ndarray, receiver: Receiver) -> bool:
    """Whether the rails are about as close to the sent symbols as they were in the run."""
    rows = min(len(rails), len(pattern))
    edge = min(EDGE_SYMBOLS + abs(receiver.starts[0]), rows // 4)
    error = mean_power((rails[:rows] - pattern[:rows])[edge : rows - edge])
    return error <= _MAX_ERROR_RATIO * receiver.error_power + 1e-9


def get_row_mapping(alignment: Alignment, sent: SentPattern) -> RowMapping:
    return tuple(alignment.starts.tolist()), len(sent.pattern), int(alignment.rows.start)


def map_rows(
    rails: np.ndarray, notes: list[str], starts: tuple[int, ...], period: int, idle: int
) -> ReplayResult:
    """Shift row k to sent symbol k, unless that would drop a part of the record.

    `starts`, `period` and `idle` are the `starts`, `pattern_symbols` and `idle_symbols` of a
    `Receiver`.
    """
    count, shifts = len(rails), -np.repeat(starts, rails.shape[1] // len(starts))
    shifts += period * np.rint((idle - shifts) / period).astype(int)  # nearest to the idle time
    if idle < count and np.abs(shifts - idle).max() <= max(
        EDGE_SYMBOLS, _MAX_SHIFT_FRACTION * count
    ):
        return shift_columns(rails, shifts), notes
    if abs(count - period) <= _MAX_SHIFT_FRACTION * period:  # one period of a looping pattern
        rows = (np.arange(count)[:, None] + shifts) % period
        return np.take_along_axis(rails, rows % count, axis=0) * (rows < count), notes
    first = " and ".join(f"{start % period:,}" for start in dict.fromkeys(starts))
    return rails, [*notes, f"Rows follow the record, assumed to start at sent symbol {first}."]
