"""Pipelined multiplexers, comparators, lookup tables and rounding."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hwnleq.backends.rtl.adder_tree import Term, count_trailing_zeros, sum_terms
from hwnleq.backends.rtl.memory import build_rom
from hwnleq.backends.rtl.module import Module, format_concatenation
from hwnleq.backends.rtl.signal import Signal, get_latest_time, get_value_range, make_constant
from hwnleq.ir.ops import Ints, Requantize

Candidate = tuple[Signal, Signal]  # a value and its index

LUT_INPUTS = 6
MUX_SELECT_BITS = 3  # an 8:1 multiplexer is one level of LUTs plus MUXF7


def build_mux(module: Module, select: Signal, options: Sequence[Signal]) -> Signal:
    """options[select]."""
    if select.is_constant or len(set(options)) == 1:
        return options[select.low]
    options = options[: select.high + 1]
    width = 1 << MUX_SELECT_BITS
    if len(options) > width:
        select, *options = module.align_signals(select, *options)
        partials = [
            module.call_submodule(
                "choice",
                "One stage of a multiplexer.",
                [select.get_low_bits(MUX_SELECT_BITS), *options[start : start + width]],
                lambda child, x: [build_mux(child, x[0], x[1:])],
            )[0]
            for start in range(0, len(options), width)
        ]
        return build_mux(module, select >> MUX_SELECT_BITS, partials)
    select, *options = module.align_signals(select, *options)
    result = Signal(*get_value_range(options), select.time + 1)
    if result.is_constant:
        return result
    texts = [option.format_bits(result.bits) for option in options]
    for index in range((len(options) - 1).bit_length()):
        flag, odd = select.get_bit(index).format_bits(), texts[len(texts) // 2 * 2 :]
        texts = [f"({flag} ? {b} : {a})" for a, b in zip(texts[::2], texts[1::2], strict=False)]
        texts += odd
    variable_count = sum(not option.is_constant for option in options)
    if not variable_count:  # equal bits share a flip-flop, and constant bits need none
        columns = {tuple(x.low >> k & 1 for x in options) for k in range(result.bits)}
        ff = sum(len(set(column)) > 1 for column in columns)
        return module.add_register("chosen", texts[0][1:-1], result, lut=max(ff - 1, 0), ff=ff)
    uses_reset = variable_count == 1 and len(options) == 2  # the flip-flops' set and reset suffice
    luts = 0 if uses_reset else result.bits * max(-(-variable_count // 4), 1)
    return module.add_register("chosen", texts[0][1:-1], result, lut=luts)


def format_greater(a: Signal, b: Signal) -> str:
    bits = max(a.signed_bits, b.signed_bits)
    return f"{a.format_signed(bits)} > {b.format_signed(bits)}"


def count_comparator_blocks(module: Module, a: Signal, b: Signal) -> int:
    """The carry blocks of a comparison: one chain bit for each LUT of variable operand bits."""
    variable_count = (not a.is_constant) + (not b.is_constant)
    input_bits = variable_count * max(a.signed_bits, b.signed_bits)
    return module.library.count_carry_blocks(-(-input_bits // LUT_INPUTS))


def format_at_least(x: Signal, *limits: int) -> str:
    """Verilog for x >= limit, for whichever of `limits` lets it read the fewest bits of x."""
    limit = max(limits, key=lambda value: count_trailing_zeros(value) if value else x.bits)
    if not x.low < limit <= x.high:
        return f"1'b{int(x.low >= limit)}"
    positive = f"!{x.get_bit(x.bits - 1)}"
    if limit == 0:
        return positive
    shift = count_trailing_zeros(limit)
    top, limit = x >> shift, limit >> shift
    if limit == 1:
        return f"({positive} && |{top})" if x.signed else f"(|{top})"
    if limit == -1:
        return f"({positive} || &{top})"
    return f"({format_greater(top, make_constant(limit - 1))})"


def build_comparator(module: Module, x: Signal, limit: Signal) -> Signal:
    """1 where x >= limit, else 0."""
    if x.low >= limit.high or x.high < limit.low:
        return make_constant(x.low >= limit.high)
    x, limit = module.align_signals(x, limit)
    text = format_at_least(x, limit.low) if limit.is_constant else f"!({format_greater(limit, x)})"
    result = Signal(0, 1, get_latest_time((x, limit)) + 1)
    luts = -(-x.bits // 6) if limit.is_constant else 2 * x.bits // 3
    # `at_least` omits the bits below the lowest set bit of a constant limit.
    shift = (count_trailing_zeros(limit.low) if limit.low else x.bits) if limit.is_constant else 0
    carry = count_comparator_blocks(module, x >> shift, limit >> shift)
    return module.add_register("reached", text, result, lut=luts, carry=carry)


def build_requantizer(module: Module, x: Signal, node: Requantize) -> Signal:
    x = _round_half_even(module, x, node.shift) if node.rounding == "half_even" else x >> node.shift
    low, high = (min(max(end, node.low), node.high) for end in (x.low, x.high))
    result = Signal(int(low), int(high), x.time + 1)
    if result.is_constant:
        return result
    if (x.low, x.high) == (low, high):
        return x
    text = x.format_bits(result.bits)
    if x.low < low:
        text = f"{format_at_least(x, result.low, result.low + 1)} ? {text} : "
        text += make_constant(low).format_bits(result.bits)
    if x.high > high:
        maximum = make_constant(high).format_bits(result.bits)
        text = f"{format_at_least(x, result.high + 1, result.high)} ? {maximum} : {text}"
    # One limit uses the flip-flops' set and reset; a second costs one LUT per bit.
    luts = (x.low < low and x.high > high) * result.bits + 1 + (x.bits - result.bits) // 4
    return module.add_register("clipped", text, result, lut=luts)


def _round_half_even(module: Module, x: Signal, shift: int) -> Signal:
    """x / 2**shift, rounded to nearest with ties to even."""
    if not shift:
        return x
    bias = (1 << shift - 1) - 1
    low, high = ((end + bias + (end >> shift & 1)) >> shift for end in (x.low, x.high))
    result = Signal(low, high, x.time + 1)
    if result.is_constant:
        return result
    sticky_bits = [x.format_bits(shift - 1)] if shift > 1 else []
    breaks_tie = format_concatenation([*sticky_bits, f"{x.get_bit(shift)}"])
    text = f"{x.get_bit(shift - 1)} && |{breaks_tie}"
    up = module.add_wire("round_up", text, Signal(0, 1, x.time), lut=1 + shift // 5)
    text = f"{(x >> shift).format_bits(result.bits)} + {up.format_bits(result.bits)}"
    carry = module.library.count_carry_blocks(result.bits)
    return module.add_register("rounded", text, result, lut=1, carry=carry)


def build_lookup(module: Module, x: Signal, values: Ints, first: int = 0) -> Signal:
    """values[x - first]. Entries that x cannot reach need not exist."""
    if x.is_constant:
        return make_constant(values[x.low - first])
    words = np.arange(1 << x.bits)
    words -= x.signed * (words >> x.bits - 1 << x.bits)
    entries = values[np.clip(words, x.low, x.high) - first]
    address = x.get_low_bits(x.bits)
    if x.bits <= MUX_SELECT_BITS or entries.min() == entries.max():
        return build_mux(module, address, [make_constant(entry) for entry in entries])
    comment = f"A table of {len(entries)} entries, addressed in two's complement."
    return module.call_submodule(
        "table", comment, [address], lambda m, a: build_rom(m, a[0], [entries])
    )[0]


def count_thresholds(module: Module, x: Signal, row: Signal, thresholds: Ints) -> Signal:
    """The number of thresholds[row] that are <= x, by pipelined binary search."""
    levels = thresholds.shape[1].bit_length()
    padded = np.full((len(thresholds), 1 << levels), x.high + 1)
    padded[:, 1 : thresholds.shape[1] + 1] = thresholds.clip(x.low, x.high + 1)
    index = row
    for level in reversed(range(levels)):
        limit = build_lookup(module, index, padded[:, 1 << level :: 2 << level].ravel())
        index = _append_bit(module, index, build_comparator(module, x, limit))
    if row.is_constant:
        return sum_terms(module, [Term(index)], -row.low << levels)
    return index.get_low_bits(levels)


def _append_bit(module: Module, upper: Signal, bit: Signal) -> Signal:
    upper, bit = module.align_signals(upper, bit)
    time = get_latest_time((upper, bit))
    result = Signal(2 * upper.low + bit.low, 2 * upper.high + bit.high, time)
    if result.is_constant or upper.high == 0:
        return replace(bit, low=result.low, high=result.high)
    return module.add_wire("place", format_concatenation([f"{bit}", f"{upper}"]), result)


def build_max_tree(module: Module, values: Sequence[Signal], *, return_index: bool) -> Signal:
    """The maximum of `values`, or its first index, from a comparator tree."""
    entries = [(value, make_constant(index)) for index, value in enumerate(values)]
    while len(entries) > 1:
        pairs = zip(entries[::2], entries[1::2], strict=False)
        odd = entries[len(entries) // 2 * 2 :]
        needs = (not return_index or len(entries) > 2, return_index)
        entries = [_select_greater(module, a, b, *needs) for a, b in pairs] + odd
    return entries[0][return_index]


def _select_greater(
    module: Module, left: Candidate, right: Candidate, return_value: bool, return_index: bool
) -> Candidate:
    if left[0].low >= right[0].high or left[0].high < right[0].low:
        return left if left[0].low >= right[0].high else right
    a, b, a_index, b_index = module.align_signals(left[0], right[0], left[1], right[1])
    flag = Signal(0, 1, get_latest_time((a, b, a_index, b_index)))
    carry = count_comparator_blocks(module, a, b)
    luts = 2 * max(a.bits, b.bits) // 3
    flag = module.add_wire("later", format_greater(b, a), flag, lut=luts, carry=carry)
    value = index = make_constant(0)
    if return_value:
        value = build_mux(module, flag, [a, b]).narrow_range(max(a.low, b.low), max(a.high, b.high))
    if return_index:
        index = build_mux(module, flag, [a_index, b_index])
    return value, index
