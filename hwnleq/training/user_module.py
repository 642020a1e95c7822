"""A user's own Brevitas or plain PyTorch module, between the usual window and decision."""

import copy
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from hwnleq.errors import HwnleqError, InputError
from hwnleq.signals.signature import SignalFormat
from hwnleq.training.convert import convert_module
from hwnleq.training.equalizer import NETWORK_NAME, Classifier, Equalizer, Regressor
from hwnleq.training.layers.named_module import map_names
from hwnleq.training.layers.window import DelayLine
from hwnleq.training.models.custom import CustomSettings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "fast_hadamard_transform")  # a kernel that we never use
    from brevitas.graph.calibrate import calibration_mode, quantization_status_manager
    from brevitas.nn import QuantMultiheadAttention
    from brevitas.nn.quant_rnn import QuantRecurrentStackBase

_UNSUPPORTED_LAYERS = (
    nn.RNNBase
    | nn.RNNCellBase
    | nn.MultiheadAttention
    | QuantRecurrentStackBase
    | QuantMultiheadAttention
)


def describe_layer(module: nn.Module, scopes: list[str]) -> str:
    """Name the innermost layer of `module` in the exporter's `scopes`, for an error message."""
    layers, path = dict(module.named_modules()), ""
    for scope in scopes:
        # A scope inside a container repeats its name (body, body.0); a repeated call adds _N.
        names = (scope, re.sub(r"_\d+$", "", scope))
        parents = (path, path.rpartition(".")[0])
        candidates = (f"{parent}.{name}".lstrip(".") for name in names for parent in parents)
        path = next((each for each in candidates if each in layers), path)
        if _is_brevitas(layers[path]):  # its quantizers are not layers to the user
            break
    kind = type(layers[path]).__name__
    return f"Layer {path!r} ({kind})" if path else f"The module ({kind})"


@contextmanager
def wrap_layer_errors(module: nn.Module) -> Iterator[None]:
    """Turn a failure to calibrate or export `module` into an InputError that names the layer."""
    for name, layer in module.named_modules():
        if isinstance(layer, _UNSUPPORTED_LAYERS):
            raise InputError(
                f"{describe_layer(module, [name])} is not supported: the hardware has no recurrent "
                "or attention layers. Replace it with Linear or convolution layers."
            )
    try:
        # The exporter always enables this log, and prints its whole graph there when it fails.
        torch._C._jit_set_onnx_log_enabled(False)
        with patch.object(torch._C, "_jit_set_onnx_log_enabled"):
            yield
    except HwnleqError, OSError, MemoryError:
        raise
    except Exception as error:  # from the user's code, Brevitas or the ONNX exporter
        scopes = _find_failed_scopes(error)
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(
            f"{describe_layer(module, scopes)} cannot be exported to QONNX ({cause}). Use only the "
            "operations listed in docs/qonnx.md."
        ) from error


def _find_failed_scopes(error: Exception) -> list[str]:
    """The path to the layer that was being exported or executed when `error` was raised."""
    frames = [frame.f_locals for frame, _ in walk_tb(error.__traceback__)]
    for variables in frames:
        if isinstance(node := variables.get("node"), torch._C.Node):
            return re.findall(r"::([^/]+)", node.scopeName().partition(f"::{NETWORK_NAME}/")[2])
    callers = [each["self"] for each in frames if isinstance(each.get("self"), nn.Module)]
    networks = [each.network for each in callers if isinstance(each, CustomEqualizer)]
    names = {layer: name for network in networks for name, layer in network.named_modules()}
    return [names[each] for each in callers if names.get(each)]


def _is_brevitas(layer: nn.Module) -> bool:
    return any(kind.__module__.startswith("brevitas.") for kind in type(layer).__mro__)


class PrunableLayer(nn.Module):
    """Adapts a user's layer to the pruning interface of DenseLayer, and masks its gradient."""

    mask: Tensor
    multiplication_count = 0  # a custom model's are counted in its exported graph
    basis = None
    branches = ()

    def __init__(self, layer: nn.Linear | nn.Conv1d | nn.Conv2d) -> None:
        super().__init__()
        self.weight_source = [layer]  # in a list, so that it is not registered twice
        self.register_buffer("mask", torch.ones(*layer.weight.shape, 1))
        if layer.weight.requires_grad:
            layer.weight.register_hook(lambda gradient: gradient * self.mask[..., 0])

    @property
    def weight(self) -> Tensor:
        return self.weight_source[0].weight

    def fold_norm(self) -> None:
        """The user's batch norms stay in the graph."""

    merge_basis = fold_norm


class CustomEqualizer(Equalizer):
    stored_names = map_names("masks")

    def __init__(self, settings: CustomSettings, signal: SignalFormat, module: nn.Module) -> None:
        super().__init__(settings, signal)
        self.set_timing(settings.window_symbols - 1, settings.window_symbols // 2)
        self.delay_line = DelayLine(range(settings.window_symbols))
        self.is_residual = settings.output == "correction"
        self.network = copy.deepcopy(module).cpu().eval()
        self._check_shapes(settings)
        self.is_plain = not any(map(_is_brevitas, self.network.modules()))
        if self.is_plain:
            inputs = torch.rand(4, settings.window_symbols * signal.total_rails) * 2 - 1
            self.network = convert_module(self.network, inputs, self.input_quantizer, settings)
        self.prunable = {
            name: PrunableLayer(layer)
            for name, layer in self.network.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)
        }
        self.masks = nn.ModuleList(self.prunable.values())

    def _check_shapes(self, settings: CustomSettings) -> None:
        inputs = settings.window_symbols * self.signal.total_rails
        outputs = self.signal.get_output_size(self.estimate_role)
        expected = (
            f"The module must turn [batch, {inputs}] into [batch, {outputs}] {settings.output}"
        )
        fix = "Change its sizes, model.window_symbols or model.output."
        try:
            shape = tuple(self.network(torch.zeros(2, inputs)).shape)
        except RuntimeError as error:
            raise InputError(f"{expected}, but it fails: {error}. {fix}") from error
        if shape != (2, outputs):
            raise InputError(f"{expected}, but for a batch of 2 it gives {list(shape)}. {fix}")

    def initialize_weights(self, train: object) -> None:
        # The context is never exited: QAT starts from a new copy of the module.
        quantization_status_manager(
            self.network,
            disable_act_quant=True,
            disable_weight_quant=True,
            disable_bias_quant=True,
            is_training=False,
        ).__enter__()

    def begin_quantization(self, symbols: Tensor) -> None:
        if not self.is_plain:
            with calibration_mode(self.network):
                self.network(self.delay_line(symbols))
        super().begin_quantization(symbols)

    @property
    def dense_layers(self) -> dict[str, Any]:
        return super().dense_layers if self.is_plain else self.prunable

    def compute_estimate(self, symbols: Tensor) -> Tensor:
        outputs = self.network(self.delay_line(symbols))
        outputs = getattr(outputs, "value", outputs)  # a QuantTensor
        return self.center_tap(symbols) + outputs if self.is_residual else outputs

    def count_weights(self) -> int:
        return sum(values.numel() for values in self.network.parameters() if values.ndim > 1)


class CustomRegressor(CustomEqualizer, Regressor):
    pass


class CustomClassifier(CustomEqualizer, Classifier):
    pass
