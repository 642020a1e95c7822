"""Hardware follows the current generator, and is checked against the run's own model."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import hwnleq
from hwnleq.ir.equivalence import Check
from hwnleq.pipeline import generator
from hwnleq.pipeline.hardware_stages import HLS_GENERATOR, RTL_GENERATOR, YOSYS_GENERATOR
from hwnleq.pipeline.runner import open_run
from tests.pipeline import tiny

STORED_RUN = Path(__file__).parent / "schema-1/run"


def advance_run(directory, *stage_names, force=False):
    with open_run(directory, force=force) as run:
        run.update_stages(stage_names)


@pytest.fixture
def stored(tmp_path):
    """A run whose Verilog comes from the first release."""
    return shutil.copytree(STORED_RUN, tmp_path / "stored")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("backends/rtl/templates/hwnleq_fifo.v", [False, True, True]),
        ("backends/hls/templates/static/Makefile", [True, False, False]),
        ("ir/ops.py", [True, True, True]),
        ("toolchain/yosys.py", [False, False, True]),
        ("training/trainer.py", [False, False, False]),
        ("backends/rtl/__pycache__/design.pyc", [False, False, False]),
    ],
)
def test_the_digest_covers_sources_and_templates(tmp_path, monkeypatch, name, expected):
    generators = (HLS_GENERATOR, RTL_GENERATOR, YOSYS_GENERATOR)
    digests = [each.sha256 for each in generators]
    shutil.copytree(generator.PACKAGE_DIRECTORY, tmp_path / "package")
    monkeypatch.setattr(generator, "PACKAGE_DIRECTORY", tmp_path / "package")
    (path := tmp_path / "package" / name).parent.mkdir(exist_ok=True)
    path.write_text("changed")
    assert [replace(each).sha256 not in digests for each in generators] == expected


def test_the_digest_rejects_a_missing_source():
    with pytest.raises(FileNotFoundError, match="renamed"):
        _ = generator.GeneratorVersion(("ir", "renamed")).sha256


def test_unedited_verilog_is_regenerated_once_without_training(
    stored, executed_stages, monkeypatch
):
    model = (stored / "model.onnx").read_bytes()
    advance_run(stored, "rtl")
    advance_run(stored, "rtl")
    assert executed_stages == ["rtl"] and (stored / "rtl/README.md").is_file()
    monkeypatch.setitem(vars(RTL_GENERATOR), "sha256", "a later version")
    advance_run(stored, "rtl")
    assert executed_stages == ["rtl", "rtl"] and (stored / "model.onnx").read_bytes() == model


def test_edited_verilog_is_kept_and_reported(stored, executed_stages):
    path = stored / "rtl/hwnleq_top.v"
    path.write_text("// edited\n" + path.read_text())
    advance_run(stored, "rtl")
    assert not executed_stages and path.read_text().startswith("// edited")
    assert any("another version" in note for note in hwnleq.report(stored).report.notes)
    advance_run(stored, "rtl", force=True)
    assert not path.read_text().startswith("// edited")


def test_reading_a_run_of_another_generator_keeps_its_results(stored, executed_stages):
    expected = tiny.read_report(stored)
    for result in (hwnleq.report(stored), hwnleq.run(stored, stored, until="export")):
        assert result.report.checks["rtl"].status == "pass"
        rows = [row.lut for row in result.report.resources if row.tool == "yosys"]
        assert rows == [row["lut"] for row in expected["resources"] if row["tool"] == "yosys"]
    assert not executed_stages


@pytest.fixture
def copy_foreign_design(exported, tmp_path):
    """Replace a design of `exported` with that of a run with other weights."""

    def copy_design(name):
        other = shutil.copytree(exported, tmp_path / "other")
        hwnleq.run(other, other, until="export", settings={"seed": 1})
        for directory in (exported, other):
            advance_run(directory, name)
        shutil.rmtree(exported / name)
        shutil.copytree(other / name, exported / name)

    return copy_design


def test_verilog_of_another_run_fails(exported, copy_foreign_design):
    copy_foreign_design("rtl")
    with pytest.raises(hwnleq.CheckError, match=r"RTL simulation .*model\.onnx") as failure:
        hwnleq.synth(exported)
    assert failure.value.result.report.checks["rtl"].status == "fail"


def test_hls_of_another_run_passes_no_simulation(exported, copy_foreign_design, monkeypatch):
    from hwnleq.pipeline import report_builder

    copy_foreign_design("hls")
    collect = report_builder.collect_vendor_results
    passed = Check.from_counts(1280, 0)
    monkeypatch.setattr(
        report_builder, "collect_vendor_results", lambda path: replace(collect(path), cosim=passed)
    )
    with pytest.raises(hwnleq.CheckError, match="does not hold this model") as failure:
        hwnleq.csim(exported)
    assert failure.value.result.report.checks["cosim"].status == "not run"
