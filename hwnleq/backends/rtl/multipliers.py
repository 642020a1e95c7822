"""Multipliers: one per DSP slice, two packed into one slice, or in LUTs."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hwnleq.backends.rtl.adder_tree import Term, scale_terms, sum_terms
from hwnleq.backends.rtl.logic import build_lookup
from hwnleq.backends.rtl.module import Module, ModuleLibrary
from hwnleq.backends.rtl.signal import (
    Signal,
    get_latest_time,
    get_product_range,
    make_constant,
    set_use_dsp,
)
from hwnleq.digits import to_signed_digits

OperandPair = tuple[Signal, Signal]
MIN_DSP_PRODUCT_BITS = 9  # synthesis maps narrower products and one-bit operands to LUTs
MAX_SQUARE_TABLE_BITS = 7


def fits_dsp(library: ModuleLibrary, a: Signal, b: Signal) -> bool:
    narrow, wide = sorted((a.signed_bits, b.signed_bits))
    return wide <= library.part.dsp_bits[0] and narrow <= library.part.dsp_bits[1]


def _is_shift(factor: Signal) -> bool:
    """Whether `factor` is zero or a constant power of two of either sign."""
    return factor.is_constant and len(to_signed_digits(factor.low)) <= 1


def _is_narrow(a: Signal, b: Signal) -> bool:
    bits = Signal(*get_product_range(a, b)).bits
    return min(a.bits, b.bits) < 2 or bits < MIN_DSP_PRODUCT_BITS


def multiply_in_dsp(module: Module, a: Signal, b: Signal) -> list[Term]:
    """Terms that add up to a * b, from as many DSP slices as its width needs."""
    if _is_shift(b):
        return scale_terms([Term(a)], b.low)
    if a.is_constant and b.is_constant:
        return [Term(make_constant(a.low * b.low))]
    if a.is_constant:
        return multiply_in_dsp(module, b, a)
    if _is_narrow(a, b):
        return multiply_in_luts(module, a, b)
    part = module.library.part
    if not fits_dsp(module.library, a, b):
        wide, other = (a, b) if a.signed_bits >= b.signed_bits else (b, a)
        split_bits = part.dsp_bits[other.signed_bits > part.dsp_bits[1]] - 1
        upper = multiply_in_dsp(module, wide >> split_bits, other)
        lower = multiply_in_dsp(module, wide.get_low_bits(split_bits), other)
        return lower + scale_terms(upper, 1 << split_bits)
    a, b = module.align_signals(a, b)
    result = Signal(*get_product_range(a, b), get_latest_time((a, b)) + 1)
    # The low bits of a product depend on the low bits of its operands alone.
    left, right = (x.format_signed(min(x.signed_bits, result.bits)) for x in (a, b))
    absorbed = part.family == "xc7"  # Yosys moves registers into 7-series slices only
    cost = {"dsp": 1, "ff": 0 if absorbed else result.bits}
    product = module.add_register("product", f"{left} * {right}", result, **cost)
    return [Term(set_use_dsp(product, True))]


def multiply_in_luts(module: Module, a: Signal, b: Signal) -> list[Term]:
    """Terms that add up to a * b, without a DSP slice. Only b may be a constant."""
    if b.is_constant:
        return scale_terms([Term(a)], b.low)
    if a == b and a.bits <= MAX_SQUARE_TABLE_BITS:
        return [Term(build_lookup(module, a, np.arange(a.low, a.high + 1) ** 2, a.low))]
    b, a = sorted(module.align_signals(a, b), key=lambda x: x.bits)
    row = Signal(min(a.low, 0), max(a.high, 0), a.time + 1)
    terms = []
    for index in range(b.bits):
        text = f"{a} & {{{a.bits}{{{b.get_bit(index)}}}}}"
        sign = -1 if b.signed and index == b.bits - 1 else 1
        terms.append(Term(module.add_register("row", text, row, lut=a.bits), index, sign))
    return terms


def estimate_lut_saving(a: Signal, b: Signal) -> float:
    """Roughly how many LUTs a DSP slice saves on a * b."""
    if _is_narrow(a, b):
        return 0
    if b.is_constant:
        # The fractional term breaks ties, so that the DSP allocation can change in small steps.
        return (len(to_signed_digits(b.low)) - 1) * a.bits - b.bits + b.low % 61 / 61
    if a == b and a.bits <= MAX_SQUARE_TABLE_BITS:
        return 3 * a.bits
    return 2 * a.bits * b.bits


def find_packing_shift(
    library: ModuleLibrary, shared: Signal, lower: Signal, upper: Signal
) -> int | None:
    """The shift k that separates the products in shared * (lower + upper * 2**k), if it fits."""
    shift = max(Signal(*get_product_range(shared, lower)).bits, lower.bits)
    packed = Signal(lower.low + (upper.low << shift), lower.high + (upper.high << shift))
    return shift if fits_dsp(library, shared, packed) else None


def _multiply_packed(
    module: Module, shared: Signal, lower: Signal, upper: Signal, shift: int
) -> tuple[list[Term], list[Term]]:
    factor = sum_terms(module, [Term(lower), Term(upper, shift)])
    packed = sum_terms(module, multiply_in_dsp(module, shared, factor))
    low, high = get_product_range(shared, lower)
    bottom, top = replace(packed, low=low, high=high), packed >> shift
    # A negative lower product has borrowed one from the upper.
    borrow = [Term(packed.get_bit(shift - 1))] if bottom.signed else []
    return [Term(bottom)], [Term(top), *borrow]


@dataclass
class DspAllocator:
    """Assigns a DSP slice where it saves at least `min_lut_saving` LUTs; records the steps."""

    min_lut_saving: float
    steps: Counter[str] = field(default_factory=Counter)
    lut_savings: set[float] = field(default_factory=set)  # candidate thresholds

    @property
    def dsp_cost(self) -> float:
        """The price of a DSP slice in LUTs, at least 1."""
        return self.min_lut_saving + 1

    def is_worth_dsp(self, *pairs: OperandPair) -> bool:
        savings = [estimate_lut_saving(*pair) for pair in pairs]
        if min(savings) <= 0:
            return False
        saving = sum(savings)
        if not any(b.is_constant for _, b in pairs):
            # Products of equal widths tie. A fraction from their names lets some go into slices.
            names = [(x.net and x.net.name, x.lsb) for x in pairs[0]]
            saving += zlib.crc32(repr(names).encode()) / 2**32
        self.lut_savings.add(saving)
        return saving >= self.min_lut_saving

    def build_products(
        self, module: Module, pairs: Iterable[OperandPair]
    ) -> dict[OperandPair, list[Term]]:
        """The terms of each distinct product. Only the second of a pair may be a constant."""
        pairs = list(dict.fromkeys(pairs))
        terms = self._pack_products(module, pairs)
        for pair in pairs:
            if pair in terms:
                continue
            if self.is_worth_dsp(pair):
                before = module.cost[None]["dsp"]
                terms[pair] = multiply_in_dsp(module, *pair)
                self.steps["wide"] += module.cost[None]["dsp"] - before - 1
            else:
                terms[pair] = multiply_in_luts(module, *pair)
                self.steps["shift_and_add" if pair[1].is_constant else "in_logic"] -= 1
        return terms

    def _pack_products(
        self, module: Module, pairs: list[OperandPair]
    ) -> dict[OperandPair, list[Term]]:
        partners: dict[Signal, dict[OperandPair, Signal]] = defaultdict(dict)
        for a, b in sorted(pairs, key=lambda pair: -estimate_lut_saving(*pair)):
            if a != b:
                partners[a][a, b] = b
                if not b.is_constant:
                    partners[b][a, b] = a
        terms: dict[OperandPair, list[Term]] = {}
        # Operands with few partners come first: they often share a pair, which is packed once.
        for shared in sorted(partners, key=lambda x: len(partners[x])):
            free = [pair for pair in partners[shared] if pair not in terms]
            for one, other in zip(free[::2], free[1::2], strict=False):
                lower, upper = partners[shared][one], partners[shared][other]
                shift = find_packing_shift(module.library, shared, lower, upper)
                if shift and self.is_worth_dsp(one, other):
                    terms[one], terms[other] = _multiply_packed(module, shared, lower, upper, shift)
                    self.steps["packed"] -= 1
        return terms


def multiply_pairs(
    module: Module, operands: Iterable[Sequence[Signal]], allocator: DspAllocator
) -> list[Signal]:
    pairs = [(b, a) if a.is_constant else (a, b) for a, b in operands]
    trivial = [(a, b) for a, b in pairs if a.is_constant or _is_shift(b)]
    nontrivial = [pair for pair in pairs if pair not in trivial]
    allocator.steps["powers_of_two"] -= len(trivial)
    allocator.steps["repeated"] -= len(nontrivial) - len(set(nontrivial))
    terms = allocator.build_products(module, nontrivial)
    terms |= {(a, b): scale_terms([Term(a)], b.low) for a, b in trivial}
    return [sum_terms(module, terms[pair]) for pair in pairs]
