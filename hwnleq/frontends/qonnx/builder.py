"""Construction of IR nodes from Affine values, with sharing and size limits."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnleq.frontends.qonnx.onnx_node import OnnxOp, UnsupportedOpError
from hwnleq.frontends.qonnx.scale_arithmetic import (
    Reals,
    find_common_step,
    find_unique_rows,
    get_frac_bits,
    is_nearly_whole,
    is_short,
    is_whole,
)
from hwnleq.frontends.qonnx.values import NO_WIRE, Affine, FloatMap
from hwnleq.ir import ops
from hwnleq.ir.loadable import Coefficients
from hwnleq.ir.ops import Ints, Node

MAX_NODE_ELEMENTS = 2**21
MAX_GRAPH_ELEMENTS = 2**25
ADD_QUANTIZER = "Put a quantizer after it, or use power-of-two scales"


class Builder:
    op: OnnxOp  # the ONNX node being translated, which names the IR nodes
    shape: tuple[int, ...]  # of one row of its result

    def __init__(self) -> None:
        self._starts: dict[Node, int] = {}  # the first wire of each node
        self._nodes: dict[int, Node] = {}
        self._wires = 0
        self._elements = 0
        # float32 rounding defines these quantizers' thresholds, and these operands' scales.
        self.threshold_ops: set[OnnxOp] = set()
        self.summands: dict[OnnxOp, list[Affine]] = {}
        # These read a biased operand as integers, so a bias within float32 rounding of the
        # operand's fine step is taken as that multiple of it.
        self.fine_step_readers: set[OnnxOp] = set()
        self.parameters: dict[Coefficients, Node] = {}
        self._selects: dict[tuple[bytes, bytes], Node] = {}
        self._sums: dict[tuple[tuple[Node, ...], bytes, bytes], Node] = {}

    def check_size(self, elements: int) -> None:
        """Reject a node of `elements` values before allocating it."""
        if elements > MAX_NODE_ELEMENTS or self._elements + elements > MAX_GRAPH_ELEMENTS:
            raise self.op.make_error(
                f"makes the design exceed {MAX_NODE_ELEMENTS:,} values in one layer or "
                f"{MAX_GRAPH_ELEMENTS:,} in all, for one input",
                "Use a smaller model or input",
            )

    def add_size(self, elements: int) -> None:
        self.check_size(elements)
        self._elements += elements

    def add_node(self, node_class: type[Node], role: str, *inputs: Node, **fields: Any) -> Node:
        layer = self.op.layer_name
        name = layer if role in layer.split("_") and "_" in layer else f"{layer}_{role}"
        defaults: dict[str, Any] = {"name": name.rstrip("_"), "front_end": self.op.front_end}
        try:
            node = node_class(inputs=inputs, **defaults | fields)
        except ops.TooWideError as error:
            raise self.make_width_error() from error
        self.add_size(node.size)
        return node

    def make_width_error(self) -> UnsupportedOpError:
        return self.op.make_error(
            f"needs integers of more than {ops.MAX_BITS} bits to be exact",
            "Quantize its operands to fewer bits, with one scale or with power-of-two scales",
        )

    def to_integers(self, values: ArrayLike) -> Ints:
        if not np.abs(values).max(initial=0) < 2**ops.MAX_BITS:
            raise self.make_width_error()
        return np.rint(values).astype(np.int64)

    def read_node(self, node: Node, index: Ints) -> Affine:
        """The elements of `node` at `index`, in the shape of `index`."""
        if node not in self._starts:
            self._starts[node], self._nodes[self._wires] = self._wires, node
            self._wires += node.size
        return Affine.from_wires(self._starts[node] + np.asarray(index))

    def build_unique(self, whole: Affine, step: ArrayLike = 1) -> tuple[Node, Ints]:
        """A node with the distinct elements of integer-valued `whole`, and each one's index."""
        count = len(whole.gains)
        terms = np.stack([whole.wires, whole.delays, whole.gains], 1).reshape(3 * count, -1)
        unique, inverse = find_unique_rows(*terms, whole.offset.ravel())
        # The source's order avoids a Select before the node, the signal's order one after it.
        if len(unique) == len(inverse) and not self._find_whole_node(whole.wires.ravel()[unique]):
            unique = inverse = np.arange(len(inverse))
        part = whole.take_flat(unique)
        inverse = inverse.reshape(whole.shape)
        if _is_wiring(part):
            return self._build_select(part.wires[0], part.delays[0], step), inverse
        used = [k for k in range(count) if part.gains[k].any()] or [0]
        used.sort(key=lambda k: (part.gains[k] == 1).all())  # the interpreter scales the first term
        sources = tuple(self._build_select(part.wires[k], part.delays[k]) for k in used)
        gains, offset = self.to_integers(part.gains[used]), self.to_integers(part.offset)
        if (key := (sources, gains.tobytes(), offset.tobytes())) not in self._sums:
            self._sums[key] = self.add_node(
                ops.Add, "sum", *sources, gains=gains, offset=offset, frac_bits=get_frac_bits(step)
            )
        return self._sums[key], inverse

    def build_sum(self, whole: Affine, step: ArrayLike) -> Affine:
        """An integer-valued signal as plain wires from the node that computes it."""
        node, index = self.build_unique(whole, step)
        return self.read_node(node, index)

    def build_node(self, whole: Affine, step: ArrayLike | None = None) -> Node:
        """A node with the elements of a integer-valued signal, in its order."""
        self.check_size(whole.offset.size)
        whole = whole if _is_wiring(whole) else self.build_sum(whole, 1 if step is None else step)
        return self._build_select(whole.wires.ravel(), whole.delays.ravel(), step)

    def merge_terms(self, signal: Affine) -> Affine:
        """`signal` as a single term, so that its sum is built once for all consumers."""
        return signal if len(signal.gains) == 1 else self.merge_on_step(signal, signal.step)

    def merge_on_step(self, signal: Affine, step: Reals) -> Affine:
        """`signal` as one wire times `step`, plus any offset that is not a multiple of `step`."""
        whole, rest = split_offset(signal, step)
        return (whole if _is_wiring(whole) else self.build_sum(whole, step)).scale_by(step, rest)

    def to_affine(self, value: Affine | FloatMap) -> Affine:
        """The value for an operation that needs integers."""
        if isinstance(value, Affine):
            return value
        if value.linear is None:
            assert value.error
            raise value.error
        if not value.is_clipped:
            return value.linear
        if not is_integer(replace(value, base=value.linear)):
            if not is_on_grid(value.linear):
                raise self.op.make_error(
                    "reads a value that has a float bias and is then clipped, as by Relu, so it "
                    "lies on no integer grid",
                    "Put a quantizer after the activation, or quantize the bias",
                )
            raise value.error or self.op.make_error(
                "reads a value that is not on an integer grid", ADD_QUANTIZER
            )
        step = get_clip_step(value)
        self.fine_step_readers.add(self.op)
        whole, limits = split_offset(value.linear, step)[0], np.divide(value.limits, step.flat[0])
        return self.requantize(whole, 0, "floor", limits, step).scale_by(step)

    def requantize(
        self, whole: Affine, shift: int, rounding: str, limits: Iterable[float], step: ArrayLike
    ) -> Affine:
        """clip(round(whole / 2**shift), *limits), in units of `step`. A limit may be infinite."""
        (source, index), (low, high) = self.build_unique(whole, np.divide(step, 2**shift)), limits
        minimum, maximum = int(source.bounds[0].min()), int(source.bounds[1].max())
        if shift == 0 and low <= minimum and maximum <= high:
            return self.read_node(source, index)
        word = ops.Format.from_range(minimum >> shift, (maximum >> shift) + bool(shift))
        low = min(word.low, high) if low < -(2**ops.MAX_BITS) else low
        high = max(word.high, low) if high > 2**ops.MAX_BITS else high
        fields = {"shift": shift, "rounding": rounding, "low": round(low), "high": round(high)}
        node = self.add_node(
            ops.Requantize, "quant", source, frac_bits=get_frac_bits(step), **fields
        )
        return self.read_node(node, index)

    def _find_whole_node(self, wires: Ints) -> Node | None:
        node = self._nodes.get(wires[0])
        return node if node and np.array_equal(wires, wires[0] + np.arange(node.size)) else None

    def _build_select(self, wires: Ints, delays: Ints, step: ArrayLike | None = None) -> Node:
        if not delays.any() and (node := self._find_whole_node(wires)):
            return node
        key = wires.tobytes(), delays.tobytes()
        if key not in self._selects:
            starts = np.array([NO_WIRE, *self._nodes])
            owners = starts[np.searchsorted(starts, wires, side="right") - 1]
            index = np.full(len(wires), -1)
            sources: list[Node] = []
            for owner in np.unique(owners[wires != NO_WIRE]):
                node, part = self._nodes[owner], owners == owner
                before = sum(source.size for source in sources)
                index[part] = before + delays[part] * node.size + wires[part] - owner
                sources.append(self._build_window(node, int(delays[part].max()) + 1))
            sources = sources or [self._nodes[0]]
            frac_bits = sources[0].frac_bits if step is None else get_frac_bits(step)
            self._selects[key] = self.add_node(
                ops.Select, "in", *sources, index=index, frac_bits=frac_bits
            )
        return self._selects[key]

    def _build_window(self, source: Node, taps: int) -> Node:
        if taps == 1:
            return source
        self.check_size(taps * source.size)
        name = f"{source.name.removesuffix('_quant')}_window"
        return self.add_node(
            ops.Window, "", source, name=name, taps=taps, frac_bits=source.frac_bits
        )


def split_offset(signal: Affine, step: Reals) -> tuple[Affine, Reals]:
    """signal = whole x step + rest. The rest is zero where the offset lies on the step."""
    whole = signal.divide_by(step)
    offset, on_step = whole.offset, whole.offset % 1 == 0
    if not is_short(step):
        # An offset on the signal's own step has that value on every finer step too.
        counts = signal.offset / signal.step
        offset = np.where(is_nearly_whole(counts), np.rint(counts) * (signal.step / step), offset)
        on_step = is_nearly_whole(offset)
    offset = np.where(on_step, np.rint(offset), 0)
    rest = np.where(on_step, 0, signal.offset)
    return replace(whole, gains=np.rint(whole.gains), offset=offset), rest


def refine_step(signal: Affine) -> Reals:
    """The signal's step, refined by up to 12 bits if that makes its offset a multiple of it."""
    for extra_bits in range(13):
        step = signal.step / 2**extra_bits
        if not split_offset(signal, step)[1].any():
            return step
    return signal.step


def is_on_grid(signal: Affine) -> bool:
    """Whether its offset is a fixed-point number, and not a float bias."""
    return not split_offset(signal, refine_step(signal))[1].any()


def is_integer(value: Affine | FloatMap) -> bool:
    """Whether `value` is a fixed-point number, which is hardware even without a quantizer."""
    if isinstance(value, Affine):
        return is_short(value.gains / value.step)
    if value.linear is None or not np.array_equal(value.linear.gains, value.base.gains):
        return False
    step = get_clip_step(value)
    return (
        is_short(value.linear.gains / step)
        and is_whole(np.divide(value.limits, step.flat[0]))
        and not split_offset(value.linear, step)[1].any()
    )


def get_clip_step(func: FloatMap) -> Reals:
    """One node has one pair of limits, so limits other than zero need one step throughout."""
    assert func.linear
    step = refine_step(func.linear)
    limits = [limit for limit in func.limits if 0 < abs(limit) < np.inf]
    return np.full(step.shape, find_common_step([*step.flat, *limits])) if limits else step


def _is_wiring(signal: Affine) -> bool:
    is_plain = (signal.gains == 1) | (signal.wires == NO_WIRE)
    return len(signal.gains) == 1 and bool(is_plain.all()) and not signal.offset.any()
