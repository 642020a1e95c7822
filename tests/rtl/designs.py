"""Graph factories and helpers for the RTL tests."""

import shutil
import subprocess

import numpy as np
import pytest

from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.targets.target import Target


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


def make_parallel_target(lanes=1, **fields):
    return Target(lanes=lanes, multipliers=10**6, **fields)


def make_input(elements, bits=8):
    return ops.Input(name="symbols", elements=elements, word=ops.Format(bits, True))


def make_matrix(x, weights, name="dense"):
    weights = np.array(weights)
    return ops.Matrix(name=name, inputs=(x,), weights=weights, bias=0 * weights[0])


def make_filter_graph(taps=(83, -45, 6), bits=8, name="filter"):
    window = ops.Window(name="window", inputs=(make_input(1, bits),), taps=len(taps))
    return Graph({"soft": make_matrix(window, np.array(taps)[:, None])}, name=name)


def generate_design(graph, target, directory, symbols=200):
    return RtlBackend().generate(graph, target, directory, make_stress_inputs(graph, symbols))


def replace_in_file(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def run_lint(directory):
    command = ["verilator", "--lint-only", "-Wall", "--top-module", "hwnleq_top"]
    return subprocess.run([*command, *directory.glob("*.v")], capture_output=True, text=True).stderr
