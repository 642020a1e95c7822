"""The readers against real reports, whole and cut short."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hwnleq.errors import InputError
from hwnleq.toolchain.reports.read import read_report

TOOLS = {
    "Vivado HLS": "vivado-hls",
    "Vitis HLS": "vitis-hls",
    "Vivado": "vivado",
    "Quartus Prime": "quartus",
}
REPORTS = 23


@pytest.fixture(params=range(REPORTS))
def sample(request, outside):
    expected = json.loads((outside / "reports/expected.json").read_text())
    assert len(expected) == REPORTS
    name = sorted(expected)[request.param]
    return outside / "reports" / name, expected[name] | {"tool": TOOLS[expected[name]["tool"]]}


def figures(path):
    return read_report(path).row.model_dump(exclude={"source"})


def test_report_gives_its_expected_figures(sample):
    path, expected = sample
    found = figures(path)
    assert {key: found[key] for key in expected} == expected


def test_name_and_windows_line_ends_change_nothing(sample, tmp_path):
    copy = tmp_path / "no suffix"
    copy.write_bytes(b"\xef\xbb\xbf" + sample[0].read_bytes().replace(b"\n", b"\r\n"))
    assert figures(copy) == figures(sample[0])


def test_half_a_report_is_an_error_that_names_it(sample, tmp_path):
    content = sample[0].read_bytes()
    (half := tmp_path / "half.rpt").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"half\.rpt is .*truncated"):
        read_report(half)


@settings(max_examples=60)
@given(data=st.data())
def test_no_truncation_gives_a_wrong_figure(sample, tmp_path, data):
    content = sample[0].read_bytes()
    # The figures lie near the start, so most cuts fall there.
    end = data.draw(st.integers(0, min(len(content), 12_000)) | st.integers(0, len(content)))
    if data.draw(st.booleans()):
        end = content.rfind(b"\n", 0, end) + 1
    (cut := tmp_path / "cut.rpt").write_bytes(content[:end])
    try:
        found = figures(cut)
    except InputError as error:
        assert "cut.rpt" in str(error)
    else:
        assert found == figures(sample[0])


def test_timing_summaries_give_slack_and_critical_path(outside):
    met = read_report(outside / "reports/vivado-2019.2-xc7z020-timing-summary.rpt").row
    missed = read_report(outside / "reports/vivado-2019.1-xcvu13p-timing-summary-failed.rpt").row
    assert (met.slack_ns, met.achieved_ns) == (0.385, 9.615)
    assert (missed.slack_ns, missed.achieved_ns) == (-0.627, 5.627)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", (0.015, 3.75, True)),
        (" 0.015", "-0.015", (-0.015, 3.75, False)),
        (" 3.750", "-3.750", (0.015, -3.75, False)),
        ("0.015", "   NA", (None, 3.75, None)),
        (
            "All user specified timing constraints are",
            "Timing constraints are not",
            (0.015, 3.75, False),
        ),
        (", routed)", ", estimated)", (0.015, 3.75, None)),
    ],
)
def test_every_timing_check_decides_the_verdict(outside, tmp_path, old, new, expected):
    text = (outside / "reports/vivado-2019.2-xc7z020-timing-summary.rpt").read_text()
    (tmp_path / "timing.rpt").write_text(text.replace(old, new))
    row = read_report(tmp_path / "timing.rpt").row
    assert (row.hold_slack_ns, row.pulse_width_slack_ns, row.timing_met) == expected


@pytest.mark.parametrize(
    ("name", "carry"),
    [
        ("2019.1-xcvu13p-utilization-routed-slr", 90_045),
        ("2019.2-xcu250-vivado_synth-slr-zero", 4891),
        ("2019.2-xc7z020-utilization-placed", 4372),
        ("2020.1-xc7z020-vivado_synth", 295),
        ("2019.2-xc7z020-utilization-hierarchical", None),
    ],
)
def test_utilization_gives_carry_blocks(outside, name, carry):
    assert read_report(outside / f"reports/vivado-{name}.rpt").row.carry == carry


def test_slr_tables_alone_add_up_to_the_device(outside, tmp_path):
    def only_slr_tables(name):
        text = (outside / "reports" / name).read_text()
        head = text.partition("Table of Contents")[0]
        (tmp_path / name).write_text(head + text[text.rindex("SLR Connectivity\n") :])
        return tmp_path / name

    placed = "vivado-2019.1-xcvu13p-utilization-routed-slr.rpt"
    assert figures(only_slr_tables(placed)) == figures(outside / "reports" / placed)
    with pytest.raises(InputError, match="nothing is placed"):
        read_report(only_slr_tables("vivado-2019.2-xcu250-vivado_synth-slr-zero.rpt"))
