"""FPGA parts and the resources that Vivado makes available on them."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from hwnleq.errors import InputError

Family = Literal["xc7", "xcu", "xcup"]
RESOURCES = {
    "dsp": "DSP slices",
    "lut": "LUTs",
    "carry": "carry blocks",
    "ff": "flip-flops",
    "bram_18k": "18K block RAMs",
}


@dataclass(frozen=True)
class Part:
    name: str  # the device
    number: str  # with package and speed grade, as vendor tools want it
    family: Family  # as Yosys names it
    dsp: int
    lut: int
    ff: int
    bram_18k: int
    uram: int

    @property
    def dsp_bits(self) -> tuple[int, int]:
        """The widths of the signed operands of one DSP slice."""
        return (25, 18) if self.family == "xc7" else (27, 18)

    @property
    def carry_bits(self) -> int:
        """The width of one carry block: CARRY4 in the 7 series, CARRY8 in UltraScale."""
        return 4 if self.family == "xc7" else 8

    @property
    def carry(self) -> int:
        """The number of carry blocks. A slice has one, with one bit for each of its LUTs."""
        return self.lut // self.carry_bits


PARTS = (
    Part("xc7a35t", "xc7a35tcsg324-1", "xc7", 90, 20_800, 41_600, 100, 0),
    Part("xc7a100t", "xc7a100tcsg324-1", "xc7", 240, 63_400, 126_800, 270, 0),
    Part("xc7a200t", "xc7a200tsbg484-1", "xc7", 740, 133_800, 267_600, 730, 0),
    Part("xc7k325t", "xc7k325tffg900-2", "xc7", 840, 203_800, 407_600, 890, 0),
    Part("xc7k410t", "xc7k410tffg900-2", "xc7", 1540, 254_200, 508_400, 1590, 0),
    Part("xc7vx485t", "xc7vx485tffg1761-2", "xc7", 2800, 303_600, 607_200, 2060, 0),
    Part("xc7vx690t", "xc7vx690tffg1927-2", "xc7", 3600, 433_200, 866_400, 2940, 0),
    Part("xc7z010", "xc7z010clg400-1", "xc7", 80, 17_600, 35_200, 120, 0),
    Part("xc7z020", "xc7z020clg400-1", "xc7", 220, 53_200, 106_400, 280, 0),
    Part("xc7z045", "xc7z045ffg900-2", "xc7", 900, 218_600, 437_200, 1090, 0),
    Part("xc7z100", "xc7z100ffg900-2", "xc7", 2020, 277_400, 554_800, 1510, 0),
    Part("xcku040", "xcku040-ffva1156-2-e", "xcu", 1920, 242_400, 484_800, 1200, 0),
    Part("xcku060", "xcku060-ffva1156-2-e", "xcu", 2760, 331_680, 663_360, 2160, 0),
    Part("xcku115", "xcku115-flvb2104-2-e", "xcu", 5520, 663_360, 1_326_720, 4320, 0),
    Part("xcku5p", "xcku5p-ffvb676-2-e", "xcup", 1824, 216_960, 433_920, 960, 64),
    Part("xcku15p", "xcku15p-ffve1517-2-e", "xcup", 1968, 522_720, 1_045_440, 1968, 128),
    Part("xck26", "xck26-sfvc784-2LV-c", "xcup", 1248, 117_120, 234_240, 288, 64),
    Part("xczu3eg", "xczu3eg-sbva484-1-e", "xcup", 360, 70_560, 141_120, 432, 0),
    Part("xczu7ev", "xczu7ev-ffvc1156-2-e", "xcup", 1728, 230_400, 460_800, 624, 96),
    Part("xczu9eg", "xczu9eg-ffvb1156-2-e", "xcup", 2520, 274_080, 548_160, 1824, 0),
    Part("xczu15eg", "xczu15eg-ffvb1156-2-e", "xcup", 3528, 341_280, 682_560, 1488, 112),
    Part("xczu19eg", "xczu19eg-ffvc1760-2-e", "xcup", 1968, 522_720, 1_045_440, 1968, 128),
    Part("xczu28dr", "xczu28dr-ffvg1517-2-e", "xcup", 4272, 425_280, 850_560, 2160, 80),
    Part("xczu27dr", "xczu27dr-ffvg1517-2-e", "xcup", 4272, 425_280, 850_560, 2160, 80),
    Part("xczu29dr", "xczu29dr-ffvf1760-2-e", "xcup", 4272, 425_280, 850_560, 2160, 80),
    Part("xczu47dr", "xczu47dr-ffvg1517-2-e", "xcup", 4272, 425_280, 850_560, 2160, 80),
    Part("xczu48dr", "xczu48dr-ffvg1517-2-e", "xcup", 4272, 425_280, 850_560, 2160, 80),
    Part("xczu49dr", "xczu49dr-ffvf1760-2-e", "xcup", 4272, 425_280, 850_560, 2160, 80),
    Part("xcvu9p", "xcvu9p-flga2104-2L-e", "xcup", 6840, 1_182_240, 2_364_480, 4320, 960),
    Part("xcvu13p", "xcvu13p-flga2577-2-e", "xcup", 12_288, 1_728_000, 3_456_000, 5376, 1280),
    Part("xcvu37p", "xcvu37p-fsvh2892-2L-e", "xcup", 9024, 1_303_680, 2_607_360, 4032, 960),
    Part("xcu50", "xcu50-fsvh2104-2-e", "xcup", 5952, 871_680, 1_743_360, 2688, 640),
    Part("xcu55c", "xcu55c-fsvh2892-2L-e", "xcup", 9024, 1_303_680, 2_607_360, 4032, 960),
    Part("xcu200", "xcu200-fsgd2104-2-e", "xcup", 6840, 1_182_240, 2_364_480, 4320, 960),
    Part("xcu250", "xcu250-figd2104-2L-e", "xcup", 12_288, 1_728_000, 3_456_000, 5376, 1280),
    Part("xcu280", "xcu280-fsvh2892-2L-e", "xcup", 9024, 1_303_680, 2_607_360, 4032, 960),
)

# A package such as ffvg1517 or clg400, then the speed and temperature grades.
_PACKAGE = r"[a-z]{2,4}\d{3,4}"
_PACKAGE_AND_GRADE = rf"-?{_PACKAGE}(-[0-9a-z]{{1,4}}){{0,3}}"
# An ordering code such as XCZU28DR-2FFVG1517E has the speed grade before the package.
_ORDERING_SUFFIX = rf"-(?P<low_power>l?)(?P<speed>\d)(?P<package>{_PACKAGE})(?P<temperature>[cei])"


def _format_part_number(
    part: Part, low_power: str, speed: str, package: str, temperature: str
) -> str:
    """Vivado's spelling of the fields of an ordering code."""
    grade = speed + low_power.upper()
    if part.family != "xc7":
        return f"{part.name}-{package}-{grade}-{temperature}"
    # In the 7 series, only the low-power industrial grade appears in the part number.
    return f"{part.name}{'i' if low_power and temperature == 'i' else ''}{package}-{grade}"


def find_part(name: str) -> Part:
    """The part for a device name (`ZU28DR`, `xczu28dr`) or a full part number or ordering code."""
    query = name.strip().lower().removeprefix("xc")
    for part in PARTS:
        device = part.name.removeprefix("xc")
        if query == device:
            return part
        if re.fullmatch(device + _PACKAGE_AND_GRADE, query):
            # Low-power speed grades are the one thing that vendor tools spell in capitals.
            number = re.sub(r"-\dl[a-z]*", lambda grade: grade[0].upper(), f"xc{query}")
            return replace(part, number=number)
        if code := re.fullmatch(device + _ORDERING_SUFFIX, query):
            return replace(part, number=_format_part_number(part, **code.groupdict()))
    raise InputError(
        f"Unknown part {name!r}. Set hardware.part to one of "
        f"{', '.join(part.name for part in PARTS)}, or to a full part number of one. For another "
        "device, use the next smaller part of its family, and pass yours to the vendor tool."
    )
