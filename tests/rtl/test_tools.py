"""Special characters in names and paths, and missing, crashing or hanging tools."""

import sys

import pytest

from hwnleq.backends.rtl import simulate as simulation
from hwnleq.backends.rtl.simulate import find_simulator, simulate_design
from hwnleq.errors import InputError, ToolError
from hwnleq.ir.graph import Graph
from hwnleq.toolchain import process, yosys
from tests.rtl.designs import (
    generate_design,
    make_filter_graph,
    make_input,
    make_matrix,
    make_parallel_target,
    replace_in_file,
    require_program,
    run_lint,
)


@pytest.fixture
def design(tmp_path):
    generate_design(make_filter_graph(), make_parallel_target(), tmp_path / "rtl")
    return tmp_path / "rtl"


def write_script(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@require_program("iverilog")
@require_program("verilator")
def test_user_names_cannot_inject_verilog(tmp_path):
    x = make_input(2)
    for name in ("top", "Top", "table", "fifo", "unused", "verilator", "x" * 300):
        x = make_matrix(x, [[1, 3], [-1, 1]], name)
    text = 'a\nendmodule "%d" */ `include "x" \\ // synthesis translate_off 模型'
    directory = tmp_path / 'it\'s "my" $run; #模型'
    generate_design(Graph({text: x, "module": x}, name=text), make_parallel_target(), directory)
    assert simulate_design(directory, "icarus").status == "pass"
    assert run_lint(directory.rename(tmp_path / "plain")) == ""
    assert " translate_off" not in (tmp_path / "plain" / "hwnleq_top.v").read_text()


def test_cxxrtl_is_used_where_verilator_is_not_on_path(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match="needs a C\\+\\+ compiler"):
        find_simulator()
    write_script(tmp_path / "c++", "")
    write_script(tmp_path / "make", "")
    assert find_simulator() == "cxxrtl"
    write_script(tmp_path / "verilator", "")
    assert find_simulator() == "verilator"


def test_a_compiler_that_crashes_is_no_failed_check(design, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", write_script(tmp_path / "cxx", "kill -SEGV $$"))
    with pytest.raises(ToolError, match="cxx failed"):
        simulate_design(design, "cxxrtl")


def test_a_compiler_that_hangs_is_stopped(design, tmp_path, monkeypatch):
    write_script(tmp_path / "iverilog", "exec /bin/sleep 60")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(simulation, "TIMEOUT_S", 0.2)
    with pytest.raises(ToolError, match="iverilog timed out"):
        simulate_design(design, "icarus")


@pytest.mark.parametrize(
    ("script", "message"), [("kill -SEGV $$", "Yosys failed"), ("sleep 60", "Yosys timed out")]
)
def test_yosys_crashes_or_hangs(script, message, design, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", write_script(tmp_path / "python", script))
    monkeypatch.setattr(yosys, "TIMEOUT_S", 0.5)
    with pytest.raises(ToolError, match=message):
        yosys.map_design(design, make_parallel_target())


@pytest.mark.parametrize(
    ("script", "message"),
    [("sleep 60 & wait", "without CPU activity"), ("while :; do :; done & wait", "after 2 s")],
)
def test_idle_and_busy_tools_have_distinct_timeouts(script, message, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "POLL_INTERVAL_S", 0.05)
    with pytest.raises(ToolError, match=message):
        process.run_tool(["sh", "-c", script], cwd=tmp_path, log=tmp_path / "log", timeout_s=2)


def test_synthesis_error_is_reported(design):
    replace_in_file(
        design / "hwnleq_dense.v",
        "endmodule",
        "reg r; always @(posedge aclk, posedge r) r <= 1; endmodule",
    )
    with pytest.raises(ToolError, match="Yosys failed with status 1: ERROR"):
        yosys.map_design(design, make_parallel_target())


def test_yosys_is_missing(design, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyosys", None)
    with pytest.raises(ToolError, match="pip install pyosys"):
        yosys.map_design(design, make_parallel_target())


@pytest.mark.parametrize(
    "simulator", ["cxxrtl", pytest.param("verilator", marks=require_program("verilator"))]
)
def test_a_syntax_error_names_its_file(simulator, design):
    replace_in_file(design / "hwnleq_dense.v", "<=", "<= <=")
    check = simulate_design(design, simulator)
    assert check.status == "fail"
    assert "hwnleq_dense.v:" in check.detail


def test_directory_without_a_design_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"no hwnleq_top\.v"):
        simulate_design(tmp_path, "icarus")
