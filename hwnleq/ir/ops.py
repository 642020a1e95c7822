"""The operations of the integer graph.

A node yields one vector of integers per symbol. Its class defines those integers (`evaluate_block`)
and implements every analysis: range, liveness, multiplication count and memory. Only Requantize,
Threshold and ArgMax drop bits, and only Window holds state.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, SupportsInt, dataclass_transform

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hwnleq.errors import InputError

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Integers, [elements, symbols], in a float type that represents them exactly. Time is the
# contiguous axis, so that Select copies whole rows.
Block = NDArray[np.floating]
Bounds = tuple[Ints, Ints]

MAX_BITS = 52  # every sum is exact in float64
FLOAT32_EXACT = 2**24
MAX_LINEAR_SEARCH_STEPS = 15
MIN_BYTE_MATRIX_SIZE = 2**12  # below it, converting the operand costs more than it saves


class TooWideError(InputError):
    """A value needs more than MAX_BITS bits."""


@dataclass(frozen=True)
class Format:
    """A fixed-point format: integer x 2**-frac_bits, in two's complement if signed."""

    bits: int
    signed: bool
    frac_bits: int = 0

    @classmethod
    def from_range(cls, low: SupportsInt, high: SupportsInt, frac_bits: int = 0) -> Format:
        low, high = int(low), int(high)
        if low >= 0:
            return cls(max(high.bit_length(), 1), False, frac_bits)
        return cls(max((~low).bit_length(), max(high, 0).bit_length()) + 1, True, frac_bits)

    @property
    def low(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def high(self) -> int:
        return (1 << self.bits - self.signed) - 1

    def __str__(self) -> str:
        return f"{'' if self.signed else 'u'}fixed<{self.bits},{self.bits - self.frac_bits}>"


class NodeCount(NamedTuple):
    """The real multiplications of one node per symbol, over all channels."""

    dense: int = 0
    nonzero: int = 0
    powers_of_two: int = 0  # among the nonzero weights
    performed: int = 0  # nonzero, with a non-constant operand and a live result


@dataclass_transform(frozen_default=True, eq_default=False, kw_only_default=True)
class _Immutable:
    """Makes each subclass a frozen dataclass that is compared by identity."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False, kw_only=True)(cls)


class Node(_Immutable, ABC):
    """An operation. A subclass that omits an analysis cannot be instantiated."""

    name: str  # unique, and an identifier in C++ and Verilog
    inputs: tuple[Node, ...] = ()
    frac_bits: int = 0  # the position of the binary point; it changes no integer
    front_end: bool = False  # preprocessing, which the papers exclude from their counts
    in_place: ClassVar[bool] = False  # whether `evaluate_block` overwrites its first operand

    def __post_init__(self) -> None:
        if self.max_magnitude >= 2**MAX_BITS:
            raise TooWideError(
                f"Node {self.name} needs more than {MAX_BITS} bits. Quantize its inputs or "
                "weights to fewer bits."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name}, {self.size} x {self.format})"

    @abstractmethod
    def evaluate_block(self, *blocks: Block) -> Block:
        """The result for one block per input. The first starts with `get_memory` past symbols."""

    @abstractmethod
    def prove_bounds(self) -> Bounds:
        """The minimum and the maximum of each element, for any operands within their bounds."""

    @abstractmethod
    def find_live_inputs(self, live: Mask) -> list[Mask]:
        """For each input, the elements that the `live` elements of the result depend on."""

    @abstractmethod
    def count_multiplications(self, live: Mask) -> NodeCount:
        """The multiplications per symbol, if only the `live` elements of the result are used."""

    @abstractmethod
    def get_memory(self) -> int:
        """The number of past symbols of its operand that the result depends on."""

    @cached_property
    def bounds(self) -> Bounds:
        return self.prove_bounds()

    @cached_property
    def is_constant(self) -> Mask:
        return self.bounds[0] == self.bounds[1]

    @property
    def size(self) -> int:
        return len(self.bounds[0])

    @cached_property
    def format(self) -> Format:
        """The narrowest format that represents every element."""
        return Format.from_range(self.bounds[0].min(), self.bounds[1].max(), self.frac_bits)

    @cached_property
    def abs_bounds(self) -> NDArray[np.float64]:
        return np.abs(self.bounds).max(axis=0).astype(np.float64)

    @cached_property
    def max_magnitude(self) -> float:
        """A bound on the result and on every intermediate value, in any summation order."""
        return float(self.abs_bounds.max())

    @cached_property
    def dtype(self) -> type[np.floating]:
        """The fastest type in which this node's arithmetic is exact."""
        peak = max(self.max_magnitude, *(float(node.abs_bounds.max()) for node in self.inputs), 0)
        return np.float32 if peak <= FLOAT32_EXACT else np.float64


class Groupwise(Node):
    """A stateless operation whose element k depends on the k-th equal part of each input."""

    def find_live_inputs(self, live: Mask) -> list[Mask]:
        return [np.repeat(live, source.size // self.size) for source in self.inputs]

    def get_memory(self) -> int:
        return 0


class GroupwiseLogic(Groupwise):
    """A Groupwise operation without multipliers: comparisons, shifts and table lookups."""

    def count_multiplications(self, live: Mask) -> NodeCount:
        return NodeCount()


class Input(GroupwiseLogic):
    elements: int
    word: Format  # the port can carry every value of this format

    def prove_bounds(self) -> Bounds:
        return np.full(self.elements, self.word.low), np.full(self.elements, self.word.high)

    def evaluate_block(self, *blocks: Block) -> Block:
        return blocks[0]


class Window(Node):
    """y[t] = (x[t], x[t-1], ..., x[t-taps+1]) concatenated, with x = 0 for t < 0."""

    taps: int

    def prove_bounds(self) -> Bounds:
        low, high = self.inputs[0].bounds
        return (
            np.concatenate([low, np.tile(np.minimum(low, 0), self.taps - 1)]),
            np.concatenate([high, np.tile(np.maximum(high, 0), self.taps - 1)]),
        )

    def find_live_inputs(self, live: Mask) -> list[Mask]:
        return [np.logical_or.reduce(live.reshape(self.taps, -1))]

    def count_multiplications(self, live: Mask) -> NodeCount:
        return NodeCount()

    def get_memory(self) -> int:
        return self.taps - 1

    def evaluate_block(self, *blocks: Block) -> Block:
        """A read-only view of shape [taps, elements, symbols]."""
        block = blocks[0] if self.taps > 1 else blocks[0].copy()  # an operand may be overwritten
        return sliding_window_view(block, self.taps, axis=1).transpose(2, 0, 1)[::-1]


class Select(Node):
    """y = concatenate(inputs)[index], which needs no logic. An index of -1 gives zero."""

    index: Ints

    def prove_bounds(self) -> Bounds:
        low, high = np.hstack([*(node.bounds for node in self.inputs), [[0], [0]]])
        return low[self.index], high[self.index]

    def find_live_inputs(self, live: Mask) -> list[Mask]:
        ends = np.cumsum([source.size for source in self.inputs])
        return np.split(np.isin(np.arange(ends[-1]), self.index[live]), ends[:-1])

    def count_multiplications(self, live: Mask) -> NodeCount:
        return NodeCount()

    def get_memory(self) -> int:
        return 0

    @cached_property
    def _input_routes(self) -> list[tuple[Ints, tuple[Ints, ...] | slice]]:
        """For each input: the result elements that it supplies, and their rows in its block."""
        routes: list[tuple[Ints, tuple[Ints, ...] | slice]] = []
        start = 0
        for node in self.inputs:
            targets = np.flatnonzero((start <= self.index) & (self.index < start + node.size))
            rows, start = self.index[targets] - start, start + node.size
            if isinstance(node, Window):
                routes.append((targets, divmod(rows, node.inputs[0].size)))
            elif np.array_equal(np.sort(rows), np.arange(node.size)):  # avoids a copy
                routes.append((targets[np.argsort(rows)], slice(None)))
            else:
                routes.append((targets, (rows,)))
        return routes

    def evaluate_block(self, *blocks: Block) -> Block:
        targets, rows = self._input_routes[0]
        if len(targets) == self.size and isinstance(rows, tuple):
            return blocks[0][rows]
        selected = np.empty((self.size, blocks[0].shape[-1]), self.dtype)
        selected[self.index < 0] = 0
        for block, (targets, rows) in zip(blocks, self._input_routes, strict=True):
            selected[targets] = block[rows]
        return selected


class MatrixProduct(Node):
    """Each of `groups` consecutive parts of the input times one matrix.

    Groups share the weights: they are the channels of a link or the positions of a convolution.
    """

    weights: Ints  # [inputs of a group, outputs of a group]; zero where there is no product

    @property
    def groups(self) -> int:
        return self.inputs[0].size // len(self.weights)

    @property
    @abstractmethod
    def weight_format(self) -> Format: ...

    @property
    @abstractmethod
    def variable_inputs(self) -> Mask:
        """The input elements whose products are not constant."""

    @abstractmethod
    def fold_constants(self, live: Mask, group: int | None = None) -> tuple[Ints, Ints]:
        """Weights and a bias that give the same `live` results in `group`, or in all groups.

        The shapes are unchanged. Dead columns become zero, and so do the rows of constant inputs,
        whose products are added to the bias.
        """

    def find_live_inputs(self, live: Mask) -> list[Mask]:
        return [(live.reshape(self.groups, -1) @ (self.weights != 0).T).ravel()]

    def count_multiplications(self, live: Mask) -> NodeCount:
        is_variable = self.variable_inputs.reshape(self.groups, -1)
        is_nonzero = self.weights != 0
        use_counts = is_variable.astype(np.float64) @ is_nonzero * live.reshape(self.groups, -1)
        return NodeCount(
            dense=self.groups * self.weights.size,
            nonzero=self.groups * int(is_nonzero.sum()),
            powers_of_two=self.groups * int((_is_shift(self.weights) & is_nonzero).sum()),
            performed=int(use_counts.sum()),
        )

    def get_memory(self) -> int:
        return 0


class Matrix(MatrixProduct):
    """y = x @ weights + bias for each group, with constant weights."""

    bias: Ints  # [outputs of a group]

    def prove_bounds(self) -> Bounds:
        low, high = (bound.reshape(self.groups, -1) for bound in self.inputs[0].bounds)
        # In float64, which is fast, and exact up to MAX_BITS.
        positive, negative = np.maximum(self.weights, 0.0), np.minimum(self.weights, 0.0)
        return (
            (low @ positive + high @ negative + self.bias).astype(np.int64).ravel(),
            (high @ positive + low @ negative + self.bias).astype(np.int64).ravel(),
        )

    @cached_property
    def max_magnitude(self) -> float:
        peaks = self.inputs[0].abs_bounds.reshape(self.groups, -1)
        return float((peaks @ np.abs(self.weights) + np.abs(self.bias)).max())

    @cached_property
    def weight_format(self) -> Format:
        return Format.from_range(self.weights.min(initial=0), self.weights.max(initial=0))

    @property
    def variable_inputs(self) -> Mask:
        return ~self.inputs[0].is_constant

    def fold_constants(self, live: Mask, group: int | None = None) -> tuple[Ints, Ints]:
        groups = slice(None) if group is None else [group]
        low, high = (bound.reshape(self.groups, -1)[groups] for bound in self.inputs[0].bounds)
        is_constant = low.min(axis=0) == high.max(axis=0)
        is_live = live.reshape(self.groups, -1)[groups].any(axis=0)
        bias = self.bias + low[0, is_constant] @ self.weights[is_constant]
        return self.weights * is_live * ~is_constant[:, None], bias

    @cached_property
    def _kernel(self) -> tuple[Ints | slice, Ints | slice, NDArray, Block]:
        """The rows, columns, weights and bias to compute. Skipping few costs more than it saves."""
        weights, bias = self.fold_constants(np.ones(self.size, bool))
        rows, columns = (
            slice(None) if is_used.mean() > 0.75 else np.flatnonzero(is_used)
            for is_used in (weights.any(axis=1), weights.any(axis=0))
        )
        weights = weights[rows][:, columns].T
        is_byte_matrix = (
            self.inputs[0].format.bits <= 8
            and np.array_equal(weights, weights.astype(np.int8))
            and weights.size >= MIN_BYTE_MATRIX_SIZE
            and weights.shape[1] <= 2**15
        )
        weights = weights.astype(np.int8 if is_byte_matrix else self.dtype, "C")
        return rows, columns, weights, bias[:, None].astype(self.dtype)

    def evaluate_block(self, *blocks: Block) -> Block:
        rows, columns, weights, bias = self._kernel
        operand = blocks[0].reshape(self.groups, len(self.weights), -1)[:, rows]
        if weights.dtype == np.int8:
            from hwnleq.ir.kernels import multiply_bytes  # loads ONNX Runtime

            operand = operand.astype(np.int8 if self.inputs[0].format.signed else np.uint8)
            sums = multiply_bytes(weights, operand).astype(self.dtype)
        else:
            sums = weights @ operand
        if not isinstance(columns, slice):
            computed, sums = sums, np.zeros((self.groups, len(bias), sums.shape[2]), self.dtype)
            sums[:, columns] = computed
        if bias.any():
            sums += bias
        return sums.reshape(self.size, -1)


class Product(Groupwise):
    """y = a * b, element by element."""

    def prove_bounds(self) -> Bounds:
        left, right = self.inputs
        extremes = np.array([a * b for a in left.bounds for b in right.bounds])
        low = extremes.min(axis=0)
        return np.maximum(low, 0) if left is right else low, extremes.max(axis=0)

    @cached_property
    def max_magnitude(self) -> float:
        return float((self.inputs[0].abs_bounds * self.inputs[1].abs_bounds).max())

    def count_multiplications(self, live: Mask) -> NodeCount:
        return NodeCount(self.size, self.size, performed=int(live.sum()))

    def evaluate_block(self, *blocks: Block) -> Block:
        return blocks[0] * blocks[1]


class Add(Groupwise):
    """y = sum over k of gains[k] * inputs[k] + offset, element by element.

    Gains are mostly 0 or +-2**n: signs, and shifts that align binary points.
    """

    gains: Ints  # [inputs, elements]
    offset: Ints  # [elements]
    in_place = True

    def prove_bounds(self) -> Bounds:
        ends = np.array([node.bounds for node in self.inputs]) * self.gains[:, None]
        return (
            ends.min(axis=1).sum(axis=0) + self.offset,
            ends.max(axis=1).sum(axis=0) + self.offset,
        )

    @cached_property
    def max_magnitude(self) -> float:
        peaks = np.array([node.abs_bounds for node in self.inputs])
        return float(((peaks * np.abs(self.gains)).sum(axis=0) + np.abs(self.offset)).max())

    def find_live_inputs(self, live: Mask) -> list[Mask]:
        return list(live & (self.gains != 0))

    def count_multiplications(self, live: Mask) -> NodeCount:
        is_product = ~_is_shift(self.gains)
        count = int(is_product.sum())
        return NodeCount(count, count, performed=int(is_product[:, live].sum()))

    def evaluate_block(self, *blocks: Block) -> Block:
        total = blocks[0]
        total *= self.gains[0, :, None].astype(self.dtype)
        for block, gains in zip(blocks[1:], self.gains[1:], strict=True):
            total += block if (gains == 1).all() else block * gains[:, None].astype(self.dtype)
        if self.offset.any():
            total += self.offset[:, None].astype(self.dtype)
        return total


class Maximum(GroupwiseLogic):
    """The maximum of each `group` consecutive elements."""

    group: int

    def prove_bounds(self) -> Bounds:
        low, high = np.reshape(self.inputs[0].bounds, (2, -1, self.group)).max(axis=2)
        return low, high

    def evaluate_block(self, *blocks: Block) -> Block:
        return blocks[0].reshape(self.size, self.group, -1).max(axis=1)


class ArgMax(GroupwiseLogic):
    """The index of the maximum of each `group` consecutive elements; the lowest on a tie."""

    group: int

    def prove_bounds(self) -> Bounds:
        size = self.inputs[0].size // self.group
        return np.zeros(size, np.int64), np.full(size, self.group - 1)

    def evaluate_block(self, *blocks: Block) -> Block:
        """NumPy's argmax would transpose the block first."""
        groups = blocks[0].reshape(self.size, self.group, -1)
        from_end = np.arange(self.group, 0, -1, dtype=np.min_scalar_type(self.group))[:, None]
        is_maximum = groups == groups.max(axis=1, keepdims=True)
        return (self.group - (is_maximum * from_end).max(axis=1)).astype(self.dtype)


class Table(GroupwiseLogic):
    """y = values[x - first], one table for all elements. It covers the input's proven range."""

    values: Ints
    first: int

    def prove_bounds(self) -> Bounds:
        low, high = np.array(self.inputs[0].bounds) - self.first
        if low.min() < 0 or high.max() >= len(self.values):
            raise InputError(f"The index of table {self.name} can be out of range. Clip it.")
        reached = [self.values[start : end + 1] for start, end in zip(low, high, strict=True)]
        return np.array([v.min() for v in reached]), np.array([v.max() for v in reached])

    def evaluate_block(self, *blocks: Block) -> Block:
        return self.values.astype(self.dtype)[blocks[0].astype(np.intp) - self.first]


class Threshold(GroupwiseLogic):
    """y = base + the number of an element's thresholds with x >= threshold."""

    table: Ints  # [rows, steps], ascending along each row
    row_index: Ints  # [elements]; the positions of one channel share a row
    base: int = 0

    @cached_property
    def thresholds(self) -> Ints:
        """[elements, steps], for a back end that gives each element its own comparators."""
        return self.table[self.row_index]

    def prove_bounds(self) -> Bounds:
        counts = self._search_table(np.array(self.inputs[0].bounds).T, self.row_index)
        low, high = counts.T.astype(np.int64) + self.base
        return low, high

    def evaluate_block(self, *blocks: Block) -> Block:
        values = blocks[0]
        if self._estimator is None:
            return np.add(self._search_table(values, self.row_index), self.base, dtype=self.dtype)
        counts = self._estimate_counts(values, *self._estimator)
        index = counts.astype(np.intp)
        index += self.row_index[:, None] * self.table.shape[1]
        counts += values >= self._float_table.take(index, mode="wrap")  # "wrap" is the fastest
        return counts + self.base if self.base else counts

    @cached_property
    def _float_table(self) -> Block:
        is_exact = np.abs(self.table).max() <= FLOAT32_EXACT
        return self.table.astype(np.float32 if is_exact else np.float64, "C")

    def _search_table(self, values: NDArray, rows: Ints) -> NDArray[np.integer]:
        """The number of thresholds in `table[rows[k]]` that each of `values[k]` reaches."""
        table, step_count = self._float_table, self.table.shape[1]
        if step_count <= MAX_LINEAR_SEARCH_STEPS:
            reached = np.zeros(values.shape, np.uint8)
            for column in table.T:
                reached += values >= column[rows, None]
            return reached
        counts = np.zeros(values.shape, np.intp)
        for bit in reversed(range(step_count.bit_length())):
            trial = np.minimum(counts + (1 << bit), step_count)
            counts += (values >= table.take(trial + (rows[:, None] * step_count - 1))) * (
                trial - counts
            )
        return counts

    def _estimate_counts(self, values: Block, slope: Block, intercept: Block) -> Block:
        estimate = values * slope
        estimate += intercept
        return np.floor(estimate, out=estimate).clip(0, self.table.shape[1] - 1, out=estimate)

    @cached_property
    def _estimator(self) -> tuple[Block, Block] | None:
        """A line per element that gives its count or one less, so one comparison ends the search.

        Nearly equidistant thresholds, as from a float scale, have such a line. The count and the
        estimate are monotone, so checking both sides of each threshold proves it for all inputs.
        """
        if self.table.shape[1] <= MAX_LINEAR_SEARCH_STEPS:
            return None
        rows = np.arange(len(self.table))[:, None]
        low, high = np.full(rows.shape, 2**MAX_BITS), np.full(rows.shape, -(2**MAX_BITS))
        np.minimum.at(low[:, 0], self.row_index, self.inputs[0].bounds[0])
        np.maximum.at(high[:, 0], self.row_index, self.inputs[0].bounds[1])
        probes = np.hstack([low, high, self.table - 1, self.table]).clip(low, high)
        counts = self._search_table(probes, rows[:, 0])
        # The line passes through the first and the last threshold that the input can cross.
        ends = (counts[:, :2] - [0, 1]).clip(0, self.table.shape[1] - 1)
        slope = np.diff(ends).clip(0) / np.diff(self.table[rows, ends]).clip(1)
        intercept = ends[:, :1] + 0.5 - slope * self.table[rows, ends[:, :1]]
        slope, intercept, probes = (x.astype(self.dtype) for x in (slope, intercept, probes))
        errors = counts - self._estimate_counts(probes, slope, intercept)
        is_valid = errors.min() >= 0 and errors.max() <= 1
        return (slope[self.row_index], intercept[self.row_index]) if is_valid else None


class Requantize(GroupwiseLogic):
    """y = clip(round(x / 2**shift), low, high). With low = 0 it is also a ReLU."""

    shift: int  # at least 0
    rounding: Literal["floor", "half_even"]
    low: int
    high: int
    in_place = True

    def prove_bounds(self) -> Bounds:
        low, high = self.evaluate_block(np.array(self.inputs[0].bounds, np.float64)).astype(
            np.int64
        )
        return low, high

    def evaluate_block(self, *blocks: Block) -> Block:
        scaled = np.multiply(blocks[0], 2.0**-self.shift, out=blocks[0])
        (np.floor if self.rounding == "floor" else np.rint)(scaled, out=scaled)
        return scaled.clip(self.low, self.high, out=scaled)


def _is_shift(factors: Ints) -> Mask:
    """Whether each factor is zero or a power of two of either sign, and needs no multiplier."""
    return np.bitwise_count(factors) <= 1
