"""The delay between the record and one sent channel, measured block by block over the record.

Each block gives a power delay profile: the squared cross-correlation, summed over received channels
and sent rails. It needs no equalizer and does not depend on carrier phase or polarization.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, linalg, ndimage

from hwnleq.dsp.align import Alignment, align_rails, wrap_lag
from hwnleq.dsp.arrays import (
    count_rows,
    find_peak_frequency,
    find_runs,
    interpolate_peak,
    stack_samples,
)
from hwnleq.dsp.lock_error import LockError
from hwnleq.link.waveform import phasor

TRAINING_FRACTION = 0.5  # of the rows; estimates that steer the timing use no later ones
MAX_LAG_SYMBOLS = 32  # half-width of a profile; a larger delay needs a new alignment
_LAGS = np.arange(-2 * MAX_LAG_SYMBOLS, 2 * MAX_LAG_SYMBOLS + 1)  # in half symbols
_BLOCK_SIZES = (256, 512, 1024, 2048)  # in rows; the first with enough correlation gain is used
_MIN_BLOCK_COUNT = 8
_MIN_PEAK_TO_FLOOR = 50
_BATCH_ROWS = 2**13
_PROBE_COUNT = 16
_FREQUENCY_PROBE_ROWS = 1024
_ALIGNMENT_PROBE_ROWS = 4096
_MAX_REALIGNMENTS = 32
# Hysteresis thresholds on a block's score, where a typical matching block has 1.
_WEAK_MATCH, _STRONG_MATCH = 0.3, 0.55
_PARTIAL_MATCH = 0.7
_COMPETING_PEAK = 0.6  # relative to the highest; an echo this strong does not move the delay
_MIN_SENT_RICHNESS = 0.1  # relative to the median; less is silence or a periodic preamble


@dataclass(frozen=True, eq=False)
class _Profiles:
    values: np.ndarray  # [blocks, lags], over the sent and received energy, less the noise floor
    noise_floor: float
    received_energy: np.ndarray  # [blocks]
    richness: np.ndarray  # [blocks]: sent energy times its number of occupied frequency bins


@dataclass(frozen=True, eq=False)
class _Correlator:
    samples: np.ndarray
    sps: int
    pattern: np.ndarray  # the rails of one sent channel
    lags: np.ndarray  # [rails]: row k carries pattern[k + lag]
    frequency_offset: float = 0.0  # cycles per symbol
    block_size: int = _BLOCK_SIZES[0]

    def read_blocks(self, first_rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Received [blocks, channels, size * phases] and sent [blocks, rails, size]."""
        windows = np.lib.stride_tricks.sliding_window_view(self.samples, size * self.sps, axis=0)
        rows = first_rows[:, None] + np.arange(size)
        rails = zip(self.pattern.T, self.lags, strict=True)
        sent = np.stack([rail[(rows + lag) % len(rail)] for rail, lag in rails], axis=1)
        sent = (sent - sent.mean(axis=2, keepdims=True)).astype(np.float32, copy=False)
        return windows[first_rows * self.sps], sent

    def estimate_frequency_offset(self, rows: slice) -> float:
        size = min(_FREQUENCY_PROBE_ROWS, count_rows(rows))
        first_rows = np.linspace(rows.start, rows.stop - size, _PROBE_COUNT).astype(int)
        received, sent = self.read_blocks(first_rows, size)
        products = received.reshape(len(sent), -1, 1, size, self.sps) * sent[:, None, ..., None]
        power = np.square(np.abs(fft.fft(products, 2 * size, axis=3))).sum(axis=(0, 1, 2, 4))
        return find_peak_frequency(power)

    def compute_profiles(self, first_rows: np.ndarray) -> _Profiles:
        batches = np.array_split(first_rows, len(first_rows) * self.block_size // _BATCH_ROWS + 1)
        parts = zip(*map(self._correlate_batch, batches), strict=True)
        values, floors, *rest = map(np.concatenate, parts)
        return _Profiles(values - floors[:, None], float(np.median(floors)), *rest)

    def _correlate_batch(self, first_rows: np.ndarray) -> tuple[np.ndarray, ...]:
        size = self.block_size
        received, sent = self.read_blocks(first_rows, size)
        times = np.arange(size * self.sps) / self.sps
        received = fft.fft(received * phasor(-2 * np.pi * self.frequency_offset * times))
        received[..., 0] = 0
        if self.sps == 1:  # interpolate to half-symbol lags
            received = np.insert(received, [size // 2] * size, 0, axis=2)
        sent = fft.fft(sent)
        products = received.conj()[:, :, None] * np.tile(sent, 2)[:, None]
        correlation = fft.ifft(products, overwrite_x=True)
        # Lags around half a block hold only noise.
        selected = correlation[..., np.r_[_LAGS, size + _LAGS[::2]]]
        power = np.square(np.abs(selected)).sum(axis=(1, 2))
        received_energy = np.square(np.abs(received)).sum(axis=(1, 2))
        sent_spectrum = np.square(np.abs(sent), dtype=np.float64).sum(axis=1) + 1e-30
        sent_energy = sent_spectrum.sum(axis=1)
        power = power / (received_energy * sent_energy + 1e-30)[:, None]
        richness = sent_energy**3 / np.square(sent_spectrum).sum(axis=1)
        profiles, noise = np.hsplit(power, [len(_LAGS)])
        return profiles, noise.mean(axis=1), received_energy, richness

    def shift_lags(self, symbols: int) -> _Correlator:
        return replace(self, lags=self.lags + symbols)


@dataclass(frozen=True, eq=False)
class DelayTrack:
    """Arrays have one entry per block."""

    first_rows: np.ndarray
    advance: np.ndarray  # symbols by which the record is ahead of its alignment, plus a constant
    matched: np.ndarray  # whether the block holds the sent data; `advance` is valid only there
    mismatched: np.ndarray  # not matched, although the sent block could have been recognized
    is_degraded: bool  # whether consecutive blocks match only in part, as if one rail had slipped
    correlator: _Correlator
    template: np.ndarray  # [lags, lags]: a profile times this is its score at each lag

    @property
    def block_size(self) -> int:
        return self.correlator.block_size

    @property
    def center_rows(self) -> np.ndarray:
        return self.first_rows + self.block_size // 2

    @property
    def reliable_blocks(self) -> np.ndarray:
        """Indices of the matched blocks, less those that may hold the start of a mismatch."""
        return np.flatnonzero(self.matched & ~ndimage.binary_dilation(self.mismatched))

    def locate_transition(self, reference: int, other: int) -> int:
        """The row between two blocks at which the delay of block `reference` ceases to hold."""
        start, stop = self.first_rows[[reference, other]]
        first_rows = np.linspace(start, stop, min(257, abs(stop - start) // 4 + 1)).astype(int)
        amplitude = self._measure_amplitude(first_rows, self.advance[reference])
        jump = abs(self.advance[other] - self.advance[reference])
        if self.matched[other] and jump < MAX_LAG_SYMBOLS:
            threshold = self._measure_amplitude(first_rows, self.advance[other])
        else:
            threshold = amplitude[0] / 2
        # The amplitude falls linearly as a block slides over the transition.
        return int(first_rows[np.argmax(np.cumsum(amplitude - threshold))]) + self.block_size // 2

    def _measure_amplitude(self, first_rows: np.ndarray, advance: float) -> np.ndarray:
        shift = round(advance)
        profiles = self.correlator.shift_lags(shift).compute_profiles(first_rows)
        scores = profiles.values @ self.template[:, len(_LAGS) // 2 - 1 : len(_LAGS) // 2 + 2]
        parabolas = np.polyfit([-0.5, 0, 0.5], scores.T, 2)
        score = np.vander([advance - shift], 3)[0] @ parabolas
        return np.sqrt(np.maximum(score, 0) * profiles.received_energy)


def track_delay(
    samples: np.ndarray, sps: int, pattern: np.ndarray, alignment: Alignment, columns: slice
) -> DelayTrack | None:
    """Track `columns` of the pattern. None if single blocks are too few or too noisy."""
    correlator = _Correlator(samples, sps, pattern[:, columns], alignment.rail_lags[columns])
    rows, row_count = alignment.rows, len(samples) // sps
    training_stop = rows.start + int(TRAINING_FRACTION * count_rows(rows))
    if not alignment.coherent:
        offset = correlator.estimate_frequency_offset(slice(rows.start, training_stop))
        correlator = replace(correlator, frequency_offset=offset)
    for size in _BLOCK_SIZES:
        if count_rows(rows) < _MIN_BLOCK_COUNT * size:
            break
        correlator = replace(correlator, block_size=size)
        first_rows = np.r_[: row_count - size : size, row_count - size]
        profiles = correlator.compute_profiles(first_rows)
        informative = profiles.richness > _MIN_SENT_RICHNESS * np.median(profiles.richness)
        inside = (first_rows >= rows.start) & (first_rows + size <= rows.stop)
        candidates = profiles.values[informative & inside & (first_rows + size <= training_stop)]
        if not len(candidates):
            break
        typical = candidates[np.argsort(candidates.max(axis=1))[int(0.92 * len(candidates))]]
        if typical.max() > _MIN_PEAK_TO_FLOOR * profiles.noise_floor:
            template = _build_template(typical)
            scores = profiles.values @ template
            advance, matched = _match_profiles(scores, informative)
            partial = matched & (scores.max(axis=1) < _PARTIAL_MATCH)
            is_degraded = bool((partial[1:] & partial[:-1]).any())
            mismatched = informative & ~matched
            track = DelayTrack(
                first_rows, advance, matched, mismatched, is_degraded, correlator, template
            )
            _realign_mismatched_blocks(track, inside)
            return track
    return None


def _build_template(profile: np.ndarray) -> np.ndarray:
    """The matrix that correlates a profile with `profile`, centered on its peak."""
    shape = np.where(profile > 0.08 * profile.max(), profile, 0)
    count, peak = len(shape), int(np.argmax(shape))
    shape = np.pad(shape / (shape @ shape), count)
    return linalg.toeplitz(shape[count + peak :][:count], shape[count + peak :: -1][:count])


def _match_profiles(scores: np.ndarray, informative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The advance of each block in symbols, and whether it matches."""
    peaks, best = scores.argmax(axis=1), scores.max(axis=1)
    matched = informative & (best > _WEAK_MATCH) & (peaks > 3) & (peaks < len(_LAGS) - 4)
    matched = ndimage.binary_propagation(matched & (best > _STRONG_MATCH), mask=matched)
    # A response with several peaks may be aligned at a minor one, which noise would later lose.
    head_scores = scores[matched][:_MIN_BLOCK_COUNT].sum(axis=0)
    previous = 2 + int(np.argmax(head_scores[2:-2]))
    for block in np.flatnonzero(matched).tolist():
        if abs(peaks[block] - previous) > 1:
            near = previous - 1 + int(np.argmax(scores[block, previous - 1 : previous + 2]))
            is_peak = scores[block, near] >= scores[block, near - 1 : near + 2].max()
            if is_peak and scores[block, near] > _COMPETING_PEAK * best[block]:
                peaks[block] = near
        previous = min(max(int(peaks[block]), 2), len(_LAGS) - 3)
    peaks = np.clip(peaks, 1, len(_LAGS) - 2)
    neighbors = np.take_along_axis(scores, peaks[:, None] + np.arange(-1, 2), axis=1)
    return (_LAGS[peaks] + interpolate_peak(*neighbors.T)) / 2, matched


def _realign_mismatched_blocks(track: DelayTrack, inside: np.ndarray) -> None:
    """Update `track` in place where a run of blocks matches at a delay beyond the profile."""
    pending = find_runs(~track.matched)
    for _ in range(_MAX_REALIGNMENTS):
        pending = [run for run in pending if (track.mismatched & inside)[run].sum() >= 2]
        if not pending:
            return
        run = pending.pop(0)
        searched = track.first_rows[run][(track.mismatched & inside)[run]]
        shift = _search_lag(track.correlator, searched[0], searched[-1] + track.block_size)
        if shift is None:
            continue
        profiles = track.correlator.shift_lags(shift).compute_profiles(track.first_rows[run])
        advance, matched = _match_profiles(profiles.values @ track.template, track.mismatched[run])
        if matched.any():
            track.advance[run], track.matched[run] = advance + shift, matched
            track.mismatched[run] &= ~matched
            pending += [slice(run.start + r.start, run.start + r.stop) for r in find_runs(~matched)]


def _search_lag(correlator: _Correlator, first_row: int, stop_row: int) -> int | None:
    """The change of lag at which a probe of these rows matches the pattern, if there is one."""
    sps, pattern = correlator.sps, correlator.pattern
    last_start = max(first_row, stop_row - _ALIGNMENT_PROBE_ROWS)
    probe_count = min(3, 1 + 4 * (last_start - first_row) // _ALIGNMENT_PROBE_ROWS)
    for start in np.linspace(first_row, last_start, probe_count).astype(int).tolist():
        stop = min(stop_row, start + _ALIGNMENT_PROBE_ROWS)
        probe = stack_samples(correlator.samples[start * sps : stop * sps], sps)
        with suppress(LockError):
            lag = align_rails(probe, pattern, pattern.shape[1]).starts[0] - start
            return int(wrap_lag(lag - correlator.lags[0], len(pattern)))
    return None
