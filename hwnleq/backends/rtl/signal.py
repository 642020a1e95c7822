"""Integer signals, each with its value range and the clock cycle in which it is valid."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, SupportsInt

from hwnleq.ir.ops import Format


@dataclass(eq=False)
class Net:
    """A named Verilog vector."""

    name: str
    bits: int
    signed: bool = False
    read_mask: int = 0  # a mask of the bits that are read
    is_growing: bool = False  # `bits` is not final yet
    use_dsp: bool | None = None  # Vivado's attribute for the arithmetic that drives the net

    @property
    def dsp_attribute(self) -> str:
        if self.use_dsp is None:
            return ""
        return f'(* use_dsp = "{"yes" if self.use_dsp else "no"}" *) '

    def read_slice(self, lsb: int, bits: int) -> str:
        self.read_mask |= (1 << bits) - 1 << lsb
        if bits == self.bits and not self.is_growing:
            return self.name
        return f"{self.name}[{lsb + bits - 1}:{lsb}]" if bits > 1 else f"{self.name}[{lsb}]"

    @property
    def declaration(self) -> str:
        return f"{'signed ' if self.signed else ''}[{self.bits - 1}:0] {self.name}"


@dataclass(frozen=True)
class Signal:
    """An integer in [low, high], held by the bits of `net` from `lsb` up; a constant if equal."""

    low: int
    high: int
    time: int = 0
    net: Net | None = None
    lsb: int = 0

    @property
    def is_constant(self) -> bool:
        return self.low == self.high

    @property
    def signed(self) -> bool:
        return self.low < 0

    @cached_property
    def bits(self) -> int:
        return Format.from_range(self.low, self.high).bits

    @property
    def signed_bits(self) -> int:
        return self.bits + (not self.signed)

    def format_bits(self, bits: int | None = None) -> str:
        """Verilog for the value modulo 2**bits, exactly `bits` wide."""
        bits = bits or self.bits
        if self.is_constant or self.net is None:
            return f"{'-' if self.signed else ''}{bits}'d{abs(self.low) % (1 << bits)}"
        bit_slice = self.net.read_slice(self.lsb, min(bits, self.bits))
        extra = bits - self.bits
        if extra <= 0:
            return bit_slice
        if not self.signed:
            return f"{{{extra}'d0, {bit_slice}}}"
        sign = self.net.read_slice(self.lsb + self.bits - 1, 1)
        extension = sign if extra == 1 else f"{{{extra}{{{sign}}}}}"
        return f"{{{extension}, {bit_slice}}}"

    def __format__(self, spec: str) -> str:
        """In an f-string, a signal is its Verilog expression."""
        return self.format_bits()

    def format_shifted(self, shift: int, bits: int) -> str:
        """Like `text`, for the value times 2**shift."""
        if shift >= bits:
            return f"{bits}'d0"
        text = self.format_bits(bits - shift)
        return f"{{{text}, {shift}'d0}}" if shift else text

    def format_signed(self, bits: int | None = None) -> str:
        return f"$signed({self.format_bits(bits or self.signed_bits)})"

    def narrow_range(self, low: SupportsInt, high: SupportsInt) -> Signal:
        """The same bits with a narrower range, given a proof that they lie in [low, high]."""
        return replace(self, low=max(self.low, int(low)), high=min(self.high, int(high)))

    def __rshift__(self, shift: int) -> Signal:
        lsb = self.lsb + min(shift, self.bits - 1)
        return replace(self, low=self.low >> shift, high=self.high >> shift, lsb=lsb)

    def get_low_bits(self, bits: int) -> Signal:
        """The `bits` least significant bits, unsigned. Requires `bits <= self.bits`."""
        if self.is_constant:
            return make_constant(self.low % (1 << bits))
        return replace(self, low=0, high=(1 << bits) - 1)

    def get_bit(self, index: int) -> Signal:
        return (self >> index).get_low_bits(1)


class Term(NamedTuple):
    """sign * signal * 2**shift."""

    signal: Signal
    shift: int = 0
    sign: int = 1


def set_use_dsp(register: Signal, use_dsp: bool | None) -> Signal:
    """Bind the operation that drives `register` to a DSP slice or to the fabric, and return it."""
    assert register.net is not None
    register.net.use_dsp = use_dsp
    return register


def make_constant(value: int) -> Signal:
    return Signal(int(value), int(value))


def get_latest_time(signals: Iterable[Signal]) -> int:
    return max((signal.time for signal in signals if not signal.is_constant), default=0)


def get_value_range(signals: Iterable[Signal]) -> tuple[int, int]:
    lows, highs = zip(*((signal.low, signal.high) for signal in signals), strict=True)
    return min(lows), max(highs)


def get_product_range(a: Signal, b: Signal) -> tuple[int, int]:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return max(min(corners), 0) if a == b else min(corners), max(corners)
