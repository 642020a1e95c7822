"""The receive step: from a capture to recovered symbols, their split and the baselines."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hwnleq.dsp import baselines
from hwnleq.dsp.arrays import intersect_rows
from hwnleq.dsp.baseband import fit_front_end, iterate_rate_candidates
from hwnleq.dsp.blind_receiver import recover_blind
from hwnleq.dsp.channel_tracking import add_tracking
from hwnleq.dsp.clock_offset import equalize_synchronized
from hwnleq.dsp.delay_line import align_channels
from hwnleq.dsp.detectors import score_detectors
from hwnleq.dsp.equalize import Equalized, detect_carrier_drift, equalize, limit_filter_length
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receiver_state import FrontEnd, Received, Receiver
from hwnleq.dsp.reference_symbols import SentPattern
from hwnleq.dsp.report_notes import describe_receiver
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.dsp.synchronize import FrontEndRunner, Synchronized, Synchronizer
from hwnleq.errors import InputError
from hwnleq.link.fiber import BETA2_S2_KM
from hwnleq.link.waveform import mean_power
from hwnleq.progress import show_task
from hwnleq.signals.capture import Capture
from hwnleq.signals.chunks import split_rows
from hwnleq.signals.constellation import Constellation, to_rails
from hwnleq.signals.constellation_detection import describe_constellation, detect_constellation
from hwnleq.signals.metrics import Quality, compute_noise_variance, measure_quality
from hwnleq.signals.patterns import describe_patterns
from hwnleq.signals.settings import CaptureSettings
from hwnleq.signals.split import MIN_DISTINCT_SYMBOLS, split_symbols
from hwnleq.threads import use_one_blas_thread

_BLIND_WINDOW = 65
_PRIOR_SYMBOLS = 2**16
_MIN_SYMBOLS = sum(MIN_DISTINCT_SYMBOLS)


@use_one_blas_thread()
def receive(
    capture: Capture,
    capture_settings: CaptureSettings | None = None,
    receiver_settings: ReceiverSettings | None = None,
    *,
    guard_symbols: int = 256,
    sent: SentPattern | None = None,
) -> Received:
    """Recover the symbols of a capture. `guard_symbols` is the span of the model to be trained.

    `sent` is the capture's sent data on the scale of a stored run, in place of detecting that.
    """
    capture_config = capture_settings or CaptureSettings()
    settings = receiver_settings or ReceiverSettings()
    if capture.tx is None:
        raise InputError("The capture has no sent symbols. Give them with `tx` or `tx_key`.")
    rx = validate_signal(capture.rx, "received samples")
    tx = validate_signal(capture.tx, "sent symbols")
    if tx.shape[1] > rx.shape[1]:
        raise InputError(
            f"{tx.shape[1]} channels were sent but {rx.shape[1]} received. "
            "Pick the channels that belong together with `rx_key` and `tx_key`."
        )
    constellation = sent.constellation if sent else detect_constellation(tx, capture.constellation)
    pattern, tx_scale, tx_offset = (
        (sent.pattern, 1.0, ()) if sent else _normalize_sent(tx, constellation)
    )
    sent = sent or SentPattern(pattern, 2 if np.iscomplexobj(tx) else 1, constellation)
    symbol_rate = capture_config.symbol_rate or capture.symbol_rate
    sample_rate = capture_config.sample_rate or capture.sample_rate
    km = (capture.fiber_km or 0) if capture_config.fiber_km is None else capture_config.fiber_km
    notes = [*capture.notes]
    guard_symbols = max(guard_symbols, settings.max_taps)

    with show_task("Recovering the symbols"):
        front_ends = _iterate_front_ends(rx, sent, (symbol_rate, sample_rate), km)
        synchronizers = map(partial(Synchronizer, sent, guard_symbols), front_ends)
        result = _search_lock(rx, synchronizers, settings, notes)
        rail_count, pattern_symbols = sent.rails, len(pattern)
        del front_ends, synchronizers, sent, pattern  # `result` holds the aligned copy
        result = add_tracking(result)
    front = result.front
    stated = sample_rate / symbol_rate if symbol_rate and sample_rate else front.samples_per_symbol
    symbol_rate = symbol_rate or (sample_rate and sample_rate / front.samples_per_symbol)
    notes += describe_receiver(result, symbol_rate, stated)

    rows, test, validation = result.alignment.rows, result.split.test, result.split.validation
    if constellation:
        train = result.split.train[:_PRIOR_SYMBOLS]
        constellation = constellation.fit_priors(result.target[rows][train])
        result = replace(result, known=replace(result.known, constellation=constellation))
    peak = 1.0 if constellation else float(np.abs(result.known.target[result.known.train]).max())

    def score_rails(rails: np.ndarray) -> Quality:
        target, rails, variance = result.target[rows], rails[rows], None
        if constellation and constellation.priors:
            variance = compute_noise_variance(target[validation], rails[validation])
        return measure_quality(
            constellation, target[test], soft=rails[test], noise_variance=variance, rails=rail_count
        )

    qualities = {"linear": score_rails(result.symbols)}
    if constellation:
        nearest = baselines.apply_minimum_distance(result)
        qualities["minimum-distance"] = score_rails(nearest)
        baselines.apply_dd_lms(nearest, result.known, result.settings.max_taps)
        qualities["dd-lms"] = score_rails(nearest)
        del nearest
    if constellation and rail_count == 1:
        detectors, note = score_detectors(result)
        qualities |= detectors
        notes.append(note)
    result = replace(result, inputs=result.inputs[:0].copy())  # frees their memory
    if km and constellation and rail_count == 2:
        nominal = BETA2_S2_KM * km * (symbol_rate or 0) ** 2
        if front.dispersion or nominal:
            with show_task("Back-propagating"):
                bound, fiber = baselines.run_back_propagation(result, km, nominal)
            qualities["back-propagation"] = score_rails(bound)
            del bound
            notes.append(
                f"Back-propagation takes {km:g} km as {fiber.spans} equal spans. The training "
                f"symbols give a nonlinear phase of {abs(fiber.kerr_rad):.2f} rad."
            )
        else:
            notes.append("Back-propagation was not run: it needs capture.symbol_rate.")
    result = replace(result, samples=result.inputs)  # frees the samples too

    symbols, target = result.symbols[rows], result.target[rows]
    symbols /= peak
    target /= peak
    input_mean = rx.mean(axis=0, keepdims=True)
    squares = (np.sum(np.abs(rx[chunk] - input_mean) ** 2) for chunk in split_rows(len(rx)))
    notes += describe_constellation(constellation, target) if constellation else []
    notes += describe_patterns(constellation, target)
    receiver = Receiver(
        constellation=constellation,
        rails=rail_count,
        tx_scale=peak * tx_scale,
        input_channels=rx.shape[1],
        input_is_complex=np.iscomplexobj(rx),
        input_mean=tuple(to_rails(input_mean)[0].tolist()),
        input_deviation=(sum(map(float, squares)) / rx.size) ** 0.5,
        stated_samples_per_symbol=stated,
        front=front,
        carrier=result.carrier,
        starts=tuple(result.alignment.starts.tolist()),
        taps=result.filter.taps / peak,
        bias=result.filter.bias / peak,
        skews=result.filter.skews,
        pattern_symbols=pattern_symbols,
        idle_symbols=int(rows.start),
        error_power=mean_power(symbols[validation] - target[validation]),
        tracking=result.tracking,
        tx_offset=tx_offset,
    )
    return Received(symbols, target, result.split, symbol_rate, qualities, tuple(notes), receiver)


def validate_signal(array: np.ndarray, description: str) -> np.ndarray:
    """Return `array` as [rows, channels]. Raise InputError if it is empty, NaN or constant."""
    if array.size == 0:
        raise InputError(
            f"Too few symbols: there are no {description}. Check `rx_key` and `tx_key`."
        )
    array = array.reshape(len(array), -1)
    if not (finite := np.isfinite(array)).all():
        raise InputError(
            f"The {description} hold NaN or infinite values, first in row "
            f"{np.argmin(finite.all(axis=1))}. Remove those rows, or record again."
        )
    if len(array) > 1 and (constant := (array == array[0]).all(axis=0)).any():
        raise InputError(
            f"Channel {np.argmax(constant)} of the {description} is constant. "
            "Pick the channels that hold a signal with `rx_key` and `tx_key`."
        )
    return array


def _normalize_sent(
    tx: np.ndarray, constellation: Constellation | None
) -> tuple[np.ndarray, float, tuple[float, ...]]:
    """Return the sent rails, with the scale and the offsets that were removed from a waveform.

    An offset carries no information, and would count as signal power in the SNR.
    """
    if constellation:
        return constellation.from_tx(tx), 1.0, ()
    offset = tx.mean(axis=0, dtype=np.result_type(tx, np.float64))
    centered = tx - offset
    scale = float(np.abs(centered).max())
    centered /= scale
    return to_rails(centered), scale, tuple(offset.view(np.float64).tolist())


def _iterate_front_ends(
    rx: np.ndarray, sent: SentPattern, rates: tuple[float | None, float | None], km: float
) -> Iterator[FrontEndRunner]:
    """Yield a front end for each candidate sample rate, the most likely first."""
    symbol_rate, sample_rate = rates
    stated = sample_rate / symbol_rate if symbol_rate and sample_rate else None
    if stated and stated < 1 - 1e-9:
        raise InputError(
            f"capture.sample_rate ({sample_rate:g}) is below capture.symbol_rate "
            f"({symbol_rate:g}). Give both in Hz."
        )
    stated = stated and round(stated, 9)
    if (symbols := min(len(sent.pattern), int(len(rx) / (stated or 1)))) < _MIN_SYMBOLS:
        raise InputError(
            f"Too few symbols: the capture has {symbols:,}. Record at least 6,000, and check "
            "capture.symbol_rate and capture.sample_rate."
        )
    tried = set()
    for guess in iterate_rate_candidates(rx, len(sent.pattern), stated):
        if guess in tried or len(rx) / guess[0] < _MIN_SYMBOLS:
            continue
        tried.add(guess)
        rate = symbol_rate or (sample_rate or 0) / guess[0]
        hint = BETA2_S2_KM * km * rate**2
        yield partial(fit_front_end, sps=guess[0], tolerance=guess[1], sent=sent, hint=hint)


def _search_lock(
    rx: np.ndarray, candidates: Iterator[Synchronizer], settings: ReceiverSettings, notes: list[str]
) -> Equalized:
    """Equalize with the first of `candidates` that locks, and append to `notes`."""
    failures = []
    for synchronizer in candidates:
        sent, guard = synchronizer.sent, synchronizer.min_guard_symbols
        try:
            record = synchronizer.synchronize_record(rx)
            limited = limit_filter_length(record, settings)
            result = (_equalize_blind if settings.blind else equalize_synchronized)(record, limited)
        except LockError as failure:
            is_rate_proven = synchronizer.has_tone or synchronizer.has_matched
            failures.append((synchronizer.front, failure))
            if is_rate_proven:
                break
        else:
            notes += record.notes
            if limited.max_taps < settings.max_taps:
                notes.append(
                    "The record holds a delayed copy of sent data. The linear filter is limited to "
                    f"{limited.max_taps} symbols, too short to average the two."
                )
            return result
    split_symbols(sent.pattern, guard)  # a very short pattern is the cause, if there is one
    front, error = failures[-1 if is_rate_proven else 0]
    if front.sps == 2 and not is_rate_proven and sent.constellation:
        rates = ", ".join(dict.fromkeys(f"{f.samples_per_symbol:.5g}" for f, _ in failures))
        raise LockError(
            "clock recovery",
            f"the record has no clock tone and does not match the sent symbols, at any of {rates} "
            "samples per symbol. Check the sent symbols, and set capture.symbol_rate and "
            "capture.sample_rate. For a roll-off near 0, give capture.fiber_km too.",
            error.samples,
        )
    raise error


def _equalize_blind(record: Synchronized, settings: ReceiverSettings) -> Equalized:
    front, samples, sent = record.front, record.samples, record.sent
    if sent.constellation is None or sent.rails == 1 or not np.iscomplexobj(samples):
        raise InputError("receiver.blind needs QAM symbols. Leave it off for this capture.")
    window = _BLIND_WINDOW if settings.phase_window == "auto" else settings.phase_window
    outputs = sent.pattern.shape[1] // 2
    constellation = sent.constellation.fit_priors(sent.pattern[: len(sent.pattern) // 2])
    symbols, carrier = recover_blind(samples, front.sps, constellation, outputs, window)
    static = settings.model_copy(update={"carrier_recovery": "never"})
    alignment = align_channels(symbols, 1, sent.pattern, sent.rails)
    rows = intersect_rows(alignment.rows, record.alignment.rows)
    alignment = replace(alignment, rows=rows, gaps=record.alignment.gaps)
    recovered = replace(record, front=FrontEnd(), samples=symbols, alignment=alignment)
    result = equalize(recovered, static)
    if detect_carrier_drift(result):
        advice = "it slipped a cycle. Leave receiver.blind off, so that pilots prevent slips."
        raise LockError("the blind phase search", advice, symbols)
    # A conjugate has the opposite handedness, whatever the quadrant.
    gains = result.filter.taps.sum(axis=0).reshape(outputs, 2, outputs, 2).sum(axis=0)
    conjugated = np.linalg.det(gains.transpose(1, 0, 2)) < 0
    carrier = replace(carrier, conjugated=tuple(conjugated.tolist()))
    return replace(result, front=front, samples=samples, carrier=carrier)
