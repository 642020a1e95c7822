"""Data movement operations, which rearrange elements without arithmetic.

Each is executed on element indices, so its attributes are interpreted by the same kernel
as in qonnx.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnleq.frontends.qonnx.onnx_node import OnnxOp, UnsupportedOpError
from hwnleq.frontends.qonnx.values import (
    NO_WIRE,
    Affine,
    Constant,
    FloatMap,
    Operand,
    Varying,
    concatenate_flat,
    get_arrays,
)
from hwnleq.ir.ops import Ints


def make_axis_error(op: OnnxOp) -> UnsupportedOpError:
    return op.make_error(
        "mixes the rows of axis 0, which is the batch or time",
        "Export with a batch of 1; in an equalizer, cross time only with hwnleq's Window",
    )


def take_elements(value: Varying, index: Ints) -> Varying:
    """The elements at the flat `index`. An index of -1 gives zero."""
    return value.take_flat(index) if isinstance(value, Affine) else _take_from_maps([value], index)


def move_elements(op: OnnxOp, operands: Sequence[Operand], rows: int) -> list[Varying]:
    count = len(operands) if op.op_type == "Concat" else 1
    others = get_arrays(operands[count:])
    parts = [_as_varying(op, item, rows) for item in operands[:count]]
    if op.op_type in ("Resize", "Upsample") and op.attributes.get("mode", "nearest") != "nearest":
        raise op.make_error("interpolates", "Use the mode nearest")
    fill = op.attributes.get("value", 0) or op.attributes.get("extrapolation_value", 0)
    if op.op_type == "Pad" and len(others) > 1 and others[1] is not None:
        fill, others[1] = others[1].item(), np.zeros((), np.float32)
    elif fill:
        raise op.make_error("fills with a value other than zero", "Export with opset 11 or later")
    # A second row detects an operation that mixes rows. Index 0 is padding.
    starts = np.cumsum([1, *(np.prod(part.shape, dtype=int) for part in parts)])
    width = starts[-1]
    numbered = []
    for part, start, end in zip(parts, starts, starts[1:], strict=False):
        indices = np.arange(start, end).reshape(part.shape)
        both = np.concatenate([indices, indices + width]) if rows > 1 else indices
        numbered.append(both.astype(np.float32))
    padding = [Affine.from_constant(np.array([fill], np.float64))] if fill else []
    results = []
    for moved in op.run_kernel([*numbered, *others]):
        index = moved.astype(np.int64)
        if rows > 1:
            index, second = np.array_split(index, 2)
            if not np.array_equal(np.where(index, index + width, 0), second):
                raise make_axis_error(op)
        results.append(_take_from_parts([*padding, *parts], index if fill else index - 1))
    return results


def get_time_slice(
    op: OnnxOp, operands: Sequence[NDArray | None], shape: tuple[int, ...]
) -> range | None:
    """The rows that a Slice takes along axis 0, if it takes no other axis."""
    names = ("starts", "ends", "axes", "steps")
    given = op.attributes | {
        name: item.tolist() for name, item in zip(names, operands, strict=False) if item is not None
    }
    if len(given["starts"]) > 1 or given.get("axes", [0])[0] % len(shape):
        return None
    return range(shape[0])[given["starts"][0] : given["ends"][0] : given.get("steps", [1])[0]]


def delay_signal(signal: Affine, symbols: int) -> Affine:
    return replace(signal, delays=np.where(signal.wires == NO_WIRE, 0, signal.delays + symbols))


def get_first_row(op: OnnxOp, values: NDArray, rank: int, rows: int) -> NDArray:
    """One row of a constant that is broadcast against a tensor of `rank` axes."""
    if rows == 1 or values.ndim < rank or (values.ndim == rank and len(values) == 1):
        return values
    parts = np.array_split(values, rows)
    if values.ndim > rank or not all(np.array_equal(part, parts[0]) for part in parts):
        raise make_axis_error(op)
    return parts[0]


def _as_varying(op: OnnxOp, value: Operand, rows: int) -> Varying:
    assert value
    if isinstance(value, Constant):
        return Affine.from_constant(get_first_row(op, value.reals, value.values.ndim, rows))
    return value


def _take_from_parts(parts: Sequence[Varying], index: Ints) -> Varying:
    signals = [part for part in parts if isinstance(part, Affine)]
    if len(signals) == len(parts):
        return concatenate_flat(signals).take_flat(index)
    return _take_from_maps([FloatMap.from_value(part) for part in parts], index)


def _take_from_maps(maps: Sequence[FloatMap], index: Ints) -> FloatMap:
    starts = np.cumsum([0, *(func.class_ids.size for func in maps)])

    def evaluate_map(trials: NDArray, indices: Ints) -> NDArray:
        results, sources = np.zeros_like(trials), index.ravel()[indices]
        for func, start, end in zip(maps, starts, starts[1:], strict=False):
            if (subset := (start <= sources) & (sources < end)).any():
                results[:, subset] = func.function(trials[:, subset], sources[subset] - start)
        return results

    class_ids = [func.class_ids.ravel() * len(maps) + k for k, func in enumerate(maps)]
    base, (low, high) = (
        concatenate_flat([func.base for func in maps]).take_flat(index),
        maps[0].limits,
    )
    linears = [func.linear for func in maps if func.linear and func.limits == (low, high)]
    linear = None
    if len(linears) == len(maps) and (low <= 0 <= high or index.min() >= 0):
        is_identity = all(func.linear is func.base for func in maps)
        linear = base if is_identity else concatenate_flat(linears).take_flat(index)
    return FloatMap(
        base,
        evaluate_map,
        np.concatenate([*class_ids, [-1]])[index],
        next((func.error for func in maps if func.error), None),
        monotone=all(func.monotone for func in maps),
        op_count=sum(func.op_count for func in maps),
        linear=linear,
        limits=(low, high),
    )
