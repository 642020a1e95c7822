"""Symbolic tensor values. Shapes are those of one row of the batch or time axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnleq.frontends.qonnx.onnx_node import UnsupportedOpError
from hwnleq.frontends.qonnx.scale_arithmetic import Reals, find_common_step, is_short
from hwnleq.ir.loadable import Coefficients
from hwnleq.ir.ops import Ints

NO_WIRE = -1


@dataclass(frozen=True, eq=False)
class Constant:
    values: NDArray  # as qonnx holds them
    step: Reals | None = None  # of each value, if a quantizer made them
    # Set for a loadable tensor, whose `values` are then its layout times `step`.
    coefficients: Coefficients | None = None

    @cached_property
    def reals(self) -> Reals:
        """Without the rounding of code x step to float32."""
        values = self.values.astype(np.float64)
        return values if self.step is None else np.rint(values / self.step) * self.step


@dataclass(frozen=True, eq=False)
class Affine:
    """offset + the sum over axis 0 of gains x (the integers on `wires`, `delays` symbols ago).

    Indexing, scaling and adding only rewrite these arrays. A node is built when an operation needs
    the integers themselves, so each such chain costs at most one.
    """

    wires: Ints  # numbered through all nodes; NO_WIRE where the gain is zero
    delays: Ints
    gains: Reals
    offset: Reals

    @classmethod
    def from_wires(cls, wires: Ints) -> Affine:
        terms = wires[None]
        return cls(terms, np.zeros_like(terms), np.ones(terms.shape), np.zeros(wires.shape))

    @classmethod
    def from_constant(cls, offset: Reals) -> Affine:
        return cls.from_wires(np.full(offset.shape, NO_WIRE)).scale_by(0, offset)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offset.shape

    @property
    def indices(self) -> Ints:
        """The flat index of each element, as `take_flat` expects it."""
        return np.arange(self.offset.size).reshape(self.shape)

    @cached_property
    def step(self) -> Reals:
        """Each element is its offset plus a whole multiple of this."""
        steps = find_common_step(self.gains, 0)
        return np.where(steps == 0, find_common_step(steps) or 1, steps)

    @property
    def is_binary(self) -> bool:
        """Whether float32 holds its terms exactly."""
        return is_short(self.gains)

    def take_flat(self, index: Ints) -> Affine:
        """The elements at the flat `index`. An index of -1 gives zero."""

        def take_terms(terms: NDArray, empty: int) -> NDArray:
            return np.where(index < 0, empty, terms.reshape(len(terms), -1)[:, index])

        offset = take_terms(self.offset[None], 0)[0, ...]
        return Affine(
            take_terms(self.wires, NO_WIRE),
            take_terms(self.delays, 0),
            take_terms(self.gains, 0),
            offset,
        )

    def broadcast_to(self, shape: tuple[int, ...]) -> Affine:
        return self if shape == self.shape else self.take_flat(np.broadcast_to(self.indices, shape))

    def scale_by(self, factor: ArrayLike, offset: ArrayLike = 0) -> Affine:
        gains = self.gains * np.asarray(factor)
        return Affine(
            np.where(gains == 0, NO_WIRE, self.wires),
            np.where(gains == 0, 0, self.delays),
            gains,
            np.asarray(self.offset * np.asarray(factor) + offset),
        )

    def divide_by(self, step: Reals | float) -> Affine:
        """A division, which is exact where multiplying by the inverse is not."""
        return replace(self, gains=self.gains / step, offset=np.asarray(self.offset / step))

    def add_terms(self, other: Affine) -> Affine:
        return Affine(
            np.concatenate([self.wires, other.wires]),
            np.concatenate([self.delays, other.delays]),
            np.concatenate([self.gains, other.gains]),
            np.asarray(self.offset + other.offset),
        )

    def strip_scale(self) -> Affine:
        """The wires of a signal with one term, without its gains and offset."""
        return replace(self, gains=(self.gains != 0) * 1.0, offset=np.zeros(self.shape))

    def sum_last_axis(self) -> Affine:
        """Over the last axis."""

        def merge_axis(terms: NDArray) -> NDArray:
            return np.moveaxis(terms, -1, 0).reshape(-1, *self.shape[:-1])

        offset = np.asarray(self.offset.sum(-1))
        return Affine(
            merge_axis(self.wires), merge_axis(self.delays), merge_axis(self.gains), offset
        )


def concatenate_flat(signals: Sequence[Affine]) -> Affine:
    """Flatten and concatenate `signals`."""
    most = max(len(signal.gains) for signal in signals)

    def pad_terms(terms: NDArray, empty: int) -> NDArray:
        flat = terms.reshape(len(terms), -1)
        return np.vstack([flat, np.full((most - len(flat), flat.shape[1]), empty)])

    return Affine(
        np.hstack([pad_terms(signal.wires, NO_WIRE) for signal in signals]),
        np.hstack([pad_terms(signal.delays, 0) for signal in signals]),
        np.hstack([pad_terms(signal.gains, 0) for signal in signals]),
        np.hstack([signal.offset.ravel() for signal in signals]),
    )


# From trial values of the base, [trials, n], at n flat indices, to the function's values.
Function = Callable[[NDArray, Ints], NDArray]


@dataclass(frozen=True, eq=False)
class FloatMap:
    """Each element is a float function of that of `base`, which a quantizer can tabulate."""

    base: Affine
    function: Function
    class_ids: Ints  # elements of one class have the same function
    error: UnsupportedOpError | None  # raised if an operation needs it as integers
    monotone: bool = True
    op_count: int = 0
    # Where the function only scales, adds and then clips: the same in real numbers.
    linear: Affine | None = None
    limits: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def from_value(cls, value: Affine | FloatMap) -> FloatMap:
        if isinstance(value, FloatMap):
            return value
        return cls(value, lambda x, _: x, np.zeros(value.shape, np.int64), None, linear=value)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @property
    def indices(self) -> Ints:
        return self.base.indices

    @property
    def is_clipped(self) -> bool:
        return self.limits != (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class HostValue:
    """A float tensor that only the host can compute."""

    error: UnsupportedOpError  # raised if a later operation must be hardware


Varying = Affine | FloatMap
Operand = Constant | Varying | None  # None for one that is omitted
Value = Constant | Varying | HostValue


def get_arrays(operands: Sequence[Operand]) -> list[NDArray | None]:
    """The values of those that are constants."""
    return [item.values if isinstance(item, Constant) else None for item in operands]
