import pytest
from pydantic import ValidationError

from hwnleq.errors import InputError
from hwnleq.targets.parts import PARTS, find_part
from hwnleq.targets.settings import HardwareSettings
from hwnleq.targets.target import resolve_target


@pytest.mark.parametrize("name", ["XC7Z020", *(part.name[2:].upper() for part in PARTS)])
def test_parts_by_their_short_names(name):
    part = find_part(name)
    assert part.name.endswith(name.lower())
    assert part.ff == 2 * part.lut  # in every one of these families
    assert find_part(part.number) == part


@pytest.mark.parametrize(
    ("part", "report"),
    [
        ("xc7z020", "vivadohls-2020.1-xc7z020-csynth.rpt"),
        ("xcu250", "vitishls-2022.2-xcu250-csynth.rpt"),
        ("xczu3eg", "vitishls-2021.1-xczu3eg-csynth-over100.rpt"),
        ("xc7vx690t", "vivadohls-2019.1-xc7vx690t-csynth.rpt"),
        ("xcu280", "vivadohls-2019.2-xcu280-csynth-unknown-latency.rpt"),
    ],
)
def test_resources_are_those_that_the_vendor_reports(part, report, outside):
    lines = (outside / "reports" / report).read_text().splitlines()
    row = next(line.split("|") for line in lines if line.split()[:2] == ["|Available", "|"])
    actual = find_part(part)
    assert [int(cell) for cell in row[2:6]] == [actual.bram_18k, actual.dsp, actual.ff, actual.lut]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("XCVU9P-FLGB2104-2L-E", "xcvu9p-flgb2104-2L-e"),
        ("xczu48dr-ffvg1517-2LVI-i", "xczu48dr-ffvg1517-2LVI-i"),
        ("XCZU28DR-2FFVG1517E", "xczu28dr-ffvg1517-2-e"),
        ("XCVU9P-L2FLGA2104E", "xcvu9p-flga2104-2L-e"),
        ("XC7Z020-1CLG400C", "xc7z020clg400-1"),
        ("XC7A35T-L1CSG324I", "xc7a35ticsg324-1L"),
    ],
)
def test_part_numbers_and_ordering_codes_get_the_vendor_spelling(name, expected):
    assert find_part(name).number == expected


@pytest.mark.parametrize(
    ("name", "lut_count", "slice_count"),
    [("xczu28dr", 425_280, 53_160), ("xc7a200t", 133_800, 33_450)],
)
def test_a_part_has_one_carry_block_per_slice(name, lut_count, slice_count):
    part = find_part(name)
    assert (part.lut, part.carry) == (lut_count, slice_count)


@pytest.mark.parametrize("name", ["xczu28", "xczu28dr; exec ls", "xczu28dr-[exit]", ""])
def test_unknown_part_error_lists_the_parts(name):
    with pytest.raises(InputError, match="xcvu9p"):
        find_part(name)


@pytest.mark.parametrize(
    ("symbol_rate", "clock_mhz", "lanes"), [(10e9, 312.5, 32), (10e9, 300, 34), (1e9, 333.333, 3)]
)
def test_auto_lanes_meet_the_symbol_rate(symbol_rate, clock_mhz, lanes):
    assert (
        resolve_target(HardwareSettings(lanes="auto", clock_mhz=clock_mhz), symbol_rate).lanes
        == lanes
    )


@pytest.mark.parametrize(("symbol_rate", "fix"), [(None, "symbol_rate"), (1e12, "clock_mhz")])
def test_auto_lanes_are_refused(symbol_rate, fix):
    with pytest.raises(InputError, match=fix):
        resolve_target(HardwareSettings(lanes="auto"), symbol_rate)


def test_too_many_lanes():
    with pytest.raises(ValidationError):
        HardwareSettings(lanes=513)


@pytest.mark.parametrize(
    ("settings", "multiplications", "folds"),
    [
        ({}, 3000, False),
        ({}, 70_000, True),
        ({"part": "xc7z020"}, 3000, True),
        ({"multipliers": 64}, 3000, True),
        ({"multipliers": 64}, 64, False),
        ({"lanes": 2}, 70_000, False),
        ({"lanes": "auto"}, 70_000, False),
    ],
)
def test_folding_decision(settings, multiplications, folds):
    target = resolve_target(HardwareSettings(**settings), symbol_rate=1e8)
    assert target.should_fold(multiplications) == folds
    assert target.multipliers < target.part.dsp
