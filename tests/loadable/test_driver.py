"""The generated driver against the simulated core, through cocotbext-axi's AXI masters."""

import ast
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.interpreter import run_graph
from hwnleq.ir.loadable import load_stress_values
from hwnleq.targets.target import Target
from tests.loadable.graphs import make_cascade_graph
from tests.loadable.simulation import count_switch_mismatches, run_scenarios
from tests.rtl.designs import (
    generate_design,
    make_filter_graph,
    make_parallel_target,
    require_program,
)

pytestmark = require_program("iverilog")
TARGETS = {"parallel": make_parallel_target(3), "folded": Target(multipliers=6)}
SYMBOL_COUNTS = {"parallel": 2000, "folded": 350}  # enough to outlast three loads


def write_vectors(graph, path):
    codes = make_stress_inputs(graph, 20)
    outputs = {f"output_codes_{name}": each for name, each in run_graph(graph, codes).items()}
    np.savez(path, input_codes=codes, **outputs)


def prepare_board(directory, schedule):
    """Returns the graph with its reset values and with those of set-1.bin to set-3.bin."""
    graph = make_cascade_graph()
    graphs = [graph, *(load_stress_values(graph, seed) for seed in range(3))]
    for index, each in enumerate(graphs):
        plan = generate_design(each, TARGETS[schedule], directory / "rtl")
        if index:
            shutil.copy(directory / "rtl/coefficients.bin", directory / f"set-{index}.bin")
        write_vectors(each, directory / f"vectors-{index}.npz")
    generate_design(graph, make_parallel_target(2), directory / "other")
    shutil.copy(directory / "other/coefficients.bin", directory / "other.bin")
    codes = make_stress_inputs(graph, SYMBOL_COUNTS[schedule])
    np.save(directory / "codes.npy", codes)
    return graphs, codes, plan


@pytest.mark.parametrize("schedule", TARGETS)
def test_switches_resets_and_invalid_loads(schedule, tmp_path, monkeypatch):
    graphs, codes, plan = prepare_board(tmp_path, schedule)
    assert (plan.ii > 1) == (schedule == "folded")
    assert run_scenarios(tmp_path, "switch|reset|reject", monkeypatch) == 4
    full_rate, paused = (np.load(tmp_path / f"result-{pause}.npz") for pause in (0, 0.3))
    assert full_rate["longest_gap"] == plan.ii < paused["longest_gap"]
    for result in (full_rate, paused):
        assert count_switch_mismatches(result, graphs, codes) == 0


def test_a_bank_that_switches_one_cycle_late_is_detected(tmp_path, monkeypatch):
    graphs, codes, _ = prepare_board(tmp_path, "parallel")
    core = tmp_path / "rtl/hwnleq_core.v"
    core.write_text(re.sub(r"\.CYCLE\(0\)", ".CYCLE(1)", core.read_text()))
    assert run_scenarios(tmp_path, r"switch.*=0$", monkeypatch) == 1
    assert count_switch_mismatches(np.load(tmp_path / "result-0.npz"), graphs, codes) >= 3


def test_the_driver_serves_constant_coefficients(tmp_path, monkeypatch):
    generate_design(make_filter_graph(bits=11), make_parallel_target(3), tmp_path / "rtl")
    write_vectors(make_filter_graph(bits=11), tmp_path / "right.npz")
    write_vectors(make_filter_graph((83, -45, 7), bits=11), tmp_path / "wrong.npz")
    (tmp_path / "commands.txt").write_text("0 right.npz\n1 wrong.npz\n")
    assert run_scenarios(tmp_path, "command", monkeypatch) == 1


def test_the_driver_needs_only_numpy_and_pynq_on_python_3_8(tmp_path):
    generate_design(make_filter_graph(), make_parallel_target(), tmp_path)
    tree = ast.parse((tmp_path / "hwnleq_driver.py").read_text(), feature_version=(3, 8))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", node.names[0].name) for node in imports}
    assert modules - sys.stdlib_module_names == {"numpy", "pynq"}


C_PROGRAM = r"""
#include <stdio.h>
#include "hwnleq_registers.h"
int main(void) {
    static uint32_t file[1024], registers[1024];
    if (fread(file, 4, 1024, stdin) != HWNLEQ_REGISTER_COUNT + 3) return 1;
    printf("%d ", hwnleq_load_coefficients(registers, file));
    registers[HWNLEQ_ID_OFFSET / 4] = HWNLEQ_DESIGN_ID;
    registers[HWNLEQ_STATUS_OFFSET / 4] = HWNLEQ_STATUS_LOADED;
    printf("%d ", hwnleq_load_coefficients(registers, file));
    printf("%d", (int32_t)registers[HWNLEQ_BLOCK_BIAS_OFFSET / 4 + 1]);
}
"""


@require_program("gcc")
def test_the_c_header_loads_the_file(tmp_path):
    generate_design(make_cascade_graph(), TARGETS["parallel"], tmp_path)
    (tmp_path / "main.c").write_text(C_PROGRAM)
    subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    content = (tmp_path / "coefficients.bin").read_bytes()
    assert subprocess.check_output([tmp_path / "a.out"], input=content) == b"-1 0 -300"
