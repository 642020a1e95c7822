"""Batched execution of ONNX nodes whose shapes have a fixed batch size."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hwnleq.frontends.qonnx.onnx_node import POINTWISE, RESHAPES, OnnxOp
from hwnleq.frontends.qonnx.shape_inference import ShapeAnalysis, TensorType


def stack_rows(values: NDArray, tensor: TensorType, rows: int) -> NDArray:
    """Rows as a stack of whole tensors of `rows` each. The last row is repeated as padding."""
    if missing := -len(values) % rows:
        values = np.concatenate([values, np.repeat(values[-1:], missing, 0)])
    return values.astype(tensor.dtype, copy=False).reshape(-1, *tensor.shape)


def execute_ops(
    analysis: ShapeAnalysis, ops: Sequence[OnnxOp], given: Mapping[str, NDArray]
) -> dict[str, NDArray]:
    """Every tensor, as a stack like those given."""
    stacks = dict(given)
    for op in ops:
        results = _run_on_stacks(analysis, op, stacks)
        stacks |= zip(filter(None, op.proto.output), results, strict=True)
    return stacks


def _run_on_stacks(
    analysis: ShapeAnalysis, op: OnnxOp, stacks: Mapping[str, NDArray]
) -> list[NDArray]:
    varying = [stacks[name] for name in op.inputs if name in stacks]
    shape = analysis.tensors[op.output].shape

    def run_part(part: int | slice) -> list[NDArray]:
        return op.run_kernel(
            [
                stacks[name][part] if name in stacks else analysis.get_constant(name)
                for name in op.inputs
            ]
        )

    if op.op_type in RESHAPES:
        return [varying[0].reshape(-1, *shape)]
    broadcasts = op.proto.domain or op.op_type in POINTWISE - {"BatchNormalization"}
    if broadcasts and all(stack.ndim == len(shape) + 1 for stack in varying):
        return run_part(slice(None))
    return [np.stack(item) for item in zip(*map(run_part, range(len(varying[0]))), strict=True)]
