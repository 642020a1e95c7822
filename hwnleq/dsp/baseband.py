"""Estimation of the front end, which converts a record to baseband without the sent symbols."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import fft

from hwnleq.dsp import clock, frontend
from hwnleq.dsp.clock import ClockTone
from hwnleq.dsp.dispersion import find_dispersion
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receiver_state import FrontEnd, compute_spread
from hwnleq.dsp.reference_symbols import SentPattern

CLOCK_TOLERANCE = 1e-3
_LENGTH_TOLERANCE = 0.02  # filter tails and padding lengthen a record by up to this
_WIDTH_TOLERANCE = 0.15
MAX_BASEBAND_OFFSET = 0.06  # in symbol rates; a smaller offset needs no down-conversion
_MIN_TONE_SYMBOLS = 1024
_RELIABLE_TONE_SYMBOLS = 2**15  # in fewer, a weak tone may be undetectable
_SKEW_SYMBOLS = 2**15
_CORRECTION_STEP = 64  # samples

FrontEndOutput = tuple[FrontEnd, np.ndarray, ClockTone | None]


def iterate_rate_candidates(
    rx: np.ndarray, sent_symbols: int, stated: float | None
) -> Iterator[tuple[float, float]]:
    """Yield candidate samples per symbol with their relative tolerance, the most likely first."""
    if stated:
        yield stated, CLOCK_TOLERANCE
    ratio = len(rx) / sent_symbols
    if ratio > 1.1:
        if abs(round(ratio) / ratio - 1) < _LENGTH_TOLERANCE:
            yield round(ratio), CLOCK_TOLERANCE
        yield ratio, _LENGTH_TOLERANCE
    yield 1, CLOCK_TOLERANCE
    yield _snap_to_integer(_estimate_envelope_sps(rx)), CLOCK_TOLERANCE
    yield max(round(ratio), 1), CLOCK_TOLERANCE  # a slip, a head or a tail changes the length
    width = _estimate_bandwidth_sps(rx)
    yield round(width), CLOCK_TOLERANCE
    yield width, _WIDTH_TOLERANCE


def fit_front_end(
    rx: np.ndarray, sps: float, tolerance: float, sent: SentPattern, hint: float
) -> FrontEndOutput:
    """Find the front end for a guessed rate, and run it up to clock recovery.

    A waveform has no symbol clock. `hint` is the nominal dispersion, which is searched if there
    is no clock tone.
    """
    front = FrontEnd(float(sps))
    if front.sps == 1:
        return front, frontend.normalize(rx), None
    is_complex, rails, has_clock = np.iscomplexobj(rx), sent.rails, sent.constellation is not None
    if has_clock if is_complex else rails == 2:
        carrier = frontend.find_carrier(frontend.normalize(rx[: 2**18]), sps)
        if not is_complex or abs(carrier) > MAX_BASEBAND_OFFSET:
            front = replace(front, carrier=carrier)
    samples = _convert_to_baseband(rx, front, rails)
    tone = clock.find_clock_tone(samples, tolerance) if has_clock else None
    if tone and abs(tone.rate - 1) > CLOCK_TOLERANCE:
        refined = _snap_to_integer(sps / tone.rate)
        return fit_front_end(rx, refined, CLOCK_TOLERANCE, sent, hint)
    if has_clock and np.iscomplexobj(samples):
        front = replace(front, dispersion=_estimate_dispersion(samples, tone, hint))
    if tone and is_complex and rails == 2 and any(skews := _estimate_iq_skews(rx, front, tone)):
        front = replace(front, iq_skews=skews)
        del samples
        samples = _convert_to_baseband(rx, front, rails)
    return front, remove_dispersion(samples, front), tone


def rerun_front_end(rx: np.ndarray, front: FrontEnd, rails: int) -> np.ndarray:
    """Run a stored front end on a new record. Only clock recovery is repeated, if it has a tone."""
    if front.sps == 1:
        return frontend.normalize(rx)
    samples, tone = _convert_to_baseband(rx, front, rails), None
    if front.timing is not None and len(samples) >= 2 * _MIN_TONE_SYMBOLS:
        tone = clock.find_clock_tone(samples, CLOCK_TOLERANCE)
        if tone is None and len(samples) >= 2 * _RELIABLE_TONE_SYMBOLS:
            advice = (
                f"the input has no clock tone at the run's {front.samples_per_symbol:.6g} samples "
                "per symbol. Record it at the run's rates."
            )
            raise LockError("clock recovery", advice, samples)
    samples = remove_dispersion(samples, front)
    if tone is None:
        return clock.remove_clock_offset(samples, front.clock_offset_ppm)
    return follow_clock_tone(samples, front, tone)[1]


def remove_dispersion(samples: np.ndarray, front: FrontEnd) -> np.ndarray:
    if not front.dispersion:
        return samples
    return frontend.compensate_dispersion(samples, front.dispersion, 2)


def _convert_to_baseband(rx: np.ndarray, front: FrontEnd, rails: int) -> np.ndarray:
    samples = frontend.normalize(rx)
    if front.iq_skews:
        ahead = np.array(front.iq_skews) * front.samples_per_symbol
        frontend.deskew(samples, ahead, overwrite=True)
    if np.iscomplexobj(rx) and rails == 2:
        frontend.gsop(samples, overwrite=True)
    return _resample_to_two_sps(samples, front)


def _resample_to_two_sps(samples: np.ndarray, front: FrontEnd) -> np.ndarray:
    rate = front.samples_per_symbol
    if not front.carrier:
        return frontend.resample(samples, rate, 2)
    # Down-conversion makes a complex copy at the full rate, so it takes one channel at a time.
    channels = np.hsplit(samples, samples.shape[1])
    shifted = (frontend.downconvert(channel, front.carrier, rate) for channel in channels)
    return np.hstack([frontend.resample(next(shifted), rate, 2) for _ in channels])


def _estimate_dispersion(samples: np.ndarray, tone: ClockTone | None, hint: float) -> float:
    """The tone gives any dispersion roughly. The sign of a fiber's depends on the convention."""
    found = find_dispersion(samples, [tone.dispersion] if tone else {0.0, hint, -hint})
    if found is None:
        found = tone.dispersion if tone else 0.0
    return found if compute_spread(found) > 1 else 0.0  # the linear filter removes less


def _estimate_iq_skews(rx: np.ndarray, front: FrontEnd, tone: ClockTone) -> tuple[float, ...]:
    """The receiver's I and Q each hold the clock tone, so their timing can be compared."""
    start = frontend.normalize(rx[: int(_SKEW_SYMBOLS * front.samples_per_symbol)])
    rails = (_resample_to_two_sps(x.astype(np.complex64), front) for x in (start.real, start.imag))
    in_phase, quadrature = (remove_dispersion(rail, front) for rail in rails)
    return tuple(clock.measure_skew(in_phase, quadrature, tone.rate).tolist())


def follow_clock_tone(
    samples: np.ndarray, front: FrontEnd, tone: ClockTone
) -> tuple[FrontEnd, np.ndarray, np.ndarray]:
    """Hold the timing at `front.timing`, or where the record starts if there is none yet.

    Also returns the correction in symbols, at evenly spaced points from the first to the last row.
    """
    ahead = clock.track_timing(samples, tone)
    timing = float(ahead[0]) if front.timing is None else front.timing
    ahead -= timing + round(ahead[0] - timing)
    slow_ppm = float(ahead[0] - ahead[-1]) / len(samples) * 2e6
    front = replace(front, timing=timing, clock_offset_ppm=slow_ppm)
    knots = np.linspace(0, len(ahead) - 1, len(ahead) // _CORRECTION_STEP + 2, dtype=int)
    return front, clock.retime(samples, ahead) if ahead.any() else samples, ahead[knots]


def _snap_to_integer(sps: float) -> float:
    return round(sps) if abs(round(sps) / sps - 1) < CLOCK_TOLERANCE / 2 else sps


def _estimate_envelope_sps(rx: np.ndarray) -> float:
    """From the line at the symbol rate in the spectrum of the power, which dispersion erases."""
    power = np.square(np.abs(frontend.normalize(rx[: 2**18]))).sum(axis=1)
    lines = np.abs(fft.rfft(power - power.mean()))[1:] ** 2
    groups = lines[: len(lines) // 256 * 256].reshape(-1, 256)
    has_line = groups.max(axis=1) > 40 * np.median(groups, axis=1)
    candidates = (groups * has_line[:, None]).ravel()
    return len(power) / (1 + int(np.argmax(candidates))) if has_line.any() else 1.0


def _estimate_bandwidth_sps(rx: np.ndarray) -> float:
    """From the width of the band within 4 dB of its top, whatever the roll-off."""
    spectrum = np.sort(frontend.estimate_spectrum(frontend.normalize(rx[: 2**18])))
    level = spectrum[np.searchsorted(np.cumsum(spectrum), 0.7 * spectrum.sum())]
    return max(1.0, float(1 / np.mean(spectrum > level / 2.5)))
