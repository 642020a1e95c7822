"""The coefficient file of a loadable design, which a driver copies to the registers."""

import zlib
from pathlib import Path

import numpy as np

from hwnleq.files import replacing
from hwnleq.ir.ops import Ints

COEFFICIENT_FILE = "coefficients.bin"


def write_coefficient_file(directory: Path, design_id: int, values: Ints) -> None:
    """Little-endian 32-bit words: the ID, the count, the values, and the CRC-32 of all those."""
    content = np.concatenate([[design_id, len(values)], values]).astype("<u4").tobytes()
    with replacing(directory / COEFFICIENT_FILE) as scratch:
        scratch.write_bytes(content + zlib.crc32(content).to_bytes(4, "little"))
