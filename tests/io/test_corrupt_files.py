"""Corrupt files, and small files that declare huge arrays."""

import io
import tracemalloc
import zipfile
from contextlib import suppress

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from hwnleq.errors import InputError
from hwnleq.io.capture_files import read_capture
from tests.io.capture_fixtures import (
    MATLAB_5_HEADER,
    generate_qam,
    pack_array_element,
    pack_compressed,
    pack_element,
)

RX, TX = generate_qam(120)
DOUBLE, CELL = 6, 1


def write_oversized_npz(path):
    header = io.BytesIO()
    declared = {"descr": "<c16", "fortran_order": False, "shape": (2**33, 2)}
    np.lib.format.write_array_header_1_0(header, declared)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rx.npy", header.getvalue() + bytes(10**6))


def write_oversized_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("rx", dtype="f4", compression="gzip", **options)


def create_matlab_writer(*arguments):
    return lambda path: path.write_bytes(
        MATLAB_5_HEADER + pack_compressed(pack_array_element(*arguments))
    )


OVERSIZED_FILES = {
    "array.npz": (write_oversized_npz, "too large"),
    "array.h5": (lambda path: write_oversized_hdf5(path, shape=(2**36,)), "too large"),
    "chunk.h5": (
        lambda path: write_oversized_hdf5(path, shape=(500,), maxshape=(None,), chunks=(10**9,)),
        "too large",
    ),
    "array.mat": (
        create_matlab_writer(DOUBLE, (2**28, 1), b"rx", pack_element(9, b"", 2**31), 2**31),
        "too large",
    ),
    "struct.mat": (create_matlab_writer(CELL, (1, 1), b"rx", b"", 2**32 - 16), "too large"),
    "values.mat": (
        create_matlab_writer(DOUBLE, (40, 1), b"rx", pack_element(9, bytes(64), 2**31)),
        "corrupt",
    ),
    "nested.mat": (
        create_matlab_writer(CELL, (1, 1), b"rx", pack_array_element(CELL, (2**30, 2), b"", b"")),
        "declares more values",
    ),
    "cells.mat": (
        create_matlab_writer(CELL, (10**6, 1), b"rx", pack_element(14, b"") * 10**6),
        "more than 10,000",
    ),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_oversized_declarations_are_refused_without_allocating(tmp_path, name):
    write, message = OVERSIZED_FILES[name]
    write(tmp_path / name)
    assert (tmp_path / name).stat().st_size < 20_000
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_capture(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("data_type", [0, 8, 14, 99])
def test_a_data_type_on_which_scipy_would_crash(tmp_path, data_type):
    create_matlab_writer(DOUBLE, (40, 1), b"rx", pack_element(data_type, bytes(320)))(
        tmp_path / "c.mat"
    )
    with pytest.raises(InputError, match="unknown data type"):
        read_capture(tmp_path / "c.mat")


@pytest.mark.parametrize(
    ("offset", "byte"),
    [(298, 1), (300, 1), (288, 0)],
    ids=["short tag", "no dimensions", "no class"],
)
def test_an_array_header_on_which_scipy_would_crash(tmp_path, offset, byte):
    data = bytearray(VALID_FILES["struct.mat"])
    data[offset] = byte
    (tmp_path / "c.mat").write_bytes(data)
    with pytest.raises(InputError, match="no valid header"):
        read_capture(tmp_path / "c.mat")


def build_valid_files():
    files = {name: io.BytesIO() for name in ("c.npz", "c.npy", "c.mat", "struct.mat", "c.csv")}
    np.savez_compressed(files["c.npz"], rx=RX, tx=TX, symbol_rate=1e9)
    np.save(files["c.npy"], np.hstack([RX, TX]))
    savemat(files["c.mat"], {"rx": RX, "tx": TX})
    savemat(files["struct.mat"], {"s": {"fs": 1e9, "by": "me", "rx": RX, "tx": TX}})
    np.savetxt(files["c.csv"], np.hstack([RX, TX]).view(float), "%.3f", ",", header="I,Q,a,b")
    with h5py.File(files.setdefault("c.h5", io.BytesIO()), "w") as file:
        file["rx"], file["tx"], file.attrs["fs"] = RX, TX, 1e9
    return {name: file.getvalue() for name, file in files.items()}


VALID_FILES = build_valid_files()
EDITS = st.lists(st.tuples(st.integers(0, 500), st.binary(min_size=1, max_size=4)), max_size=4)


@pytest.mark.parametrize("name", VALID_FILES)
@settings(max_examples=60)
@given(edits=EDITS, length=st.integers(1, 9000))
def test_a_corrupt_file_is_read_or_refused(tmp_path, name, edits, length):
    data = bytearray(VALID_FILES[name])
    for offset, patch in edits:
        data[offset : offset + len(patch)] = patch
    (tmp_path / name).write_bytes(data[:length])
    with suppress(InputError):
        assert np.isfinite(read_capture(tmp_path / name).rx).all()


@settings(max_examples=100)
@given(st.lists(st.text('0123456789.,;-+eij" \t#rx', max_size=12), max_size=6))
def test_any_text_is_read_or_refused(tmp_path, lines):
    (tmp_path / "c.txt").write_text("\n".join(lines * 30))
    with suppress(InputError):
        assert np.isfinite(read_capture(tmp_path / "c.txt", need_tx=False).rx).all()
