"""The model's own nodes with their sums in float64, to distinguish rounding from a mismatch.

Float operations that lead to a quantizer stay in float32, in which its thresholds were derived.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto
from onnx.reference import ReferenceEvaluator
from qonnx.custom_op.general.intquant import int_quant

from hwnleq.frontends.qonnx.builder import get_clip_step, split_offset
from hwnleq.frontends.qonnx.onnx_node import OnnxOp
from hwnleq.frontends.qonnx.scale_arithmetic import Reals, round_float32
from hwnleq.frontends.qonnx.translate import Translation
from hwnleq.frontends.qonnx.values import Affine, FloatMap, Value, Varying


def execute_ops(
    translation: Translation, ops: Sequence[OnnxOp], ports: Mapping[str, NDArray]
) -> dict[str, NDArray]:
    """The tensors after `ports`, which are the first quantizers' outputs in float64."""
    analysis, builder = translation.analysis, translation.builder
    needed = {name for op in ops for name in op.inputs} & analysis.constants.keys()
    float32s = {name: analysis.constants[name].values for name in needed}
    float64s = {
        name: analysis.constants[name].reals if values.dtype.kind == "f" else values
        for name, values in float32s.items()
    }

    def store_tensor(name: str, values: NDArray) -> None:
        dtype = analysis.tensors[name].dtype
        float64s[name] = values.astype(np.float64 if dtype.kind == "f" else dtype)
        float32s[name] = values.astype(dtype)

    for name, values in ports.items():
        store_tensor(name, values)
    for op in ops:
        results32 = op.run_kernel([float32s.get(name) for name in op.inputs])
        value = translation.values[op.output]
        operands, results64 = [float64s.get(name) for name in op.inputs], results32
        if op in builder.fine_step_readers:
            operands = [
                _round_to_fine_step(values, translation.values.get(name))
                for name, values in zip(op.inputs, operands, strict=True)
            ]
        for k, signal in enumerate(builder.summands.get(op, [])):
            values = np.broadcast_to(float64s[op.inputs[k]], results32[0].shape)
            operands[k] = _rescale_steps(values, signal, round_float32(signal.step))
        if (
            op not in builder.threshold_ops
            and isinstance(value, Varying)
            and FloatMap.from_value(value).linear
        ):
            results64 = _run_in_float64(op, operands)
        for name, result32, result64 in zip(op.proto.output, results32, results64, strict=False):
            value = translation.values[name]
            store_tensor(
                name,
                _rescale_steps(result64, value, value.step)
                if isinstance(value, Affine)
                else result64,
            )
            if isinstance(value, FloatMap):
                float32s[name] = result32
    return float64s


def _rescale_steps(values: NDArray, signal: Affine, new_step: Reals) -> NDArray:
    """Rescale to `new_step` the values within float32 rounding of the signal's grid."""
    step, rest = signal.step.ravel(), split_offset(signal, signal.step)[1].ravel()
    rows = values.reshape(-1, len(step))
    counts = np.rint((rows - rest) / step)
    tolerance = (np.abs(rows).max() + np.abs(signal.offset).max() + step) * 2.0**-21
    is_near = np.abs(counts * step + rest - rows) <= tolerance
    return np.where(is_near, counts * new_step.ravel() + rest, rows).reshape(values.shape)


def _round_to_fine_step(values: NDArray | None, operand: Value | None) -> NDArray | None:
    """Round the elements whose bias is a multiple of the fine step within float32 rounding."""
    if values is None or not isinstance(operand, Varying):
        return values
    func = FloatMap.from_value(operand)
    if func.linear is None:
        return values
    step = get_clip_step(func)
    is_on_step = split_offset(func.linear, step)[1].ravel() == 0
    rows = values.reshape(-1, step.size)
    rounded = np.rint(rows / step.ravel()) * step.ravel()
    return np.where(is_on_step, rounded, rows).reshape(values.shape)


def _run_in_float64(op: OnnxOp, operands: list[NDArray | None]) -> list[NDArray]:
    if op.proto.domain:
        given = op.attributes
        rounding = given.get("rounding_mode", "ROUND")
        return [np.asarray(int_quant(*operands, given["signed"], given["narrow"], rounding))]
    if op.op_type == "Cast":
        return [np.asarray(operands[0])]
    if op.op_type == "MaxPool":
        return op.run_kernel(operands)
    given = dict(zip(op.inputs, operands, strict=True))
    results = _get_evaluator(op.proto.SerializeToString(), op.opset).run(None, given)
    return [np.asarray(item) for item in results]


@cache
def _get_evaluator(serialized: bytes, opset: int) -> ReferenceEvaluator:
    node = NodeProto.FromString(serialized)
    # ONNX's evaluator runs a batch norm of an older opset in training mode.
    return ReferenceEvaluator(node, {"": 15 if node.op_type == "BatchNormalization" else opset})
