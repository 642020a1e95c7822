"""Layouts of other releases and families than the real samples show."""

import pytest

from hwnleq.errors import InputError
from hwnleq.toolchain.reports.read import read_report
from tests.toolchain.made_reports import box, csynth, timing, utilization

SUMMARY_WITH_A_SPANNING_HEADING = """\
== Synthesis Summary Report of 'k'
    * Version:        2025.1 (Build 1)
+ Performance & Resource Estimates:
    +-----------+------+-------------------+---------+--------+-------+----+---------+-----+
    |  Modules  |      |      Latency      |         |        |       |    |         |     |
    |  & Loops  | Slack| (cycles)|   (ns)  | Interval|  BRAM  |  DSP  | FF |   LUT   | URAM|
    +-----------+------+---------+---------+---------+--------+-------+----+---------+-----+
    |+ k*       | -0.10|      120| 1.2e+03 |       64| 6 (1%) | 9 (2%)|   -| 50 (~0%)|    -|
    | + inner   |  0.20|       60|  600.000|       60|       -| 8 (2%)|   -| 20 (~0%)|    -|
    |  + deeper |  0.20|       60|  600.000|       60|       -| 8 (2%)|   -| 20 (~0%)|    -|
    +-----------+------+---------+---------+---------+--------+-------+----+---------+-----+
"""
QUARTUS_HEAD = {
    "Fitter Status": "Successful - Mon Jan  1 10:00:00 2024",
    "Quartus Prime Version": "24.1.0 Build 1 Pro Edition",
    "Device": "DEVICE",
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "file").write_text(text, encoding="latin-1")
        return read_report(tmp_path / "file")

    return read


def quartus_summary(items):
    return "".join(f"{label} : {value}\n" for label, value in (QUARTUS_HEAD | items).items())


def quartus_table(title, items):
    rows = box([[f" {label}", f" {value}"] for label, value in items.items()]).replace("|", ";")
    return f"\n+-----+\n; {title} ;\n{rows}"


def test_summary_with_a_spanning_heading(read):
    report = read(SUMMARY_WITH_A_SPANNING_HEADING)
    row = report.row
    assert (row.latency_cycles, row.ii, row.dsp, row.ff, row.slack_ns) == (120, 64, 9, 0, -0.1)
    assert report.modules == (("inner", 8),)


def test_slow_clock_is_given_in_microseconds(read):
    assert read(csynth(clock="0.10 us")).row.clock_ns == 100


def test_versal_names_its_sites_differently(read):
    row = read(utilization(names=("CLB LUTs", "Registers", "DSP Slices"))).row
    assert (row.lut, row.ff, row.dsp, row.bram_18k, row.uram) == (600, 700, 5, 3, None)


@pytest.mark.parametrize(
    ("state", "stage"),
    [
        ("Synthesized", "synthesis"),
        ("Optimized", "synthesis"),
        (None, "synthesis"),
        ("Fully Placed", "implementation"),
        ("Physopt postRoute", "implementation"),
    ],
)
def test_states_before_placement_are_synthesis(read, state, stage):
    assert read(utilization(state)).row.stage == stage


def test_period_is_that_of_the_worst_clock(read):
    row = read(timing({"board": (10, None), "  slow": (8, 2.5), "  fast": (2, -0.25)})).row
    assert (row.clock_ns, row.slack_ns, row.achieved_ns) == (2, -0.25, 2.25)


def test_export_that_stopped_after_synthesis(read):
    row = read(
        "Implementation tool: Xilinx Vivado v.2019.2\nDevice target: xc7z020-clg400-1\n"
        "#=== Post-Synthesis Resource usage ===\nSLICE: 0\nLUT: 10\nFF: 20\nDSP: 3\nBRAM: 4\n"
        "#=== Final timing ===\nCP required: 5.000\nCP achieved post-synthesis: 6.5\n"
        "Timing not met\n"
    ).row
    assert (row.stage, row.dsp, row.uram, row.achieved_ns) == ("synthesis", 3, None, 6.5)


@pytest.mark.parametrize(("run", "stage"), [("synth", "synthesis"), ("impl", "implementation")])
def test_export_xml(read, run, stage):
    row = read(
        f"<profile><RunData><RUN_TYPE>{run}</RUN_TYPE></RunData><AreaReport><Resources>"
        "<BRAM>3</BRAM><DSP>2</DSP><FF>5</FF><LUT>7</LUT></Resources><AvailableResources>"
        "<DSP>360</DSP></AvailableResources></AreaReport><GeneralInfo>"
        '<item NAME="Target device" VALUE="xczu3eg"/></GeneralInfo></profile>'
    ).row
    assert (row.stage, row.part, row.dsp, row.bram_18k) == (stage, "xczu3eg", 2, 3)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (
            {
                "Logic utilization (in ALMs)": "1,200 / 487,200 ( < 1 % )",
                "Total dedicated logic registers": "3400",
                "Total DSP Blocks": "56 / 4,510 ( 1 % )",
            },
            (56, None, 1200, 3400),
        ),
        (
            {
                "    Total combinational functions": "2,000 / 24,624 ( 8 % )",
                "    Dedicated logic registers": "900 / 24,624 ( 4 % )",
                "Total registers": "910",
                "Embedded Multiplier 9-bit elements": "12 / 132 ( 9 % )",
            },
            (12, 2000, None, 910),
        ),
        ({"DSP Blocks Needed [=A+B+C-D]": "9 / 188 ( 5 % )"}, (9, None, None, None)),
        ({"Total logic elements": "9 / 240 ( 4 % )", "UFM blocks": "0 / 1 ( 0 % )"}, (None,) * 4),
    ],
)
def test_quartus_families(read, items, expected):
    row = read(quartus_summary(items)).row
    assert (row.dsp, row.lut, row.alm, row.ff) == expected


def test_full_quartus_report_and_its_truncations(read):
    summary = QUARTUS_HEAD | {"Total registers": "65", "Total DSP Blocks": "4 / 112 ( 4 % )"}
    usage = {"Combinational ALUT usage for logic": "1,000", "Memory ALUT usage": "40"}
    text = (
        "Fitter report for top\n; Table of Contents ;\n  1. Fitter Messages\n"
        + quartus_table("Fitter Summary", summary)
        + quartus_table("Fitter Resource Usage Summary", usage)
        + quartus_table("Fitter Partition Statistics", {"Total registers": "1", "Device": "85 °C"})
        + "\n; Fitter Messages ;"
    )
    row = read(text).row
    assert (row.version, row.part, row.dsp, row.lut, row.ff) == ("24.1.0", "DEVICE", 4, 1040, 65)
    for end in range(0, len(text), 7):
        with pytest.raises(InputError, match="truncated"):
            read(text[:end])


def test_failed_fit_gives_no_figures(read):
    with pytest.raises(InputError, match="fit that failed"):
        read(quartus_summary({"Fitter Status": "Failed - today", "Total DSP Blocks": "9 / 4"}))


@pytest.mark.parametrize("text", ["", "\0\xff" * 50, "<html></html>", "Power Report\n"])
def test_unknown_file_is_named(read, text):
    with pytest.raises(InputError, match="file is not a report"):
        read(text)
