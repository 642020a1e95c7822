"""Float operations up to a quantizer, as integer thresholds or a table.

The thresholds are found by executing those operations in float32, so they equal qonnx's.
"""

import numpy as np
from numpy.typing import NDArray

from hwnleq.frontends.qonnx.builder import Builder
from hwnleq.frontends.qonnx.quantizer import QuantParams
from hwnleq.frontends.qonnx.scale_arithmetic import find_unique_rows, get_frac_bits
from hwnleq.frontends.qonnx.values import Affine, FloatMap, concatenate_flat
from hwnleq.ir import ops
from hwnleq.ir.ops import Ints

MAX_THRESHOLDS = 2**22  # in one layer
MAX_TABLE_ENTRIES = 2**16  # in all tables of one layer
# A table is one look-up and thresholds are a search, so a table may be this much longer.
TABLE_ENTRIES_PER_STEP = 8
MAX_PROBES = 2**18  # in one layer, to see that float32 keeps a monotone function monotone


def convert_to_thresholds(builder: Builder, func: FloatMap, quantizer: QuantParams) -> Affine:
    """The codes of `quantizer`, which is the last operation of `curve`."""
    builder.threshold_ops.add(builder.op)
    function = _StepFunction(builder, func, quantizer)
    flat = (func.monotone and function.build_thresholds()) or function.build_tables()
    return flat.take_flat(func.base.indices)


def build_table(
    builder: Builder, whole: Affine, values: Ints, first: int, frac_bits: int
) -> Affine:
    """values[whole - first]"""
    source, index = builder.build_unique(whole)
    node = builder.add_node(
        ops.Table, "table", source, values=values, first=first, frac_bits=frac_bits
    )
    return builder.read_node(node, index)


class _StepFunction:
    """Elements of one class, such as a channel, share thresholds. Trials are [n, classes]."""

    def __init__(self, builder: Builder, func: FloatMap, quantizer: QuantParams) -> None:
        self.builder, self.function = builder, func.function
        base = builder.merge_on_step(func.base, func.base.step).take_flat(func.base.indices.ravel())
        self.unique, self.class_ids = find_unique_rows(
            func.class_ids.ravel(), base.gains[0], base.offset
        )
        self.wires, self.line = base.strip_scale(), base.take_flat(self.unique)
        source, index = builder.build_unique(self.wires)
        self.low, self.high = (ends[index[self.unique]] for ends in source.bounds)
        np.minimum.at(self.low, self.class_ids, source.bounds[0][index])
        np.maximum.at(self.high, self.class_ids, source.bounds[1][index])
        self.entries = int((self.high - self.low).max()) + 1
        step, offset = (
            np.broadcast_to(item, func.shape).ravel()[self.unique]
            for item in (quantizer.step, quantizer.offset)
        )
        self.quantizer, self.frac_bits = QuantParams(step, offset), get_frac_bits(step)
        ends = self.compute_codes(np.array([self.low, self.high]))
        self.min_code, self.max_code, self.is_decreasing = (
            int(ends.min()),
            int(ends.max()),
            ends[1] < ends[0],
        )

    def compute_codes(self, trials: Ints) -> Ints:
        values = np.clip(trials, self.low, self.high) * self.line.gains[0] + self.line.offset
        found = self.quantizer.to_codes(self.function(values.astype(np.float32), self.unique))
        if np.isnan(found).any():
            raise self.builder.op.make_error(
                "can be given NaN by the operations before it",
                "Clip their input to where they are defined",
            )
        return self.builder.to_integers(found)

    def compute_rising_codes(self, trials: Ints) -> Ints:
        """Mirror a decreasing function. The next sum reverses that at no cost."""
        found = self.compute_codes(trials)
        return np.where(self.is_decreasing, self.min_code + self.max_code - found, found)

    def build_tables(self) -> Affine:
        if (entries := self.entries * len(self.unique)) > MAX_TABLE_ENTRIES:
            raise self.builder.op.make_error(
                f"follows a function that is not monotone in float32, and would need {entries:,} "
                f"table entries; the limit is {MAX_TABLE_ENTRIES:,}",
                "Put a quantizer of few bits before that function",
            )
        found = self.compute_codes(self.low + np.arange(self.entries)[:, None])
        parts = []
        for class_id, (low, high) in enumerate(
            zip(self.low.tolist(), self.high.tolist(), strict=True)
        ):
            subset, values = (
                np.flatnonzero(self.class_ids == class_id),
                found[: high - low + 1, class_id],
            )
            parts.append(
                build_table(self.builder, self.wires.take_flat(subset), values, low, self.frac_bits)
            )
        return _merge_parts(parts, self.class_ids)

    def build_thresholds(self) -> Affine | None:
        """None where tables are needed, or one table does better."""
        self._check_size()
        levels = np.arange(self.min_code + 1, self.max_code + 1)[:, None]
        thresholds = self._bisect_thresholds(levels)
        if not self._is_monotone(thresholds):
            return None
        if not len(levels):
            return Affine.from_constant(np.full(len(self.class_ids), float(self.min_code)))
        shift, offsets, even = _find_even_spacing(thresholds, levels, self.low, self.high)
        short = self.entries <= min(TABLE_ENTRIES_PER_STEP * len(levels), MAX_TABLE_ENTRIES)
        if short and len(self.unique) == 1 and not even.all():
            return None
        parts = []
        if (shifted := even[self.class_ids]).any():
            parts.append(self._build_shift(np.flatnonzero(shifted), shift, offsets))
        if not shifted.all():
            parts.append(self._build_comparators(np.flatnonzero(~shifted), thresholds))
        is_decreasing = self.is_decreasing[self.class_ids]
        return _merge_parts(parts, ~shifted).scale_by(
            1 - 2 * is_decreasing, is_decreasing * (self.min_code + self.max_code)
        )

    def _build_shift(self, indices: Ints, shift: int, offsets: Ints) -> Affine:
        moved = self.wires.take_flat(indices).scale_by(1, offsets[self.class_ids[indices]])
        limits = self.min_code, self.max_code
        return self.builder.requantize(moved, shift, "floor", limits, 2.0**-self.frac_bits)

    def _build_comparators(self, indices: Ints, thresholds: Ints) -> Affine:
        wires, class_ids = self.wires.take_flat(indices), self.class_ids[indices]
        unique, index = find_unique_rows(wires.wires[0], wires.delays[0], class_ids)
        used_classes, row_index = np.unique(class_ids[unique], return_inverse=True)
        node = self.builder.add_node(
            ops.Threshold,
            "steps",
            self.builder.build_node(wires.take_flat(unique)),
            table=thresholds.T[used_classes],
            row_index=row_index,
            base=self.min_code,
            frac_bits=self.frac_bits,
        )
        return self.builder.read_node(node, index)

    def _check_size(self) -> None:
        if (thresholds := len(self.unique) * (self.max_code - self.min_code)) > MAX_THRESHOLDS:
            raise self.builder.op.make_error(
                f"would need {thresholds:,} thresholds; the limit is {MAX_THRESHOLDS:,}",
                "Give it fewer bits, or use power-of-two scales with batch norm folded away",
            )

    def _bisect_thresholds(self, levels: Ints) -> Ints:
        """By bisection, the least input that reaches each level, else one past the highest."""
        below, above = (np.tile(end, (len(levels), 1)) for end in (self.low - 1, self.high + 1))
        while (unsettled := above - below > 1).any():
            middle = (below + above) // 2
            reached = self.compute_rising_codes(middle) >= levels
            above = np.where(unsettled & reached, middle, above)
            below = np.where(unsettled & ~reached, middle, below)
        return above

    def _is_monotone(self, thresholds: Ints) -> bool:
        """A float32 sigmoid, for example, is not monotone in its last bit where it saturates."""
        count = max(min(self.entries, MAX_PROBES // len(self.unique)), 2)
        spread = np.linspace(self.low, self.high, count).round().astype(np.int64)
        trials = np.vstack([spread, *(thresholds + k for k in (-2, -1, 0, 1))])
        return bool((np.diff(self.compute_rising_codes(np.sort(trials, 0)), axis=0) >= 0).all())


def _merge_parts(parts: list[Affine], owners: NDArray) -> Affine:
    """Each part holds, in order, the elements with one value of `owners`."""
    return concatenate_flat(parts).take_flat(np.argsort(np.argsort(owners, stable=True)))


def _find_even_spacing(
    thresholds: Ints, levels: Ints, low: Ints, high: Ints
) -> tuple[int, Ints, NDArray[np.bool_]]:
    """A shift and offsets, and the classes for which (x + offset) >> shift has these thresholds."""
    inside = (low < thresholds) & (thresholds <= high)
    gaps = np.diff(thresholds, axis=0)[inside[1:] & inside[:-1]]
    gap = int(np.median(gaps)) if len(gaps) else 0
    shift = max(gap.bit_length() - 1, 0)
    # The greatest offset that reaches no level early, or the least that reaches all in time.
    bounds = (levels << shift) - thresholds
    early = np.where(thresholds > low, bounds, 2**60).min(0)
    offsets = np.where(early < 2**60, early, bounds.max(0))
    even = (np.clip((levels << shift) - offsets, low, high + 1) == thresholds).all(0)
    # A second node is worthwhile only if the shift handles most of the elements.
    return shift, offsets, even & (gap == 1 << shift) & (even.mean() > 0.5)
