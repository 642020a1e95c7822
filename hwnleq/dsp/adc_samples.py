"""ADC codes as the hardware's input, on links where one fixed filter is the whole receiver."""

import math
from dataclasses import replace

import numpy as np

from hwnleq.dsp.arrays import stack_samples
from hwnleq.dsp.mimo import Filter, fit_filter, list_lengths
from hwnleq.dsp.receiver_state import Received, Receiver
from hwnleq.errors import InputError
from hwnleq.link.waveform import mean_power
from hwnleq.signals.constellation import to_rails
from hwnleq.signals.sample_format import CODE_WIDTHS, SampleFormat, get_code_range
from hwnleq.threads import use_one_blas_thread

_LENGTH_TOLERANCE = 1.01  # a shorter filter may add this factor, or 0.04 dB, to the error power
_MAX_DRIFT_SYMBOLS = 0.1  # over the whole record
_MAX_DEVIATION = 0.25  # from the receiver's symbols, as a fraction of their error power
_NEGLIGIBLE_POWER = 1e-5  # on the grid scale
_SKEW_SYMBOLS = 16  # of filter length, to interpolate a fractional I/Q skew


@use_one_blas_thread()
def attach_samples(
    received: Received,
    rx: np.ndarray,
    max_filter_symbols: int,
    port: tuple[SampleFormat, float] | None = None,
) -> Received:
    """Return `received` with the codes of `rx`, and the format of a filter that takes them.

    `port` is the format and the code step of existing hardware, which then apply instead.
    """
    receiver = received.receiver
    _require_synchronous(receiver, len(received.symbols))
    rails = to_rails(rx)
    bits, signed, step = _select_code_format(rails)
    if port:
        bits, signed, step = port[0].bits, port[0].signed, port[1]
    sample_format = SampleFormat(
        1 if receiver.front.sps == 1 else 2,
        rails.shape[1],
        bits,
        signed,
        filter_symbols=1,
        skews=tuple(receiver.skews.tolist()),
    )
    receiver = replace(receiver, sample_format=sample_format, code_step=step or 1.0)
    codes = convert_to_codes(rx, receiver)[receiver.idle_symbols :][: len(received.symbols)]
    codes = np.pad(codes, ((0, len(received.symbols) - len(codes)), (0, 0)), "edge")
    received = replace(received, samples=codes, receiver=receiver)

    front = receiver.front
    span = len(receiver.taps) + 2 * front.dispersed_symbols + _SKEW_SYMBOLS * any(front.iq_skews)
    fitted = fit_sample_filter(received, list_lengths(span))
    _require_same_symbols(received, fitted(codes.astype(np.float32)))
    if port:
        if (actual := sample_format.code_count) != port[0].code_count:
            raise InputError(
                f"The capture has {actual} codes per symbol, but the hardware takes "
                f"{port[0].code_count}. Record it at the sample rate of the original run."
            )
        return replace(received, receiver=replace(receiver, sample_format=port[0]))
    if (best_length := len(fitted.taps)) > max_filter_symbols:
        lengths = sorted({*list_lengths(max_filter_symbols), max_filter_symbols})
        fitted = fit_sample_filter(received, lengths)

    sample_format = replace(sample_format, filter_symbols=len(fitted.taps))
    notes = [
        f"The hardware takes {'signed' if signed else 'unsigned'} {bits}-bit ADC codes, "
        f"{sample_format.code_count} per symbol. Its filter spans {len(fitted.taps)} symbols."
    ]
    if best_length > max_filter_symbols:
        notes.append(f"Without the limit model.filter_symbols, it would span {best_length}.")
    if step:
        notes.append(
            f"The capture does not hold ADC codes, so one code stands for {step:g} of its unit. "
            "For a board, record the integer codes that the core will receive."
        )
    receiver = replace(receiver, sample_format=sample_format)
    return replace(received, receiver=receiver, notes=(*received.notes, *notes))


def fit_sample_filter(received: Received, lengths: list[int]) -> Filter:
    """Fit the receiver's least-squares filter to the codes, at the shortest adequate length."""
    assert received.samples is not None and received.receiver.sample_format
    train, validation = np.zeros((2, len(received.samples)), bool)
    train[received.split.train] = validation[received.split.validation] = True
    codes, skews = (
        received.samples.astype(np.float32),
        np.array(received.receiver.sample_format.skews),
    )
    return fit_filter(codes, received.target, train, validation, lengths, skews, _LENGTH_TOLERANCE)


def convert_to_codes(rx: np.ndarray, receiver: Receiver) -> np.ndarray:
    """Return the input of the hardware for the record `rx`, [symbols, codes]."""
    sample_format = receiver.sample_format
    assert sample_format
    codes = np.rint(to_rails(rx) / np.float32(receiver.code_step))
    low, high = sample_format.code_range[0], sample_format.code_range[-1]
    if codes.min() < low or codes.max() > high:
        raise InputError(
            f"The input has codes from {codes.min():g} to {codes.max():g}, but the hardware's "
            f"port takes {low} to {high}. Give samples on the scale of the run's capture."
        )
    dtype = f"{'int' if sample_format.signed else 'uint'}{sample_format.bits}"
    return stack_samples(codes.astype(dtype), sample_format.samples_per_symbol)


def _select_code_format(rails: np.ndarray) -> tuple[int, bool, float | None]:
    """Return the port's width and signedness, and the value of one code if `rails` are no codes."""
    low, high = float(rails.min()), float(rails.max())
    if (rails == np.rint(rails)).all():
        for bits in CODE_WIDTHS:
            code_range = get_code_range(bits, low < 0)
            if int(low) in code_range and int(high) in code_range:
                return bits, low < 0, None
    bits = CODE_WIDTHS[-1]
    # One bit of headroom for the peaks of other records.
    return bits, True, 2.0 ** (math.ceil(math.log2(max(-low, high))) + 2 - bits)


def _require_synchronous(receiver: Receiver, symbol_count: int) -> None:
    front = receiver.front
    if front.samples_per_symbol not in (1, 2):
        raise _create_refusal(f"it has {front.samples_per_symbol:.6g} samples per symbol")
    if front.carrier:
        raise _create_refusal("it needs down-conversion")
    if receiver.carrier:
        raise _create_refusal("it needs carrier recovery")
    if abs(front.clock_offset_ppm) * 1e-6 * symbol_count > _MAX_DRIFT_SYMBOLS:
        raise _create_refusal(f"its sample clock is offset by {front.clock_offset_ppm:+.3g} ppm")


def _require_same_symbols(received: Received, filtered: np.ndarray) -> None:
    """Refuse a link on which the receiver does more than a fixed filter. Reads no sent symbols."""
    receiver = received.receiver
    deviation = max(
        mean_power(filtered[index] - received.symbols[index])
        for index in vars(received.split).values()
    )
    if deviation > max(_MAX_DEVIATION * receiver.error_power, _NEGLIGIBLE_POWER):
        cause = "the channel drifts" if receiver.tracking else "the timing slips or wanders"
        loss_db = 10 * math.log10(1 + deviation / max(receiver.error_power, _NEGLIGIBLE_POWER))
        raise _create_refusal(f"{cause}, so a fixed filter loses about {loss_db:.1f} dB")


def _create_refusal(reason: str) -> InputError:
    return InputError(
        f'model.input = "samples" cannot serve this capture: {reason}. The hardware holds one '
        "fixed filter, for synchronous sampling at 1 or 2 samples per symbol without carrier "
        'recovery. Use model.input = "symbols"; receiver.json then has the taps and scales.'
    )
