"""Random graphs through every back end, each of which must give the reference's integers."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from hwnleq.backends.hls.csim import run_csim
from hwnleq.backends.hls.project import write_project
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.targets.parts import find_part
from hwnleq.targets.target import Target
from tests.random_graphs import COVERING_SEEDS, make_random_graph
from tests.rtl.designs import (
    generate_design,
    make_input,
    make_matrix,
    make_parallel_target,
    require_program,
    run_lint,
)

PART = find_part("xczu28dr")
SCHEDULES = {
    "parallel": make_parallel_target(),
    "lanes": make_parallel_target(3, part=find_part("xc7z020")),
    "all-dsp": make_parallel_target(2, part=replace(PART, dsp=10**9)),
    "all-lut": make_parallel_target(part=replace(PART, lut=10**12, ff=10**12)),
    "folded": Target(multipliers=1),
}


@require_program("iverilog")
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("seed", range(3 * COVERING_SEEDS))
def test_rtl(seed, schedule, tmp_path):
    plan = generate_design(make_random_graph(seed), SCHEDULES[schedule], tmp_path, symbols=100)
    check = simulate_design(tmp_path, "icarus")
    assert check.status == "pass", check
    assert check.symbols >= 100
    for layer in plan.layers:
        assert layer.multiplications + sum(layer.steps.values()) == layer.predicted.dsp


@require_program("verilator")
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("seed", [*range(COVERING_SEEDS), 21])
def test_rtl_has_no_lint_warnings(seed, schedule, tmp_path):
    generate_design(make_random_graph(seed), SCHEDULES[schedule], tmp_path)
    assert run_lint(tmp_path) == ""


@pytest.mark.parametrize(
    ("seed", "schedule", "simulator"),
    [
        (3, "lanes", "cxxrtl"),
        pytest.param(0, "folded", "verilator", marks=require_program("verilator")),
    ],
)
def test_rtl_in_compiled_simulators(seed, schedule, simulator, tmp_path):
    generate_design(make_random_graph(seed), SCHEDULES[schedule], tmp_path)
    check = simulate_design(tmp_path, simulator)
    assert check.status == "pass", check


@pytest.mark.parametrize(("seed", "schedule"), [(1, "lanes"), (3, "folded")])
def test_c_simulation(seed, schedule, tmp_path):
    """tests/hls holds more of these graphs: each costs a compilation."""
    graph = make_random_graph(seed)
    write_project(graph, SCHEDULES[schedule], tmp_path / "hls", make_stress_inputs(graph, 240))
    check = run_csim(graph, tmp_path / "hls")
    assert (check.status, check.symbols) == ("pass", 240), check


@pytest.mark.parametrize(
    ("schedule", "simulator"),
    [
        *(pytest.param(name, "icarus", marks=require_program("iverilog")) for name in SCHEDULES),
        ("folded", "cxxrtl"),
        pytest.param("lanes", "verilator", marks=require_program("verilator")),
    ],
)
def test_a_changed_weight_fails(schedule, simulator, tmp_path):
    """The testbench of one graph meets the design of another, whose weight differs by 1."""
    folders = tmp_path / "right", tmp_path / "wrong"
    for folder, weight in zip(folders, (85, 86), strict=True):
        window = ops.Window(name="window", inputs=(make_input(1),), taps=2)
        graph = Graph({"soft": make_matrix(window, np.array([[107, weight], [-91, 43]]))})
        generate_design(graph, SCHEDULES[schedule], folder)
    for vectors in (folders[0] / "tb").glob("*.mem"):
        shutil.copy(vectors, folders[1] / "tb")
    check = simulate_design(folders[1], simulator)
    assert check.status == "fail"
    assert check.mismatches > 0.9 * check.symbols
    assert check.detail.startswith("soft first differs at symbol 0, element 1:")
