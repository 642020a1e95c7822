"""The translation of tensors that the model's metadata declares loadable."""

from dataclasses import replace

import numpy as np
import onnx

from hwnleq.errors import InputError
from hwnleq.frontends.qonnx.builder import Builder, is_integer, refine_step, split_offset
from hwnleq.frontends.qonnx.constant_folding import fold_constants
from hwnleq.frontends.qonnx.onnx_node import DATA_MOVEMENT, OnnxOp, UnsupportedOpError
from hwnleq.frontends.qonnx.quantizer import parse_quantizer
from hwnleq.frontends.qonnx.scale_arithmetic import Reals, find_common_step, get_frac_bits
from hwnleq.frontends.qonnx.shape_inference import ShapeAnalysis
from hwnleq.frontends.qonnx.values import Affine, Constant, Operand
from hwnleq.ir.loadable import Coefficients, LoadableMatrix, Parameter, expand_layout
from hwnleq.ir.ops import Format
from hwnleq.signals.coefficient_declaration import (
    DECLARATIONS,
    DECLARATIONS_KEY,
    CoefficientDeclaration,
)

ELEMENTWISE_READERS = {"Add", "Sub", "Mul", "Max", "Min"}


def read_loadable_constants(proto: onnx.ModelProto, analysis: ShapeAnalysis) -> dict[str, Constant]:
    """The declared tensors, and those that constant operations derive from them, by name."""
    text = {entry.key: entry.value for entry in proto.metadata_props}.get(DECLARATIONS_KEY)
    if text is None:
        raise InputError(
            "The QONNX model declares no loadable coefficients: only a model that hwnleq exported "
            "with hardware.loadable = true does. Set hardware.loadable = false."
        )
    quantizers = {op.output: op for op in analysis.constant_ops if "Quant" in op.op_type}
    try:
        declarations = DECLARATIONS.validate_json(text)
        if len({each.name for each in declarations}) < len(declarations):
            raise ValueError("two tensors have the same name")
        loadable: dict[str, Constant] = {}
        for each in declarations:
            constant = _read_declaration(each, quantizers[each.tensors[0]], analysis)
            loadable |= dict.fromkeys(each.tensors, constant)
    except (ValueError, LookupError) as error:
        raise InputError(
            f"The metadata {DECLARATIONS_KEY} does not match the QONNX model "
            f"({' '.join(str(error).split())[:200]}). Export the model again."
        ) from error
    for op in analysis.constant_ops:
        sources = [loadable[name] for name in op.inputs if name in loadable]
        if not sources or op.op_type in ("Shape", "Size"):
            continue
        is_scaling = op.op_type in ("Neg", "Mul", "Div") or op.op_type in DATA_MOVEMENT
        operands = [loadable.get(name, analysis.constants.get(name)) for name in op.inputs]
        results = fold_constants(op, operands) if is_scaling and len(sources) == 1 else []
        if not results or op.op_type == "Concat" or results[0].step is None:
            raise _make_reader_error(op)
        for name, result in zip(op.proto.output, results, strict=True):
            loadable[name] = replace(result, coefficients=sources[0].coefficients)
    return loadable


def _read_declaration(
    declaration: CoefficientDeclaration, op: OnnxOp, analysis: ShapeAnalysis
) -> Constant:
    constant = analysis.constants[op.output]
    given = [analysis.get_constant(name) for name in op.inputs[1:]]
    quantizer = parse_quantizer(op, given, constant.values.ndim)
    step = quantizer.step.item()
    word = Format.from_range(quantizer.low, quantizer.high, get_frac_bits(step))
    codes = np.rint(constant.reals / step).astype(np.int64)
    layout = np.reshape(declaration.layout, codes.shape)
    values = np.zeros(len(declaration.reset_values) + 1, np.int64)
    values[np.abs(layout)] = np.sign(layout) * codes
    if not np.array_equal(expand_layout(layout, values[1:]), codes):
        raise ValueError(f"the values of {declaration.name} violate its layout")
    coefficients = Coefficients(
        declaration.name, word, values[1:], np.array(declaration.reset_values)
    )
    return Constant((layout * step).astype(np.float32), constant.step, coefficients)


def _make_reader_error(op: OnnxOp) -> UnsupportedOpError:
    return op.make_error(
        "reads trained values in a way that cannot be loadable",
        "Use them only as weights, or as one operand of a sum, product or maximum with a signal, "
        "or set hardware.loadable = false",
    )


def convert_to_signal(builder: Builder, operand: Operand) -> Operand:
    """A loadable constant as the wires of a Parameter node. Any other operand is unchanged."""
    if not isinstance(operand, Constant) or (coefficients := operand.coefficients) is None:
        return operand
    if builder.op.op_type not in {*ELEMENTWISE_READERS, "Gemm"}:
        raise _make_reader_error(builder.op)
    if coefficients not in builder.parameters:
        fields = {"name": coefficients.name, "frac_bits": coefficients.word.frac_bits}
        node = builder.add_node(Parameter, "", coefficients=coefficients, **fields)
        builder.parameters[coefficients] = node
    assert operand.step is not None
    layout = np.atleast_1d(np.rint(operand.reals / operand.step)).astype(np.int64)
    wires = builder.read_node(builder.parameters[coefficients], np.abs(layout) - 1)
    return wires.scale_by(np.sign(layout) * operand.step)


def build_loadable_matrix(
    builder: Builder, signal: Affine, weights: Reals, steps: Reals, coefficients: Coefficients
) -> Affine:
    """signal @ weights. Gains and offsets stay with the operand, since the weights can change."""
    unit = find_common_step(refine_step(signal)) or 1
    whole, rest = split_offset(signal, np.full(signal.shape, unit))
    if rest.any() or not is_integer(signal) or np.ptp(steps):
        raise _make_reader_error(builder.op)
    scale = unit * steps.flat[0]
    node = builder.add_node(
        LoadableMatrix,
        "",
        builder.build_node(whole, unit),
        weights=builder.to_integers(weights / steps),
        coefficients=coefficients,
        frac_bits=get_frac_bits(scale),
    )
    indices = np.arange(node.size).reshape(*signal.shape[:-1], weights.shape[1])
    return builder.read_node(node, indices).scale_by(scale)
