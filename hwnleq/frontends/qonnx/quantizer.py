"""The common parameters of the ONNX and QONNX quantizers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from qonnx.custom_op.general.intquant import resolve_rounding_mode

from hwnleq.frontends.qonnx.onnx_node import OnnxOp
from hwnleq.frontends.qonnx.scale_arithmetic import Reals

ROUNDINGS = ("ROUND", "HALF_EVEN", "FLOOR", "CEIL", "UP", "DOWN", "HALF_UP", "HALF_DOWN")
MAX_QUANTIZER_BITS = 32
ONE, ZERO = np.array(1.0), np.array(0.0)


@dataclass(frozen=True)
class QuantParams:
    """y = code x step + offset, where code = clip(round(x / scale + zero), low, high).

    Without `rounding` only the first half holds, and the codes come from executing the node.
    """

    step: Reals
    offset: Reals
    rounding: str | None = None
    scale: Reals = field(default_factory=ONE.copy)
    zero: Reals = field(default_factory=ZERO.copy)
    low: float = -np.inf
    high: float = np.inf

    def to_codes(self, outputs: NDArray) -> Reals:
        return np.rint((outputs - self.offset) / self.step)

    def to_saturated_codes(self, outputs: NDArray) -> Reals:
        """float32 rounds the upper limit of a wide word up to the next power of two."""
        return np.clip(self.to_codes(outputs), self.low, self.high)

    def quantize_float32(self, inputs: NDArray[np.float32]) -> NDArray:
        """The codes before clipping, by the node's own float32 operations. Needs `rounding`."""
        scaled = inputs / self.scale.astype(np.float32)
        if self.zero.any():
            scaled = scaled + self.zero.astype(np.float32)
        return resolve_rounding_mode(self.rounding)(scaled)


def parse_quantizer(op: OnnxOp, parameters: Sequence[NDArray | None], rank: int) -> QuantParams:
    """`parameters` are the node's operands after the first, which has `rank` axes."""
    given = [np.asarray(item, np.float64) for item in parameters if item is not None]
    match op.op_type:
        case "Floor" | "Ceil" | "Round":
            return QuantParams(ONE, ZERO, op.op_type.upper())
        case "Cast":
            return QuantParams(ONE, ZERO, "DOWN")
        case "Sign":
            return QuantParams(ONE, ZERO)
    scale, zero = given[0], given[1] if len(given) > 1 else ZERO
    if not (np.isfinite(zero).all() and np.isfinite(scale).all() and (scale > 0).all()):
        raise op.make_error(
            "has a scale that is not a positive number, or a zero point that is not finite",
            "Calibrate or train the model, then export it again",
        )
    match op.op_type:
        case "BipolarQuant":
            return QuantParams(2 * scale, -scale, low=0, high=1)
        case "Trunc":
            return QuantParams(given[3] if len(given) == 6 else scale, -zero * scale)
        case "QuantizeLinear" | "DequantizeLinear":
            return _parse_linear_quantizer(
                op, parameters, align_to_axis(op, scale, rank), align_to_axis(op, zero, rank)
            )
    bits, signed, narrow = given[2], op.attributes["signed"], op.attributes["narrow"]
    rounding = op.attributes.get("rounding_mode", "ROUND").upper()
    if bits.size != 1 or bits.item() not in range(1, MAX_QUANTIZER_BITS + 1):
        raise op.make_error(
            f"has a width of {bits.ravel()[:4].tolist()} bits",
            f"Give it one whole width from 1 to {MAX_QUANTIZER_BITS}",
        )
    if rounding not in ROUNDINGS:
        raise op.make_error(f"rounds by {rounding!r}", f"Use one of {', '.join(ROUNDINGS)}")
    if signed and bits == 1:
        return QuantParams(2 * scale, -(1 + zero) * scale, low=0, high=1)
    span = 2.0 ** bits.item()
    low, high = (bool(narrow) - span / 2, span / 2 - 1) if signed else (0, span - 1 - bool(narrow))
    return QuantParams(scale, -zero * scale, rounding, scale, zero, low, high)


def align_to_axis(op: OnnxOp, values: NDArray, rank: int) -> NDArray:
    """The per-channel parameters of ONNX's own nodes, shaped so that they broadcast."""
    axis = op.attributes.get("axis", 1)
    if values.size == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (rank - 1 - axis % rank))


def _parse_linear_quantizer(
    op: OnnxOp, parameters: Sequence[NDArray | None], scale: Reals, zero: Reals
) -> QuantParams:
    given = parameters[1] if len(parameters) > 1 else None
    word = np.dtype(np.uint8) if given is None else given.dtype
    if (
        op.attributes.get("block_size")
        or op.attributes.get("output_dtype")
        or word.kind not in "iu"
    ):
        raise op.make_error(
            "quantizes in blocks, or to a type that its zero point does not give as an integer",
            "Export the model as QONNX, with Quant nodes",
        )
    if op.op_type == "DequantizeLinear":
        return QuantParams(scale, -zero * scale)
    limits = np.iinfo(word)
    if zero.min() != zero.max():
        return QuantParams(ONE, ZERO, low=limits.min, high=limits.max)
    shift = zero.flat[0]  # ONNX adds the zero point after rounding, QONNX before
    return QuantParams(ONE, zero, "ROUND", scale, ZERO, limits.min - shift, limits.max - shift)
