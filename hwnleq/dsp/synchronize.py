"""Synchronization over the whole record: timing, slips, and the rows that hold the sent data."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, stats

from hwnleq.dsp.align import Alignment
from hwnleq.dsp.arrays import count_rows, find_runs
from hwnleq.dsp.baseband import FrontEndOutput, follow_clock_tone
from hwnleq.dsp.clock import remove_clock_offset
from hwnleq.dsp.delay_line import align_channels
from hwnleq.dsp.delay_track import TRAINING_FRACTION, DelayTrack, track_delay
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receiver_state import FrontEnd
from hwnleq.dsp.reference_symbols import SentPattern
from hwnleq.dsp.slips import MAX_SLIP_COUNT, Slip, find_steps, repair_slips

_HEAD_ROWS = 2**14  # short enough to align at a clock offset of 1,000 ppm
_MIN_HEAD_ROWS = 2**12
_MIN_MATCHED_FRACTION = 0.6  # of the blocks; with less, the next timing hypothesis is tried too
_TRANSITION_ERROR_ROWS = 64
# The smallest steps that count. A sample lost on one of four rails moves the delay by 0.25 samples.
_MIN_SYMBOL_STEP, _MIN_WAVEFORM_STEP, _MIN_RAW_STEP = 0.6, 0.35, 0.15  # in samples
_MIN_STEP_SYMBOLS = 0.03
_MIN_FRACTIONAL_REPAIR = 4  # samples; a smaller step that is not whole is a slip of only some rails
_WHOLE_SAMPLE_TOLERANCE = 0.15
_MAX_TIMING_ERROR_SYMBOLS = 0.35
_TONE_AGREEMENT_SYMBOLS = 0.1
_LOST_TIMING_RATIO = 3  # of timing error variances over the whole record
# By how many noise variances a hypothesis must lower the sum of squared timing errors.
_TONE_PENALTY, _FITTED_DRIFT_PENALTY = 2, 25

FrontEndRunner = Callable[[np.ndarray], FrontEndOutput]


@dataclass(frozen=True, eq=False)
class Synchronized:
    front: FrontEnd
    samples: np.ndarray
    alignment: Alignment
    sent: SentPattern
    guard_symbols: int
    notes: list[str]


@dataclass(frozen=True, eq=False)
class _Measurement:
    """The record on one timing hypothesis, and the delay that remains in it."""

    front: FrontEnd
    samples: np.ndarray
    correction: np.ndarray  # symbols of applied timing correction, evenly spaced over the rows
    alignment: Alignment
    tracks: list[DelayTrack]

    @property
    def row_count(self) -> int:
        return len(self.samples) // self.front.sps

    @property
    def matched_fraction(self) -> float:
        counts = [(track.matched.sum(), track.mismatched.sum()) for track in self.tracks]
        return min((good / max(good + bad, 1) for good, bad in counts), default=0.0)

    def get_correction(self, rows: np.ndarray | int) -> np.ndarray:
        knots = np.linspace(0, self.row_count, len(self.correction))
        return np.interp(rows, knots, self.correction)

    def get_total_advance(self, track: DelayTrack) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the reliable blocks, and their advance before the timing correction."""
        blocks = track.reliable_blocks
        rows = track.center_rows[blocks]
        return rows, track.advance[blocks] + self.get_correction(rows)

    def get_sample_index(self, row: int) -> int:
        """The index in the record as it entered the front end."""
        return round((row - float(self.get_correction(row))) * self.front.samples_per_symbol)


class Synchronizer:
    """Synchronizes a record at one sample rate. `run_front_end` stops before clock recovery."""

    def __init__(self, sent: SentPattern, guard: int, run_front_end: FrontEndRunner) -> None:
        self._run_front_end, self.sent = run_front_end, sent
        self.guard_symbols = self.min_guard_symbols = guard  # dispersion raises `guard_symbols`
        # These describe the record after a LockError too.
        self.front, self.has_tone, self.has_matched = FrontEnd(), False, False

    def synchronize_record(self, rx: np.ndarray, *, repair: bool = True) -> Synchronized:
        """Without `repair`, a slip is a LockError."""
        measured = self._measure_best(rx)
        self.has_matched = measured.matched_fraction >= _MIN_MATCHED_FRACTION
        gaps: list[range] = []
        notes = []
        if slips := self._find_slips(measured):
            counts = [abs(slip.lost_count) for slip in slips]
            is_partial = any(count % 1 and count < _MIN_FRACTIONAL_REPAIR for count in counts)
            if not repair or is_partial or len(slips) > MAX_SLIP_COUNT:
                raise _build_slip_error(slips, rx)
            del measured
            rx, gaps = repair_slips(rx, slips)
            measured = self._measure_best(rx)
            if self._find_slips(measured):
                raise _build_slip_error(slips, rx)
            notes.append(
                f"The record slips against the sent data: {_list_slips(slips)}. It is realigned, "
                "and the symbols around each slip are left out."
            )
        if (ppm := self._select_clock_offset(measured, TRAINING_FRACTION)) is not None:
            previous, timing = measured.correction, measured.front.timing
            del measured
            measured = self._measure_delay(rx, ppm, use_tone=False)
            difference = previous - np.linspace(0, measured.correction[-1], len(previous))
            if np.abs(difference).max() < _TONE_AGREEMENT_SYMBOLS:
                measured = replace(measured, front=replace(measured.front, timing=timing))
        self._require_steady_timing(measured)
        gap_rows = tuple(self._get_gap_rows(measured, gap) for gap in gaps)
        alignment = replace(measured.alignment, gaps=gap_rows)
        alignment = self._trim_mismatched_ends(measured, alignment, notes)
        front, samples = measured.front, measured.samples
        return Synchronized(front, samples, alignment, self.sent, self.guard_symbols, notes)

    @property
    def _can_drift(self) -> bool:
        return self.sent.can_drift(self.front)

    def _measure_delay(self, rx: np.ndarray, ppm: float | None, use_tone: bool) -> _Measurement:
        """Follow the tone if there is one, or else `ppm`, which None estimates on the head."""
        front, samples, tone = self._run_front_end(rx)
        self.front, self.has_tone = front, tone is not None
        self.guard_symbols = max(self.guard_symbols, front.dispersed_symbols)
        if tone and use_tone:
            front, samples, correction = follow_clock_tone(samples, front, tone)
        else:
            ppm = self._estimate_head_offset(samples, front) if ppm is None else ppm
            front = replace(front, clock_offset_ppm=front.clock_offset_ppm + ppm)
            samples = remove_clock_offset(samples, ppm)
            correction = np.array([0, -1e-6 * ppm * len(samples) / front.sps])
        return replace(self._track_channels(front, samples), correction=correction)

    def _track_channels(self, front: FrontEnd, samples: np.ndarray) -> _Measurement:
        pattern, rails = self.sent.pattern, self.sent.rails
        alignment = align_channels(samples, front.sps, pattern, rails)

        def track_groups(width: int) -> list[DelayTrack]:
            groups = (slice(first, first + width) for first in range(0, pattern.shape[1], width))
            tracks = (track_delay(samples, front.sps, pattern, alignment, g) for g in groups)
            return [track for track in tracks if track]

        tracks = track_groups(rails)
        if rails > 1 and not self._can_drift and any(track.is_degraded for track in tracks):
            tracks += track_groups(1)
        return _Measurement(front, samples, np.zeros(2), alignment, tracks)

    def _measure_best(self, rx: np.ndarray) -> _Measurement:
        """Follow the clock tone, unless the record matches the sent data better without it."""
        try:
            measured = self._measure_delay(rx, None, use_tone=True)
        except LockError:
            if not self.has_tone:
                raise
            return self._measure_delay(rx, None, use_tone=False)
        if self.has_tone and measured.matched_fraction < _MIN_MATCHED_FRACTION:
            with suppress(LockError):
                other = self._measure_delay(rx, None, use_tone=False)
                if measured.matched_fraction < _MIN_MATCHED_FRACTION * other.matched_fraction:
                    return other
        return measured

    def _estimate_head_offset(self, samples: np.ndarray, front: FrontEnd) -> float:
        row_count = min(_HEAD_ROWS, len(samples) // front.sps // 2)
        if self._can_drift and row_count >= _MIN_HEAD_ROWS:
            with suppress(LockError):  # the pattern may start later
                measured = self._track_channels(front, samples[: row_count * front.sps])
                if measured.tracks and not self._find_slips(measured):
                    return self._select_clock_offset(measured, 1.0) or 0.0
        return 0.0

    def _select_clock_offset(self, measured: _Measurement, fraction: float) -> float | None:
        """Select the simplest timing model that fits the first `fraction` of the blocks.

        Returns a constant clock offset in ppm, or None for the correction that was applied.
        """
        if not self._can_drift or not measured.tracks:
            return None
        rows, advance = measured.get_total_advance(measured.tracks[0])
        count = np.count_nonzero(rows <= _get_row_at_fraction(measured.tracks[0], fraction))
        if count < 4:
            return None
        slope = np.polyfit(rows[:count], advance[:count], 1)[0]
        applied = measured.get_correction(rows)
        # No drift, the applied correction, and a drift that is fitted to the training blocks.
        residuals = advance - np.array([0 * applied, applied, slope * rows])
        training = residuals[:, :count]
        noise = np.var(np.diff(training), axis=1).min() / 2
        penalties = np.array([0, _TONE_PENALTY, _FITTED_DRIFT_PENALTY])
        best = int(np.argmin(count * np.var(training, axis=1) + noise * penalties))
        if best == 1 or (best == 0 and not measured.correction.any()):
            return None
        if self.has_tone and np.var(residuals[best]) > _LOST_TIMING_RATIO * np.var(residuals[1]):
            return None  # the clock wanders only after the training blocks, and the tone follows
        return float(-1e6 * slope) if best == 2 else 0.0

    def _find_slips(self, measured: _Measurement) -> list[Slip]:
        """Those of the channel with the most. All channels share the record's samples."""
        by_channel = (list(self._find_track_slips(measured, t)) for t in measured.tracks)
        return max(by_channel, key=len, default=[])

    def _find_track_slips(self, measured: _Measurement, track: DelayTrack) -> Iterator[Slip]:
        rate = measured.front.samples_per_symbol
        min_size = _MIN_SYMBOL_STEP
        if self._can_drift:
            min_samples = _MIN_RAW_STEP if self.sent.constellation else _MIN_WAVEFORM_STEP
            min_size = max(min_samples / rate, _MIN_STEP_SYMBOLS)
        rows, advance = measured.get_total_advance(track)
        blocks = track.reliable_blocks
        margin = self.guard_symbols - _TRANSITION_ERROR_ROWS
        for step in find_steps(rows, advance, min_size, self._can_drift, 2 * self.guard_symbols):
            radius = max(2 * track.block_size, self.guard_symbols)
            nearby = (rows >= rows[step.before] - radius) & (rows <= rows[step.after] + radius)
            if np.ptp(track.advance[blocks[nearby]]) < abs(step.size) / 2:
                continue  # wander that the clock tone has followed
            before, after = blocks[step.before], blocks[step.after]
            row = track.locate_transition(before, after)
            if not margin < row < measured.row_count - margin:
                continue  # the guard at either end covers it
            count = step.size * rate
            tolerance = _WHOLE_SAMPLE_TOLERANCE + 0.04 * rate if self._can_drift else 0.5
            if round(count) and abs(count - round(count)) <= tolerance:
                count = round(count)
            first = min(row, track.first_rows[before] + track.block_size)
            last = max(row, track.first_rows[after])
            uncertain = range(*map(measured.get_sample_index, (first, last)))
            yield Slip(measured.get_sample_index(row), count, uncertain)

    def _require_steady_timing(self, measured: _Measurement) -> None:
        """Refuse a delay that wanders from a straight line, which no later block tracks."""
        for track in measured.tracks:
            # Dispersion distorts the delay within the guard at either end.
            distance = np.minimum(track.center_rows, measured.row_count - track.center_rows)
            checked = track.matched & (distance > self.guard_symbols)
            rows, advance = track.center_rows[checked], track.advance[checked]
            if len(rows) < 8:
                continue
            training = slice(max(np.sum(rows <= _get_row_at_fraction(track, TRAINING_FRACTION)), 4))
            line = np.polyval(np.polyfit(rows[training], advance[training], 1), rows)
            error = np.abs(ndimage.median_filter(advance - line, 5))
            noise = stats.median_abs_deviation(np.diff(advance), scale="normal")
            if (excessive := error > max(_MAX_TIMING_ERROR_SYMBOLS, 5 * noise)).any():
                index = measured.get_sample_index(rows[np.argmax(excessive)])
                raise LockError(
                    "clock recovery",
                    f"the timing is off by up to {error.max():.2g} symbols, first near sample "
                    f"{index:,}, and neither a clock tone nor a constant clock offset explains "
                    "it. Use a shorter record, or give transmitter and receiver one reference "
                    "clock.",
                    measured.samples,
                    advance,
                    f"Delay in symbols, by block of {track.block_size} symbols",
                )

    def _get_gap_rows(self, measured: _Measurement, gap: range) -> slice:
        rows = np.array([gap.start, gap.stop]) / measured.front.samples_per_symbol
        first, last = (rows + measured.get_correction(rows)).astype(int).tolist()
        return slice(max(first - self.guard_symbols, 0), last + self.guard_symbols)

    def _trim_mismatched_ends(
        self, measured: _Measurement, alignment: Alignment, notes: list[str]
    ) -> Alignment:
        """Leave out a head and a tail that are not the sent data, and append to `notes`."""
        start, stop = alignment.rows.start, alignment.rows.stop
        first, last = start, stop
        in_gap = alignment.build_gap_mask(measured.row_count)
        outages = np.zeros_like(in_gap)
        for track in measured.tracks:
            if not (matched := np.flatnonzero(track.matched)).size:
                continue
            mismatched = np.flatnonzero(track.mismatched)
            if (head := mismatched[mismatched < matched[0]]).size:
                inner = matched[min(1, len(matched) - 1)]
                first = max(first, track.locate_transition(inner, head[-1]))
            if (tail := mismatched[mismatched > matched[-1]]).size:
                inner = matched[-min(2, len(matched))]
                last = min(last, track.locate_transition(inner, tail[0]))
            for block in mismatched[(mismatched > matched[0]) & (mismatched < matched[-1])]:
                outages[track.first_rows[block] :][: track.block_size] = True
        # The split leaves out a guard at each end anyway.
        margin = self.guard_symbols - _TRANSITION_ERROR_ROWS
        first = first if first > start + margin else start
        last = last if last < stop - margin else stop
        message = "About the {} {:,} symbols of the record are not the sent data, and are left out."
        if first > start:
            notes.append(message.format("first", first))
        if last < stop:
            notes.append(message.format("last", measured.row_count - last))
        if runs := find_runs((outages & ~in_gap)[first:last]):
            notes.append(
                f"About {sum(count_rows(run) for run in runs):,} symbols inside the record, "
                f"from sample {measured.get_sample_index(first + runs[0].start):,}, do not match "
                "the sent data. The alignment holds on both sides, so they count as errors."
            )
        return replace(alignment, rows=slice(first, last))


def _get_row_at_fraction(track: DelayTrack, fraction: float) -> float:
    """The row that lies `fraction` of the way from the first matched block to the last."""
    rows = track.center_rows[track.matched]
    return float(rows[0] + fraction * np.ptp(rows)) if len(rows) else 0.0


def _format_slip(slip: Slip) -> str:
    count = round(abs(slip.lost_count), 2)
    samples = "1 sample" if count == 1 else f"{count:,} samples"
    return f"{samples} {'lost' if slip.lost_count > 0 else 'inserted'} near index {slip.index:,}"


def _list_slips(slips: list[Slip], limit: int = 5) -> str:
    remainder = f", and {len(slips) - limit} more" if len(slips) > limit else ""
    return ", ".join(map(_format_slip, slips[:limit])) + remainder


def _build_slip_error(slips: list[Slip], rx: np.ndarray) -> LockError:
    return LockError(
        "alignment",
        f"the record slips against the sent data, and cannot be realigned: {_list_slips(slips)}. "
        "Cut the record there, and check that all channels and rails have the same samples.",
        rx,
    )
