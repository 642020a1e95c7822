"""The second pass: the value of every tensor after the first quantizers."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from hwnleq.frontends.qonnx import data_movement, layers
from hwnleq.frontends.qonnx.builder import Builder
from hwnleq.frontends.qonnx.coefficients import convert_to_signal
from hwnleq.frontends.qonnx.onnx_node import (
    DATA_MOVEMENT,
    POINTWISE,
    QUANTIZERS,
    RESHAPES,
    ROUNDERS,
    WEIGHTED,
    OnnxOp,
    UnsupportedOpError,
)
from hwnleq.frontends.qonnx.pointwise import translate_pointwise
from hwnleq.frontends.qonnx.quantizer import QuantParams, parse_quantizer
from hwnleq.frontends.qonnx.requantize import translate_quantizer
from hwnleq.frontends.qonnx.scale_arithmetic import SHORT_BITS, find_common_step, get_frac_bits
from hwnleq.frontends.qonnx.shape_inference import ShapeAnalysis, wrap_node_errors
from hwnleq.frontends.qonnx.threshold_conversion import build_table
from hwnleq.frontends.qonnx.values import (
    Affine,
    Constant,
    FloatMap,
    HostValue,
    Operand,
    Value,
    Varying,
    get_arrays,
)
from hwnleq.ir import ops
from hwnleq.signals.signature import EqualizerSignature

POOLS = {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"}
REDUCTIONS = {
    *("ReduceSum", "ReduceSumSquare", "ReduceMean", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin")
}
# The importer's fixed scope, as docs/qonnx.md lists it. Other operations can only run on the host.
SUPPORTED_OPS = {"MatMul", "Gemm", "Conv", "Cast", "DequantizeLinear"}.union(
    DATA_MOVEMENT, POINTWISE, POOLS, QUANTIZERS, REDUCTIONS, ROUNDERS
)
# Their operands after the first are parameters, and must be constants.
PARAMETRIZED = (
    (DATA_MOVEMENT - {"Concat", "Gather"})
    | QUANTIZERS
    | ROUNDERS
    | REDUCTIONS
    | {"DequantizeLinear", "BatchNormalization", "Clip"}
)


class Translation:
    def __init__(
        self,
        analysis: ShapeAnalysis,
        signature: EqualizerSignature | None,
        loadable: Mapping[str, Constant],
    ) -> None:
        self.analysis, self.streaming, self.builder = analysis, signature is not None, Builder()
        self.input_name = signature.signal.input_name if signature else "inputs"
        self.values: dict[str, Value] = {**analysis.constants, **loadable}
        self.row_counts: dict[str, int] = {}
        self.ports: dict[str, QuantParams] = {}
        self._add_ports()
        reads = Counter(name for op in analysis.quantized_ops for name in set(op.inputs))
        reads.update(analysis.outputs)
        for op in analysis.quantized_ops:
            with wrap_node_errors(op), np.errstate(all="ignore"):
                for name, value in zip(op.proto.output, self._read_op(op), strict=False):
                    if isinstance(value, Affine) and reads[name] > 1:
                        value = self.builder.merge_terms(value)
                    self.values[name] = value

    def get_row_shape(self, op: OnnxOp, name: str) -> tuple[int, ...]:
        shape, rows = self.analysis.tensors[name].shape, self.row_counts[name]
        if not math.prod(shape):
            raise op.make_error("gives an empty tensor", "Remove it from the model")
        if rows == 1:
            return shape
        if not shape or shape[0] % rows:
            raise data_movement.make_axis_error(op)
        return (shape[0] // rows, *shape[1:])

    def _add_ports(self) -> None:
        analysis, builder, shapes = self.analysis, self.builder, []
        for op in analysis.ports:
            with wrap_node_errors(op):
                self._require_constants(op)
                self.row_counts[op.output] = analysis.row_count
                shapes.append(self.get_row_shape(op, op.output))
                given = [analysis.get_constant(name) for name in op.inputs[1:]]
                self.ports[op.output] = parse_quantizer(op, given, len(shapes[-1]))
        ports, sizes = list(self.ports.values()), [math.prod(shape) for shape in shapes]
        frac_bits = get_frac_bits(np.concatenate([port.step.ravel() for port in ports]))
        low, high = min(port.low for port in ports), max(port.high for port in ports)
        builder.op = analysis.ports[0]
        builder.check_size(sum(sizes))
        node = builder.add_node(
            ops.Input,
            "",
            name=self.input_name,
            elements=sum(sizes),
            word=ops.Format.from_range(int(low), int(high), frac_bits),
            frac_bits=frac_bits,
        )
        indices = np.split(np.arange(node.size), np.cumsum(sizes)[:-1])
        for op, port, subset, shape in zip(analysis.ports, ports, indices, shapes, strict=True):
            with wrap_node_errors(op):
                line = (
                    data_movement.get_first_row(op, item, len(shape), analysis.row_count)
                    for item in (port.step, port.offset)
                )
                self.values[op.output] = builder.read_node(node, subset.reshape(shape)).scale_by(
                    *line
                )

    def _require_constants(self, op: OnnxOp) -> None:
        if any(name and name not in self.analysis.constants for name in op.inputs[1:]):
            raise op.make_error(
                "has parameters that depend on the input", "Export it with constant ones"
            )

    def _read_op(self, op: OnnxOp) -> list[Value]:
        """An unsupported operation runs on the host, unless it is quantized itself."""
        operands = [self.values.get(name) for name in op.inputs]
        quantized_weights = op.op_type in WEIGHTED and any(
            isinstance(item, Constant) and item.step is not None for item in operands[:2]
        )
        try:
            for item in operands:
                if isinstance(item, HostValue):
                    raise item.error
            results = self._translate_op(
                op, [item for item in operands if not isinstance(item, HostValue)]
            )
            return [
                self._check_result(op, *pair)
                for pair in zip(op.proto.output, results, strict=False)
            ]
        except UnsupportedOpError as error:
            if self.streaming or quantized_weights or op.op_type in QUANTIZERS | {"Trunc"}:
                raise
            return [HostValue(error)] * len(op.proto.output)

    def _check_result(self, op: OnnxOp, name: str, value: Varying) -> Varying:
        shape = self.get_row_shape(op, name)
        if math.prod(shape) != math.prod(value.shape):
            raise data_movement.make_axis_error(op)
        if isinstance(value, Affine) and len(value.gains) > layers.MAX_TERMS:
            value = self.builder.merge_terms(value)
        for term in FloatMap.from_value(value).base.gains:
            self.builder.add_size(term.size)
        return (
            value
            if value.shape == shape
            else data_movement.take_elements(value, value.indices.reshape(shape))
        )

    def _translate_op(self, op: OnnxOp, operands: list[Operand]) -> list[Varying]:
        builder, op_type = self.builder, op.op_type
        if op_type not in SUPPORTED_OPS:
            raise op.make_error(
                "is not a supported operation",
                "Use operations that the manual lists, or move it after the last quantizer",
            )
        counts = {self.row_counts[name] for name in op.inputs if name in self.row_counts}
        if len(counts) > 1:
            raise data_movement.make_axis_error(op)
        (rows,) = counts
        builder.op = op
        if op_type in PARAMETRIZED:
            self._require_constants(op)
        first = next(item for item in operands if isinstance(item, Affine | FloatMap))
        if op_type == "Slice" and rows > 1 and (found := self._translate_delay(op, first, rows)):
            return [found]
        self.row_counts |= dict.fromkeys(op.proto.output, rows)
        builder.shape = shape = self.get_row_shape(op, op.output)
        builder.check_size(math.prod(shape))
        if op_type in DATA_MOVEMENT:
            operands = [convert_to_signal(builder, item) for item in operands]  # raises if loadable
        if op_type in RESHAPES:
            return [first]
        if op_type == "Expand":
            return [data_movement.take_elements(first, np.broadcast_to(first.indices, shape))]
        if op_type == "Gather" and operands[1] is first and isinstance(operands[0], Constant):
            return [self._translate_lookup(op, operands[0], builder.to_affine(first))]
        if op_type in DATA_MOVEMENT:
            if op_type == "Gather":
                self._require_constants(op)
            return data_movement.move_elements(op, operands, rows)
        if op_type in POOLS:
            return [layers.translate_pool(builder, first)]
        if op_type in REDUCTIONS:
            return [self._translate_reduce(op, first, rows)]
        if op_type == "Conv":
            return [layers.translate_conv(builder, operands)]
        if op_type in ("MatMul", "Gemm"):
            sums_rows = isinstance(operands[1], Varying) and len(operands[1].shape) < 3
            if rows > 1 and (sums_rows or op.attributes.get("transA")):
                raise data_movement.make_axis_error(op)
            return [layers.translate_matmul(builder, operands)]
        operands = [self._get_first_row(op, item, len(shape), rows) for item in operands]
        operands = [convert_to_signal(builder, item) for item in operands]
        return [self._translate_elementwise(op, operands, first)]

    def _translate_elementwise(
        self, op: OnnxOp, operands: list[Operand], first: Varying
    ) -> Varying:
        builder, tensors, op_type = self.builder, self.analysis.tensors, op.op_type
        dtype, shape = tensors[op.output].dtype, builder.shape
        if op_type == "DequantizeLinear":
            line = parse_quantizer(op, get_arrays(operands[1:]), len(shape))
            return builder.to_affine(first).scale_by(line.step, line.offset)
        if op_type == "Cast" and dtype in (np.float32, np.float64):
            return builder.to_affine(first) if tensors[op.inputs[0]].dtype.kind in "iu" else first
        never_wraps = dtype in (np.int32, np.int64)
        if op.is_rounding and (op_type != "Cast" or never_wraps):
            return translate_quantizer(builder, operands)
        if op_type in POINTWISE and dtype.kind == "f":
            return translate_pointwise(builder, operands)
        if op_type == "Clip" or (op_type in ("Add", "Sub", "Mul", "Max", "Min") and never_wraps):
            return builder.to_affine(translate_pointwise(builder, operands))
        raise op.make_error(f"does not support a result of dtype {dtype}", "Export it as float32")

    def _get_first_row(self, op: OnnxOp, operand: Operand, rank: int, rows: int) -> Operand:
        if isinstance(operand, Constant):
            values = data_movement.get_first_row(op, operand.values, rank, rows)
            if values is operand.values:
                return operand
            if operand.coefficients is None or operand.step is None:
                return Constant(values)
            return Constant(values, operand.step[: len(values)], operand.coefficients)
        if operand and rows > 1 and len(operand.shape) != rank:
            raise data_movement.make_axis_error(op)
        return operand

    def _translate_delay(self, op: OnnxOp, value: Varying, rows: int) -> Varying | None:
        """Tensors are aligned at their last row, so dropping trailing rows is a delay."""
        shape = self.analysis.tensors[op.inputs[0]].shape
        kept = data_movement.get_time_slice(
            op, [self.analysis.get_constant(n) for n in op.inputs[1:]], shape
        )
        if kept is None:
            return None
        part = shape[0] // rows
        whole_rows = kept and kept.step == 1 and kept.start % part == kept.stop % part == 0
        if not (whole_rows and (self.streaming or len(kept) == shape[0])):
            raise data_movement.make_axis_error(op)
        self.row_counts[op.output] = len(kept) // part
        symbols = rows - kept.stop // part
        if not symbols:
            return value
        # All slices of a tensor share one delay line.
        self.values[op.inputs[0]] = signal = self.builder.merge_terms(self.builder.to_affine(value))
        return data_movement.delay_signal(signal, symbols)

    def _translate_reduce(self, op: OnnxOp, value: Varying, rows: int) -> Varying:
        rank, given = len(value.shape), op.attributes
        axes = given.get("axes", [])
        if op.op_type.startswith("Arg"):
            axes = [given.get("axis", 0)]
        elif len(op.inputs) > 1:
            axes = self.analysis.constants[op.inputs[1]].values.tolist()
        if not axes and not given.get("noop_with_empty_axes"):
            axes = range(rank)
        axes = sorted(axis % rank for axis in axes)
        if rows > 1 and 0 in axes:
            raise data_movement.make_axis_error(op)
        return layers.translate_reduce(self.builder, value, axes, self.builder.shape)

    def _translate_lookup(self, op: OnnxOp, entries: Constant, index: Affine) -> Affine:
        """Gather from a constant, by an index that the model computes."""
        values = entries.reals
        unit = find_common_step(values if entries.step is None else entries.step) or 1
        low, high = self.builder.build_unique(index)[0].bounds
        if values.ndim != 1 or not np.abs(values).max() / unit <= 2 ** (SHORT_BITS + 8):
            raise op.make_error(
                "looks up in a table that has several axes or float entries",
                "Quantize the table, and give each column a Gather of its own",
            )
        if low.min() < -len(values) or high.max() >= len(values):
            raise op.make_error("can index past the end of its table", "Clip the index before it")
        reached = self.builder.to_integers(values[np.arange(low.min(), high.max() + 1)] / unit)
        return build_table(
            self.builder, index, reached, int(low.min()), get_frac_bits(unit)
        ).scale_by(unit)
