"""A constant lookup table on integer codes, which exports as a clip and a Gather."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


def look_up_codes(codes: Tensor, values: NDArray, first_code: int) -> Tensor:
    """Return `values[codes - first_code]`, where a code beyond either end gives that end's value.

    The codes saturate at the narrowest signed width that holds every change of `values`.
    """
    changes = np.flatnonzero(np.diff(values)) + first_code
    limit = 1 << int(np.maximum(~changes, changes + 1).max(initial=1)).bit_length()
    # Two's-complement order: a negative index counts from the end, so the address needs no adder.
    table = values.take(np.r_[:limit, -limit:0] - first_code, mode="clip")
    return codes.new_tensor(table.tolist())[codes.clamp(-limit, limit - 1).long()]
