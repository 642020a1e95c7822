"""The variables of NumPy and HDF5 files, MATLAB 7.3 among them. Nothing is ever unpickled."""

import math
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io.variables import Variable, Variables, require_count, wrap_array


def read_numpy_variables(path: Path, stack: ExitStack) -> Variables:
    file: IO[bytes] = stack.enter_context(path.open("rb"))
    if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
        yield from _read_npy_variable("data", file)
        return
    archive = stack.enter_context(zipfile.ZipFile(file))
    require_count(len(archive.namelist()))
    for member in archive.namelist():
        if member.endswith(".npy"):
            file = stack.enter_context(archive.open(member))
            yield from _read_npy_variable(member.removesuffix(".npy"), file)


def _read_npy_variable(name: str, file: IO[bytes]) -> Variables:
    file.seek(0)
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)

    def load_array() -> NDArray:
        if dtype.hasobject:
            raise InputError(
                f"{name} holds pickled Python objects, which are unsafe to load. "
                "Save plain arrays: np.savez(FILE, rx=rx, tx=tx)."
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)

    if dtype.hasobject and name == "data":
        load_array()  # np.save of a dict: there is nothing else in the file
    if min(shape, default=0) < 0:
        raise ValueError("it declares a negative size")
    nbytes = math.prod(shape) * dtype.itemsize
    yield from _list_numeric_fields(name, shape, dtype, nbytes, load_array)


def _list_numeric_fields(
    name: str, shape: tuple[int, ...], dtype: np.dtype, nbytes: int, load: Callable[[], NDArray]
) -> Variables:
    """Yield the array, or each numeric field of an array of records."""
    if dtype.names is None:
        if dtype.kind in "biufcO":
            yield name, Variable(shape, nbytes, load)
        return
    load_records = cache(load)

    def create_field_variable(field: str) -> Variable:
        return Variable(shape + dtype[field].shape, nbytes, lambda: load_records()[field])

    for field in dtype.names:
        if dtype[field].base.kind in "biufc":
            yield f"{name}.{field}", create_field_variable(field)


def read_hdf5_variables(path: Path, stack: ExitStack) -> Variables:
    import h5py

    file = stack.enter_context(h5py.File(path, "r", locking=False))
    visited_ids = set()

    def visit_item(name: str, item: Any) -> Variables:
        if item.id in visited_ids or "MATLAB_object_decode" in item.attrs or _is_text(item):
            return
        visited_ids.add(item.id)
        require_count(len(visited_ids))
        prefix = f"{name}." if name else ""
        for key in item.attrs:
            attribute = item.attrs.get_id(key)
            is_scalar = attribute.shape in ((), (1,)) and attribute.dtype.kind in "iuf"
            if is_scalar and "MATLAB" not in key:
                yield prefix + key, wrap_array(np.asarray(item.attrs[key]))
        if isinstance(item, h5py.Group):
            for key in item:
                # Links and external storage would read files that the user did not name.
                if key[0] != "#" and isinstance(item.get(key, getlink=True), h5py.HardLink):
                    yield from visit_item(prefix + key, item[key])
        elif isinstance(item, h5py.Dataset) and item.size and not item.external:
            if h5py.check_ref_dtype(item.dtype):  # a MATLAB cell, or a field of a struct array
                require_count(max(item.size, math.prod(item.chunks or ())))
                for index, reference in enumerate(np.ravel(item[()])):
                    member_name = name if item.size == 1 else f"{name}.{index}"
                    yield from visit_item(member_name, file[reference])
            elif not item.is_virtual and "MATLAB_empty" not in item.attrs:
                yield from _read_dataset(name, item)

    yield from visit_item("", file)


def _is_text(item: Any) -> bool:
    return np.array_equal(item.attrs.get("MATLAB_class"), b"char")


def _read_dataset(name: str, dataset: Any) -> Variables:
    is_complex_pair = dataset.dtype.names == ("real", "imag")  # MATLAB's complex numbers

    def load_array() -> NDArray:
        if not is_complex_pair:
            return np.asarray(dataset[()])
        width = 4 if dataset.dtype.itemsize <= 8 else 8
        pairs = dataset.astype([("real", f"f{width}"), ("imag", f"f{width}")])[()]
        return np.asarray(pairs).view(f"c{2 * width}")

    # A chunk is decompressed entirely, even if only part of it is used.
    nbytes = max(dataset.size, math.prod(dataset.chunks or ())) * dataset.dtype.itemsize
    if not dataset.dtype.hasobject:
        dtype = np.dtype(complex) if is_complex_pair else dataset.dtype
        yield from _list_numeric_fields(name, dataset.shape, dtype, nbytes, load_array)
