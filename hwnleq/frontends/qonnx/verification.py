"""Bit-exact comparison of the interpreter with qonnx and with Brevitas."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import onnxruntime
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx

from hwnleq.frontends.qonnx import float64_execution, host_execution
from hwnleq.frontends.qonnx.model import ImportedModel
from hwnleq.frontends.qonnx.onnx_node import CHANNELS_LAST_DOMAIN, QUANT_DOMAIN
from hwnleq.ir import interpreter
from hwnleq.ir.equivalence import Check, compare_outputs
from hwnleq.ir.ops import Ints
from hwnleq.threads import use_one_onnxruntime_thread

# qonnx's executor creates an ONNX Runtime session per node and call. Later calls run the same
# kernels with cached sessions, which is several hundred times faster for a batch of 1.
EXECUTOR_CALLS = 16
MAX_CHUNK_VALUES = 2**23  # reference outputs in memory at once

Tensors = Mapping[str, NDArray]


def check_qonnx(model: ImportedModel, inputs: ArrayLike) -> Check:
    """Compare the hardware's outputs with qonnx's tensors at the same points.

    An equalizer's first inputs only fill its windows, and are not counted. Inputs at which qonnx
    differs, and agrees once its sums are in float64, are counted apart from the mismatches.
    """
    rows, analysis = model.validate_inputs(inputs), model.analysis
    block_rows = min(
        model.translation.row_counts[scaling.tensor] for scaling in model.scalings.values()
    )
    memory = analysis.row_count - block_rows
    if len(rows) <= memory:
        return Check.from_counts(0, 0)
    codes = model.encode_inputs(rows)
    onnxruntime.set_default_logger_severity(3)  # qonnx runs some nodes in opsets that it warns of
    executable, rounded, mismatches, first_difference = _build_executable_model(model), 0, 0, ""
    # ONNX shapes are fixed, so inputs go in blocks, which overlap by an equalizer's memory.
    for call, (start, expected) in enumerate(_iterate_reference(model, codes, block_rows, memory)):
        block = host_execution.stack_rows(
            rows[start : start + analysis.row_count],
            analysis.tensors[analysis.input],
            analysis.row_count,
        )
        if call < EXECUTOR_CALLS:
            with use_one_onnxruntime_thread():
                tensors = execute_onnx(executable, {analysis.input: block[0]})
        else:
            tensors = host_execution.execute_ops(
                analysis, analysis.host_ops + model.hardware_ops, {analysis.input: block}
            )
        row_count = min(block_rows, len(rows) - memory - start)
        in_float32 = compare_outputs(expected, _get_codes(model, tensors, block_rows, row_count))
        if in_float32.mismatches:
            tensors = _execute_in_float64(model, block)
            in_float64 = compare_outputs(
                expected, _get_codes(model, tensors, block_rows, row_count), start
            )
            rounded += max(in_float32.mismatches - in_float64.mismatches, 0)
            mismatches += in_float64.mismatches
            first_difference = first_difference or in_float64.detail
    check = Check.from_counts(len(rows) - memory, mismatches, first_difference)
    if check.status != "pass" or not rounded:
        return check
    detail = (
        f"qonnx differs at {rounded:,} of these through its own float32 rounding: with its sums "
        "in float64 it equals the reference at all"
    )
    return replace(check, detail=detail, float32_differences=rounded)


def check_stored(model: ImportedModel, inputs: ArrayLike, outputs: Tensors) -> Check:
    """Compare with the float outputs that Brevitas gave for the last rows of `inputs`."""
    count = len(next(iter(outputs.values())))
    integers = interpreter.run_graph(model.graph, model.encode_inputs(inputs))
    expected = {name: values[len(values) - count :] for name, values in integers.items()}
    # Not rounded: a value between two steps must not pass.
    found = {
        name: (outputs[name].reshape(count, len(scaling.step)) - scaling.offset) / scaling.step
        for name, scaling in model.scalings.items()
        if name in outputs
    }
    return compare_outputs(expected, found)


def _iterate_reference(
    model: ImportedModel, codes: Ints, block_rows: int, memory: int
) -> Iterator[tuple[int, dict[str, Ints]]]:
    """Each block's first row and reference outputs, without holding those of all blocks."""
    output_size = sum(node.size for node in model.graph.outputs.values())
    chunk_rows = max(MAX_CHUNK_VALUES // (output_size * block_rows), 1) * block_rows
    for chunk_start in range(0, len(codes) - memory, chunk_rows):
        chunk = codes[chunk_start : chunk_start + memory + chunk_rows]
        outputs = interpreter.run_graph(model.graph, chunk)
        for row in range(memory, len(chunk), block_rows):
            block = {name: values[row : row + block_rows] for name, values in outputs.items()}
            yield chunk_start + row - memory, block


def _get_codes(model: ImportedModel, tensors: Tensors, block_rows: int, row_count: int) -> Tensors:
    return {
        name: scaling.to_codes(tensors[scaling.tensor])[-block_rows:][:row_count]
        for name, scaling in model.scalings.items()
    }


def _execute_in_float64(model: ImportedModel, block: NDArray) -> Tensors:
    analysis = model.analysis
    floats = host_execution.execute_ops(analysis, analysis.host_ops, {analysis.input: block})
    ports = {
        name: port.to_saturated_codes(floats[name][0]) * port.step + port.offset
        for name, port in model.translation.ports.items()
    }
    return float64_execution.execute_ops(model.translation, model.hardware_ops, ports)


def _build_executable_model(model: ImportedModel) -> ModelWrapper:
    """The file's nodes up to the hardware's outputs, with constants folded and shapes filled in."""
    analysis = model.analysis
    outputs = [scaling.tensor for scaling in model.scalings.values()]
    needed, nodes = set(outputs), []
    for node in reversed(analysis.nodes):
        if needed.intersection(node.output):
            needed.update(node.input, node.output)
            nodes.append(node)
    names = sorted(needed - {"", analysis.input, *outputs})
    constants = [name for name in names if name in analysis.constants]
    graph = helper.make_graph(
        nodes[::-1],
        "check",
        [analysis.tensors[analysis.input].to_value_info(analysis.input)],
        [analysis.tensors[name].to_value_info(name) for name in outputs],
        [numpy_helper.from_array(analysis.constants[name].values, name) for name in constants],
        value_info=[analysis.tensors[name].to_value_info(name) for name in names],
    )
    newest = max((op.opset for op in analysis.quantized_ops if op.proto.domain), default=1)
    opsets = {"": analysis.opset, QUANT_DOMAIN: newest, CHANNELS_LAST_DOMAIN: analysis.opset}
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    return ModelWrapper(helper.make_model(graph, opset_imports=imports))
