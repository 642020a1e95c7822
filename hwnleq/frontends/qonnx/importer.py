"""Import of a QONNX model into the integer graph. A model that cannot be exact is rejected."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from hwnleq.errors import InputError
from hwnleq.frontends.qonnx import onnx_file
from hwnleq.frontends.qonnx.builder import is_integer, refine_step, split_offset
from hwnleq.frontends.qonnx.coefficients import read_loadable_constants
from hwnleq.frontends.qonnx.model import ImportedModel, OutputScaling
from hwnleq.frontends.qonnx.onnx_node import RESHAPES, WEIGHTED, OnnxOp
from hwnleq.frontends.qonnx.quantizer import MAX_QUANTIZER_BITS
from hwnleq.frontends.qonnx.scale_arithmetic import is_power_of_two
from hwnleq.frontends.qonnx.shape_inference import ShapeAnalysis, wrap_node_errors
from hwnleq.frontends.qonnx.translate import Translation
from hwnleq.frontends.qonnx.values import Affine, FloatMap, HostValue
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Format, Input, Node, Select
from hwnleq.ir.simplify import simplify_graph
from hwnleq.signals.signature import METADATA_KEY, EqualizerSignature


def read_model(
    path: Path, input_format: str = "fixed<16,6>", *, loadable: bool = False
) -> ImportedModel:
    """`input_format` is the format of an input that has no quantizer.

    Without `loadable`, coefficients that the file declares are constants like any other.
    """
    proto, word = onnx_file.load_onnx(path), _parse_format(input_format)
    signature = _read_signature(path, proto)
    try:
        analysis = ShapeAnalysis(proto, word)
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise onnx_file.make_file_error(
            path, f"its tensors or its opset cannot be read ({error})"
        ) from error
    streaming = signature is not None
    _require_outputs(path, analysis, streaming)
    translation = Translation(
        analysis, signature, read_loadable_constants(proto, analysis) if loadable else {}
    )
    tensors, hardware, host_after = _partition_graph(translation)
    names = ["outputs"] if len(tensors) == 1 else [f"outputs_{k}" for k in range(len(tensors))]
    if signature:
        _require_equalizer(path, signature, translation, host_after)
        names = tensors
    outputs, scalings = {}, {}
    for name, tensor in zip(names, tensors, strict=True):
        outputs[name], scalings[name] = _build_output(translation, tensor)
    name = signature.model_name if signature else path.stem
    graph = simplify_graph(Graph(outputs, name, signature))
    _require_hardware(path, graph, translation, host_after)
    model = ImportedModel(
        graph,
        _list_notes(analysis, host_after),
        _list_host_operations(analysis, scalings, host_after),
        scalings,
        hardware,
        host_after,
        translation,
        proto,
    )
    for op in [*analysis.host_ops, *host_after]:
        with wrap_node_errors(op):
            op.run_kernel([analysis.get_sample(name) if name else None for name in op.inputs])
    return model


def _parse_format(text: str) -> Format:
    found = re.fullmatch(r"(?:ap_)?(u?)fixed< *(\d{1,3}) *, *(-?\d{1,2}) *>", text)
    if not found or not 2 <= int(found[2]) <= MAX_QUANTIZER_BITS:
        raise InputError(
            f"{text!r} is not an input format. Write fixed<W,I> or ufixed<W,I>, with 2 to "
            f"{MAX_QUANTIZER_BITS} bits W, of which I are integer bits."
        )
    return Format(int(found[2]), not found[1], int(found[2]) - int(found[3]))


def _read_signature(path: Path, proto: onnx.ModelProto) -> EqualizerSignature | None:
    text = {entry.key: entry.value for entry in proto.metadata_props}.get(METADATA_KEY)
    output_names = [output.name for output in proto.graph.output]
    try:
        return None if text is None else EqualizerSignature.from_metadata(text, output_names)
    except ValueError as error:
        raise InputError(
            f"The hwnleq metadata or the output names of {path} are invalid, or from a later "
            "release. Upgrade hwnleq, or export the model again."
        ) from error


def _require_outputs(path: Path, analysis: ShapeAnalysis, streaming: bool) -> None:
    if missing := [name for name in analysis.outputs if name not in analysis.tensors]:
        raise onnx_file.make_file_error(path, f"no node produces the output {missing[0]!r}")
    if not analysis.ports:
        layers = [op for op in analysis.host_ops if op.op_type in WEIGHTED] or analysis.host_ops
        cause = (
            f"node {layers[0]} and all others work on floats" if layers else "it computes nothing"
        )
        raise InputError(
            f"{path} is a float model: {cause}, with no quantizer. Quantize it, for instance "
            "with Brevitas or QKeras, and export it as QONNX."
        )
    quantized = {
        name for op in [*analysis.ports, *analysis.quantized_ops] for name in op.proto.output
    }
    for name in analysis.outputs:
        shape = analysis.tensors[name].shape
        if not math.prod(shape) or (
            analysis.row_count > 1 and not streaming and math.prod(shape[:1]) % analysis.row_count
        ):
            raise InputError(
                f"Output {name!r} of {path} has shape {list(shape)}, so not a row for each input "
                f"of its batch of {analysis.row_count}. Export the model with a batch of 1."
            )
    if unquantized := [name for name in analysis.outputs if name not in quantized]:
        raise InputError(
            f"Output {unquantized[0]!r} of {path} has no quantizer before it. Quantize that path, "
            "or export the model without it."
        )


def _partition_graph(translation: Translation) -> tuple[list[str], list[OnnxOp], list[OnnxOp]]:
    """The hardware's output tensors, the operations before them, and those after."""
    analysis = translation.analysis

    def is_float(name: str) -> bool:
        value = translation.values[name]
        return not (isinstance(value, Affine | FloatMap) and is_integer(value))

    def find_producers(names: list[str], expected: Callable[[str], bool]) -> list[OnnxOp]:
        needed, ops = set(names), []
        for op in reversed(analysis.quantized_ops):
            if any(name in needed and expected(name) for name in op.proto.output):
                ops.append(op)
                needed.update(op.inputs)
        return ops[::-1]

    host = find_producers(analysis.outputs, is_float)
    read = dict.fromkeys([*analysis.outputs, *(name for op in host for name in op.inputs)])
    produced = {"", *analysis.constants, *(name for op in host for name in op.proto.output)}
    tensors = [name for name in read if name not in produced]
    return tensors, find_producers(tensors, bool), host


def _build_output(translation: Translation, tensor: str) -> tuple[Node, OutputScaling]:
    builder, value = translation.builder, translation.values[tensor]
    assert isinstance(value, Affine | FloatMap)
    analysis = translation.analysis
    builder.op = next(
        s for s in [*analysis.ports, *analysis.quantized_ops] if tensor in s.proto.output
    )
    signal = builder.to_affine(value)
    step = refine_step(signal)
    if is_power_of_two(step):
        step = np.full(step.shape, step.min())
    whole, rest = split_offset(signal, step)
    return builder.build_node(whole, step), OutputScaling(tensor, step.ravel(), rest.ravel())


def _require_equalizer(
    path: Path, signature: EqualizerSignature, translation: Translation, host_after: list[OnnxOp]
) -> None:
    analysis = translation.analysis
    for op in [*(op for op in analysis.host_ops if op not in analysis.ports), *host_after]:
        raise op.make_error(
            "operates on floats, but an equalizer runs entirely in hardware",
            "Keep every operation between the input's quantizer and a last one",
        )
    rows = analysis.tensors[analysis.outputs[0]].shape[:1]
    expected_shapes = {str(port.role): (*rows, port.size) for port in signature.output_ports}
    expected_shapes[analysis.input] = analysis.row_count, signature.signal.input_size
    for name, expected in expected_shapes.items():
        if (actual := analysis.tensors[name].shape) != expected:
            raise InputError(
                f"Tensor {name!r} of {path}: its hwnleq metadata implies shape {expected}, got "
                f"{actual}. Export the equalizer again."
            )
    if signature.delay_symbols >= analysis.row_count:
        raise InputError(
            f"The hwnleq metadata of {path}: expected delay_symbols below the block length "
            f"{analysis.row_count}, got {signature.delay_symbols}. Export the equalizer again."
        )


def _require_hardware(
    path: Path, graph: Graph, translation: Translation, host_after: list[OnnxOp]
) -> None:
    if all(node.is_constant.all() for node in graph.outputs.values()):
        raise InputError(
            f"{path} gives the same outputs for every input, so there is no hardware to build. "
            "Check its weights and the ranges of its quantizers."
        )
    if not all(isinstance(node, Input | Select) for node in graph.nodes):
        return
    for op in host_after:
        if isinstance(value := translation.values[op.output], HostValue):
            raise value.error
    raise InputError(
        f"{path} computes nothing on integers after its quantizer {translation.analysis.ports[0]}, "
        "so there is no hardware to build. Quantize the layers of the model too."
    )


def _list_notes(analysis: ShapeAnalysis, host_after: list[OnnxOp]) -> list[str]:
    notes = [
        f"Tensor {name[:200]!a} has no quantizer, so it enters as {analysis.input_word}, rounded "
        "to nearest even and saturated. The setting qonnx.input_format changes that."
        for name in analysis.added_quantizers
    ]
    return notes + [
        f"Layer {op} is not quantized: it runs on the host and is in no resource figure."
        for op in [*analysis.host_ops, *host_after]
        if op.op_type in WEIGHTED
    ]


def _list_host_operations(
    analysis: ShapeAnalysis, scalings: dict[str, OutputScaling], after: list[OnnxOp]
) -> list[str]:
    before = [op for op in analysis.host_ops if op not in analysis.ports]
    listed = [f"before: {op}" for op in before if op.op_type not in RESHAPES]
    for name, scaling in scalings.items():
        if not is_power_of_two(scaling.step):
            listed.append(f"after: the float scale of {name}")
        if scaling.offset.any():
            listed.append(f"after: the float bias of {name}")
    return listed + [f"after: {op}" for op in after if op.op_type not in RESHAPES]
