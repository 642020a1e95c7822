"""The first pass: shape inference, constant folding, and the host/hardware boundary."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from hwnleq.errors import InputError
from hwnleq.frontends.qonnx import constant_folding, dialects
from hwnleq.frontends.qonnx.onnx_file import MAX_TENSOR_VALUES, MIN_OPSET, get_opset
from hwnleq.frontends.qonnx.onnx_node import (
    CHANNELS_LAST_DOMAIN,
    QUANT_DOMAIN,
    QUANTIZERS,
    WEIGHTED,
    OnnxOp,
)
from hwnleq.frontends.qonnx.values import Constant
from hwnleq.ir.ops import Format

MAX_MODEL_VALUES = 2**29  # qonnx's executor holds every tensor at once
MAX_CONSTANT_VALUES = 2**27
MAX_VARYING_VALUES = 2**27  # in one tensor, which in an equalizer holds a block of symbols


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: np.dtype

    def to_value_info(self, name: str) -> onnx.ValueInfoProto:
        element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(name, element_type, self.shape)


@contextmanager
def wrap_node_errors(op: OnnxOp) -> Iterator[None]:
    """ONNX, its runtime and qonnx reject a malformed node with errors of any class."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise op.make_error(
            f"cannot be executed as it is written ({cause})",
            "Check its operands and attributes, and export the model again",
        ) from error


class ShapeAnalysis:
    def __init__(self, model: onnx.ModelProto, input_word: Format) -> None:
        self.opset = get_opset(model, "", "ai.onnx")
        if self.opset < MIN_OPSET:
            model, self.opset = onnx.version_converter.convert_version(model, 9), 9
        self.input_word = input_word
        self.constants = {
            item.name: Constant(numpy_helper.to_array(item)) for item in model.graph.initializer
        }
        self.tensors = {
            name: TensorType(item.values.shape, item.values.dtype)
            for name, item in self.constants.items()
        }
        self.input = self._read_input(model)
        self.outputs = [item.name for item in model.graph.output]
        self.nodes: list[onnx.NodeProto] = []  # all that depends on the input, as qonnx runs it
        self.host_ops: list[OnnxOp] = []  # before the hardware, including the ports
        self.ports: list[OnnxOp] = []  # the first quantizers
        self.quantized_ops: list[OnnxOp] = []
        self.constant_ops: list[OnnxOp] = []
        self.added_quantizers: dict[
            str, str
        ] = {}  # tensors without a quantizer, and their quantized versions
        self._floats = {self.input}
        self._values = self._constant_values = 0
        for node in _sort_nodes(model):
            op = OnnxOp(node, self.opset)
            with wrap_node_errors(op):
                self._visit_op(op)

    @property
    def row_count(self) -> int:
        """Axis 0 is the batch, or time."""
        shape = self.tensors[self.input].shape
        return shape[0] if len(shape) > 1 else 1

    def _read_input(self, model: onnx.ModelProto) -> str:
        inputs = [item for item in model.graph.input if item.name not in self.constants]
        if len(inputs) != 1:
            raise InputError(
                f"The model has {len(inputs)} inputs {[item.name for item in inputs[:8]]}. "
                "Export it with one, and split that inside the model."
            )
        name, tensor = inputs[0].name, inputs[0].type.tensor_type
        shape = [dim.dim_value for dim in tensor.shape.dim]
        if len(shape) > 1:
            shape[0] = max(shape[0], 1)
        is_valid = shape and min(shape) > 0 and math.prod(shape) <= MAX_TENSOR_VALUES
        if not is_valid or tensor.elem_type != onnx.TensorProto.FLOAT:
            raise InputError(
                f"Input {name!r} has shape {shape} and ONNX type {tensor.elem_type}. Export it as "
                f"float32 (type 1) of at most {MAX_TENSOR_VALUES:,} values, with a fixed size on "
                "every axis but the batch."
            )
        self.tensors[name] = TensorType(tuple(shape), np.dtype(np.float32))
        return name

    def _visit_op(self, op: OnnxOp) -> None:
        node = op.proto
        dialects.normalize_op(op)
        if missing := [name for name in node.input if name and name not in self.tensors]:
            raise op.make_error(f"reads {missing[0]!r}, which no node produces", "Export it again")
        if any(name in self.tensors for name in node.output):
            raise op.make_error("writes a tensor that exists already", "Export the model again")
        if op.op_type == "Dropout" and any(map(self.get_constant, node.input[2:])):
            raise dialects.make_inference_error(op)
        if op.op_type == "Conv":
            dialects.set_explicit_pads(op, *(self.tensors[name].shape for name in node.input[:2]))
        self._quantize_floats(op)
        parts = [op]
        if node.domain == CHANNELS_LAST_DOMAIN:
            parts = dialects.to_channels_first(op, len(self.tensors[node.input[0]].shape))
        for part in parts:
            self._record_op(part)
        if op.output not in self.constants:
            self.nodes.append(node)

    def _quantize_floats(self, op: OnnxOp) -> None:
        """Insert an input quantizer where a float operand meets quantized weights or values."""
        operands = [name for name in op.proto.input if name and name not in self._floats]
        if not any(
            name not in self.constants
            or (op.op_type in WEIGHTED and self.constants[name].step is not None)
            for name in operands
        ):
            return
        for k, name in enumerate(op.proto.input):
            if name in self._floats:
                if name not in self.added_quantizers:
                    self.added_quantizers[name] = f"{name} quantized"
                    self._visit_op(OnnxOp(self._make_input_quantizer(name), 1))
                op.proto.input[k] = self.added_quantizers[name]

    def _make_input_quantizer(self, name: str) -> onnx.NodeProto:
        word = self.input_word
        parameters = {"scale": 2.0**-word.frac_bits, "zero": 0, "bits": word.bits}
        names = [f"{name} {key}" for key in parameters]
        for key, value in zip(names, parameters.values(), strict=True):
            self._add_constant(key, Constant(np.array(value, np.float32)))
        return helper.make_node(
            "Quant",
            [name, *names],
            [self.added_quantizers[name]],
            "input",
            domain=QUANT_DOMAIN,
            signed=int(word.signed),
            narrow=0,
        )

    def _add_constant(self, name: str, constant: Constant) -> None:
        self.constants[name] = constant
        self.tensors[name] = TensorType(constant.values.shape, constant.values.dtype)

    def _record_op(self, op: OnnxOp) -> None:
        results = self._infer_types(op)
        sizes = [math.prod(tensor.shape) for tensor in results.values()]
        varying = [name for name in op.inputs if name and name not in self.constants]
        is_constant = not varying or op.op_type in ("Shape", "Size")
        self._values += sum(sizes)
        self._constant_values += sum(sizes) * is_constant
        if (
            max(sizes) > (MAX_TENSOR_VALUES if is_constant else MAX_VARYING_VALUES)
            or self._values > MAX_MODEL_VALUES
            or self._constant_values > MAX_CONSTANT_VALUES
        ):
            raise op.make_error(
                f"makes {max(sizes):,} values; the limits are {MAX_TENSOR_VALUES:,} in a constant, "
                f"{MAX_CONSTANT_VALUES:,} in all constants, {MAX_VARYING_VALUES:,} in another "
                f"tensor and {MAX_MODEL_VALUES:,} in the model",
                "Use a smaller model, or a batch of 1",
            )
        self._limit_work(op)
        if is_constant:
            self.constant_ops.append(op)
            operands = [
                Constant(self.get_sample(n)) if n in varying else self.constants.get(n)
                for n in op.inputs
            ]
            for name, constant in zip(
                results, constant_folding.fold_constants(op, operands), strict=True
            ):
                self._add_constant(name, constant)
            return
        if op.op_type in ("Conv", "MaxPool", "AveragePool"):
            # ONNX Runtime lacks some combinations of attributes, and has its own ceil_mode.
            first, *others = map(self.get_sample, op.inputs)
            found = op.run_kernel([first[:1], *others])[0]
            results[op.output] = TensorType((len(first), *found.shape[1:]), found.dtype)
        self.tensors |= results
        if not self._floats.issuperset(varying):
            self.quantized_ops.append(op)
            return
        self.host_ops.append(op)
        if op.op_type in QUANTIZERS:
            self.ports.append(op)
        else:
            self._floats.update(results)

    def _limit_work(self, op: OnnxOp) -> None:
        """A small kernel_shape attribute, or a generated kernel, can take hours to execute."""
        kernel = op.attributes.get("kernel_shape", ())
        if "Conv" in op.op_type:
            kernel = self.tensors[op.inputs[1]].shape[2:]
        if kernel and math.prod([*kernel, *self.tensors[op.inputs[0]].shape]) > MAX_MODEL_VALUES:
            raise op.make_error(
                f"has windows that hold over {MAX_MODEL_VALUES:,} values in all, the limit",
                "Use a smaller kernel or input",
            )

    def get_constant(self, name: str) -> NDArray | None:
        return self.constants[name].values if name in self.constants else None

    def get_sample(self, name: str) -> NDArray:
        if name in self.constants:
            return self.constants[name].values
        return np.zeros(self.tensors[name].shape, self.tensors[name].dtype)

    def _infer_types(self, op: OnnxOp) -> dict[str, TensorType]:
        names = [name for name in op.inputs if name]
        if op.proto.domain:
            shape = np.broadcast_shapes(*(self.tensors[name].shape for name in names))
            return {op.output: TensorType(shape, np.dtype(np.float32))}
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op.op_type, self.opset),
            op.proto,
            {name: self.tensors[name].to_value_info(name).type for name in names},
            {
                name: numpy_helper.from_array(self.constants[name].values)
                for name in names
                if name in self.constants and self.constants[name].values.size <= 4096
            },
            opset_imports=[helper.make_opsetid("", self.opset)],
        )
        results = {}
        for name in filter(None, op.proto.output):
            tensor = types[name].tensor_type
            dims = tensor.shape.dim
            if not (tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)):
                raise op.make_error("has no fixed shape", "Export the model with fixed shapes")
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            results[name] = TensorType(tuple(dim.dim_value for dim in dims), dtype)
        return results


def _sort_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Copies of the nodes that an output needs, each after those that it reads."""
    nodes = onnx.GraphProto(node=model.graph.node).node
    producers = {name: k for k, node in enumerate(nodes) for name in node.output if name}
    order: dict[int, None] = {}
    visited: set[int] = set()
    pending = [producers[item.name] for item in model.graph.output[::-1] if item.name in producers]
    while pending:
        if pending[-1] in visited:
            order[pending.pop()] = None
            continue
        visited.add(pending[-1])
        sources = {producers[name] for name in nodes[pending[-1]].input if name in producers}
        pending += sorted(sources - visited, reverse=True)
    return [nodes[k] for k in order]
