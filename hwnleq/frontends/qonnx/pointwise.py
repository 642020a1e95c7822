"""Elementwise operations: exact ones yield an Affine, and all others a FloatMap."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnleq.frontends.qonnx.builder import (
    ADD_QUANTIZER,
    Builder,
    is_integer,
    is_on_grid,
    refine_step,
    split_offset,
)
from hwnleq.frontends.qonnx.data_movement import take_elements
from hwnleq.frontends.qonnx.onnx_node import MONOTONE, OnnxOp
from hwnleq.frontends.qonnx.quantizer import align_to_axis
from hwnleq.frontends.qonnx.scale_arithmetic import (
    Reals,
    find_common_step,
    find_unique_rows,
    get_frac_bits,
    is_power_of_two,
    is_short,
    round_float32,
)
from hwnleq.frontends.qonnx.values import (
    Affine,
    Constant,
    FloatMap,
    Operand,
    Varying,
    concatenate_flat,
    get_arrays,
)
from hwnleq.ir import ops
from hwnleq.ir.ops import Ints

MAX_FLOAT_CHAIN_OPS = 256


def translate_pointwise(builder: Builder, operands: Sequence[Operand]) -> Varying:
    op = builder.op
    operands = broadcast_operands(op, operands)
    varying = [item for item in operands if isinstance(item, Affine | FloatMap)]
    first, maps = varying[0], [FloatMap.from_value(item) for item in varying]
    shared = all(func.base is maps[0].base for func in maps)
    if len(varying) > 1 and (not shared or all(map(is_integer, varying))):
        return _combine_signals(builder, operands)
    exponent = operands[-1]
    if (
        op.op_type == "Pow"
        and isinstance(exponent, Constant)
        and (exponent.values == 2).all()
        and isinstance(first, Affine)
    ):
        return build_product(builder, first, first)
    if op.op_type == "Abs" and isinstance(first, Affine) and is_on_grid(first):
        return build_max(builder, _stack_signals([first, first.scale_by(-1)]))
    func = compose_map(op, operands)
    if (limits := _get_clip_limits(op, operands)) and maps[0].linear:
        low, high = np.clip(maps[0].limits, *limits)
        return replace(func, linear=maps[0].linear, limits=(low, high))
    if (line := _get_affine_parameters(op, operands)) is None or maps[0].linear is None:
        return func
    factor, offset = line
    if maps[0].is_clipped:
        if not (maps[0].linear is maps[0].base and _is_exact(op, operands, maps[0].base, *line)):
            return func
        first = builder.to_affine(first)
    if isinstance(first, Affine) and _is_exact(op, operands, first, factor, offset):
        return first.scale_by(factor, offset)
    return replace(func, linear=maps[0].linear.scale_by(factor, offset))


def broadcast_operands(op: OnnxOp, operands: Sequence[Operand]) -> list[Operand]:
    """Broadcast every operand to the result's shape, except scalar constants."""
    rank = max(len(item.shape) for item in operands if isinstance(item, Affine | FloatMap))
    if op.op_type in ("BatchNormalization", "QuantizeLinear"):
        operands = [
            Constant(align_to_axis(op, item.values, rank)) if isinstance(item, Constant) else item
            for item in operands
        ]
    shapes = [
        item.values.shape if isinstance(item, Constant) else item.shape for item in operands if item
    ]
    shape = np.broadcast_shapes(*shapes)

    def broadcast_operand(value: Operand) -> Operand:
        if isinstance(value, Constant):
            if value.values.size == 1 and op.op_type != "BatchNormalization":
                return Constant(
                    value.values.reshape(()), None if value.step is None else value.step.reshape(())
                )
            return replace(value, values=np.broadcast_to(value.values, shape))
        if value is None or value.shape == shape:
            return value
        return take_elements(value, np.broadcast_to(value.indices, shape))

    return [broadcast_operand(item) for item in operands]


def compose_map(op: OnnxOp, operands: Sequence[Operand]) -> FloatMap:
    """Compose `op` with its broadcast operands, which all have the same base."""
    parts = [FloatMap.from_value(item) if isinstance(item, Affine) else item for item in operands]
    maps = [item for item in parts if isinstance(item, FloatMap)]
    flat = [
        item.values.ravel() if isinstance(item, Constant) and item.values.ndim else None
        for item in parts
    ]

    def evaluate_map(trials: NDArray, indices: Ints) -> NDArray:
        given: list[NDArray | None] = []
        for part, values in zip(parts, flat, strict=True):
            if isinstance(part, FloatMap):
                given.append(part.function(trials, indices))
            else:
                given.append(get_arrays([part])[0] if values is None else values[indices])
        return op.columnwise_op.run_kernel(given)[0]

    operations = 1 + sum(func.op_count for func in maps)
    if operations > MAX_FLOAT_CHAIN_OPS:
        raise op.make_error(
            f"ends a chain of over {MAX_FLOAT_CHAIN_OPS} float operations", ADD_QUANTIZER
        )
    columns = [func.class_ids.ravel() for func in maps] + [
        item for item in flat if item is not None
    ]
    slope = parts[1].values if op.op_type == "PRelu" and isinstance(parts[1], Constant) else 0
    return FloatMap(
        maps[0].base,
        evaluate_map,
        find_unique_rows(*columns)[1].reshape(maps[0].shape),
        op.make_error(
            "gives floats that the next layer would need as integers", "Put a quantizer after it"
        ),
        monotone=len(maps) == 1
        and maps[0].monotone
        and (op.op_type in MONOTONE or op.is_rounding)
        and not (op.op_type == "Div" and parts[1] is maps[0])
        and min(np.min(slope), op.attributes.get("alpha", 0)) >= 0,
        op_count=operations,
    )


def build_product(builder: Builder, left: Affine, right: Affine) -> Affine:
    is_square = left is right
    left = _absorb_offset(builder, left)
    right = left if is_square else _absorb_offset(builder, right)
    columns = [item.ravel() for item in (left.wires, left.delays, right.wires, right.delays)]
    unique, inverse = find_unique_rows(*columns)
    if len(unique) == len(inverse) and not is_square:
        unique = inverse = np.arange(len(inverse))
    gains = left.gains[0] * right.gains[0]
    factors = [builder.build_node(item.strip_scale().take_flat(unique)) for item in (left, right)]
    node = builder.add_node(ops.Product, "product", *factors, frac_bits=get_frac_bits(gains))
    return builder.read_node(node, inverse.reshape(left.shape)).scale_by(gains)


def build_max(builder: Builder, signal: Affine, kind: type[ops.Node] = ops.Maximum) -> Affine:
    """Maximum or ArgMax over the last axis."""
    # An offset that all candidates share changes no comparison.
    shared = np.where((signal.offset == signal.offset[..., :1]).all(-1), signal.offset[..., 0], 0)
    if not split_offset(signal, signal.step)[1].any() and kind is ops.ArgMax:
        shared = np.zeros_like(shared)  # the scores are often an output too
    signal = signal.scale_by(1, -shared[..., None])
    step = find_common_step(refine_step(signal), -1)
    if is_power_of_two(step):
        step = np.full(step.shape, step.min())
    whole, rest = split_offset(signal, step[..., None])
    if rest.any() or not is_short(whole.gains):
        raise builder.op.make_error(
            "compares values that have no step in common", "Put one quantizer before it"
        )
    source = builder.build_node(whole, step)
    role, frac_bits = ("max", get_frac_bits(step)) if kind is ops.Maximum else ("choice", 0)
    node = builder.add_node(kind, role, source, group=signal.shape[-1], frac_bits=frac_bits)
    result = builder.read_node(node, np.arange(node.size).reshape(step.shape))
    return result.scale_by(step, shared) if kind is ops.Maximum else result


def _absorb_offset(builder: Builder, signal: Affine) -> Affine:
    if len(signal.gains) > 1 or signal.offset.any():
        builder.fine_step_readers.add(builder.op)
        signal = builder.merge_on_step(signal, refine_step(signal))
    if signal.offset.any():
        raise builder.op.make_error(
            "multiplies a value with a float bias", "Put a quantizer before it"
        )
    return signal


def _stack_signals(signals: Sequence[Affine]) -> Affine:
    """Along a new last axis."""
    indices = signals[0].indices
    return concatenate_flat(signals).take_flat(
        indices[..., None] + indices.size * np.arange(len(signals))
    )


def _combine_signals(builder: Builder, operands: Sequence[Operand]) -> Affine:
    op = builder.op
    linear = {
        id(item): builder.to_affine(item)
        for item in operands
        if isinstance(item, Affine | FloatMap)
    }
    signals = [linear[id(item)] for item in operands if id(item) in linear]
    match op.op_type if len(signals) == len(operands) else None:
        case "Add" | "Sub":
            builder.summands[op] = signals
            left, right = map(_round_step_to_float32, signals)
            return left.add_terms(right if op.op_type == "Add" else right.scale_by(-1))
        case "Mul":
            return build_product(builder, *signals)
        case "Max":
            return build_max(builder, _stack_signals(signals))
        case "Min":
            return build_max(builder, _stack_signals(signals).scale_by(-1)).scale_by(-1)
    raise op.make_error(
        "combines several signals in a way that has no exact integer form",
        "Write it with sums, products and maxima, or move it after the last quantizer",
    )


def _round_step_to_float32(signal: Affine) -> Affine:
    """Round a product of scales, which has too many bits to share a step with another."""
    whole, rest = split_offset(signal, signal.step)
    return whole.scale_by(round_float32(signal.step), rest)


def _get_clip_limits(op: OnnxOp, operands: Sequence[Operand]) -> tuple[float, float] | None:
    """If the operation only clips, with the same limits for all elements."""
    numbers = [item.values for item in operands if isinstance(item, Constant)]
    if (
        any(item.ndim for item in numbers)
        or sum(isinstance(item, Affine | FloatMap) for item in operands) > 1
    ):
        return None
    match op.op_type:
        case "Relu":
            return 0, np.inf
        case "Max" | "Min" if len(numbers) == 1:
            return (
                (float(numbers[0]), np.inf) if op.op_type == "Max" else (-np.inf, float(numbers[0]))
            )
        case "Clip":
            limits = [op.attributes.get("min", -np.inf), op.attributes.get("max", np.inf)]
            for k, item in enumerate(operands[1:]):
                limits[k] = float(item.values) if isinstance(item, Constant) else limits[k]
            low, high = np.where(np.abs(limits) > 1e38, np.copysign(np.inf, limits), limits)
            return min(low, high), high
    return None


def _get_affine_parameters(op: OnnxOp, operands: Sequence[Operand]) -> tuple[Reals, Reals] | None:
    """The factor and the offset, if the operation is affine."""
    given = [item.reals for item in operands if isinstance(item, Constant)]
    one, leads = np.ones(()), not isinstance(operands[0], Constant)
    match op.op_type if len(given) == len(operands) - 1 else None:
        case "Neg":
            line = -one, 0 * one
        case "Add":
            line = one, given[0]
        case "Sub":
            line = (one, -given[0]) if leads else (-one, given[0])
        case "Mul":
            line = given[0], 0 * one
        case "Div" if leads:
            line = 1 / given[0], 0 * one
        case "BatchNormalization":
            gain, bias, mean, variance = given
            factor = gain / np.sqrt(variance + op.attributes.get("epsilon", 1e-5))
            line = factor, bias - mean * factor
        case _:
            return None
    if not all(np.isfinite(item).all() for item in line):
        raise op.make_error("scales or adds by infinity or NaN", "Train the model again")
    return line


def _is_exact(
    op: OnnxOp, operands: Sequence[Operand], signal: Affine, factor: Reals, offset: Reals
) -> bool:
    """Whether float32 does this to the signal without rounding, unless a sum exceeds 24 bits."""
    if op.op_type == "BatchNormalization":
        return False
    if not offset.any():
        return is_power_of_two(factor) or (signal.is_binary and is_short(factor))
    moved = signal.scale_by(factor, offset)
    steps = [item.step for item in operands if isinstance(item, Constant) and item.step is not None]
    return signal.is_binary and (any(map(is_power_of_two, steps)) or is_on_grid(moved))
