"""Which multiplications AMD's HLS tools bind to DSP slices.

1. A zero weight is removed. One of at most two canonical signed digits is a shift and an add.
2. Equal weights on one input share a multiplier.
3. The reuse factor caps the multipliers at the layer's limit. Weights that come from a ROM are
   not constants, so rules 1 and 2 do not apply to them.
4. A multiplier is built of LUTs when one operand has at most 4 bits, or both at most 10.
   Vitis HLS, unlike Vivado HLS, binds even that to a slice if it feeds an adder: it is `fused`.
5. Any other multiplier takes as many slices as cover its operands.

The `bind_` functions return a LayerPrediction without a name.
"""

import numpy as np
from numpy.typing import ArrayLike

from hwnleq.backends.hls.prediction import LayerPrediction
from hwnleq.digits import count_signed_digits
from hwnleq.ir.ops import Ints

type BitWidths = tuple[int, int]  # of two operands, or of the two ports of a DSP slice

LUT_NARROW_BITS = 4
LUT_BOTH_BITS = 10


def count_dsp_slices(
    left_bits: ArrayLike, right_bits: ArrayLike, dsp_bits: BitWidths, fused: bool = False
) -> Ints:
    def count_tiles(bits: ArrayLike, port_bits: int) -> Ints:
        # Each tile but the top one is unsigned, so it cannot use the port's sign bit.
        return np.maximum(-((1 - np.asarray(bits)) // (port_bits - 1)), 1)

    wide, narrow = np.maximum(left_bits, right_bits), np.minimum(left_bits, right_bits)
    counts = [count_tiles(wide, a) * count_tiles(narrow, b) for a, b in (dsp_bits, dsp_bits[::-1])]
    is_narrow = (narrow <= LUT_NARROW_BITS) | (wide <= LUT_BOTH_BITS)
    # A product with a 1-bit operand is a multiplexer in either tool.
    return np.where(narrow <= 1 if fused else is_narrow, 0, np.min(counts, axis=0))


def bind_constant_products(
    weights: Ints,
    input_bits: int,
    dsp_bits: BitWidths,
    fused: bool = False,
    limit: int | None = None,
    uses: int = 1,
    copies: int = 1,
) -> LayerPrediction:
    """`weights` [inputs, outputs], used `uses` times a call by `copies` of `limit` multipliers."""
    digits = count_signed_digits(weights)
    ordered = np.sort(np.where(digits > 2, weights, 0), axis=1)
    distinct = ordered[(ordered != 0) & (np.diff(ordered, axis=1, prepend=0) != 0)]
    # A positive constant is an unsigned operand.
    bits = np.where(distinct > 0, np.frexp(distinct)[1], np.frexp(~distinct)[1] + 1)
    # Shared multipliers must fit the widest constants.
    slices = np.sort(count_dsp_slices(input_bits, bits, dsp_bits, fused))[::-1][:limit]
    unfused = np.sort(count_dsp_slices(input_bits, bits, dsp_bits))[::-1][:limit]
    steps = {
        "zero": -np.count_nonzero(digits == 0) * uses,
        "shift": -np.count_nonzero((digits > 0) & (digits <= 2)) * uses,
        "repeated": (len(distinct) - np.count_nonzero(digits > 2)) * uses,
        "shared": len(slices) * copies - len(distinct) * uses,
        "narrow": -np.count_nonzero(unfused == 0) * copies,
        "fused": (np.count_nonzero(slices) - np.count_nonzero(unfused)) * copies,
        "wide": np.maximum(slices - 1, 0).sum() * copies,
    }
    return LayerPrediction(multiplications=weights.size * uses, steps=steps)


def bind_variable_products(
    count: int, multipliers: int, bits: BitWidths, dsp_bits: BitWidths, fused: bool, zeros: int = 0
) -> LayerPrediction:
    """`count` products of two signals, or with weights from a ROM, of which `zeros` are zero."""
    slice_count = int(count_dsp_slices(*bits, dsp_bits))
    steps = {
        "shared": multipliers - count,
        "wide" if slice_count else "narrow": (slice_count - 1) * multipliers,
        "fused": (int(count_dsp_slices(*bits, dsp_bits, fused)) - slice_count) * multipliers,
    }
    remark = f"weights come from a ROM, so {zeros:,} zero weights still use multiplier cycles"
    return LayerPrediction(multiplications=count, steps=steps, remark=remark if zeros else "")
