"""The variables of MATLAB files.

SciPy reads versions 4 and 5, but it allocates whatever a file declares, crashes on an unknown data
type, and cannot list a workspace that holds a string or a table. It therefore receives one
validated variable at a time.
"""

import io
import math
import struct
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hwnleq.io.containers import read_hdf5_variables
from hwnleq.io.variables import Variable, Variables, require_count, require_size, wrap_array

FILE_HEADER_BYTES = 128
VARIABLE_HEADER_BYTES = 512  # enough for class, shape and name
# Data types and array classes, from MathWorks' "MAT-File Format".
INT32, UINT32, MATRIX, COMPRESSED = 5, 6, 14, 15
VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
CELL, STRUCT, CHAR, SPARSE, NUMERIC, OPAQUE = 1, 2, 4, 5, range(6, 16), 17
IS_COMPLEX = 0x800


@dataclass(frozen=True)
class _Element:
    """The location of one variable in a version 5 file."""

    file: IO[bytes]
    byte_order: str
    start: int
    stored_bytes: int
    compressed: bool

    def read_bytes(self, max_bytes: int) -> bytes:
        """Return up to `max_bytes` of the decompressed variable, starting at its tag."""
        self.file.seek(self.start + 8 * self.compressed)
        if not self.compressed:
            return self.file.read(min(max_bytes, 8 + self.stored_bytes))
        packed = self.file.read(min(self.stored_bytes, 2 * max_bytes + 2**16))
        return zlib.decompressobj().decompress(packed, max_bytes)

    def unpack_uint32(self, data: bytes, offset: int, count: int = 2) -> tuple[int, ...]:
        return struct.unpack_from(f"{self.byte_order}{count}I", data, offset)


def read_matlab_variables(path: Path, stack: ExitStack) -> Variables:
    from scipy.io import matlab

    file = stack.enter_context(path.open("rb"))
    try:
        version, _ = matlab.matfile_version(file)
    except matlab.MatReadError as error:
        raise ValueError(error) from error
    if version == 2:
        yield from read_hdf5_variables(path, stack)
    elif version == 1:
        yield from _read_version_5(file)
    else:  # version 4 has no compression
        require_size("The file", path.stat().st_size)
        if sum(math.prod(shape) for _, shape, _ in matlab.whosmat(file)) > path.stat().st_size:
            raise ValueError("it declares more values than it holds")
        for name, value in matlab.loadmat(file).items():
            yield from _list_members(name, value)


def _read_version_5(file: IO[bytes]) -> Variables:
    from scipy.io import matlab

    file.seek(0)
    header = file.read(FILE_HEADER_BYTES)
    order = "<" if header.endswith(b"IM") else ">"

    def load_array(element: _Element, name: str, nbytes: int) -> NDArray:
        data = element.read_bytes(nbytes + 9)  # one extra byte, so that zlib reaches its checksum
        _check_tags(element, data)
        stream = io.BytesIO(header + data)
        del data
        return matlab.loadmat(stream)[name]

    start, container_bytes, count = FILE_HEADER_BYTES, 0, 0
    while file.seek(start) and (tag := file.read(8)):
        kind, stored_bytes = struct.unpack(f"{order}2I", tag)
        element = _Element(file, order, start, stored_bytes, kind == COMPRESSED)
        start, count = start + 8 + stored_bytes, count + 1
        require_count(count)
        head = element.read_bytes(VARIABLE_HEADER_BYTES)
        _, nbytes, _, _, flags = element.unpack_uint32(head, 0, 5)
        if flags & 0xFF not in (CELL, STRUCT, *NUMERIC):
            continue
        name, shape, _ = matlab.whosmat(io.BytesIO(header + head))[0]
        if flags & 0xFF in (CELL, STRUCT):
            container_bytes += nbytes
            require_size(name, container_bytes)
            yield from _list_members(name, load_array(element, name, nbytes))
        elif not name.startswith("__"):
            yield name, Variable(shape, nbytes, partial(load_array, element, name, nbytes))


def _check_tags(element: _Element, data: bytes) -> None:
    """Check that every nested array contains the data that it declares, in known types."""
    offset, array_count, pending_count = 0, 0, 0
    while offset < len(data):
        kind, nbytes = element.unpack_uint32(data, offset)
        if kind >> 16:  # small data element: the value is stored in the tag
            kind, nbytes = kind & 0xFFFF, 0
        offset += 8
        if offset + nbytes > len(data):
            raise ValueError("it is truncated")
        if kind in VALUE_TYPES:
            offset, pending_count = offset + nbytes + -nbytes % 8, max(pending_count - 1, 0)
        elif kind != MATRIX or pending_count:
            raise ValueError(f"it has the unknown data type {kind}")
        elif nbytes:
            require_count(array_count := array_count + 1)
            pending_count = _check_array(element, data, offset, nbytes)


def _check_array(element: _Element, data: bytes, offset: int, nbytes: int) -> int:
    """Validate the array header at `offset`, and return the number of value elements due."""
    flags_type, flags_bytes, flags, _, shape_type, shape_bytes = element.unpack_uint32(
        data, offset, 6
    )
    kind = flags & 0xFF
    shaped = kind == OPAQUE or (shape_type in (INT32, UINT32) and shape_bytes >= 8)
    if (flags_type, flags_bytes) != (UINT32, 8) or not (CELL <= kind <= OPAQUE and shaped):
        raise ValueError("an array has no valid header")
    has_shape = kind not in (SPARSE, OPAQUE)
    size = (
        math.prod(element.unpack_uint32(data, offset + 24, min(shape_bytes // 4, 32)))
        if has_shape
        else 0
    )
    if size > nbytes:
        raise ValueError("it declares more values than it holds")
    if kind not in (CHAR, SPARSE, *NUMERIC):
        require_count(size)
        return 0
    # Flags, shape and name, then any indices and the values.
    return 4 + 2 * (kind == SPARSE) + bool(flags & IS_COMPLEX and kind != CHAR)


def _list_members(name: str, value: Any) -> Variables:
    if type(value) is not np.ndarray:  # SciPy's subclasses are objects and function handles
        return
    if value.dtype.kind in "biufc":
        yield name, wrap_array(value)
    elif value.dtype.hasobject:
        for index, element in enumerate(value.ravel(order="F")):
            prefix = name if value.size == 1 else f"{name}.{index}"
            for field in value.dtype.names or ():
                yield from _list_members(f"{prefix}.{field}", element[field])
            if not value.dtype.names:
                yield from _list_members(prefix, element)
