"""The trained tensors that become loadable coefficients, and their declaration in ONNX."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from torch import Tensor

from hwnleq.errors import InputError
from hwnleq.signals.coefficient_declaration import (
    DECLARATIONS,
    DECLARATIONS_KEY,
    CoefficientDeclaration,
)
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.layers.dense import DenseLayer

# For biases and the linear filter, whose size follows the offset and the level of a capture.
HEADROOM_BITS = 2
FIRST_TAG = 2**22 + 0.5  # exact in float32, and no scale or bit width

Codes = dict[str, NDArray[np.int64]]  # by the name of the quantizer


@dataclass(frozen=True)
class LoadableDesign:
    """What the hardware fixes about each loadable tensor, by the name of its quantizer."""

    bits: dict[str, int]
    layouts: Codes  # as in CoefficientDeclaration, in the tensor's shape
    reset_codes: Codes

    @classmethod
    def from_model(cls, model: Equalizer) -> LoadableDesign:
        """This freezes the tables of `model`, which stay constant in hardware."""
        model.freeze_tables()
        if not (layouts := _find_layouts(model)):
            raise InputError(
                "The model has no coefficients to load, as when it falls back to the linear "
                "receiver. Set model.linear_fallback = false, or hardware.loadable = false."
            )
        quantizers, codes = model.named_quantizers, compute_codes(model, layouts)
        bits = {name: quantizers[name].bits for name in layouts}
        for prefix, layer in model.named_modules():
            if model.linear_filter and layer is model.linear_filter.taps:
                bits[f"{prefix}.weight_quantizer"] += HEADROOM_BITS
            # A bias of BIAS_BITS would set the width of every sum. One product's width does not.
            if isinstance(layer, DenseLayer) and (name := f"{prefix}.bias_quantizer") in bits:
                trained_bits = int(np.abs(codes[name]).max()).bit_length() + 1
                product_bits = layer.source[0].bits + layer.weight_quantizer.bits
                bits[name] = min(max(trained_bits + HEADROOM_BITS, product_bits), bits[name])
        return cls(bits, layouts, codes)

    def apply_formats(self, model: Equalizer) -> None:
        """Give the quantizers of `model`, which is on the CPU, the declared bit widths."""
        quantizers = model.named_quantizers
        for name, bits in self.bits.items():
            quantizers[name].bits = bits
            quantizers[name].set_frac_bits(quantizers[name].frac_bits, torch.device("cpu"))

    def freeze_constants(self, model: Equalizer) -> None:
        """Stop the training of parameters that are exported otherwise, as in a table."""
        outputs = _record_quantizers(model, 1)
        model.zero_grad()
        torch.stack([outputs[name].sum() for name in self.layouts]).sum().backward()
        for parameter in model.parameters():
            parameter.requires_grad_(parameter.grad is not None)

    @contextmanager
    def tag_tensors(self, model: Equalizer) -> Iterator[None]:
        """Export a distinct constant for each tensor, which the exporter cannot rename or merge."""
        quantizers = model.named_quantizers
        with ExitStack() as hooks:
            for index, (name, layout) in enumerate(self.layouts.items()):
                tag = torch.full(layout.shape, FIRST_TAG + index)
                hooks.enter_context(quantizers[name].register_forward_pre_hook(lambda *_, x=tag: x))
            yield

    def declare_tensors(self, exported: onnx.ModelProto, model: Equalizer, codes: Codes) -> None:
        """Replace the tags in `exported` by `codes`, and add the metadata that declares them."""
        quantizers, declarations = model.named_quantizers, list[CoefficientDeclaration]()
        by_tag = {
            float(values.flat[0]): initializer
            for initializer in exported.graph.initializer
            if (values := numpy_helper.to_array(initializer)).size and values.min() == values.max()
        }
        for index, (name, layout) in enumerate(self.layouts.items()):
            tagged = by_tag[FIRST_TAG + index]
            values = np.asarray(codes[name] * quantizers[name].step_size, np.float32)
            tagged.CopyFrom(numpy_helper.from_array(values, tagged.name))
            reset_values = np.zeros(layout.max() + 1, np.int64)
            reset_values[np.abs(layout)] = np.sign(layout) * self.reset_codes[name]
            declaration = CoefficientDeclaration(
                name=_format_name(name, [each.name for each in declarations]),
                tensors=[x.output[0] for x in exported.graph.node if tagged.name in x.input[:1]],
                layout=layout.ravel().tolist(),
                reset_values=reset_values[1:].tolist(),
            )
            declarations.append(declaration)
        text = DECLARATIONS.dump_json(declarations).decode()
        exported.metadata_props.add(key=DECLARATIONS_KEY, value=text)


def compute_codes(model: Equalizer, layouts: Mapping[str, object]) -> Codes:
    """The integers that the quantizers named in `layouts` give."""
    quantizers, outputs = model.named_quantizers, _record_quantizers(model, 1)
    return {
        name: np.rint(outputs[name].detach().cpu().numpy() / quantizers[name].step_size).astype(
            np.int64
        )
        for name in layouts
    }


def _record_quantizers(model: Equalizer, symbol_count: int) -> dict[str, Tensor]:
    """The output of each quantizer that runs for `symbol_count` output symbols."""
    outputs: dict[str, Tensor] = {}

    def store_output(name: str, _module: object, _inputs: object, output: Tensor) -> None:
        outputs[name] = output

    with ExitStack() as hooks, torch.enable_grad():
        for name, quantizer in model.named_quantizers.items():
            hooks.enter_context(quantizer.register_forward_hook(partial(store_output, name)))
        like = next(model.parameters(), torch.zeros(()))
        model.eval()(like.new_zeros(model.input_memory + symbol_count, model.signal.input_size))
    return outputs


def _find_layouts(model: Equalizer) -> Codes:
    """Find the quantizers of trained tensors, and the zeros and ties that training cannot change.

    With random parameters, only pruned elements are zero, and only tied ones, such as the two uses
    of a complex weight's real part, have equal magnitudes.
    """
    short, long = _record_quantizers(model, 1), _record_quantizers(model, 2)
    names = [name for name, x in short.items() if x.requires_grad and x.shape == long[name].shape]
    probe, generator = copy.deepcopy(model).double(), torch.Generator().manual_seed(0)
    for parameter in probe.parameters():
        parameter.data = torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
    for name in names:
        probe.named_quantizers[name].brevitas = None
    outputs, layouts = _record_quantizers(probe, 1), {}
    for name in names:
        values = np.append(0, outputs[name].detach().numpy())  # the zero takes number 0
        _, first, inverse = np.unique(np.abs(values), return_index=True, return_inverse=True)
        numbers = first.argsort().argsort() * np.sign(values[first])
        layout = (numbers[inverse] * np.sign(values))[1:].astype(np.int64)
        if layout.any():
            layouts[name] = layout.reshape(outputs[name].shape)
    return layouts


def _format_name(quantizer_name: str, used_names: list[str]) -> str:
    words = [
        word for word in re.findall("[a-z0-9]+", quantizer_name.lower()) if word != "quantizer"
    ]
    name = re.sub("^[^a-z]+", "", "_".join(words)[-56:]) or "values"
    return f"{name}_{len(used_names)}" if name in used_names else name
