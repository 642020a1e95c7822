"""Vendor results and hls4ml's view of a run, through the public commands."""

import shutil

import yaml

import hwnleq
from hwnleq.pipeline.runner import open_run
from hwnleq.reporting.formatting import describe_clock
from tests.toolchain.made_reports import timing


def test_copied_timing_report_does_not_outlive_a_change_of_lanes(exported):
    def write_rtl(lanes):
        with open_run(exported, {"hardware.lanes": lanes}) as run:
            run.update_stages(["rtl"])

    write_rtl(1)
    report_path = exported / "timing_routed.rpt"
    report_path.write_text(timing({"aclk": (3.2, 0.2)}))
    write_rtl(2)  # no command has read the report yet
    report = hwnleq.report(exported).report
    assert describe_clock(report).endswith("has not confirmed")
    assert any("timing_routed.rpt" in note for note in report.notes)
    assert "vivado" not in {row.tool for row in hwnleq.compare(exported).rows}
    write_rtl(1)
    assert describe_clock(hwnleq.report(exported).report).endswith("Vivado met")


def test_prediction_row_has_the_planned_interval(exported):
    report = hwnleq.hls(exported, settings={"hardware.multipliers": 4}).report
    (row,) = hwnleq.compare(exported).rows
    assert row.ii == report.hls.interval > 1
    assert "<th>II</th>" in (exported / "report.html").read_text()


def test_moving_and_compiling_a_project_is_no_hand_edit(exported, tmp_path):
    hwnleq.hls(exported)
    moved = shutil.move(exported, tmp_path / "moved")
    assert not any("by hand" in note for note in hwnleq.report(moved).report.notes)
    config = yaml.safe_load((moved / "hls/hls4ml_config.yml").read_text())
    assert config["OutputDir"] == str(moved.resolve() / "hls")
    library = moved / f"hls/firmware/hwnleq_hls-{config['Stamp']}.so"
    library.touch()
    hwnleq.hls(moved)
    assert not library.exists()


def test_synth_passes_the_cycle_limit_and_the_cosim_switch(exported, monkeypatch):
    calls = []
    monkeypatch.setattr("hwnleq.toolchain.vendor.find_tool", lambda tool: tool)
    monkeypatch.setattr(
        "hwnleq.toolchain.vendor.run_vitis", lambda *_, **given: calls.append(given)
    )
    settings = {"hardware.multipliers": 4}
    plan = hwnleq.synth(exported, tool="vitis", cosim=False, settings=settings).report.hls
    assert calls == [{"cosim": False, "max_symbols": 250_000 // plan.interval}]
