"""Every planted fault fails the check, with a message that leads to it."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from hwnleq.backends.hls import csim, programs, vectors
from hwnleq.backends.hls.csim import compare_outputs, run_csim
from hwnleq.backends.hls.project import write_project
from hwnleq.errors import InputError, ToolError
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.targets.target import Target
from hwnleq.toolchain import design_files
from tests.hls.projects import edit, header, network

GRAPH = network(name='a "name"\n#error */ ??/ \\ $(exit 1) [exit 1] 模型')
STORED = make_stress_inputs(GRAPH, 64).clip(-100, 100)
PROBE = r"( +HWNLEQ_PROBE\(1, )"  # follows the window


@pytest.fixture(scope="module")
def compiled_project(tmp_path_factory):
    project_directory = tmp_path_factory.mktemp("hls")
    write_project(GRAPH, Target(), project_directory, STORED)
    assert run_csim(GRAPH, project_directory, STORED).status == "pass"
    assert not (project_directory / programs.FAST).exists()
    return project_directory


@pytest.fixture
def project_directory(compiled_project, tmp_path):
    return shutil.copytree(compiled_project, tmp_path / 'it\'s a "run" $HOME #1 %é 実験')


def make_csim(project_directory, tools, *options):
    """As on a machine that has nothing but make and a compiler."""
    tools.mkdir(exist_ok=True)
    for name in {"make", "g++", "as", "ld", "mkdir"} - {path.name for path in tools.iterdir()}:
        (tools / name).symlink_to(shutil.which(name))
    environment = {"PATH": str(tools), "CXXFLAGS": "-O0"}
    command = ["make", "csim", *options]
    return subprocess.run(command, cwd=project_directory, env=environment, capture_output=True)


def test_make_csim_after_a_move_passes_and_then_sees_an_edited_weight(project_directory, tmp_path):
    (project_directory / programs.VENDOR).write_text("a program of another machine")
    separate_units = (
        "SOURCES=firmware/hwnleq_hls.cpp hwnleq_hls_test.cpp"  # as the vendor's tools build them
    )
    result = make_csim(project_directory, tmp_path / "tools", separate_units)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith(b"PASS: 64 symbols, 0 mismatches.\n")

    weights = header(project_directory, "hidden_weight")
    stamp = weights.stat()
    edit(weights, r"(\[12\] = \{\s*)-?\d+", r"\g<1>0")
    os.utime(weights, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    result = make_csim(project_directory, tmp_path / "tools")
    assert result.returncode != 0
    assert b"mismatches: hidden first differs at symbol 0; firmware/weights/" in result.stdout


def test_a_truncated_header_names_its_layer(project_directory):
    edit(header(project_directory, "scores_weight"), r",\s*-?\d+\}", "}")
    check = run_csim(GRAPH, project_directory)
    assert (check.status, check.symbols) == ("fail", 64)
    assert check.mismatches > 0
    assert check.detail.startswith("scores first differs at symbol")
    assert check.detail.endswith("scores_weight.h differs from the model")


def test_a_weight_that_no_symbol_exercises_fails(project_directory):
    vectors.write_vectors(GRAPH, project_directory / "tb_data", np.zeros((8, 2), np.int64))
    edit(header(project_directory, "hidden_weight"), r"-?\d+\}", "0.0}")
    check = run_csim(GRAPH, project_directory)
    assert (check.status, check.mismatches) == ("fail", 0)
    assert check.detail.endswith("hidden_weight.h differs from the model")


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        (
            design_files.OUTPUT_FILE,
            r"\d+\n\Z",
            "9\n",
            "decisions first differs at symbol 63, element 1",
        ),
        (design_files.OUTPUT_FILE, r".*\n\Z", "", "truncated"),
        (design_files.DIGEST_FILE, r"\n\d+ \d+", "\n0 0", "symbols first differs at symbol 1"),
        (design_files.INPUT_FILE, r"\n", ".5\n", "other than integers"),
        ("*", r"(?s).*", "", "no symbols were compared"),
    ],
)
def test_damaged_vectors_fail(name, pattern, replacement, message, project_directory):
    for path in (project_directory / "tb_data").glob(name):
        edit(path, pattern, replacement)
    result = subprocess.run(
        [project_directory / programs.VENDOR], cwd=project_directory, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert message in result.stdout


def test_vectors_with_windows_line_ends_are_the_same(project_directory):
    for path in (project_directory / "tb_data").iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert np.array_equal(vectors.read_stored_inputs(GRAPH, project_directory / "tb_data"), STORED)
    assert (
        subprocess.run([project_directory / programs.VENDOR], cwd=project_directory).returncode == 0
    )


def test_zero_symbols_fail(project_directory):
    assert run_csim(GRAPH, project_directory, STORED[:0]).status == "fail"


def test_the_project_of_another_model_fails(project_directory):
    check = run_csim(network(seed=5), project_directory)
    assert (check.status, check.detail) == ("fail", "tb_data does not hold this model's outputs")


@pytest.mark.parametrize(
    "fault",
    [
        "x = hwnleq::choose(x == 127, l1_window_t(-128), x);",
        "if (x == 127) x = -128;",  # the fast types cannot branch, so the vendor's take over
    ],
)
def test_a_fault_beyond_the_sample_is_found_and_traced(fault, project_directory):
    """The faults are at a boundary between two streams, and at the last symbol."""
    plant = f"l1_window_t &x = l1_window[0][0]; {fault}\n"
    edit(project_directory / "firmware/hwnleq_hls.cpp", PROBE, plant + r"\1")
    codes = make_stress_inputs(GRAPH, 8002).clip(-100, 100)
    codes[[3001, 3002, 8001], 0] = 127
    check = run_csim(GRAPH, project_directory, codes)
    assert (check.status, check.symbols, check.mismatches) == ("fail", 8002, 3)
    assert check.detail == "window first differs at symbol 3001"
    assert (project_directory / programs.FAST).exists() == ("choose" in fault)


def test_the_fast_types_compile_hls4mls_own_kernel(project_directory):
    edit(
        project_directory / "firmware/nnet_utils/nnet_mult.h",
        r"return a \* w;",
        "return a * (w + 1);",
    )
    with programs.start_build(project_directory, programs.FAST, 600) as wait_for_build:
        assert wait_for_build() is None
    assert compare_outputs(GRAPH, project_directory, programs.FAST, STORED).mismatches > 32


def test_an_error_in_the_sources_is_quoted(project_directory):
    edit(project_directory / "firmware/defines.h", "#define DEFINES_H_", '#include "gone.h"')
    check = run_csim(GRAPH, project_directory)
    assert check.status == "fail"
    assert check.detail.startswith("the sources do not compile: ")
    assert "firmware/defines.h:2:10: fatal error: gone.h" in check.detail


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        ("kill -KILL $$", "Killed"),
        ("echo 'x.h:1:1: internal compiler error: Segmentation fault'; exit 4", "Segmentation"),
        ("echo 'x.h:1:1: fatal error: error writing to x.s: No space left'; exit 1", "No space"),
        ("exit 0", "it wrote no program"),
        ("exec sleep 600", "timed out after 2 s"),
    ],
)
def test_a_broken_compiler_is_a_tool_error(
    behavior, message, project_directory, tmp_path, monkeypatch
):
    monkeypatch.setenv("CXX", str(write_script(tmp_path / "compiler", behavior)))
    monkeypatch.setattr(csim, "MIN_TIMEOUT_S", 2 if "sleep" in behavior else 600)
    with pytest.raises(ToolError, match=f"The compiler .*{message}"):
        run_csim(GRAPH, project_directory)


def test_a_missing_compiler_or_project_is_named(project_directory, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="not an HLS project"):
        run_csim(GRAPH, tmp_path)
    monkeypatch.setenv("CXX", "no-such-compiler -O1")
    with pytest.raises(ToolError, match="no-such-compiler was not found"):
        run_csim(GRAPH, project_directory)


@pytest.mark.parametrize("behavior", ["exit 0", "exec sleep 600"])
def test_a_simulation_that_stops_or_hangs_fails(behavior, project_directory, monkeypatch):
    monkeypatch.setattr(csim, "MIN_TIMEOUT_S", 0.5)
    write_script(project_directory / programs.FAST, behavior)
    check = compare_outputs(GRAPH, project_directory, programs.FAST, STORED)
    assert (check.status, check.symbols) == ("fail", 0)
    assert "crashed or hung" in check.detail
