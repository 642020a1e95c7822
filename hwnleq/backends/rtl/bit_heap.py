"""The operands of a sum as a bit heap: column k holds the bits of weight 2**k."""

from collections import deque
from dataclasses import dataclass

from hwnleq.backends.rtl.module import Module
from hwnleq.backends.rtl.signal import Signal, Term


@dataclass(slots=True, eq=False)
class Bit:
    """Bit `index` of `signal`, or the constant 1 if there is no signal."""

    signal: Signal | None
    index: int = 0
    is_inverted: bool = False
    successor: Bit | None = None  # in the next column; taking it keeps a row's slices long
    is_taken: bool = False


Row = list[Bit | None]  # None is a zero


def get_inversion_offset(term: Term) -> int:
    """The constant by which the bits that `push_term` stores exceed the term."""
    x = term.signal
    sign_weight = x.signed << x.bits - 1
    return (sign_weight if term.sign > 0 else (1 << x.bits) - 1 - sign_weight) << term.shift


class BitHeap:
    """Bits beyond the last column are dropped, so the sum is modulo 2**width."""

    def __init__(self, width: int, constant: int) -> None:
        self.heights = [0] * width
        self._queues = [(deque[Bit](), deque[Bit]()) for _ in range(width)]  # by `is_inverted`
        for column in range(width):
            if constant >> column & 1:
                self._push_bit(column, Bit(None))

    def push_term(self, term: Term) -> None:
        """A bit of negative weight enters inverted, as -b = ~b - 1: no sign is extended."""
        x, successor = term.signal, None
        for index in reversed(range(min(x.bits, len(self.heights) - term.shift))):
            is_negative = (term.sign < 0) != (x.signed and index == x.bits - 1)
            successor = Bit(x, index, is_negative, successor)
            self._push_bit(term.shift + index, successor)

    def take_row(self, columns: range, *, is_direct: bool) -> Row:
        """Remove the oldest bit of each column.

        A direct operand of an adder passes no LUT, so it takes an inverted bit last. Any other
        operand takes it first.
        """
        row: Row = []
        bit = None
        for column in columns:
            bit = bit.successor if bit else None
            if bit is None or bit.is_taken or (is_direct and bit.is_inverted):
                bit = self._pop_bit(column, is_direct)
            if bit:
                bit.is_taken = True
                self.heights[column] -= 1
            row.append(bit)
        return row

    def find_peak(self) -> range:
        column = self.heights.index(max(self.heights))
        return range(column, column + 1)

    def extend_run(self, columns: range, min_height: int) -> range:
        """`columns` and their neighbors on both sides, as far as those have `min_height` bits."""
        start, stop = columns.start, columns.stop
        while start > 0 and self.heights[start - 1] >= min_height:
            start -= 1
        while stop < len(self.heights) and self.heights[stop] >= min_height:
            stop += 1
        return range(start, stop)

    def _push_bit(self, column: int, bit: Bit) -> None:
        self.heights[column] += 1
        self._queues[column][bit.is_inverted].append(bit)

    def _pop_bit(self, column: int, is_direct: bool) -> Bit | None:
        for queue in self._queues[column][:: 1 if is_direct else -1]:
            while queue:
                if not (bit := queue.popleft()).is_taken:
                    return bit
        return None


def format_row(module: Module, row: Row, time: int) -> str:
    """A concatenation of the row's slices, each delayed to cycle `time`."""
    texts, start = [], 0
    for stop in range(1, len(row) + 1):
        if stop < len(row) and _continues_slice(row[stop - 1], row[stop]):
            continue
        count, first = stop - start, row[start]
        if first and (x := first.signal):
            part = Signal(0, (1 << count) - 1, x.time, x.net, x.lsb + first.index)
            texts.append(f"{'~' * first.is_inverted}{module.delay_to(part, time)}")
        else:
            value = sum(1 << index for index, bit in enumerate(row[start:stop]) if bit)
            texts.append(f"{count}'d{value}")
        start = stop
    return f"{{{', '.join(reversed(texts))}}}" if len(texts) > 1 else texts[0]


def _continues_slice(bit: Bit | None, following: Bit | None) -> bool:
    if bit is None or bit.signal is None:
        return following is None or following.signal is None
    successor = bit.successor
    return bool(successor and following is successor and successor.is_inverted == bit.is_inverted)
