"""Lazily loaded numeric arrays of a capture file, and their size limits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from numpy.typing import NDArray

from hwnleq.errors import InputError

MAX_BYTES = 2**31  # of a text file, and of the decompressed arrays read from any file
MAX_SAMPLES = 2**27  # per channel
MAX_VARIABLES = 10_000


@dataclass(frozen=True)
class Variable:
    shape: tuple[int, ...]
    nbytes: int
    load: Callable[[], NDArray]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def length(self) -> int:
        return max(self.shape, default=1)


Variables = Iterator[tuple[str, Variable]]


def wrap_array(array: NDArray) -> Variable:
    return Variable(array.shape, array.nbytes, lambda: array)


def require_size(name: str, nbytes: int, length: int = 0) -> None:
    if nbytes > MAX_BYTES or length > MAX_SAMPLES:
        raise InputError(
            f"{name} is too large: {nbytes / 2**30:,.1f} GiB"
            + (f" with {length:,} samples" if length else "")
            + f", where the limits are {MAX_BYTES // 2**30} GiB and {MAX_SAMPLES:,} samples per "
            "channel. Save a shorter record; one million symbols are sufficient."
        )


def require_count(count: int) -> None:
    if count > MAX_VARIABLES:
        raise InputError(
            f"The file holds more than {MAX_VARIABLES:,} variables. "
            "Save the received samples and the sent symbols in a separate file."
        )
