"""Operations over several elements: matrices, convolutions, pooling and reductions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from hwnleq.frontends.qonnx import dialects
from hwnleq.frontends.qonnx.builder import Builder, is_integer
from hwnleq.frontends.qonnx.coefficients import build_loadable_matrix, convert_to_signal
from hwnleq.frontends.qonnx.data_movement import take_elements
from hwnleq.frontends.qonnx.onnx_node import OnnxOp
from hwnleq.frontends.qonnx.pointwise import build_max, build_product
from hwnleq.frontends.qonnx.scale_arithmetic import (
    SHORT_BITS,
    Reals,
    find_common_step,
    get_frac_bits,
)
from hwnleq.frontends.qonnx.values import (
    Affine,
    Constant,
    FloatMap,
    Operand,
    Varying,
    concatenate_flat,
)
from hwnleq.ir import ops
from hwnleq.ir.loadable import Coefficients
from hwnleq.ir.ops import Ints

MAX_TERMS = 32  # a longer sum becomes a matrix of ones
MAX_SCALE_BITS = 32  # scales that are float32 numbers go into the weights exactly


def translate_matmul(builder: Builder, operands: Sequence[Operand]) -> Affine:
    """MatMul and Gemm."""
    given = builder.op.attributes
    left, right = (_to_operand(builder, item) for item in operands[:2])
    bias = [_to_operand(builder, convert_to_signal(builder, item)) for item in operands[2:]]
    left = _swap_axes(left) if given.get("transA") else left
    right = _swap_axes(right) if given.get("transB") else right
    if isinstance(left, Affine) and isinstance(right, Affine):
        result = _multiply_signals(builder, left, right)
    elif isinstance(left, Affine) and isinstance(right, Constant):
        result = _apply_weights(builder, left, right)
    else:
        assert isinstance(left, Constant) and isinstance(right, Affine)
        result = _apply_weights(builder, _swap_axes(right), _swap_axes(left))
        result = _swap_axes(result) if min(left.values.ndim, len(right.shape)) > 1 else result
    result = result.scale_by(given.get("alpha", 1))
    for item in bias:
        added = item if isinstance(item, Affine) else Affine.from_constant(item.reals)
        added = added.broadcast_to(result.shape).scale_by(given.get("beta", 1))
        result = result.add_terms(added) if added.gains.any() else result.scale_by(1, added.offset)
    return result


def translate_conv(builder: Builder, operands: Sequence[Operand]) -> Affine:
    op = builder.op
    image, kernel = (_to_operand(builder, item) for item in operands[:2])
    bias = [convert_to_signal(builder, item) for item in operands[2:]]
    if not isinstance(kernel, Constant) or not all(isinstance(item, Constant) for item in bias):
        raise op.make_error("has weights that depend on the input", "Use constant weights")
    assert isinstance(image, Affine)
    image = builder.merge_terms(image)
    patches = np.moveaxis(_index_patches(builder, image.indices, kernel.values.shape[2:]), 1, -2)
    groups = op.attributes.get("group", 1)
    patches = patches.reshape(*patches.shape[:-2], groups, -1)
    weights, steps = (
        item.reshape(groups, -1, patches.shape[-1]) for item in _get_weight_grid(op, kernel)
    )
    parts = [
        _build_matrix(
            builder,
            image.take_flat(patches[..., k, :]),
            weights[k].T,
            steps[k].T,
            kernel.coefficients,
        )
        for k in range(groups)
    ]
    indices = np.concatenate(
        [part.indices + k * part.offset.size for k, part in enumerate(parts)], -1
    )
    result = concatenate_flat(parts).take_flat(indices)
    for item in bias:
        assert isinstance(item, Constant)
        result = result.scale_by(1, item.reals)
    return result.take_flat(np.moveaxis(result.indices, -1, 1))


def translate_pool(builder: Builder, value: Varying) -> Varying:
    op, indices = builder.op, value.indices
    if op.op_type.startswith("Global"):
        patches = indices.reshape(*indices.shape[:2], *[1] * (indices.ndim - 2), -1)
    else:
        patches = _index_patches(builder, indices, op.attributes["kernel_shape"])
    if op.op_type.endswith("MaxPool"):
        if patches.max(-1).min() < 0 or len(op.proto.output) > 1:
            raise op.make_error(
                "gives indices, or has a window that holds only padding",
                "Drop return_indices, and pad by less than the kernel",
            )
        # Replace padding by an element of the window, which cannot change the maximum.
        return _max_last_axis(
            builder, value, np.where(patches < 0, patches.max(-1, keepdims=True), patches)
        )
    # The mean of ones shows which divisor the attributes give each window.
    means = op.run_kernel([np.ones(indices.shape, np.float32)])[0]
    divisors = np.rint((patches >= 0).sum(-1) / means)
    return sum_last_axis(builder, builder.to_affine(value), patches).divide_by(
        np.nan_to_num(divisors, nan=1)
    )


def translate_reduce(
    builder: Builder, value: Varying, axes: Sequence[int], shape: tuple[int, ...]
) -> Varying:
    """Reduce over `axes` to a result of `shape`."""
    op, indices = builder.op, value.indices
    index = np.moveaxis(indices, axes, range(-len(axes), 0)).reshape(*shape, -1)
    if op.op_type == "ReduceMax":
        return _max_last_axis(builder, value, index)
    signal, count = builder.to_affine(value), index.shape[-1]
    match op.op_type:
        case "ReduceSum":
            return sum_last_axis(builder, signal, index)
        case "ReduceSumSquare":
            return sum_last_axis(builder, build_product(builder, signal, signal), index)
        case "ReduceMean":
            return sum_last_axis(builder, signal, index).divide_by(count)
        case "ReduceMin":
            return build_max(builder, signal.take_flat(index).scale_by(-1)).scale_by(-1)
    signal = signal if op.op_type == "ArgMax" else signal.scale_by(-1)
    if op.attributes.get("select_last_index"):
        return build_max(builder, signal.take_flat(index[..., ::-1]), ops.ArgMax).scale_by(
            -1, count - 1
        )
    return build_max(builder, signal.take_flat(index), ops.ArgMax)


def sum_last_axis(builder: Builder, signal: Affine, index: Ints) -> Affine:
    """The sums over the last axis of `index`."""
    count = index.shape[-1]
    if count * len(signal.gains) > MAX_TERMS // 4:
        signal = builder.merge_terms(signal)
    if count <= MAX_TERMS:
        return signal.take_flat(index).sum_last_axis()
    sums = _build_matrix(builder, signal.take_flat(index), np.ones((count, 1)), np.ones((count, 1)))
    return sums.take_flat(sums.indices[..., 0])


def _max_last_axis(builder: Builder, value: Varying, index: Ints) -> Varying:
    """The maximum of a monotone function is its value at an extreme of its base."""
    if isinstance(value, FloatMap) and value.monotone:
        class_ids = value.class_ids.ravel()[index]
        if (class_ids == class_ids[..., :1]).all():
            indices = index[..., 0]
            probes = np.outer(2.0 ** np.arange(-24, 25, 8), [-1, 1]).reshape(-1, 1)
            found = value.function(
                np.repeat(probes.astype(np.float32), indices.size, 1), indices.ravel()
            )
            sign = np.where((found[1::2] < found[::2]).any(0), -1, 1).reshape(indices.shape)
            base = build_max(
                builder, value.base.take_flat(index).scale_by(sign[..., None])
            ).scale_by(sign)
            pooled = take_elements(value, indices)
            assert isinstance(pooled, FloatMap)
            linear = base if value.linear is value.base else None
            return replace(pooled, base=base, linear=linear)
    return build_max(builder, builder.to_affine(value).take_flat(index))


def _index_patches(builder: Builder, indices: Ints, kernel: Sequence[int]) -> Ints:
    """[batch, channels, *positions, kernel cells], with -1 for padding."""
    op, sizes, axes = builder.op, indices.shape[2:], len(kernel)
    given, positions = op.attributes, builder.shape[2:]
    builder.check_size(math.prod([*indices.shape[:2], *positions, *kernel]))
    strides, dilations = (given.get(name) or [1] * axes for name in ("strides", "dilations"))
    before = dialects.resolve_pads(op, sizes, kernel)
    flat, inside = np.zeros((), np.int64), np.ones((), bool)
    for axis, size in enumerate(sizes):
        starts = np.arange(positions[axis]) * strides[axis] - before[axis]
        cells = starts[:, None] + np.arange(kernel[axis]) * dilations[axis]
        cells = np.expand_dims(cells, tuple(k for k in range(2 * axes) if k % axes != axis))
        flat, inside = flat * size + cells, inside & (cells >= 0) & (cells < size)
    planes = indices.reshape(*indices.shape[:2], -1)
    patches = np.where(inside, planes[:, :, flat * inside], -1)
    return patches.reshape(*indices.shape[:2], *positions, -1)


def _to_operand(builder: Builder, value: Operand) -> Constant | Affine:
    assert value
    return value if isinstance(value, Constant) else builder.to_affine(value)


def _swap_axes[Factor: Constant | Affine](value: Factor) -> Factor:
    """Exchange the last two axes. A vector is unchanged."""

    def swap_array(values: NDArray) -> NDArray:
        return values.swapaxes(-1, -2) if values.ndim > 1 else values

    if isinstance(value, Affine):
        return cast(Factor, value.take_flat(swap_array(value.indices)))
    assert isinstance(value, Constant)
    step = None if value.step is None else swap_array(value.step)
    return cast(Factor, replace(value, values=swap_array(value.values), step=step))


def _multiply_signals(builder: Builder, left: Affine, right: Affine) -> Affine:
    left, right = builder.merge_terms(left), _swap_axes(builder.merge_terms(right))
    rows, columns = left.indices, right.indices
    if min(rows.ndim, columns.ndim) > 1:
        rows, columns = rows[..., None, :], columns[..., None, :, :]
    builder.check_size(np.broadcast(rows, columns).size)
    rows, columns = np.broadcast_arrays(rows, columns)
    products = build_product(builder, left.take_flat(rows), right.take_flat(columns))
    return sum_last_axis(builder, products, products.indices)


def _apply_weights(builder: Builder, signal: Affine, constant: Constant) -> Affine:
    weights, steps = _get_weight_grid(builder.op, constant)
    inputs = signal.shape[-1]
    if math.prod(weights.shape[:-2]) > 1:
        raise builder.op.make_error(
            "has a stack of matrices", "Give each matrix a MatMul of its own"
        )
    matrix, steps = weights.reshape(inputs, -1), steps.reshape(inputs, -1)
    result = _build_matrix(builder, signal, matrix, steps, constant.coefficients)
    return result.take_flat(result.indices[..., 0]) if weights.ndim == 1 else result


def _get_weight_grid(op: OnnxOp, weights: Constant) -> tuple[Reals, Reals]:
    """The weights, and a step of which each is a whole multiple."""
    values = weights.reals
    if not np.isfinite(values).all():
        raise op.make_error("has weights that are NaN or infinite", "Train the model again")
    if weights.step is not None:
        return values, weights.step
    unit = find_common_step(values) or 1
    if np.abs(values).max() / unit > 2**SHORT_BITS:
        raise op.make_error("has float weights", "Quantize them, for instance with Brevitas")
    return values, np.full(values.shape, unit)


def _build_matrix(
    builder: Builder,
    signal: Affine,
    weights: Reals,
    steps: Reals,
    coefficients: Coefficients | None = None,
) -> Affine:
    """signal @ weights. Gains are folded into the weights, and offsets into the result."""
    if coefficients:
        return build_loadable_matrix(builder, signal, weights, steps, coefficients)
    mixed = builder.op.make_error(
        "reads values whose float scales differ, as after a batch norm", "Put a quantizer before it"
    )
    if not is_integer(signal):
        raise mixed
    signal = builder.merge_terms(signal)
    gains = signal.gains.reshape(-1, len(weights))
    builder.check_size(len(gains) * weights.shape[1])
    # Groups share the weights, so a gain must be the same in all of them, up to one factor each.
    shared = np.take_along_axis(gains, np.abs(gains).argmax(0)[None], 0)[0]
    if ((gains == shared) | (gains == 0)).all():
        source, factors = signal.strip_scale(), np.ones((len(gains), 1))
    else:
        factors = find_common_step(gains, 1)[:, None]
        whole = np.divide(gains, factors, where=gains != 0, out=np.zeros_like(gains))
        source = replace(signal.strip_scale(), gains=whole.reshape(signal.gains.shape))
        shared = np.ones(len(weights))
    unit = find_common_step(shared) or 1
    if max(np.abs(shared).max() / unit, np.abs(source.gains).max()) > 2**MAX_SCALE_BITS:
        raise mixed
    column_steps = find_common_step(np.where(weights == 0, 0, steps), 0)
    column_steps = np.where(column_steps == 0, steps[0], column_steps)
    scales = factors * unit * column_steps
    node = builder.add_node(
        ops.Matrix,
        "",
        builder.build_node(source),
        weights=builder.to_integers((shared / unit)[:, None] * np.rint(weights / column_steps)),
        bias=np.zeros(weights.shape[1], np.int64),
        frac_bits=get_frac_bits(scales),
    )
    shape = (*signal.shape[:-1], weights.shape[1])
    result = builder.read_node(node, np.arange(node.size).reshape(shape))
    return result.scale_by(scales.reshape(shape), signal.offset @ weights)
