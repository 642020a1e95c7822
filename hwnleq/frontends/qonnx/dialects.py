"""Normalization of exporters' variants of an operation to the form that qonnx executes."""

from collections.abc import Sequence

import onnx
from onnx import helper

from hwnleq.frontends.qonnx.onnx_node import (
    CHANNELS_LAST_DOMAIN,
    QUANT_DOMAIN,
    OnnxOp,
    UnsupportedOpError,
)

QUANT_DOMAINS = (QUANT_DOMAIN, "finn.custom_op.general", "onnx.brevitas")
CHANNELS_LAST_DOMAINS = (CHANNELS_LAST_DOMAIN, "finn.custom_op.channels_last")
QONNX_OPS = {"Quant", "IntQuant", "BipolarQuant", "Trunc"}
QONNX_ATTRIBUTES = {"signed", "narrow", "rounding_mode"}
CHANNELS_LAST_OPS = {"Conv", "MaxPool", "BatchNormalization"}


def normalize_op(op: OnnxOp) -> None:
    """qonnx imports a node's domain as a Python module, so unknown domains are rejected."""
    node = op.proto
    if node.domain in ("", "ai.onnx", *QUANT_DOMAINS) and op.op_type in QONNX_OPS:
        node.domain, op.opset = QUANT_DOMAIN, 2 if len(node.input) == 6 else 1
        if unknown := op.attributes.keys() - QONNX_ATTRIBUTES:
            raise op.make_error(f"has the unknown attribute {min(unknown)!r}", "Export it without")
        if len(node.output) != 1:
            raise op.make_error(f"has {len(node.output)} outputs, not one", "Export it again")
    elif node.domain in CHANNELS_LAST_DOMAINS and op.op_type in CHANNELS_LAST_OPS:
        node.domain = CHANNELS_LAST_DOMAIN
    elif node.domain in ("", "ai.onnx") and onnx.defs.has(op.op_type, op.opset):
        node.domain = ""
    else:
        raise op.make_error(
            f"of domain {node.domain!r} is not a known operation",
            "Export the model as QONNX: standard operations with Quant, BipolarQuant or Trunc",
        )
    while node.input and not node.input[-1]:
        node.input.pop()
    if op.op_type == "Dropout":
        del node.output[1:]
    if (
        op.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        or op.attributes.get("training_mode")
        or any(item.HasField("g") or item.HasField("sparse_tensor") for item in node.attribute)
    ):
        raise make_inference_error(op)


def make_inference_error(op: OnnxOp) -> UnsupportedOpError:
    return op.make_error(
        "is random, in training mode, sparse or holds a subgraph",
        "Export the model in evaluation mode and without loops or branches",
    )


def resolve_pads(op: OnnxOp, sizes: Sequence[int], kernel: Sequence[int]) -> list[int]:
    """The leading pads of each axis, then the trailing pads, from `pads` or `auto_pad`."""
    given, ones = op.attributes, [1] * len(sizes)
    auto_pad = given.get("auto_pad") or "NOTSET"
    if not auto_pad.startswith("SAME"):
        return (auto_pad == "NOTSET" and given.get("pads")) or [0] * 2 * len(sizes)
    strides, dilations = given.get("strides") or ones, given.get("dilations") or ones
    totals = [
        (cells - 1) * dilation - (size - 1) % stride
        for size, cells, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    ]
    if min(totals) < -1 or (max(dilations) > 1 and op.op_type != "Conv"):
        raise op.make_error(
            "has auto_pad with a dilation, or with a stride that skips the last values, where "
            "runtimes disagree",
            "Set its pads attribute explicitly",
        )
    before = [max(total + (auto_pad == "SAME_LOWER"), 0) // 2 for total in totals]
    return before + [max(total - part, 0) for total, part in zip(totals, before, strict=True)]


def set_explicit_pads(op: OnnxOp, image: Sequence[int], weights: Sequence[int]) -> None:
    """PyTorch exports a dilated Conv with auto_pad, which ONNX Runtime does not execute."""
    if max(op.attributes.get("dilations") or [1]) == 1:
        return
    axes = slice(1, -1) if op.proto.domain else slice(2, None)
    numbers = helper.make_attribute("pads", resolve_pads(op, image[axes], weights[axes]))
    kept = [item for item in op.proto.attribute if item.name not in ("auto_pad", "pads")]
    op.proto.ClearField("attribute")
    op.proto.attribute.extend([*kept, numbers])


def to_channels_first(op: OnnxOp, rank: int) -> list[OnnxOp]:
    """One of qonnx's channels-last nodes, as the standard one between transposes."""
    inner = onnx.NodeProto()
    inner.CopyFrom(op.proto)
    inner.domain, inner.output[0] = "", f"{op.output} channels first"

    def make_transpose(source: str, result: str, order: list[int]) -> onnx.NodeProto:
        return helper.make_node("Transpose", [source], [result], inner.name, perm=order)

    nodes = []
    for k, source in enumerate(inner.input[: 1 + (op.op_type == "Conv")]):
        inner.input[k] = f"{op.output} operand {k}"
        nodes.append(make_transpose(source, inner.input[k], [0, rank - 1, *range(1, rank - 1)]))
    nodes += [inner, make_transpose(inner.output[0], op.output, [0, *range(2, rank), 1])]
    return [OnnxOp(node, op.opset) for node in nodes]
