"""Reading the C++ that hls4ml wrote for a project: its calls, configurations, types and weights."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hwnleq.toolchain.reports.text import read_optional_text

_CALL = re.compile(
    r"^[ \t]*nnet::(\w+)<([^;()]*)>\(([^;]*)\);[ \t]*(?://[ \t]*(\S+))?", re.MULTILINE
)
_STREAM = re.compile(r"hls::stream<(\w+)>\s+(\w+)\(")
_STREAM_DEPTH = re.compile(r"#pragma HLS STREAM variable=(\w+) depth=(\d+)")
_FIXED = re.compile(r"ap_(u?)(?:fixed|int)<\s*(\d+)\s*(?:,\s*(-?\d+))?([^>]*)>")


class UnsupportedLayerError(Exception):
    """The multiplications of a layer cannot be determined from the firmware."""


@dataclass(frozen=True)
class LayerCall:
    name: str
    function: str
    config: str
    types: list[str]
    arguments: list[str]


@dataclass(frozen=True)
class ApType:
    """An ap_fixed or ap_int type."""

    bits: int
    frac_bits: int
    signed: bool
    modes: str

    def quantize_values(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        """The integers that a C++ initializer gives: by default truncated and wrapped."""
        scaled = values * 2.0**self.frac_bits
        if "AP_RND_CONV" in self.modes:
            scaled = np.rint(scaled)
        elif "AP_RND" in self.modes:
            scaled = np.floor(scaled + 0.5)
        low = -(2 ** (self.bits - 1)) if self.signed else 0
        codes = np.floor(scaled).astype(np.int64)
        if "AP_SAT" in self.modes:
            return np.clip(codes, low, low + 2**self.bits - 1)
        return (codes - low) % 2**self.bits + low


def read_project_setting(project: Path, name: str) -> str | None:
    """A variable of `project.tcl`."""
    match = re.search(
        rf'^set {name} +["{{]?([^"}}\s]+)', read_optional_text(project / "project.tcl"), re.M
    )
    return match[1] if match else None


class ParsedFirmware:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        defines = read_optional_text(directory / "defines.h")
        self._macros = dict(re.findall(r"^#define +(\w+) +(.+)", defines, re.MULTILINE))
        self._types = _parse_typedefs(defines)
        bodies = re.findall(
            r"^struct (\w+)[^{]*\{(.*?)^\};",
            read_optional_text(directory / "parameters.h"),
            re.M | re.S,
        )
        self._configs = dict(bodies)
        self._source = "\n".join(map(read_optional_text, sorted(directory.glob("*.cpp"))))
        self.calls = [_parse_call(*match) for match in _CALL.findall(self._source)]

    def get_setting(self, config: str, name: str) -> str | None:
        """A constant, alias or typedef of a configuration, as written."""
        body = self._configs.get(config, "")
        match = re.search(rf"\b{name}\s*=\s*([^;]+);", body)
        return match[1].strip() if match else _parse_typedefs(body).get(name)

    def get_integer(self, config: str, name: str, default: int | None = None) -> int:
        text = self.get_setting(config, name)
        if text is None and default is not None:
            return default
        if (value := self._evaluate_product(text or "")) is None:
            raise UnsupportedLayerError(f"{config} has no integer value for {name}")
        return value

    def _evaluate_product(self, text: str) -> int | None:
        factors = [self._macros.get(factor.strip(), factor) for factor in text.split("*")]
        is_numeric = all(factor.strip().isdecimal() for factor in factors)
        return math.prod(map(int, factors)) if is_numeric else None

    def get_stream_width(self, type_name: str) -> int | None:
        """The number of values in one word of a stream; None for any other type."""
        match = re.search(r"nnet::array<.*,([^,<>]+)>$", self._types.get(type_name, ""))
        return self._evaluate_product(match[1]) if match else None

    def read_fifos(self) -> list[tuple[int, int]]:
        """The depth and the width in bits of each fixed-point stream between two layers."""
        types = {name: type_name for type_name, name in _STREAM.findall(self._source)}
        fifos = []
        for name, depth in _STREAM_DEPTH.findall(self._source):
            with suppress(UnsupportedLayerError, KeyError):
                width = self.parse_type(types[name]).bits * (
                    self.get_stream_width(types[name]) or 1
                )
                fifos.append((int(depth), width))
        return fifos

    def parse_type(self, type_name: str | None) -> ApType:
        """The type of one value, also where a stream packs several into an array."""
        match = _FIXED.search(self._types.get(type_name or "", type_name or ""))
        if not match or not 0 < int(match[2]) < 60:
            raise UnsupportedLayerError(f"{type_name} is not a fixed-point type below 60 bits")
        bits = int(match[2])
        return ApType(bits, bits - int(match[3] or bits), not match[1], match[4])

    def is_stream(self, type_name: str) -> bool:
        return "nnet::array" in self._types.get(type_name, "")

    def read_weights(self, name: str, word: ApType, count: int) -> NDArray[np.int64]:
        """From the header, which synthesis reads, or else from the text file of C-simulation."""
        header = re.search(
            r"=\s*\{([^}]*)\}", read_optional_text(self.directory / "weights" / f"{name}.h")
        )
        text = (
            header[1] if header else read_optional_text(self.directory / "weights" / f"{name}.txt")
        )
        try:
            values = np.array(text.replace(",", " ").split(), np.float64)
        except ValueError:
            raise UnsupportedLayerError(
                f"weights/{name} holds something other than numbers"
            ) from None
        if len(values) != count:
            raise UnsupportedLayerError(f"weights/{name} holds {len(values)} of {count} weights")
        return word.quantize_values(values)


def _parse_call(function: str, template: str, arguments: str, comment: str) -> LayerCall:
    types = [part.strip() for part in template.split(",")]
    config = next((part for part in types if re.search(r"config\d+$", part)), "")
    names = [part.strip() for part in arguments.split(",")]
    return LayerCall(comment or config or function, function, config, types, names)


def _parse_typedefs(text: str) -> dict[str, str]:
    return {name: type_ for type_, name in re.findall(r"typedef\s+([^;]+?)\s+(\w+);", text)}
