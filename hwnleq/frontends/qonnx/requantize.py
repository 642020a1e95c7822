"""A quantizer inside the hardware: a shift where its scale allows, else thresholds or a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hwnleq.frontends.qonnx.builder import Builder, is_on_grid, refine_step
from hwnleq.frontends.qonnx.pointwise import broadcast_operands, compose_map
from hwnleq.frontends.qonnx.quantizer import QuantParams, parse_quantizer
from hwnleq.frontends.qonnx.scale_arithmetic import (
    find_common_step,
    get_frac_bits,
    is_power_of_two,
    is_whole,
)
from hwnleq.frontends.qonnx.threshold_conversion import convert_to_thresholds
from hwnleq.frontends.qonnx.values import Affine, FloatMap, Operand, get_arrays

# Up to this level count a float bias reproduces float32 rounding; beyond it, real arithmetic.
MAX_FLOAT32_LEVELS = 1024


def translate_quantizer(builder: Builder, operands: Sequence[Operand]) -> Affine:
    op = builder.op
    source, *parameters = operands
    assert isinstance(source, Affine | FloatMap)
    quantizer = parse_quantizer(op, get_arrays(parameters), len(source.shape))
    operands = broadcast_operands(op, operands)
    assert isinstance(operands[0], Affine | FloatMap)
    func = FloatMap.from_value(operands[0])
    if signal := _get_shift_operand(func, quantizer):
        codes = _build_shift(
            builder, signal, quantizer, *_get_code_limits(builder, func, quantizer, operands)
        )
    else:
        codes = convert_to_thresholds(builder, compose_map(op, operands), quantizer)
    return codes.scale_by(quantizer.step, quantizer.offset)


def _get_shift_operand(func: FloatMap, quantizer: QuantParams) -> Affine | None:
    """x / scale + zero, if the codes follow from it by rounding at a binary point."""
    signal = func.linear
    if not (signal and quantizer.rounding and signal.is_binary and is_whole(quantizer.zero)):
        return None
    if not is_power_of_two(quantizer.scale):
        return None
    limits = [limit for limit in func.limits if np.isfinite(limit)]
    if limits and (np.ptp(quantizer.zero) or (any(limits) and np.ptp(quantizer.scale))):
        return None
    exact = signal is func.base and is_on_grid(signal)
    if not exact and quantizer.high - quantizer.low < MAX_FLOAT32_LEVELS:
        return None
    return signal.divide_by(quantizer.scale).scale_by(1, quantizer.zero)


def _get_code_limits(
    builder: Builder, func: FloatMap, quantizer: QuantParams, operands: Sequence[Operand]
) -> tuple[float, float]:
    """Merge a preceding clip into the quantizer's limits, since rounding is monotone."""
    if not func.is_clipped:
        return quantizer.low, quantizer.high
    unclipped = compose_map(builder.op, [func.base, *operands[1:]])
    ends = unclipped.function(np.array(func.limits, np.float32)[:, None], np.zeros(1, np.int64))
    first = QuantParams(quantizer.step.ravel()[:1], quantizer.offset.ravel()[:1])
    low, high = np.clip(first.to_codes(ends[:, 0]), quantizer.low, quantizer.high)
    return low, high


def _build_shift(
    builder: Builder, x: Affine, quantizer: QuantParams, low: float, high: float
) -> Affine:
    shift = get_frac_bits(find_common_step([1, *refine_step(x).flat]))
    whole = x.scale_by(2.0**shift)
    if not is_whole(whole.offset):
        # Only the interval between two grid points that contains a float bias affects the result.
        shift = max(shift, 1) + 1
        halves = x.offset * 2.0 ** (shift - 1)
        whole = replace(x.scale_by(2.0**shift), offset=np.floor(halves) + np.ceil(halves))
    rounding = "half_even" if quantizer.rounding in ("ROUND", "HALF_EVEN") and shift else "floor"
    if shift and quantizer.rounding not in ("ROUND", "HALF_EVEN", "FLOOR"):
        unit, half = 2**shift, 2 ** (shift - 1)
        # The offsets that make floor implement this mode, for x >= 0 and for x < 0.
        positive, negative = {
            "CEIL": (unit - 1, unit - 1),
            "UP": (unit - 1, 0),
            "DOWN": (0, unit - 1),
            "HALF_UP": (half, half - 1),
            "HALF_DOWN": (half - 1, half),
        }[str(quantizer.rounding)]
        if positive != negative and low < 0:  # otherwise negative values are clipped anyway
            whole = builder.build_sum(whole, quantizer.step * 2.0**-shift)
            sign = builder.requantize(whole, 0, "floor", (-1, 0), 1)
            whole = whole.add_terms(sign.scale_by(positive - negative))
        whole = whole.scale_by(1, positive)
    return builder.requantize(whole, shift, rounding, (low, high), quantizer.step)
