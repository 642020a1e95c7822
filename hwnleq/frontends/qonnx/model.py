"""An imported model: its integer graph, and the float operations that run on the host."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from hwnleq.errors import InputError
from hwnleq.files import replacing
from hwnleq.frontends.qonnx.host_execution import execute_ops, stack_rows
from hwnleq.frontends.qonnx.onnx_node import POINTWISE, OnnxOp
from hwnleq.frontends.qonnx.scale_arithmetic import Reals
from hwnleq.frontends.qonnx.shape_inference import ShapeAnalysis
from hwnleq.frontends.qonnx.translate import Translation
from hwnleq.ir import interpreter
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Format, Ints

HOST_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class OutputScaling:
    """Maps an output of the graph to its ONNX tensor: value = code x step + offset."""

    tensor: str
    step: Reals  # [elements]
    offset: Reals

    def to_codes(self, values: NDArray) -> Reals:
        """The nearest integers, [rows, elements], as floats so that NaN equals none."""
        return np.rint((values.reshape(-1, len(self.step)) - self.offset) / self.step)


@dataclass(frozen=True, eq=False)
class ImportedModel:
    graph: Graph
    notes: list[str]
    host_operations: list[str]
    scalings: dict[str, OutputScaling]  # by the name of the graph's output
    hardware_ops: list[OnnxOp]  # after the first quantizers
    host_after: list[OnnxOp]
    translation: Translation
    proto: onnx.ModelProto  # the file, with its external data

    @property
    def analysis(self) -> ShapeAnalysis:
        return self.translation.analysis

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input, without the batch or time axis."""
        return self._get_row_shape(self.analysis.input, self.analysis.row_count)

    def validate_inputs(self, inputs: ArrayLike) -> NDArray[np.float32]:
        """`inputs` as [N, *input_shape]. A row may be flat, or differ in axes of length 1."""
        rows, shape = np.asarray(inputs), self.input_shape
        if rows.dtype.kind not in "biuf":
            raise InputError(f"The inputs have dtype {rows.dtype}. Pass real numbers.")
        actual, expected = ([n for n in dims if n != 1] for dims in (rows.shape[1:], shape))
        if not rows.ndim or actual not in (expected, [math.prod(shape)]):
            raise InputError(
                f"The inputs have shape {rows.shape}, but one input of the model has shape "
                f"{shape}. Pass one input per row, as {('N', *shape)}.".replace("'", "")
            )
        with np.errstate(over="ignore"):
            rows = rows.astype(np.float32, copy=False).reshape(len(rows), *shape)
        if not (is_finite := np.isfinite(rows)).all():
            row = np.argwhere(~is_finite)[0, 0]
            raise InputError(f"Input {row} holds NaN or infinity. Remove or replace that row.")
        return rows

    def predict(self, inputs: ArrayLike) -> dict[str, NDArray]:
        """The model's float outputs, [N, ...]: `encode_inputs`, the graph and `decode_outputs`."""
        rows = self.validate_inputs(inputs)
        self._check_input_range(rows)
        results = self._allocate_outputs(self.analysis.outputs, len(rows))
        interpreter.stream_graph(
            self.graph,
            self.graph.outputs,
            len(rows),
            partial(self._encode_block, rows),
            partial(self._decode_block, results),
            self.analysis.row_count,
        )
        return results

    def encode_inputs(self, inputs: ArrayLike) -> Ints:
        """The codes at the hardware's input, [N, elements]. Values out of range saturate."""
        rows = self.validate_inputs(inputs)
        codes = np.empty((len(rows), self.graph.input.size), np.int64)
        for part in self._split_blocks(len(rows), self.analysis.input, self.analysis.row_count):
            codes[part] = self._encode_block(rows, part)
        return codes

    def decode_outputs(self, outputs: Mapping[str, Ints]) -> dict[str, NDArray]:
        """The model's float outputs from the graph's codes. For an equalizer, any subset."""
        name, codes = next(iter(outputs.items()))
        tensor = self.scalings[name].tensor
        names = outputs if self.graph.signature else self.analysis.outputs
        results = self._allocate_outputs(names, len(codes))
        for part in self._split_blocks(len(codes), tensor, self.translation.row_counts[tensor]):
            self._decode_block(results, part, {key: value[part] for key, value in outputs.items()})
        return results

    def _run_host_input(self, rows: NDArray) -> dict[str, NDArray]:
        """The stacked tensors before the first quantizers."""
        analysis = self.analysis
        stack = stack_rows(rows, analysis.tensors[analysis.input], analysis.row_count)
        ops = [op for op in analysis.host_ops if op not in analysis.ports]
        return execute_ops(analysis, ops, {analysis.input: stack})

    def _unstack_rows(self, stack: NDArray, row_count: int) -> NDArray:
        return stack.reshape(len(stack) * self.analysis.row_count, -1)[:row_count]

    @np.errstate(all="ignore")
    def _encode_block(self, rows: NDArray, part: slice) -> NDArray[np.floating]:
        analysis, columns = self.analysis, []
        stacks = self._run_host_input(rows[part])
        for op in analysis.ports:
            port = self.translation.ports[op.output]
            dtype = np.result_type(*(analysis.tensors[name].dtype for name in op.inputs))
            if port.rounding and dtype == np.float32:
                codes = port.quantize_float32(stacks[op.inputs[0]])
            else:
                codes = port.to_codes(execute_ops(analysis, [op], stacks)[op.output])
            # Clip in a type that represents the limits: float32 rounds those of a wide format.
            codes = self._unstack_rows(codes, len(rows[part])).astype(
                self.graph.input.dtype, copy=False
            )
            columns.append(codes.clip(port.low, port.high, out=codes))
        codes = np.hstack(columns) if len(columns) > 1 else columns[0]
        if len(stacks) > 1 and np.isnan(codes).any():
            raise InputError(
                "The operations before the first quantizer turn input "
                f"{part.start + np.argwhere(np.isnan(codes))[0, 0]} into NaN. Pass inputs for "
                "which they are defined."
            )
        return codes

    def _decode_block(
        self, results: Mapping[str, NDArray], part: slice, outputs: Mapping[str, NDArray]
    ) -> None:
        stacks = {}
        for name, codes in outputs.items():
            scaling = self.scalings[name]
            values = codes.astype(np.float64, "C")
            values *= scaling.step
            if scaling.offset.any():
                values += scaling.offset
            tensor = self.analysis.tensors[scaling.tensor]
            stacks[scaling.tensor] = stack_rows(values, tensor, self._output_rows)
        stacks = execute_ops(self.analysis, self.host_after, stacks)
        for name, result in results.items():
            result[part] = stacks[name].reshape(-1, *result.shape[1:])[: len(result[part])]

    def _check_input_range(self, rows: NDArray) -> None:
        """Reject inputs that saturate `qonnx.input_format`, which is not part of the model."""
        analysis, saturated_count, value_count, minimum, maximum = self.analysis, 0, 0, 0.0, 0.0
        word, scale = analysis.input_word, 2.0**analysis.input_word.frac_bits
        parts = self._split_blocks(len(rows), analysis.input, analysis.row_count)
        for name, part in itertools.product(analysis.added_quantizers, parts):
            values = self._unstack_rows(self._run_host_input(rows[part])[name], len(rows[part]))
            value_count += values.size
            low, high = float(values.min()), float(values.max())
            if not word.low <= low * scale <= high * scale <= word.high:
                codes = np.rint(values.astype(np.float64) * scale)
                saturated_count += int(np.sum((codes < word.low) | (codes > word.high)))
                finite = values[np.isfinite(values)]
                low, high = finite.min(initial=0), finite.max(initial=0)
            minimum, maximum = min(minimum, low), max(maximum, high)
        if saturated_count:
            lowest = min(math.floor(minimum), -word.signed)  # a signed format stays signed
            integer_word = Format.from_range(lowest, math.ceil(maximum))
            sufficient = Format(word.bits, integer_word.signed, word.bits - integer_word.bits)
            raise InputError(
                f"{saturated_count:,} of {value_count:,} input values saturate {word}, the format "
                f"of an input without a quantizer: they range from {minimum:.6g} to {maximum:.6g}."
                f" Run the model again with the setting 'qonnx.input_format={sufficient}'."
            )

    @property
    def _output_rows(self) -> int:
        return self.translation.row_counts[next(iter(self.scalings.values())).tensor]

    def _allocate_outputs(self, names: Iterable[str], count: int) -> dict[str, NDArray]:
        return {
            name: np.empty(
                (count, *self._get_row_shape(name, self._output_rows)),
                self.analysis.tensors[name].dtype,
            )
            for name in names
        }

    def _split_blocks(self, count: int, name: str, rows: int) -> list[slice]:
        size = max(HOST_BLOCK_VALUES // math.prod(self.analysis.tensors[name].shape), 1) * rows
        return [slice(start, start + size) for start in range(0, count, size)]

    def _get_row_shape(self, name: str, rows: int) -> tuple[int, ...]:
        shape = self.analysis.tensors[name].shape
        return (shape[0] // rows, *shape[1:]) if shape and shape[0] != rows else shape[1:]

    def make_random_inputs(self, count: int, seed: int = 0) -> NDArray[np.float32]:
        """From a small part of the first quantizer's range to beyond it; a third are positive."""
        random = np.random.default_rng(seed)
        ends = [
            np.abs(code * port.step + port.offset).max()
            for port in self.translation.ports.values()
            for code in (port.low, port.high)
        ]
        peaks = max(ends) * 2 ** random.uniform(-4, 1.5, (count, 1))
        if any(op.op_type in POINTWISE for op in self.analysis.host_ops):
            peaks[::4] *= 2 ** random.uniform(-6, 8, peaks[::4].shape)  # the host scales them
        values = peaks * random.uniform(-1, 1, (count, math.prod(self.input_shape)))
        values[::3] = np.abs(values[::3])
        return values.astype(np.float32).reshape(count, *self.input_shape)

    def save_onnx(self, path: Path) -> None:
        """The model as one file, with any external data inside it."""
        with replacing(path) as scratch:
            scratch.write_bytes(self.proto.SerializeToString())
