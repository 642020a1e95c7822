"""Converting a plain `torch.nn` module to the quantized layers of the built-in models."""

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp

from hwnleq.errors import InputError
from hwnleq.training.imported_layers import (
    BatchNorm,
    ImportedLayer,
    QuantizedConstant,
    WeightedLayer,
)
from hwnleq.training.layers.activations import QuantizedActivation
from hwnleq.training.layers.quantizer import FakeQuantizer
from hwnleq.training.schema import EqualizerSettings


def _parse_names(names: str) -> set[str]:
    return set(names.split())


# Modules, functions and tensor methods, by their names in lower case without underscores.
# These select or move values, so the result has the format of the first operand.
_FORMAT_PRESERVING = _parse_names(
    "identity flatten unflatten view reshape contiguous squeeze unsqueeze transpose permute "
    "getitem split chunk size getattr maxpool1d maxpool2d"
)
# These are exact on fixed-point operands, and their result is quantized where it is multiplied.
_ARITHMETIC = _parse_names("add sub neg abs sum mean cat concat stack avgpool1d avgpool2d")
_PRODUCTS = _parse_names("mul matmul linear square")
_TABULATED = _parse_names(
    "relu6 leakyrelu elu celu selu gelu silu mish tanh sigmoid hardtanh hardsigmoid hardswish "
    "softplus softsign clamp sin cos"
)


def convert_module(
    module: nn.Module, inputs: Tensor, source: FakeQuantizer, settings: EqualizerSettings
) -> nn.Module:
    """Return a quantizable equivalent of `module`. `source` quantizes its `inputs`."""
    is_leaf = fx.Tracer().is_leaf_module(module, "")  # torch.fx would trace into a lone Linear
    try:
        traced = fx.symbolic_trace(nn.Sequential(module) if is_leaf else module)
    except Exception as error:  # raised by the user's forward(), on symbolic arguments
        raise InputError(
            f"torch.fx cannot trace {type(module).__name__}.forward to quantize it: {error}. "
            "Remove control flow that depends on a tensor, or use Brevitas layers."
        ) from error
    with torch.no_grad():
        expected = module(inputs.clone())
        ShapeProp(traced).propagate(inputs.clone())
        converted = _GraphConverter(traced, source, settings).convert_graph().eval()
        if not torch.allclose(converted(inputs.clone()), expected, rtol=1e-3, atol=1e-4):
            raise InputError(
                f"{type(module).__name__} gives other outputs after conversion. "
                "Remove its hooks, and assign the result of each in-place operation."
            )
    return converted


class _GraphConverter:
    """Builds a new graph, and tracks the quantizer that gives each value its format."""

    def __init__(
        self, traced: fx.GraphModule, source: FakeQuantizer, settings: EqualizerSettings
    ) -> None:
        self.traced, self.source, self.settings = traced, source, settings
        self.graph = fx.Graph()
        self.modules: dict[str, nn.Module] = {}
        self.converted: dict[fx.Node, fx.Node] = {}
        self.formats: dict[fx.Node, FakeQuantizer] = {}
        self.call_counts = Counter(
            node.target for node in traced.graph.find_nodes(op="call_module")
        )

    def convert_graph(self) -> fx.GraphModule:
        for node in self.traced.graph.nodes:
            if node not in self.converted:  # a batch norm is converted with the layer before it
                self.converted[node] = self._convert_node(node)
        return fx.GraphModule(self.modules, self.graph)

    def _convert_node(self, node: fx.Node) -> fx.Node:
        if node.op == "get_attr":
            return self._add_constant(node, operator.attrgetter(str(node.target))(self.traced))
        if node.op in ("placeholder", "output") or "tensor_meta" not in node.meta:
            copied = self.graph.node_copy(node, self.converted.__getitem__)
            self.formats[copied] = self.source
            return copied
        layer = self._get_layer(node)
        if isinstance(layer, WeightedLayer | BatchNorm):
            return self._convert_weighted_layer(node, layer)
        name = type(layer).__name__ if layer is not None else _get_function_name(node)
        operation = name.lower().replace("_", "")
        operand = self.converted[node.all_input_nodes[0]]
        if operation == "dropout" and layer is None:  # tracing fixed its `training` argument
            layer = nn.Dropout(node.kwargs["p"])  # type: ignore[arg-type]
        if operation == "relu" or (operation in _TABULATED and len(node.all_input_nodes) == 1):
            function = "relu" if operation == "relu" else layer or _bind_constant_arguments(node)
            activation = QuantizedActivation(
                function, _get_label(node), self.settings.activation_bits
            )
            return self._add_call(node.name, activation, operand, activation.quantizer)
        if operation in _FORMAT_PRESERVING or operation.startswith("dropout"):
            result = self._copy_node(node, layer, self.converted.__getitem__)
            if operand in self.formats:
                self.formats[result] = self.formats[operand]
            return result
        if operation in ("truediv", "div") and isinstance(node.args[1], int | float):
            factor = self._add_constant(node, torch.tensor(1 / node.args[1]))
            return self.graph.call_function(
                torch.mul, (self._get_quantized_value(node.args[0]), factor)
            )
        if operation in _PRODUCTS or (operation == "pow" and node.args[1:] == (2,)):
            return self._copy_node(node, layer, self._get_quantized_value)
        if operation in _ARITHMETIC:
            return self._copy_node(node, layer, self.converted.__getitem__)
        raise InputError(
            f"Layer {_get_layer_path(node)!r} ({name}) is not supported in a plain torch.nn "
            "module. Replace it with a layer listed in docs/equalizers.md."
        )

    def _get_layer(self, node: fx.Node) -> nn.Module | None:
        return self.traced.get_submodule(str(node.target)) if node.op == "call_module" else None

    def _convert_weighted_layer(self, node: fx.Node, layer: WeightedLayer | BatchNorm) -> fx.Node:
        label, norm_node = _get_label(node), self._find_foldable_norm(node, layer)
        operand = self.converted[node.all_input_nodes[0]]
        if self.call_counts[node.target] > 1:  # its bias needs one input format for all calls
            shared = FakeQuantizer(f"{label}_input", self.settings.activation_bits)
            operand = self._add_call(f"{label}_input", shared, operand)
        else:
            operand = self._get_quantized_value(node.all_input_nodes[0])
        norm: Any = norm_node and self._get_layer(norm_node)
        imported = ImportedLayer(label, layer, norm, self.formats[operand], self.settings)
        result = self._add_call(label, imported, operand)
        if norm_node:
            self.converted[norm_node] = result
        return result

    def _find_foldable_norm(self, node: fx.Node, layer: nn.Module) -> fx.Node | None:
        """The batch norm that alone consumes this layer's output, along its output channels."""
        if len(node.users) != 1 or isinstance(layer, BatchNorm):
            return None
        (user,) = node.users
        same_axis = not isinstance(layer, nn.Linear) or len(node.meta["tensor_meta"].shape) == 2
        called_once = self.call_counts[node.target] == self.call_counts[user.target] == 1
        is_norm = isinstance(self._get_layer(user), BatchNorm)
        return user if is_norm and same_axis and called_once else None

    def _get_quantized_value(self, node: Any) -> fx.Node:
        """The converted value of `node`, behind a new quantizer if it has no format yet."""
        value = self.converted[node]
        if value in self.formats:
            return value
        quantizer = FakeQuantizer(f"{_get_label(node)}_output", self.settings.activation_bits)
        return self._add_call(f"{node.name}_output", quantizer, value)

    def _copy_node(
        self, node: fx.Node, layer: nn.Module | None, convert: Callable[[fx.Node], fx.Node]
    ) -> fx.Node:
        if layer is not None:
            return self._add_call(node.name, layer, convert(node.all_input_nodes[0]))
        scalars = {
            index: self._add_constant(node, torch.tensor(argument))
            for index, argument in enumerate(node.args)
            if isinstance(argument, float)
        }
        copied = self.graph.node_copy(node, convert)
        for index, scalar in scalars.items():
            copied.update_arg(index, scalar)
        return copied

    def _add_constant(self, node: fx.Node, values: Tensor) -> fx.Node:
        label = _get_label(node)
        constant = QuantizedConstant(label, values, self.settings.weight_bits)
        return self._add_call(f"{label}_constant", constant, None, constant.quantizer)

    def _add_call(
        self,
        name: str,
        module: nn.Module,
        operand: fx.Node | None,
        output: FakeQuantizer | None = None,
    ) -> fx.Node:
        """Call `module`, or the module already registered under `name`."""
        path = f"layers.{name}_"  # a bare name could be one of nn.Module's attributes
        module = self.modules.setdefault(path, module)
        result = self.graph.call_module(path, (operand,) if operand else ())
        if output := module if isinstance(module, FakeQuantizer) else output:
            self.formats[result] = output
        return result


def _get_function_name(node: fx.Node) -> str:
    return node.target if isinstance(node.target, str) else node.target.__name__


def _get_layer_path(node: fx.Node) -> str:
    return str(node.target) if node.op in ("call_module", "get_attr") else node.name


def _get_label(node: fx.Node) -> str:
    """The prefix of this node's keys in `model.bits`."""
    return _get_layer_path(node).replace(".", "_")


def _bind_constant_arguments(node: fx.Node) -> Callable[[Tensor], Tensor]:
    function = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
    return lambda values: function(values, *node.args[1:], **node.kwargs)
