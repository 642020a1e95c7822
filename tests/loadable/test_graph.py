"""The loadable operations, and their hardware in both back ends."""

import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwnleq.backends.hls.csim import run_csim
from hwnleq.backends.hls.project import write_project
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.ir.interpreter import run_graph, run_switched_graphs, trace_graph
from hwnleq.ir.loadable import (
    LoadableMatrix,
    compute_design_id,
    count_transient_symbols,
    load_coefficients,
    load_stress_values,
)
from hwnleq.targets.target import Target
from tests.loadable.graphs import make_cascade_graph, make_coefficients, make_loadable_graph
from tests.rtl.designs import (
    generate_design,
    make_input,
    make_parallel_target,
    replace_in_file,
    require_program,
    run_lint,
)

TARGETS = {"parallel": make_parallel_target(2), "folded": Target(multipliers=2)}


def make_complex_product(values, reset_values=None):
    coefficients = make_coefficients("gain", values, 4, reset_values)
    fields = {"weights": np.array([[1, 2, 0], [-2, 1, 0]]), "coefficients": coefficients}
    return Graph({"y": LoadableMatrix(name="gain", inputs=(make_input(2),), **fields)})


def test_a_layout_ties_negates_and_masks():
    graph, product = make_complex_product([3, -8]), (5 + 7j) * (3 - 8j)
    assert run_graph(graph, np.array([[5, 7]]))["y"].tolist() == [[product.real, product.imag, 0]]
    assert np.array(graph.outputs["y"].bounds).tolist() == [[-2048, -2048, 0], [2048, 2048, 0]]
    with pytest.raises(ValueError, match=r"gain: expected 2 values in fixed<4,4>"):
        load_coefficients(graph, {"gain": np.array([8, 0])})


@given(st.integers(0, 1000))
def test_the_proven_ranges_hold_for_any_coefficients(seed):
    graph = make_cascade_graph()
    values = trace_graph(load_stress_values(graph, seed), make_stress_inputs(graph, 64, seed))
    for node in graph.nodes:
        low, high = node.bounds
        assert ((low <= values[node.name]) & (values[node.name] <= high)).all()


def test_a_switch_leaves_only_the_stated_transient():
    old = make_cascade_graph()
    new, codes = load_stress_values(old), make_stress_inputs(old, 80)
    switched = run_switched_graphs([(old, codes[:10]), (new, codes[10:])])["soft"]
    before, after = (run_graph(graph, codes)["soft"] for graph in (old, new))
    assert count_transient_symbols(old) == 3  # the second filter's memory
    assert (switched[:10] == before[:10]).all() and (switched[13:] == after[13:]).all()
    assert (switched[12] != after[12]).any()


def test_the_design_id_covers_the_reset_values_but_not_the_loaded_ones():
    reset_values = np.array([3, 4])
    ids = [
        compute_design_id(make_complex_product(*values))
        for values in (([3, 4],), ([1, 1], reset_values), ([1, 1],))
    ]
    assert ids[0] == ids[1] != ids[2]


@require_program("iverilog")
@pytest.mark.parametrize("schedule", TARGETS)
@pytest.mark.parametrize("seed", range(5))
def test_rtl_matches_for_reset_loaded_and_full_scale_values(seed, schedule, tmp_path, monkeypatch):
    plan = generate_design(make_loadable_graph(seed, monkeypatch), TARGETS[schedule], tmp_path, 60)
    check = simulate_design(tmp_path, "icarus")
    assert plan.loadable and check.status == "pass", check
    for layer in plan.layers:
        assert layer.multiplications + sum(layer.steps.values()) == layer.predicted.dsp


@require_program("verilator")
@pytest.mark.parametrize("schedule", TARGETS)
def test_rtl_has_no_lint_warnings(schedule, tmp_path):
    generate_design(make_cascade_graph(), TARGETS[schedule], tmp_path)
    assert run_lint(tmp_path) == ""


@require_program("iverilog")
@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("bank", "active <= RESET_VALUES", "active <= 0", "after power-up or a reset differ"),
        ("control", "{busy, loading, loaded} <= 3'b101", "loaded <= 1", "soft first differs"),
        ("control", "elapsed == LAST_READ_CYCLE + 3", "0", "the outputs stopped"),
    ],
)
def test_the_testbench_detects_a_planted_fault(name, old, new, message, tmp_path):
    generate_design(make_cascade_graph(), TARGETS["parallel"], tmp_path)
    replace_in_file(tmp_path / f"hwnleq_{name}.v", old, new)
    check = simulate_design(tmp_path, "icarus")
    assert check.status == "fail" and message in check.detail, check


def test_constant_coefficients_need_no_control_logic(tmp_path):
    fields = {"weights": np.array([[3], [5]]), "bias": np.zeros(1, int)}
    graph = Graph({"y": ops.Matrix(name="sums", inputs=(make_input(2),), **fields)})
    assert generate_design(graph, TARGETS["parallel"], tmp_path).loadable is None
    assert not any("s_axi_" in path.read_text() for path in tmp_path.glob("*.v"))


def test_c_simulation_loads_through_a_dataflow(tmp_path):
    graph = load_stress_values(make_cascade_graph())
    target = Target(multipliers=3, strategies={"second": "Resource"})
    plan = write_project(graph, target, tmp_path, make_stress_inputs(graph, 64))
    check = run_csim(graph, tmp_path)
    assert (plan.style, check.status, check.symbols) == ("dataflow", "pass", 64), check
    assert "ROM_" not in (tmp_path / "firmware/nnet_utils/nnet_dense_resource.h").read_text()


HLS_PROGRAM = r"""
#include <cstdio>
#include "firmware/hwnleq_hls.cpp"
int main() {
    int values[2] = {-8, 7};
    // Without a request, with another design's ID, with a valid request, and after it.
    for (unsigned call = 0; call < 4; call++) {
        hls::stream<in0_t> in;
        hls::stream<out0_y_t> out;
        in0_t input = {};
        input.data = 0x0100; // 0 + 1j
        in.write(input);
        if (call == 3) values[0] = 0;
        unsigned design_id, load_count;
        hwnleq_hls(values, HWNLEQ_DESIGN_ID + (call == 1), call < 2 ? call : 2, design_id,
                   load_count, in, out);
        out0_y_t output = out.read();
        for (int i = 0; i < 2; i++) printf("%d ", out0_y_port::get_word(output, i).to_int());
        printf("%u\n", load_count);
    }
}
"""


def test_hls_switches_only_on_a_request_with_the_design_id(tmp_path):
    graph = make_complex_product([3, 4])
    write_project(graph, make_parallel_target(), tmp_path, make_stress_inputs(graph, 16))
    (tmp_path / "main.cpp").write_text(HLS_PROGRAM)
    subprocess.run(["c++", "-Ifirmware/ap_types", "main.cpp"], cwd=tmp_path, check=True)
    lines = subprocess.check_output([tmp_path / "a.out"], text=True).splitlines()
    assert lines == ["-4 3 0", "-4 3 0", "-7 -8 1", "-7 -8 1"]
