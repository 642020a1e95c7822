"""Alignment of the record with the sent pattern by cross-correlation."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import fft

from hwnleq.dsp.arrays import count_rows, find_runs, intersect_rows
from hwnleq.dsp.lock_error import LockError
from hwnleq.signals.constellation import from_rails, to_rails
from hwnleq.signals.split import SPLIT_QUANTILES

_MIN_SEGMENT_ROWS = 64
_BLOCK_ROWS = 256
_CHECKED_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Alignment:
    """Row n of the record carries symbol n + starts[channel] of the looping pattern."""

    starts: np.ndarray  # [channels]
    skews: np.ndarray  # [channels * rails]: how many rows later a rail comes than its channel
    rows: slice  # the part of the record that holds the pattern
    coherent: bool  # whether the symbols themselves correlate, and not only their differences
    gaps: tuple[slice, ...] = ()  # rows around a repaired slip, which no part of the split may use

    @property
    def rail_lags(self) -> np.ndarray:
        """Row n of the record carries symbol n + rail_lags[rail] of each sent rail."""
        return np.repeat(self.starts, len(self.skews) // len(self.starts)) - self.skews

    def build_gap_mask(self, row_count: int) -> np.ndarray:
        mask = np.zeros(row_count, bool)
        for gap in self.gaps:
            mask[gap] = True
        return mask

    def build_target(self, pattern: np.ndarray, rows: int) -> np.ndarray:
        """The sent rails that belong to each row of the record."""
        channels = np.hsplit(pattern, len(self.starts))
        looped = [np.roll(c, -s, axis=0) for c, s in zip(channels, self.starts, strict=True)]
        return np.resize(np.hstack(looped), (rows, pattern.shape[1]))


def align_rails(samples: np.ndarray, pattern: np.ndarray, rails: int) -> Alignment:
    """Find each sent rail of `pattern` in `samples` [symbols, columns].

    Polarity, conjugation and the order or mixture of channels do not matter. If the carrier phase
    rotates, products of adjacent symbols are correlated instead of the symbols.
    """
    received, sent = samples, pattern
    scores = _correlate_rails(received, sent)
    coherent = _has_peaks(scores).all()
    if not coherent and np.iscomplexobj(samples):
        received = np.zeros((len(samples), 1), samples.dtype)
        for column in samples.T:
            received[:, 0] += _multiply_neighbors(column)
        sent = np.empty_like(pattern, order="C")
        found = _has_peaks(scores)
        coherent_scores = scores[np.argmin(found)].copy()  # for the error's plot
        for channel in range(0, pattern.shape[1], rails):
            columns = slice(channel, channel + rails)
            symbols = from_rails(pattern[:, columns], rails)[:, 0]
            sent[:, columns] = to_rails(_multiply_neighbors(symbols))
            del symbols
            scores[columns] = _correlate_rails(received, sent[:, columns]).sum(axis=0)
        if not _has_peaks(scores).all():
            raise _create_mismatch_error(samples, coherent_scores, found, rails)
    if not (found := _has_peaks(scores)).all():
        raise _create_mismatch_error(samples, scores[np.argmin(found)], found, rails)

    common = _find_peak_lag(scores.sum(axis=0))
    lags = np.array([common if s[common] > 0.4 * s.max() else _find_peak_lag(s) for s in scores])
    starts = lags[::rails]
    skews = wrap_lag(np.repeat(starts, rails) - lags, len(pattern))
    complete_rows = slice(-skews.min(), len(samples) - skews.max())
    rows = intersect_rows(_find_matching_rows(received, sent, lags), complete_rows)
    return Alignment(starts, skews, rows, bool(coherent))


def _multiply_neighbors(column: np.ndarray) -> np.ndarray:
    """Each value times the conjugate of its predecessor, both without the mean."""
    centered = column - column.mean()
    products = np.roll(centered, 1)
    np.conjugate(products, out=products)
    products *= centered
    return products


def wrap_lag(lag: np.ndarray, period: int) -> np.ndarray:
    """The equivalent lag of the smallest magnitude."""
    return (lag + period // 2) % period - period // 2


def _correlate_rails(received: np.ndarray, sent: np.ndarray) -> np.ndarray:
    """Squared circular correlation [sent rails, lags], summed over the received rails.

    Only the training part of the record is used.
    """
    period = len(sent)
    probe = received[: int(SPLIT_QUANTILES[0] * len(received))]
    sent_spectra = [fft.rfft(rail - rail.mean()) for rail in sent.T]
    scores = np.zeros((len(sent_spectra), period), np.float32)
    parts = (probe.real, probe.imag) if np.iscomplexobj(probe) else (probe,)
    for rail in (rail for part in parts for rail in part.T):  # one at a time, to bound the memory
        folded = np.pad(rail - rail.mean(), (0, -len(rail) % period)).reshape(-1, period)
        spectrum = fft.rfft(folded.sum(axis=0)).conj()
        del folded
        for score, sent_spectrum in zip(scores, sent_spectra, strict=True):
            score += fft.irfft(spectrum * sent_spectrum, period, overwrite_x=True) ** 2
    return scores


def _has_peaks(scores: np.ndarray) -> np.ndarray:
    """By chance, a score passes this threshold with a probability below e^-12."""
    return scores.max(axis=1) > 2 * (np.log(scores.shape[1]) + 12) * scores.mean(axis=1)


def _find_peak_lag(score: np.ndarray) -> int:
    """The best lag. Among equal ones, as a repeating pattern has, the smallest."""
    is_top = (score >= np.roll(score, 1)) & (score >= np.roll(score, -1))
    lags = wrap_lag(np.flatnonzero(is_top & (score >= 0.9 * score.max())), len(score))
    return int(lags[np.argmin(np.abs(lags))])


def _find_matching_rows(received: np.ndarray, sent: np.ndarray, lags: np.ndarray) -> slice:
    """The longest run of rows that follows the pattern, which may or may not have looped."""
    wraps = [np.arange(-lag % len(sent), len(received), len(sent)) for lag in lags]
    cuts = np.unique(np.concatenate([[0, len(received)], *wraps])).tolist()
    segments = [slice(a, b) for a, b in pairwise(cuts) if b - a >= _MIN_SEGMENT_ROWS]
    if len(segments) < 2:
        return segments[0] if segments else slice(0, len(received))
    correlation = np.array([_correlate_segment(received, sent, lags, rows) for rows in segments])
    runs = find_runs((correlation > 0.25 * correlation.max(axis=0)).all(axis=1))
    spans = [slice(segments[run][0].start, segments[run][-1].stop) for run in runs]
    return max(spans or segments, key=count_rows)


def _correlate_segment(
    received: np.ndarray, sent: np.ndarray, lags: np.ndarray, segment: slice
) -> np.ndarray:
    """For each sent rail, its squared correlation with the start of `segment`, minus the bias."""
    count = min(_CHECKED_ROWS, count_rows(segment))
    block = min(_BLOCK_ROWS, count)
    rows = segment.start + np.arange(count // block * block).reshape(-1, block)
    expected = sent[(rows[..., None] + lags) % len(sent), np.arange(len(lags))]
    expected, observed = (x - x.mean(axis=(0, 1)) for x in (expected, received[rows]))
    products = expected[..., None] * observed[:, :, None]
    excess = np.abs(products.sum(axis=1)) ** 2 - (np.abs(products) ** 2).sum(axis=1)
    return excess.sum(axis=2).mean(axis=0) / block**2


def _create_mismatch_error(
    samples: np.ndarray, score: np.ndarray, found: np.ndarray, rails: int
) -> LockError:
    missing = int(np.argmin(found))
    if found.any():
        rail = f"the {'IQ'[missing % 2]} rail of " if rails == 2 else ""
        cause = f"{rail}sent channel {missing // rails} does not match the record, though others do"
    else:
        cause = "the sent symbols do not match the record at any delay"
    return LockError(
        "alignment",
        f"{cause}. Check that `tx` and `tx_key` give the symbols of this record, and for a raw "
        "record capture.symbol_rate and capture.sample_rate.",
        samples,
        score / (score.mean() or 1),
        "Correlation with the sent symbols over its mean, by delay in symbols",
    )
