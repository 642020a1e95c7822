"""Small captures, and writers of the formats that SciPy and NumPy do not write."""

import json
import struct
import zlib

import h5py
import numpy as np

SYMBOLS = 600


def generate_qam(symbols=SYMBOLS, channels=1, levels=4, seed=0):
    """Sent points at odd integers, and a scaled, noisy record of them."""
    random = np.random.default_rng(seed)
    tx = (2 * random.integers(levels, size=(symbols, channels, 2)) + 1 - levels) @ [1, 1j]
    return 0.1 * tx + random.normal(0, 0.01, (symbols, channels, 2)) @ [1, 1j], tx


def generate_prbs(order, count):
    """ITU-T O.150's PRBS7 and PRBS15, and x^20 + x^3 + 1."""
    tap = {7: 6, 15: 14, 20: 3}[order]
    bits = [1] * order
    for _ in range(min(count, 2**order - 1) - order):
        bits.append(bits[-order] ^ bits[-tap])
    return np.resize(bits, count)


def generate_prbs_qam16(order, symbols, channels=1):
    pairs = generate_prbs(order, 4 * symbols * channels).reshape(symbols, channels, 2, 2)
    return np.array([-3, -1, 3, 1])[pairs @ [2, 1]] @ [1, 1j]


def save_matlab_73(path, variables):
    """As MATLAB does: a text header, transposed arrays, and cells as references."""

    def write(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for field, each in value.items():
                write(item, field, each)
        elif isinstance(value, list):
            refs = group.file.require_group("#refs#")
            members = [write(refs, str(len(refs)), each).ref for each in value]
            item, kind = group.create_dataset(name, data=[members], dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            codes = np.array([[ord(each)] for each in value], np.uint16)
            item, kind = group.create_dataset(name, data=codes), "char"
        else:
            array = np.ascontiguousarray(np.atleast_2d(value).T)
            if np.iscomplexobj(array):
                array = array.view([("real", float), ("imag", float)])
            item, kind = group.create_dataset(name, data=array, compression="gzip"), "double"
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


MATLAB_5_HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM"


def pack_element(kind, body, declared=None):
    """A tagged element of a version 5 MAT-file."""
    padding = b"" if kind == 15 else bytes(-len(body) % 8)
    return struct.pack("<II", kind, declared or len(body)) + body + padding


def pack_array_element(array_class, shape, name, content, declared=None):
    flags = pack_element(6, struct.pack("<II", array_class, 0))
    dimensions = pack_element(5, struct.pack(f"<{len(shape)}i", *shape)) if shape else b""
    return pack_element(14, flags + dimensions + pack_element(1, name) + content, declared)


def pack_compressed(data):
    return pack_element(15, zlib.compress(data))


def save_rails(stem, signal, sample_rate=None):
    """One CSV file per rail, with a time column if `sample_rate` is given. Returns the paths."""
    paths = []
    for number, rail in enumerate(np.ascontiguousarray(signal).view(float).T, 1):
        paths.append(f"{stem}{number}.csv")
        table = np.c_[np.arange(len(rail)) / sample_rate, rail] if sample_rate else rail
        np.savetxt(paths[-1], table, delimiter=",")
    return paths


def save_sigmf(stem, samples, datatype, channel_count=1, fields=None):
    """A SigMF pair at 2 GSa/s, written without the sigmf package. Returns the metadata path."""
    samples.tofile(stem.with_suffix(".sigmf-data"))
    core = {"datatype": datatype, "num_channels": channel_count, "sample_rate": 2e9}
    header = {f"core:{key}": value for key, value in (core | {"version": "1.2.0"}).items()}
    segments = [{"core:sample_start": 0}]
    metadata = {"global": header | (fields or {}), "captures": segments, "annotations": []}
    stem.with_suffix(".sigmf-meta").write_text(json.dumps(metadata))
    return stem.with_suffix(".sigmf-meta")
