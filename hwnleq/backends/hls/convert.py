"""Converting one dense layer with hls4ml, through a QONNX model, and collecting its C++.

The model works on integers (every scale but the activation's is 1), so the weight headers hold
the same numbers as the graph.
"""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from hls4ml.backends.vivado.passes.core_templates import DenseFunctionTemplate
from hls4ml.converters import convert_from_onnx_model
from onnx import helper, numpy_helper

from hwnleq.backends.hls.dense import DenseFolding, DenseLayer, fit_format
from hwnleq.errors import ToolError
from hwnleq.ir.loadable import LoadableMatrix, expand_layout
from hwnleq.ir.ops import FLOAT32_EXACT, Format, Ints

QONNX_DOMAIN = "qonnx.custom_op.general"


@dataclass(frozen=True)
class ConstantArray:
    """An array that gets a header of its own in firmware/weights."""

    name: str
    type: str
    values: Ints


@dataclass(frozen=True)
class Hls4mlCall:
    """The call of one hls4ml kernel, and the array that receives its result."""

    result: str
    declaration: str
    call: str


@dataclass(frozen=True)
class Hls4mlLayer:
    symbol: str
    dense: DenseLayer
    folding: DenseFolding
    model: onnx.ModelProto
    typedefs: list[str]
    configs: list[str]
    includes: list[str]
    input_declaration: str
    steps: list[Hls4mlCall]  # the sums, then the activation if there is one
    constants: list[ConstantArray]
    layout: Ints | None = None  # of loadable weights, in the order of their array


def convert_dense_layer(
    dense: DenseLayer, folding: DenseFolding, symbol: str, backend: str
) -> Hls4mlLayer:
    model = build_qonnx_model(dense, folding)
    config = build_hls4ml_config(dense, folding)
    with redirect_stdout(io.StringIO()):
        converted = convert_from_onnx_model(model, hls_config=config, backend=backend.title())
    source, *layers = converted.get_layers()
    sums = layers[0]
    expected = (folding.reuse_factor, 2 if dense.activation else 1)
    if (sums.get_attr("reuse_factor"), len(layers)) != expected:
        raise ToolError(f"hls4ml restructured layer {dense.matrix.name}. Install hls4ml 1.3.")
    constants = [_rename_constants(sums.weights[role], symbol, role) for role in ("weight", "bias")]
    layout = None
    if isinstance(dense.matrix, LoadableMatrix):  # hls4ml has arranged its layout as the weights
        layout, reset_values = constants[0].values, dense.matrix.coefficients.reset_values
        constants[0] = replace(constants[0], values=expand_layout(layout, reset_values))
    sums.set_attr("function_cpp", DenseFunctionTemplate().format(sums))
    types = [named for layer in (source, *layers) for named in layer.get_layer_precision().values()]
    return Hls4mlLayer(
        symbol=symbol,
        dense=dense,
        folding=folding,
        model=model,
        typedefs=list(dict.fromkeys(named.definition_cpp().strip() for named in types)),
        configs=[layer.get_attr("config_cpp").strip() for layer in layers],
        includes=[header for layer in layers for header in layer.get_attr("include_header")],
        input_declaration=source.get_output_variable().definition_cpp(),
        steps=[_get_call(layer) for layer in layers],
        constants=constants,
        layout=layout,
    )


def build_hls4ml_config(dense: DenseLayer, folding: DenseFolding) -> dict[str, Any]:
    precisions = {
        "weight": _format_integer_precision(dense.weight_format),
        "bias": _format_integer_precision(fit_format(dense.bias)),
        "accum": _format_precision(
            dense.matrix.format
        ),  # partial sums may wrap: the whole sum fits
    }
    model = {"Strategy": folding.strategy, "ReuseFactor": folding.reuse_factor}
    data = {"result": _format_precision(dense.matrix.inputs[0].format)}
    return {
        "Model": {"Precision": {"default": "auto"}, **model},
        "LayerName": {"data": {"Precision": data}, "sums": {"Precision": precisions}},
    }


def _rename_constants(variable: Any, symbol: str, role: str) -> ConstantArray:
    """hls4ml numbers arrays within a model, and a project holds several models."""
    variable.name = f"{symbol}_{role}"
    values = variable.data.astype(np.int64).ravel()
    return ConstantArray(variable.name, f"{symbol}_hls4ml::{variable.type.name}", values)


def _get_call(layer: Any) -> Hls4mlCall:
    result = layer.get_output_variable()
    return Hls4mlCall(result.name, result.definition_cpp(), layer.get_attr("function_cpp"))


def _format_precision(word: Format) -> str:
    return str(Format(word.bits, word.signed))


def _format_integer_precision(word: Format) -> str:
    return f"{'' if word.signed else 'u'}int<{word.bits}>"


def build_qonnx_model(dense: DenseLayer, folding: DenseFolding) -> onnx.ModelProto:
    weights, bias = dense.pad_constants(folding)
    max_magnitude = max(dense.matrix.max_magnitude, np.abs(weights).max(), np.abs(bias).max())
    builder = _ModelBuilder(np.float32 if max_magnitude < FLOAT32_EXACT else np.float64)
    builder.shapes["data"] = (1, folding.n_in)
    row = (1, folding.n_out)
    operands = ["data", builder.add_constant("weights", weights)]
    products = builder.add_node("MatMul", "sums", operands, row)
    result = builder.add_node("Add", "biased", [products, builder.add_constant("bias", bias)], row)
    result = builder.add_quant(result, dense.matrix.format)
    if activation := dense.activation:
        # Saturating to an unsigned word is the ReLU.
        word = Format.from_range(activation.low, activation.high)
        mode = "FLOOR" if activation.rounding == "floor" else "ROUND"
        result = builder.add_quant(result, word, 2**activation.shift, mode)
    return builder.build_model(dense.matrix.name, "data", result)


class _ModelBuilder:
    def __init__(self, dtype: type[np.floating]) -> None:
        self.dtype = np.dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.shapes: dict[str, tuple[int, ...]] = {}

    def add_constant(self, name: str, values: Ints | list[int]) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, self.dtype), name))
        self.shapes[name] = np.shape(values)
        return name

    def add_node(
        self, operation: str, name: str, inputs: list[str], shape: tuple[int, ...], **fields: Any
    ) -> str:
        result = f"{name}_out"
        self.nodes.append(helper.make_node(operation, inputs, [result], name, **fields))
        self.shapes[result] = shape
        return result

    def add_quant(self, source: str, word: Format, scale: int = 1, rounding: str = "FLOOR") -> str:
        name = f"quant{len(self.nodes)}"
        parameters = {"scale": scale, "zero": 0, "bits": word.bits}
        inputs = [self.add_constant(f"{name}_{key}", [value]) for key, value in parameters.items()]
        fields = {"signed": int(word.signed), "narrow": 0, "rounding_mode": rounding}
        shape = self.shapes[source]
        return self.add_node("Quant", name, [source, *inputs], shape, domain=QONNX_DOMAIN, **fields)

    def build_model(self, name: str, source: str, result: str) -> onnx.ModelProto:
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        tensors = {
            key: helper.make_tensor_value_info(key, element, shape)
            for key, shape in self.shapes.items()
        }
        ports = [tensors.pop(source)], [tensors.pop(result)]
        inner = list(tensors.values())
        graph = helper.make_graph(self.nodes, name, *ports, self.constants, value_info=inner)
        opsets = [helper.make_opsetid("", 13), helper.make_opsetid(QONNX_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)
