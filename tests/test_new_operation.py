"""A new operation takes one class and one emitter per back end, and an omission is named."""

import inspect

import numpy as np
import pytest
from jinja2 import ChoiceLoader, DictLoader, PackageLoader

from hwnleq.backends.hls import project
from hwnleq.backends.hls.csim import run_csim
from hwnleq.backends.rtl.adder_tree import Term, scale_terms, sum_terms
from hwnleq.backends.rtl.emitters import emit_operation
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.ir import interpreter, ops
from hwnleq.ir.counts import count_multiplications
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.targets.target import Target
from tests.random_graphs import COVERING_SEEDS, make_random_graph
from tests.rtl.designs import generate_design, make_parallel_target, require_program

TARGETS = {"parallel": make_parallel_target(2), "folded": Target(multipliers=1)}


class Invert(ops.GroupwiseLogic):
    """y = -1 - x, the bitwise complement."""

    def prove_bounds(self):
        low, high = self.inputs[0].bounds
        return -1 - high, -1 - low

    def evaluate_block(self, *blocks):
        return -1 - blocks[0]


@emit_operation.register
def emit_invert(node: Invert, module, operands):
    return sum_terms(module, scale_terms([Term(operands[0])], -1), -1)


HLS_EMITTER = """
{% macro Invert(node) %}
{% call each(node) %}{{ at(node) }} = -1 - {{ at(node.inputs[0]) }};{% endcall %}
{% endmacro %}
"""


class WithoutEmitter(ops.GroupwiseLogic):
    prove_bounds, evaluate_block = Invert.prove_bounds, Invert.evaluate_block


def make_graph(operation):
    x = ops.Input(name="x", elements=2, word=ops.Format(6, True))
    weights, bias = np.array([[3, 7], [-5, 11]]), np.zeros(2, int)
    sums = ops.Matrix(name="sums", inputs=(x,), weights=weights, bias=bias)
    return Graph({"y": operation(name="toy", inputs=(sums,))})


def test_the_class_suffices_for_the_interpreter_and_the_analyses():
    graph = make_graph(Invert)
    assert interpreter.run_graph(graph, np.array([[1, 2]]))["y"].tolist() == [[~-7, ~29]]
    assert (count_multiplications(graph).total, graph.memory_symbols) == (4, 0)


@require_program("iverilog")
@pytest.mark.parametrize("schedule", TARGETS)
def test_one_rtl_emitter_serves_both_schedules(schedule, tmp_path):
    generate_design(make_graph(Invert), TARGETS[schedule], tmp_path)
    check = simulate_design(tmp_path, "icarus")
    assert check.status == "pass", check


def test_one_hls_emitter_suffices(tmp_path, monkeypatch):
    loader = PackageLoader("hwnleq.backends.hls")
    emitters = {"emitters.j2": loader.get_source(None, "emitters.j2")[0] + HLS_EMITTER}
    monkeypatch.setattr(
        project, "PackageLoader", lambda _: ChoiceLoader([DictLoader(emitters), loader])
    )
    graph = make_graph(Invert)
    project.write_project(
        graph, TARGETS["parallel"], tmp_path / "hls", make_stress_inputs(graph, 64)
    )
    check = run_csim(graph, tmp_path / "hls")
    assert (check.status, check.symbols) == ("pass", 64), check


@pytest.mark.parametrize("schedule", TARGETS)
def test_a_missing_emitter_is_named(schedule, tmp_path):
    graph, target = make_graph(WithoutEmitter), TARGETS[schedule]
    with pytest.raises(NotImplementedError, match=r"RTL.*WithoutEmitter"):
        generate_design(graph, target, tmp_path / "rtl")
    with pytest.raises(NotImplementedError, match=r"HLS.*WithoutEmitter"):
        project.write_project(graph, target, tmp_path / "hls", make_stress_inputs(graph, 64))


METHODS = [
    "evaluate_block",
    "prove_bounds",
    "find_live_inputs",
    "count_multiplications",
    "get_memory",
]


@pytest.mark.parametrize("omitted", METHODS)
def test_a_missing_analysis_is_named(omitted):
    methods = {name: getattr(Invert, name) for name in METHODS if name != omitted}
    with pytest.raises(TypeError, match=omitted):
        make_graph(type("Incomplete", (ops.Node,), methods))


def test_the_conformance_graphs_cover_every_operation():
    classes = [value for _, value in inspect.getmembers(ops, inspect.isclass)]
    operations = {
        cls for cls in classes if issubclass(cls, ops.Node) and not inspect.isabstract(cls)
    }
    graphs = [make_random_graph(seed) for seed in range(COVERING_SEEDS)]
    assert operations == {type(node) for graph in graphs for node in graph.nodes}
