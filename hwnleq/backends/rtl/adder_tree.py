"""Pipelined sums of shifted signals: one adder for two, and a compressor tree for more."""

from collections.abc import Iterable
from dataclasses import replace

from hwnleq.backends.rtl.compressor_tree import build_compressor_tree
from hwnleq.backends.rtl.module import MIN_CARRY_CHAIN_BITS, Module
from hwnleq.backends.rtl.signal import Signal, Term, get_latest_time, make_constant, set_use_dsp
from hwnleq.digits import to_signed_digits

__all__ = ["Term", "count_trailing_zeros", "scale_terms", "sum_terms"]


def count_trailing_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1


def scale_terms(terms: Iterable[Term], gain: int) -> list[Term]:
    """The terms times a constant, as shift-and-add."""
    digits = to_signed_digits(int(gain))
    return [Term(x, shift + s, sign * d) for x, shift, sign in terms for s, d in digits]


def sum_terms(module: Module, terms: Iterable[Term], offset: int = 0) -> Signal:
    """The sum of the terms and the offset."""
    pending, offset = [], int(offset)
    for term in terms:
        if term.signal.is_constant:
            offset += term.sign * term.signal.low << term.shift
        else:
            pending.append(term)
    if not pending:
        return make_constant(offset)
    if len(pending) > 2:
        ends = [sorted((sign * x.low << k, sign * x.high << k)) for x, k, sign in pending]
        low, high = (sum(each) + offset for each in zip(*ends, strict=True))
        total = build_compressor_tree(module, pending, offset, Signal(low, high).bits)
        return replace(_materialize_term(module, total), low=low, high=high)
    if offset:
        shift = count_trailing_zeros(offset)
        pending.append(Term(make_constant(offset >> shift), shift))
    total, *others = pending
    for term in others:
        total = _add_terms(module, total, term, is_last=term is others[-1])
    return _materialize_term(module, total)


def _add_terms(module: Module, left: Term, right: Term, is_last: bool) -> Term:
    lower, upper = sorted((left, right), key=lambda term: (term.shift, -term.sign))
    a, b = module.align_signals(lower.signal, upper.signal)
    gap, time = upper.shift - lower.shift, get_latest_time((a, b)) + 1
    subtract = lower.sign != upper.sign
    if subtract and lower.sign < 0 and is_last:
        result = Signal((b.low << gap) - a.high, (b.high << gap) - a.low, time)
        text = f"{b.format_shifted(gap, result.bits)} - {a.format_bits(result.bits)}"
        difference = _register_adder(module, "sum", text, result, (a, b), result.bits, result.bits)
        return Term(difference, lower.shift)
    low, high = (-b.high, -b.low) if subtract else (b.low, b.high)
    result = Signal(a.low + (low << gap), a.high + (high << gap), time)
    if result.bits <= gap:  # a constant canceled the upper bits
        return lower._replace(signal=module.add_register("sum", a.format_bits(result.bits), result))
    bits = result.bits - gap
    # The lowest bits are added in LUTs where that saves a carry block.
    block_count, low_bits = divmod(bits, module.library.part.carry_bits)
    is_plain_sum = not (subtract or a.is_constant or b.is_constant)
    if is_plain_sum and block_count and 0 < low_bits < MIN_CARRY_CHAIN_BITS:
        text = _format_split_adder(a >> gap, b, bits, low_bits)
    else:
        low_bits = 0
        text = f"{(a >> gap).format_bits(bits)} {'-' if subtract else '+'} {b.format_bits(bits)}"
    if gap:
        text = f"{{{text}, {a.format_bits(gap)}}}"
    luts = _count_adder_luts(a >> gap, b, bits, subtract) + bool(low_bits)
    register = _register_adder(module, "sum", text, result, (a, b), bits - low_bits, luts)
    return Term(register, lower.shift, lower.sign)


def _format_split_adder(a: Signal, b: Signal, bits: int, low_bits: int) -> str:
    """Verilog for a + b, with a carry chain that begins above `low_bits`."""
    carry = f"{a.get_bit(0)} & {b.get_bit(0)}"
    for index in range(1, low_bits):
        x, y = a.get_bit(index), b.get_bit(index)
        carry = f"{x} & {y} | ({x} | {y}) & ({carry})"
    left, right = ((x >> low_bits).format_bits(bits - low_bits) for x in (a, b))
    lower = f"{a.format_bits(low_bits)} + {b.format_bits(low_bits)}"
    return f"{{{left} + {right} + {{{bits - low_bits - 1}'d0, {carry}}}, {lower}}}"


def _register_adder(
    module: Module,
    stem: str,
    text: str,
    result: Signal,
    operands: Iterable[Signal],
    chain_bits: int,
    lut_count: int,
) -> Signal:
    """An adder in the fabric. Only one that reads a product may move into that DSP slice."""
    carry = module.library.count_carry_blocks(chain_bits)
    register = module.add_register(stem, text, result, lut=lut_count, carry=carry)
    reads_product = any(operand.net and operand.net.use_dsp for operand in operands)
    return set_use_dsp(register, None if reads_product else False)


def _count_adder_luts(a: Signal, b: Signal, bits: int, subtract: bool) -> int:
    """A carry chain needs a XOR b per bit: one LUT per distinct bit pair or inversion."""
    pairs = set(zip(_list_bit_drivers(a, bits), _list_bit_drivers(b, bits), strict=True))
    fixed = (0, 1)
    return sum(
        (y not in fixed and x != subtract) if x in fixed else (y not in (x, int(subtract)))
        for x, y in pairs
    )


def _list_bit_drivers(x: Signal, bits: int) -> list[int]:
    """For each bit position: 0, 1, or a unique identifier of the driving wire."""
    if x.is_constant:
        return [x.low >> index & 1 for index in range(bits)]
    drivers = [(id(x.net) << 24) + x.lsb + index for index in range(min(bits, x.bits))]
    return drivers + [drivers[-1] if x.signed else 0] * (bits - len(drivers))


def _materialize_term(module: Module, term: Term) -> Signal:
    x, shift, sign = term
    if sign < 0:
        result = Signal(-x.high, -x.low, x.time + 1)
        text = f"-{x.format_bits(result.bits)}"
        x = _register_adder(module, "negated", text, result, [x], result.bits, x.bits)
    if not shift:
        return x
    result = replace(x, low=x.low << shift, high=x.high << shift)
    return module.add_wire("shifted", x.format_shifted(shift, result.bits), result)
