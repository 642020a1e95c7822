"""A PYNQ driver for a core that hwnleq generated. It needs only NumPy and PYNQ (Python 3.8+).

Copy it to the board with hwnleq_core.json. To compare the core with the reference:

    python3 hwnleq_driver.py hwnleq.bit vectors.npz [coefficients.bin]

`hwnleq apply --integers` writes vectors.npz. The driver has been tested against the simulated core,
and has not run on a board.
"""

from __future__ import annotations

import argparse
import json
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pynq

MAX_TRANSFER_BYTES = 2**24  # of one DMA buffer in `stream_codes`
SWITCH_TIMEOUT_S = 10


class Equalizer:
    """The cells `dma` and `equalizer` of `overlay`. `description` is the core's hwnleq_core.json.

    Attributes:
        memory_symbols: The earlier input symbols that an output depends on.
        transient_symbols: The outputs after a switch that also depend on delay-line contents from
            the previous coefficients.
    """

    def __init__(self, overlay: Any, description: str | Path | None = None) -> None:
        path = Path(description or Path(__file__).with_name("hwnleq_core.json"))
        core = json.loads(path.read_text(encoding="utf-8"))
        self.lanes, self.input_port, self.output_port = core["lanes"], core["input"], core["output"]
        self.memory_symbols: int = core["memory_symbols"]
        self.transient_symbols: int = core["transient_symbols"]
        self.register_map = core["register_map"]  # None for constant coefficients
        self.overlay = overlay
        self._transfer: tuple[Any, Any, int] | None = None
        if self.register_map:
            self._require_design_id(path, self.register_map["design_id"])

    def load_coefficients(self, path: str | Path) -> int:
        """Load and activate a coefficient file. A stream in progress continues meanwhile.

        Returns the index of the first symbol that uses it, counted from the reset.
        """
        if not self.register_map:
            raise ValueError("The core has constant coefficients. Set hardware.loadable = true.")
        design_id, values = read_coefficient_file(path)
        self._require_design_id(path, design_id)
        registers, offsets = self.overlay.equalizer, self.register_map["offsets"]
        registers.write(offsets["ID"], design_id)
        for index, value in enumerate(values):
            registers.write(offsets["COEFFICIENTS"] + 4 * index, value)
        registers.write(offsets["SWITCH"], 1)
        deadline = time.monotonic() + SWITCH_TIMEOUT_S
        while (status := self.read_status())["BUSY"]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"STATUS.BUSY is still set after {SWITCH_TIMEOUT_S} s.")
        if not status["LOADED"]:
            raise RuntimeError(
                f"The core did not activate {path}: a reset or another writer interrupted the "
                "load. Load it again."
            )
        return self._read_register("SWITCH_WORD") * self.lanes

    def read_status(self) -> dict[str, bool]:
        """The bits of the STATUS register, by name."""
        status, names = self._read_register("STATUS"), self.register_map["status_bits"]
        return {name: bool(status >> bit & 1) for bit, name in enumerate(names)}

    def start_stream(self, codes: np.ndarray) -> None:
        """Start one DMA transfer of `codes`, [symbols, values]. Zeros complete its last word."""
        if self._transfer:
            raise RuntimeError("A transfer is in progress. Call wait_for_outputs first.")
        words = self._pack_words(np.asarray(codes))
        source = pynq.allocate(words.shape, np.uint8)
        destination = pynq.allocate((len(words), self.output_port["word_bytes"]), np.uint8)
        source[:] = words
        self.overlay.dma.recvchannel.transfer(destination)
        self.overlay.dma.sendchannel.transfer(source)
        self._transfer = source, destination, len(codes)

    def wait_for_outputs(self) -> dict[str, np.ndarray]:
        """The integers of each output, [symbols, values], for the transfer in progress."""
        if not self._transfer:
            raise RuntimeError("No transfer is in progress. Call start_stream first.")
        self.overlay.dma.sendchannel.wait()
        self.overlay.dma.recvchannel.wait()
        (source, destination, symbol_count), self._transfer = self._transfer, None
        outputs = self._unpack_words(np.array(destination))
        source.freebuffer()
        destination.freebuffer()
        return {name: values[:symbol_count] for name, values in outputs.items()}

    def stream_codes(self, codes: np.ndarray) -> dict[str, np.ndarray]:
        """Stream `codes` of any length through the core, and return its outputs."""
        word_bytes = max(self.input_port["word_bytes"], self.output_port["word_bytes"])
        chunk_symbols, chunks = MAX_TRANSFER_BYTES // word_bytes * self.lanes, []
        for start in range(0, max(len(codes), 1), chunk_symbols):
            self.start_stream(codes[start : start + chunk_symbols])
            chunks.append(self.wait_for_outputs())
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _read_register(self, name: str) -> int:
        return int(self.overlay.equalizer.read(self.register_map["offsets"][name]))

    def _require_design_id(self, path: str | Path, design_id: int) -> None:
        if design_id != (actual := self._read_register("ID")):
            raise ValueError(
                f"{path} is for design {design_id:#010x}, but the core is design {actual:#010x}. "
                "Use a file from the run that the bitstream came from, or from a retune of it."
            )

    def _pack_words(self, codes: np.ndarray) -> np.ndarray:
        (field,) = self.input_port["fields"]
        if codes.dtype.kind not in "iu" or codes.shape[1:] != (field["size"],) or not len(codes):
            raise ValueError(
                f"codes: expected integers of shape (N, {field['size']}) with N > 0, got "
                f"{codes.dtype} of shape {codes.shape}."
            )
        low = -(1 << field["bits"] - 1) if field["signed"] else 0
        high = low + (1 << field["bits"]) - 1
        if int(codes.min()) < low or int(codes.max()) > high:
            raise ValueError(
                f"codes: expected {low} to {high}, got {codes.min()} to {codes.max()}."
            )
        padded = np.pad(codes, ((0, -len(codes) % self.lanes), (0, 0))).astype("<i8", order="C")
        slots = padded.view(np.uint8).reshape(-1, 8)[:, : field["slot_bytes"]]
        payload = slots.reshape(len(padded) // self.lanes, -1)
        return np.pad(payload, ((0, 0), (0, self.input_port["word_bytes"] - payload.shape[1])))

    def _unpack_words(self, words: np.ndarray) -> dict[str, np.ndarray]:
        symbol_bytes, outputs = self.output_port["symbol_bytes"], {}
        symbols = words[:, : self.lanes * symbol_bytes].reshape(-1, symbol_bytes)
        for field in self.output_port["fields"]:
            size, slot_bytes = field["size"], field["slot_bytes"]
            slots = symbols[:, field["offset_bytes"] :][:, : size * slot_bytes]
            # In the upper bytes, so that the shift extends the sign.
            padded = np.zeros((len(symbols), size, 8), np.uint8)
            padded[:, :, 8 - slot_bytes :] = slots.reshape(-1, size, slot_bytes)
            values = padded.view("<i8" if field["signed"] else "<u8")[:, :, 0]
            outputs[field["name"]] = (values >> 64 - 8 * slot_bytes).astype(np.int64)
        return outputs


def read_coefficient_file(path: str | Path) -> tuple[int, list[int]]:
    """The design ID and the register contents in a coefficients.bin."""
    content = Path(path).read_bytes()
    words = np.frombuffer(content, "<u4", len(content) // 4).tolist()
    if (
        len(words) < 4
        or len(content) != 4 * (words[1] + 3)
        or zlib.crc32(content[:-4]) != words[-1]
    ):
        raise ValueError(f"{path} is damaged, or is no coefficient file. Copy it from rtl/ again.")
    return words[0], words[2:-1]


def count_mismatches(
    outputs: dict[str, np.ndarray], vectors: Any, rows: slice | None = None
) -> int:
    """The symbols in `rows`, by default all, at which any output differs from the reference.

    `vectors` holds the arrays of `hwnleq apply --integers`, as `np.load` returns them.
    """
    differs = []
    for name, values in outputs.items():
        expected = vectors[f"output_codes_{name}"]
        if expected.shape != values.shape:
            raise ValueError(
                f"{name}: the reference has shape {expected.shape}, not {values.shape}."
            )
        differs.append((values != expected).any(axis=1)[rows or slice(None)])
    if not len(differs[0]):
        raise ValueError(f"rows: {rows} selects no symbols to compare.")
    return int(np.any(differs, axis=0).sum())


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Compare the core with the reference.")
    parser.add_argument("bitstream")
    parser.add_argument("vectors", help="a .npz from `hwnleq apply --integers`")
    parser.add_argument("coefficients", nargs="?", help="a coefficients.bin to load first")
    options = parser.parse_args(arguments)
    equalizer = Equalizer(pynq.Overlay(options.bitstream))  # programming resets the core
    if options.coefficients:
        equalizer.load_coefficients(options.coefficients)
    with np.load(options.vectors) as vectors:
        codes = vectors["input_codes"]
        mismatches = count_mismatches(equalizer.stream_codes(codes), vectors)
    print(f"{'FAIL' if mismatches else 'PASS'}: {len(codes)} symbols, {mismatches} mismatches")
    return int(mismatches > 0)


if __name__ == "__main__":
    raise SystemExit(main())
