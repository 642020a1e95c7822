"""The testbench limits its symbols under a vendor's tool, and only there."""

import subprocess

from hwnleq.backends.hls.project import write_project
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.targets.target import Target
from hwnleq.toolchain.design_files import count_cosim_symbols
from tests.hls.projects import network


def test_cycle_limit_applies_only_without_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr("hwnleq.backends.hls.plan.MAX_COSIM_CYCLES", 100)
    graph = network()
    plan = write_project(graph, Target(multipliers=8), tmp_path, make_stress_inputs(graph, 64))
    expected_count = 100 // plan.interval
    assert count_cosim_symbols(tmp_path) == expected_count < 64
    for command, count in ((["make", "csim"], 64), (["build/csim"], expected_count)):
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        assert f"PASS: {count} symbols" in output
