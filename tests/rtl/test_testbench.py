"""Each testbench assertion fails on an injected fault."""

import re
import subprocess

import numpy as np
import pytest

from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.ir import ops
from hwnleq.ir.graph import Graph
from hwnleq.targets.target import Target
from tests.rtl.designs import (
    generate_design,
    make_filter_graph,
    make_input,
    make_parallel_target,
    replace_in_file,
    require_program,
)

pytestmark = require_program("iverilog")


@pytest.mark.parametrize(
    ("file", "old", "new", "pattern"),
    [
        (
            "history",
            "if (!aresetn) kept <= 0;",
            "if (!aresetn && ^kept === 1'bx) kept <= 0;",
            "symbol 0",
        ),
        ("history", "else if (valid)", "else", "soft first differs"),
        ("fifo", "!valid || ready", "1'b1", "TLAST|changed under backpressure"),
        ("fifo", "head <= 0;", "if (^head === 1'bx) head <= 0;", "came for no input"),
        ("fifo", "valid <= 1'b0;", "", "undefined"),
        ("fifo", "valid <= waiting", "valid <= 1'b0", "outputs stopped"),
        ("top", "s_axis_tready <= room;", "s_axis_tready <= 1'b1;", "TLAST|stopped|differs"),
        ("top", "s_axis_tready <= room;", "s_axis_tready <= room && !taken;", "interval"),
        ("top", ".write_data(s_axis_tlast)", ".write_data(1'b0)", "TLAST"),
        ("top", "wire taken", "wire wire", "does not compile: .*hwnleq_top.v"),
    ],
)
def test_injected_fault_fails(file, old, new, pattern, tmp_path):
    generate_design(make_filter_graph(), make_parallel_target(2), tmp_path)
    replace_in_file(tmp_path / f"hwnleq_{file}.v", old, new)
    check = simulate_design(tmp_path, "icarus")
    assert check.status == "fail"
    assert re.search(pattern, check.detail), check


FOLDED = Target(multipliers=1)


def declare_started(path):
    """Add a register `started`, which is 0 only during the reset at power-up."""
    replace_in_file(path, "\n);", "\n); reg started = 0; always @(posedge aclk) started <= 1;")


@pytest.mark.parametrize(
    ("target", "file", "register_pattern"),
    [
        (make_parallel_target(2), "core", "valid_after"),
        (FOLDED, "core", r"\w+"),
        (FOLDED, "core", "running"),
        (FOLDED, "dense", r"running\w*"),
    ],
)
def test_words_in_the_pipeline_must_not_survive_a_reset(target, file, register_pattern, tmp_path):
    generate_design(make_filter_graph(range(3, 27, 2)), target, tmp_path, symbols=40)
    assert simulate_design(tmp_path, "icarus").status == "pass"
    declare_started(path := tmp_path / f"hwnleq_{file}.v")
    pattern = rf"\b({register_pattern}) <= aresetn"
    text, count = re.subn(pattern, r"\1 <= (aresetn || started)", path.read_text())
    assert count
    path.write_text(text)
    check = simulate_design(tmp_path, "icarus")
    assert check.status == "fail"
    assert "compile" not in check.detail


@pytest.mark.parametrize(
    "simulator", ["icarus", "cxxrtl", pytest.param("verilator", marks=require_program("verilator"))]
)
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("top", "{{6{1'b0}}, value}", "{1'bx, 5'd0, value}"),
        ("history", "if (!aresetn) kept <= 0;", "if (!aresetn && started) kept <= 0;"),
    ],
    ids=["x_output", "power_up_state"],
)
def test_undefined_values_fail(file, old, new, simulator, tmp_path):
    """With 0 for every undefined bit, both faulty designs give the expected outputs."""
    clipped = ops.Requantize(
        name="clipped",
        inputs=(make_filter_graph().outputs["soft"],),
        shift=10,
        rounding="floor",
        low=0,
        high=3,
    )
    generate_design(
        Graph({"soft": clipped, "sum": clipped.inputs[0]}), make_parallel_target(), tmp_path
    )
    path = tmp_path / f"hwnleq_{file}.v"
    replace_in_file(path, old, new)
    declare_started(path)
    check = simulate_design(tmp_path, simulator)
    assert check.status == "fail"
    assert re.search("differ", check.detail), check


def test_one_wrong_bit_in_the_last_lane_is_found(tmp_path):
    generate_design(make_filter_graph(), make_parallel_target(4), tmp_path, symbols=400)
    path = tmp_path / "tb" / "expected.mem"
    words = path.read_text().split()
    words[-1] = f"{int(words[-1], 16) ^ 1 << 3 * 16:x}"
    path.write_text("\n".join(words))
    check = simulate_design(tmp_path, "icarus")
    assert (check.status, check.symbols, check.mismatches) == ("fail", 400, 1)
    assert "symbol 399, element 0" in check.detail


@pytest.mark.parametrize("kept_lines", [0, 50])
def test_short_vectors_fail(kept_lines, tmp_path):
    generate_design(make_filter_graph(), make_parallel_target(), tmp_path)
    for path in (tmp_path / "tb").glob("*.mem"):
        path.write_text("".join(path.read_text().splitlines(True)[:kept_lines]))
    check = simulate_design(tmp_path, "icarus")
    assert check.status == "fail"
    assert "is short" in check.detail


def test_it_runs_without_python_and_sets_the_exit_status(tmp_path):
    generate_design(make_filter_graph(), make_parallel_target(), tmp_path)
    command = "iverilog -o sim ../*.v *.v && vvp sim"
    assert command in (tmp_path / "tb" / "hwnleq_sim.v").read_text()
    assert subprocess.run(command, shell=True, cwd=tmp_path / "tb").returncode == 0
    replace_in_file(tmp_path / "hwnleq_dense.v", " + ", " - ")
    assert subprocess.run(command, shell=True, cwd=tmp_path / "tb").returncode != 0


def test_block_ram_fifo_sustains_full_throughput(tmp_path):
    x = make_input(1)
    for k in range(35):
        x = ops.Add(name=f"add{k}", inputs=(x,), gains=np.array([[3]]), offset=np.array([0]))
        x = ops.Requantize(
            name=f"round{k}", inputs=(x,), shift=1, rounding="floor", low=-128, high=127
        )
    plan = generate_design(Graph({"soft": x}), make_parallel_target(), tmp_path)
    assert plan.predicted.bram_18k == 1
    assert simulate_design(tmp_path, "icarus").status == "pass"


@require_program("verilator")
@pytest.mark.parametrize(("reset", "status"), [("!aresetn", "pass"), ("1'b0", "fail")])
def test_lanes_compiled_as_one_block_check_the_delay_lines(reset, status, tmp_path, monkeypatch):
    monkeypatch.setattr("hwnleq.backends.rtl.simulate.MAX_FLATTENED_LANES", 1)
    generate_design(make_filter_graph(), make_parallel_target(lanes=3), tmp_path)
    replace_in_file(tmp_path / "hwnleq_history.v", "if (!aresetn)", f"if ({reset})")
    check = simulate_design(tmp_path, "verilator")
    assert check.status == status
    assert "compile" not in check.detail
    assert "hier" in (tmp_path / "logs" / "verilator-build-1.log").read_text()
