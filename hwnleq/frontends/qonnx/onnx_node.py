"""One ONNX node, executed as qonnx executes it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper
from qonnx.custom_op.registry import getCustomOp

from hwnleq.errors import InputError
from hwnleq.ir.kernels import create_session
from hwnleq.threads import use_one_onnxruntime_thread

QUANT_DOMAIN = "qonnx.custom_op.general"
CHANNELS_LAST_DOMAIN = "qonnx.custom_op.channels_last"

RESHAPES = {"Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
DATA_MOVEMENT = RESHAPES | {
    *("Transpose", "Slice", "Gather", "GatherElements", "Concat", "Split", "Pad", "Tile"),
    *("Expand", "DepthToSpace", "SpaceToDepth", "Resize", "Upsample"),
}
WEIGHTED = {
    *("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "RNN", "GRU", "LSTM"),
    *("QLinearMatMul", "QLinearConv", "MatMulInteger", "ConvInteger"),
}
QUANTIZERS = {"Quant", "IntQuant", "BipolarQuant", "QuantizeLinear"}
ROUNDERS = {"Trunc", "Floor", "Ceil", "Round", "Sign"}
MONOTONE = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Max", "Min", "Relu", "Clip", "LeakyRelu", "PRelu"),
    *("Elu", "Celu", "Selu", "Tanh", "Sigmoid", "HardSigmoid", "Softplus", "Softsign", "Erf"),
    *("Exp", "Log", "Sqrt", "Atan", "BatchNormalization"),
}
POINTWISE = MONOTONE | {
    *("Abs", "Pow", "Reciprocal", "Gelu", "HardSwish", "Mish", "Swish", "Sin", "Cos"),
    "ThresholdedRelu",
}

# Scopes that Brevitas' exporter adds to the name of every quantizer.
_EXPORTER_SCOPE = re.compile(r"brevitas|quantizer|act_quant|export_handler(_\d+)?")


class UnsupportedOpError(InputError):
    """The message names the ONNX node, the cause and the fix."""


@dataclass(eq=False)
class OnnxOp:
    proto: onnx.NodeProto
    opset: int  # of its own domain
    _sessions: dict[tuple, onnxruntime.InferenceSession] = field(default_factory=dict)

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @cached_property
    def inputs(self) -> list[str]:
        """The operand names. An omitted operand is ""."""
        return list(self.proto.input)

    @property
    def output(self) -> str:
        return self.proto.output[0]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        found = {item.name: helper.get_attribute_value(item) for item in self.proto.attribute}
        return {name: v.decode() if isinstance(v, bytes) else v for name, v in found.items()}

    def __str__(self) -> str:
        name = self.proto.name or f"with output {''.join(self.proto.output[:1])}"
        return f"{ascii(name[:200])[1:-1]} ({ascii(self.op_type[:40])[1:-1]})"

    @property
    def front_end(self) -> bool:
        return self.proto.name.startswith(("/front/", "/filter/"))

    @cached_property
    def layer_name(self) -> str:
        """The name of the model's layer that contains this node, as an identifier."""
        *scopes, part = self.proto.name.split("/")
        kept = [scope for scope in scopes if scope and not _EXPORTER_SCOPE.fullmatch(scope)]
        words = re.findall("[a-z0-9]+", "_".join(kept or [part]).lower())
        name = "_".join(words)[-48:].strip("_")
        return name if name[:1].isalpha() else f"{self.op_type.lower()}{name}"

    def make_error(self, cause: str, fix: str) -> UnsupportedOpError:
        return UnsupportedOpError(f"Node {self} {cause}. {fix}.")

    @property
    def is_rounding(self) -> bool:
        return self.op_type in QUANTIZERS | ROUNDERS | {"Cast"}

    @cached_property
    def columnwise_op(self) -> OnnxOp:
        """The same operation for [trials, channels]."""
        proto = onnx.NodeProto()
        proto.CopyFrom(self.proto)
        for attribute in proto.attribute:
            if attribute.name == "axis":
                attribute.i = 1
        return OnnxOp(proto, self.opset)

    def run_kernel(self, operands: Sequence[NDArray | None]) -> list[NDArray]:
        """By qonnx's own operation, or by ONNX Runtime on this node alone, as qonnx does."""
        given = {f"x{k}": np.asarray(x) for k, x in enumerate(operands) if x is not None}
        alone = self._isolated_proto
        if self.proto.domain:
            with np.errstate(all="ignore"), use_one_onnxruntime_thread():
                getCustomOp(alone, self.opset).execute_node(given, None)
            return [np.asarray(given["y0"])]
        types = tuple(x.dtype for x in given.values())
        if types not in self._sessions:
            self._sessions[types] = create_session(
                alone, self.opset, dict(zip(given, types, strict=True))
            )
        return self._sessions[types].run(None, given)

    @cached_property
    def _isolated_proto(self) -> onnx.NodeProto:
        """A copy with operands named by position, so a repeated tensor can take two values."""
        alone = onnx.NodeProto()
        alone.CopyFrom(self.proto)
        alone.input[:] = [name and f"x{k}" for k, name in enumerate(self.inputs)]
        alone.output[:] = [name and f"y{k}" for k, name in enumerate(self.proto.output)]
        return alone
