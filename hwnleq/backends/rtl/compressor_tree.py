"""A pipelined sum of many operands, with one 3:2 compressor and one adder per stage.

A carry chain needs one LUT per bit, for the XOR of its two operands. That LUT has spare inputs,
so one operand can be an output of a compressor at no cost. A compressor and two adders thus turn
five rows into two, for two thirds of the LUTs and carry blocks of an adder tree. The other, direct
operand also feeds the chain's multiplexers, and so should come straight from registers.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from hwnleq.backends.rtl.bit_heap import Bit, BitHeap, Row, format_row, get_inversion_offset
from hwnleq.backends.rtl.module import Module, format_concatenation
from hwnleq.backends.rtl.signal import Signal, Term, set_use_dsp

MIN_BLOCK_FILL = 0.5  # a chain is shortened if it would use less of its last carry block


def build_compressor_tree(module: Module, terms: Sequence[Term], offset: int, bits: int) -> Term:
    """The sum of `terms` and `offset` modulo 2**bits, unsigned."""
    heap = BitHeap(bits, offset - sum(map(get_inversion_offset, terms)))
    return _TreeBuilder(module, heap, terms).build_sum()


class _TreeBuilder:
    def __init__(self, module: Module, heap: BitHeap, terms: Sequence[Term]) -> None:
        self.module, self.heap, self.width = module, heap, len(heap.heights)
        self.arrivals: dict[int, list[Term]] = defaultdict(list)  # by cycle
        for term in sorted(terms, key=lambda term: term.shift):
            self.arrivals[term.signal.time].append(term)
        self.time = min(self.arrivals)
        self.registers: set[Signal] = set()

    def build_sum(self) -> Term:
        heap = self.heap
        while True:
            for term in self.arrivals.pop(self.time, ()):
                heap.push_term(term)
            if not self.arrivals and max(heap.heights) <= 3:
                return self._add_last_rows()
            while max(heap.heights) >= 5:
                peak = heap.find_peak()
                self._compress_five_rows(self._fit_to_blocks(heap.extend_run(peak, 5), peak))
            if self.arrivals.keys() <= {self.time + 1}:
                self._lower_to_three_rows()
            self.time += 1

    def _fit_to_blocks(self, columns: range, kept: range) -> range:
        """Drop outer columns, but none of `kept`, that would leave a carry block mostly empty."""
        block_bits, heights = self.module.library.part.carry_bits, self.heap.heights
        excess = (len(columns) + 1) % block_bits  # the carry-out takes one position
        if excess >= MIN_BLOCK_FILL * block_bits or len(columns) - excess < len(kept):
            return columns
        for _ in range(excess):
            drops_first = heights[columns[0]] < heights[columns[-1]] and columns.start < kept.start
            columns = columns[1:] if drops_first or columns.stop == kept.stop else columns[:-1]
        return columns

    def _compress_five_rows(self, columns: range) -> None:
        inputs, parity, majority = self._add_compressor(columns)
        self._add_logic_row(columns, inputs, parity)
        if majority:
            upper = range(columns.start + 1, min(columns.stop + 1, self.width))
            self._add_logic_row(upper, inputs[: len(upper)], majority)

    def _add_compressor(self, columns: range) -> tuple[list[Row], str, str]:
        """Take three rows. Return their bits by column, their parity and their majority."""
        rows = [self.heap.take_row(columns, is_direct=False) for _ in range(3)]
        word = Signal(0, (1 << len(columns)) - 1, self.time)
        wires = [self.module.add_wire("row", self._format_row(row), word) for row in rows]
        parity, majority = " ^ ".join(map(format, wires)), ""
        if carry_count := len(columns) - (columns.stop == self.width):
            a, b, c = (wire.get_low_bits(carry_count) for wire in wires)
            majority = f"{a} & {b} | {c} & ({a} | {b})"
        return [list(column) for column in zip(*rows, strict=True)], parity, majority

    def _add_logic_row(self, middle: range, inputs: list[Row], text: str) -> None:
        """Add a compressor's output to a row. The chain continues through pairs of bits."""
        columns = self._fit_to_blocks(self.heap.extend_run(middle, 2), middle)
        direct = self.heap.take_row(columns, is_direct=True)
        below = self.heap.take_row(range(columns.start, middle.start), is_direct=False)
        above = self.heap.take_row(range(middle.stop, columns.stop), is_direct=False)
        text = ", ".join([*self._format_rows(above), text, *self._format_rows(below)])
        inputs = [[bit] for bit in below] + inputs + [[bit] for bit in above]
        self._add_chain(columns, direct, inputs, text)

    def _lower_to_three_rows(self) -> None:
        """Where the next cycle would have four rows at most, an adder makes it the last."""
        heights = self.heap.heights
        totals = list(heights)
        for x, shift, _ in self.arrivals.get(self.time + 1, ()):
            totals[shift : shift + x.bits] = (total + 1 for total in totals[shift : shift + x.bits])
        high = [k for k, total in enumerate(totals) if total == 4 and heights[k] >= 2]
        if not high or max(totals) > 4:
            return
        stop = high[-1] + 1
        while stop < self.width and totals[stop] > 2 and heights[stop]:  # room for the carry-out
            stop += 1
        columns = range(high[0], stop)
        direct, other = (self.heap.take_row(columns, is_direct=flag) for flag in (True, False))
        self._add_chain(columns, direct, [[bit] for bit in other], self._format_row(other))

    def _add_chain(self, columns: range, direct: Row, inputs: list[Row], text: str) -> None:
        """An adder for `direct` + `text`, which is a function of `inputs`, and a carry-in."""
        carry_in: Row = [None]
        if self._is_unique([direct[0], *inputs[0]]):
            carry_in = self.heap.take_row(columns[:1], is_direct=True)
        bits = min(columns.stop + 1, self.width) - columns.start
        if bits > len(columns):
            # Yosys gives the multiplexers the narrower operand; the inversions widen the other.
            text = f"{{1'd0, {self._format_row(direct)}}} + ~{{1'd1, ~{{{text}}}}}"
        else:
            text = f"{self._format_row(direct)} + {{{text}}}"
        if carry_in[0]:
            text += f" + {self._format_row(carry_in + [None] * (bits - 1))}"
        luts = _count_inverted(direct + carry_in)
        luts += sum(_needs_lut([bit, *others]) for bit, others in zip(direct, inputs, strict=True))
        register = self._register_sum(text, bits, bits, luts)
        self.registers.add(register)
        self.arrivals[self.time + 1].append(Term(register, columns.start))

    def _is_unique(self, column: Row) -> bool:
        """Whether no LUT of another sum can equal the XOR of `column` and a carry-in.

        Synthesis would replace that LUT by this adder's lowest bit, with two chains in one stage.
        """
        sources = {(bit.signal, bit.index) for bit in column if bit and bit.signal}
        return len(sources) == 4 or any(signal in self.registers for signal, _ in sources)

    def _add_last_rows(self) -> Term:
        """One adder, behind a compressor from the first column that has three bits."""
        heap, width = self.heap, self.width
        lowest, added, compressed = (
            next((column for column, height in enumerate(heap.heights) if height >= count), width)
            for count in (1, 2, 3)
        )
        single = heap.take_row(range(lowest, added), is_direct=True)
        pair = [heap.take_row(range(added, compressed), is_direct=flag) for flag in (True, False)]
        left, right = map(self._format_rows, pair)
        luts = _count_inverted(single + pair[0]) + sum(map(_needs_lut, zip(*pair, strict=True)))
        if compressed < width:
            inputs, parity, majority = self._add_compressor(range(compressed, width))
            left, right = [parity, *left], [*filter(None, [majority]), "1'd0", *right]
            for below, column in zip([[], *inputs], inputs, strict=False):
                has_carry = sum(bit is not None for bit in below) > 1
                luts += _needs_lut(column + below * has_carry) + has_carry * _needs_lut(column)
        parts = self._format_rows(single)
        if added < width:
            parts.append(f"{{{', '.join(left)}}} + {{{', '.join(right)}}}")
        text = format_concatenation(parts)
        return Term(self._register_sum(text, width - lowest, width - added, luts), lowest)

    def _register_sum(self, text: str, bits: int, chain_bits: int, luts: int) -> Signal:
        result = Signal(0, (1 << bits) - 1, self.time + 1)
        carry = self.module.library.count_carry_blocks(chain_bits)
        register = self.module.add_register("sum", text, result, lut=luts, carry=carry)
        return set_use_dsp(register, False)

    def _format_row(self, row: Row) -> str:
        return format_row(self.module, row, self.time)

    def _format_rows(self, row: Row) -> list[str]:
        """The items for a concatenation: none for an empty row."""
        return [self._format_row(row)] if row else []


def _count_inverted(row: Row) -> int:
    return sum(bit is not None and bit.is_inverted for bit in row)


def _needs_lut(column: Iterable[Bit | None]) -> bool:
    """Whether the XOR of the bits is neither a constant nor a register."""
    variable_count, is_inverted = 0, False
    for bit in column:
        if bit:
            variable_count += bit.signal is not None
            is_inverted ^= bit.is_inverted or bit.signal is None
    return variable_count > 1 or (variable_count == 1 and is_inverted)
