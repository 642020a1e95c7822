"""Every step through the installed command, then faults injected into its outputs."""

import json
import re
import shutil
import signal
import time

import psutil
import pytest

import hwnleq
from tests.pipeline import tiny
from tests.pipeline.tiny import read_files, read_report, run_command


@pytest.fixture(scope="module")
def finished_once(tmp_path_factory, capture):
    root = tmp_path_factory.mktemp("main")
    directory = root / 'my "run" #1; it\'s $(x) 100% 实验'
    (working_directory := root / "read-only").mkdir(0o555)
    output = run_command("run", capture, "--out", directory, *tiny.OPTIONS, cwd=working_directory)
    assert "report.html" in output
    assert not any(working_directory.iterdir())  # the mode alone would not stop root
    return directory


@pytest.fixture
def finished(finished_once, tmp_path):
    return shutil.copytree(finished_once, tmp_path / "moved")


def change_weight(directory):
    header = sorted(directory.glob("hls/firmware/weights/*_weight.h"))[-1]
    text = header.read_text()
    first = re.search(r"\] = \{\s*(-?\d+)", text)
    other = int(first[1]) - 9 if int(first[1]) > 0 else int(first[1]) + 9
    header.write_text(text[: first.start(1)] + str(other) + text[first.end(1) :])
    return header


def test_the_report_has_every_documented_figure(finished_once):
    actual = read_report(finished_once)
    assert (actual["schema"], actual["model"]) == (1, "mlp")
    for name in ("linear", "float", "pruned", "fixed"):
        quality = actual["quality"][name]
        assert quality["ber"] == quality["errors"] / quality["bits"] < 0.01
        assert quality["snr_db"] > 15
    for name in ("qonnx", "csim", "rtl"):
        check = actual["checks"][name]
        assert (check["status"], check["mismatches"]) == ("pass", 0)
        assert check["symbols"] >= 1000
    counts = actual["multiplications"]
    assert counts["paper"] == 6 * 3 + 3 * 2
    assert 0 < counts["nonzero"] == counts["total"] <= counts["paper"]
    assert [actual["throughput"][key] for key in ("lanes", "ii", "gbit_s")] == [1, 1, 4 * 0.3125]
    (row,) = (row for row in actual["resources"] if row["tool"] == "yosys")
    assert (row["design"], row["stage"], row["ii"]) == ("rtl", "synthesis", 1)
    assert row["lut"] > 0 and row["latency_cycles"] > 0 and "xczu28dr" in row["part"]


def test_the_directory_has_every_documented_file(finished_once):
    names = ["recipe.toml", "model.onnx", "hls/firmware", "hls/build_prj.tcl", "rtl/hwnleq_top.v"]
    assert all((finished_once / name).exists() for name in [*names, "rtl/tb"])
    page = (finished_once / "report.html").read_text()
    assert "&lt;b&gt;测" in page and "<b>测" not in page


def test_the_command_and_the_api_give_the_same_integers(finished_once, exported_once):
    assert read_files(finished_once, "model.onnx") == read_files(exported_once, "model.onnx")
    assert read_report(finished_once)["quality"] == read_report(exported_once)["quality"]


def test_a_moved_run_has_nothing_to_do_and_loads_no_heavy_library(
    finished, capture, expect_unchanged
):
    arguments = ("run", capture, "--out", finished, *tiny.OPTIONS)
    with expect_unchanged(finished):
        _, imports = tiny.start_command(
            *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}
        ).communicate()
    assert f'OutputDir: "{finished / "hls"}"' in (finished / "hls/hls4ml_config.yml").read_text()
    loaded = set(re.findall(r"\| +(\w+)$", imports, re.MULTILINE))
    assert "numpy" in loaded
    assert not loaded & {"torch", "hls4ml", "qonnx", "matplotlib", "numba", "pandas", "scipy"}


def test_compare_lists_the_rows_of_the_report(finished_once):
    rows = json.loads(run_command("compare", finished_once, "--json"))
    assert [row["dsp"] for row in rows] == [
        row["dsp"] for row in read_report(finished_once)["resources"]
    ]
    assert "over the limit" in run_command("compare", finished_once, "--max", "lut=1", status=1)


def test_csim_detects_an_edited_weight_and_the_edit_is_kept(finished, capture, expect_unchanged):
    header = change_weight(finished)
    assert "differs from the reference" in run_command("csim", finished, status=1)
    checks = read_report(finished)["checks"]
    assert checks["csim"]["status"] == "fail"
    assert checks["csim"]["mismatches"] > 0 and checks["rtl"]["status"] == "pass"
    with expect_unchanged(finished):
        assert header.name in run_command("hls", finished, status=2)
        with pytest.raises(hwnleq.InputError, match="`force=True`"):
            hwnleq.run(capture, finished, settings=tiny.SETTINGS | {"seed": 1})
    assert hwnleq.hls(finished, force=True).report.checks["csim"].status == "not run"


def test_csim_checks_the_requested_symbol_count(finished):
    check = hwnleq.csim(finished, symbols=5001).report.checks["csim"]
    assert (check.status, check.symbols) == ("pass", 5001)


def test_synth_detects_edited_verilog(finished):
    path = sorted(finished.glob("rtl/*fc1.v"))[0]
    text, count = re.subn(r"(<= [^;]*?) \+ ", r"\1 - ", path.read_text(), count=1)
    assert count
    path.write_text(text)
    assert "RTL simulation differs" in run_command("synth", finished, status=1)
    actual = read_report(finished)
    assert actual["checks"]["rtl"]["status"] == "fail"
    assert "yosys" not in [row["tool"] for row in actual["resources"]]
    assert path.read_text() == text


def test_deleted_files_are_regenerated(finished, finished_once, executed_stages):
    next(finished.glob("hls/firmware/weights/*.h")).unlink()
    (finished / "model.onnx").unlink()
    (finished / "report.html").unlink()
    hwnleq.run(finished / "recipe.toml", finished, until="hls")
    assert {"export", "hls"} <= set(executed_stages) and not {"receive", "train", "quantize"} & set(
        executed_stages
    )
    kept = ("model.onnx", "hls/**/*")
    assert read_files(finished, *kept) == read_files(finished_once, *kept)
    assert (finished / "report.html").is_file()


def test_a_design_that_does_not_fit_exits_1(finished):
    settings = ("--set", "hardware.part=xc7z020", "--set", "hardware.lanes=256")
    assert "does not fit xc7z020" in run_command("synth", finished, *settings, status=1)
    arguments = ("run", finished / "model.onnx", "--out", finished.with_name("new"), *settings)
    assert "does not fit xc7z020" in run_command(*arguments, status=1)
    assert "does not fit" in read_report(finished.with_name("new"))["failure"]


def test_a_missing_vendor_tool_is_named(finished, expect_unchanged, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with expect_unchanged(finished):
        assert "vitis" in run_command("synth", finished, "--tool", "vitis", status=2)
        assert "vivado" in run_command("synth", finished, "--tool", "vivado", status=2)


def test_a_vendor_report_that_is_copied_in_is_merged(finished, outside):
    shutil.copy(outside / "reports/vivado-2020.1-xc7z020-vivado_synth.rpt", finished / "hls")
    rows = hwnleq.report(finished).report.resources
    assert [(row.design, row.dsp) for row in rows if row.tool == "vivado"] == [("hls", 66)]


@pytest.mark.parametrize(
    ("code", "message"),
    [("import os; os.abort()", "Yosys failed"), ("import time; time.sleep(600)", "timed out")],
)
def test_yosys_crashes_or_hangs(finished, tmp_path, monkeypatch, expect_unchanged, code, message):
    (tmp_path / "pyosys.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr("hwnleq.toolchain.yosys.TIMEOUT_S", 1 if "sleep" in code else 60)
    (finished / "steps/yosys.json").unlink()
    with expect_unchanged(finished), pytest.raises(hwnleq.ToolError, match=message):
        hwnleq.run(finished / "recipe.toml", finished)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_leaves_no_child_and_no_lock(finished, tmp_path, expect_unchanged, stop):
    compiler, pid = tmp_path / "hanging", tmp_path / "pid"
    compiler.write_text(
        f'#!/bin/sh\n[ "$1" = probe.cpp ] && exec touch probe\necho $$ > {pid}\nexec sleep 600\n'
    )
    compiler.chmod(0o755)
    before = read_report(finished)
    child = tiny.start_command(
        "csim",
        finished,
        env={"CXX": str(compiler)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not pid.exists() and child.poll() is None:
        time.sleep(0.05)
    descendants = psutil.Process(child.pid).children(recursive=True)
    with pytest.raises(hwnleq.InputError, match="Another hwnleq command"):
        hwnleq.report(finished)
    child.send_signal(stop)
    _, errors = child.communicate(timeout=60)
    assert descendants and tiny.wait_for_exit(descendants)
    if stop == signal.SIGINT:
        assert child.returncode == 130 and "resumes" in errors and "Traceback" not in errors
    assert hwnleq.report(finished).report.checks["csim"].status == "pass"
    assert read_report(finished) == before and not list(finished.glob(".partial*"))


def test_a_crashed_compiler_is_retried(finished, tmp_path, monkeypatch, executed_stages):
    compiler = tmp_path / "crashing"
    compiler.write_text('#!/bin/sh\n[ "$1" = probe.cpp ] && exec touch probe\nkill -s SEGV $$\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    (finished / "steps/csim.json").unlink()
    for _ in range(2):
        with pytest.raises(hwnleq.HwnleqError, match=r"doctor|CXX"):
            hwnleq.run(finished / "recipe.toml", finished)
    assert executed_stages == ["csim", "csim"]
