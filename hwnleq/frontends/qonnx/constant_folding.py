"""Constant folding of ONNX nodes, which tracks the quantization step of each constant."""

from collections.abc import Sequence

import numpy as np

from hwnleq.frontends.qonnx.onnx_node import DATA_MOVEMENT, QUANTIZERS, OnnxOp
from hwnleq.frontends.qonnx.quantizer import parse_quantizer
from hwnleq.frontends.qonnx.scale_arithmetic import Reals, is_nearly_whole
from hwnleq.frontends.qonnx.values import Constant, get_arrays


def fold_constants(op: OnnxOp, operands: Sequence[Constant | None]) -> list[Constant]:
    results = op.run_kernel(get_arrays(operands))
    steps = _infer_steps(op, operands)
    if not steps:
        return [Constant(values) for values in results]
    return [
        Constant(values, np.broadcast_to(np.where(part > 0, part, 1), values.shape))
        for values, part in zip(results, steps, strict=True)
    ]


def _infer_steps(op: OnnxOp, operands: Sequence[Constant | None]) -> list[Reals] | None:
    """The step of each result, if it is quantized."""
    given = [item for item in operands if item]
    if op.op_type in QUANTIZERS | {"DequantizeLinear"}:
        parameters = get_arrays(operands[1:])
        quantizer = parse_quantizer(op, parameters, given[0].values.ndim)
        # Bipolar values lie halfway between multiples of their step.
        grids = (quantizer.step, quantizer.step / 2)
        return [grid for grid in grids if is_nearly_whole(quantizer.offset / grid).all()][:1]
    steps = [item.step for item in given if item.step is not None]
    if not steps:
        return None
    if op.op_type == "Neg" or (op.op_type == "Cast" and op.attributes["to"] in (1, 11)):
        return steps
    if op.op_type == "Mul" or (op.op_type == "Div" and given[1].step is None):
        left, right = (np.abs(item.reals) if item.step is None else item.step for item in given)
        return [left * right if op.op_type == "Mul" else left / right]
    data = len(operands) if op.op_type == "Concat" else 1
    if op.op_type in DATA_MOVEMENT and len(steps) == data and given[0].step is not None:
        if op.op_type in ("Pad", "Resize", "Upsample"):
            return None
        others = get_arrays(operands[data:])
        return op.run_kernel([*(item.copy() for item in steps), *others])
    return None
