"""The prediction for our own HLS projects, and its pairing with their reports."""

import numpy as np
import pytest

from hwnleq.backends.hls.backend import HlsBackend
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Format, Input, Matrix, Product
from hwnleq.targets.target import Target
from hwnleq.toolchain.vendor_results import collect_vendor_results
from tests.hls.projects import matrix, random_weights, source
from tests.toolchain.made_reports import csynth


def generate_and_estimate(directory, weights, target):
    x = Input(name="x", elements=len(weights), word=Format(12, True))
    squares = Product(name="squares", inputs=(x, x))
    bias = np.zeros(weights.shape[1], np.int64)
    graph = Graph({"y": Matrix(name="fc", inputs=(squares,), weights=weights, bias=bias)})
    plan = HlsBackend().generate(graph, target, directory / "hls", make_stress_inputs(graph, 16))
    return plan, HlsBackend().estimate(graph, target)


@pytest.mark.parametrize("lanes", [1, 3])
def test_parallel_design_takes_a_slice_per_square_and_multi_digit_weight(tmp_path, lanes):
    _, prediction = generate_and_estimate(
        tmp_path, np.array([[45, 8, 0], [45, 45, -85]]), Target(lanes=lanes)
    )
    assert [
        (layer.name, layer.multiplications, layer.predicted) for layer in prediction.layers
    ] == [
        ("squares", 2 * lanes, 2 * lanes),
        ("fc", 6 * lanes, 3 * lanes),
    ]


@pytest.mark.parametrize(("backend", "has_dsp"), [("vitis", True), ("vivado", False)])
def test_narrow_folded_layer_depends_on_the_tool(tmp_path, backend, has_dsp):
    graph = Graph({"y": matrix("fc", source(80), random_weights((80, 60)))})
    target = Target(multipliers=30, hls_backend=backend)
    HlsBackend().generate(graph, target, tmp_path / "hls", make_stress_inputs(graph, 16))
    row = HlsBackend().estimate(graph, target).row
    # 4,800 weights of 8 bits are 160 words of 240 bits, in blocks that are 36 bits wide.
    assert (row.dsp, row.ii, row.bram_18k) == (30 * has_dsp, 160, 7)
    assert 160 <= row.latency_cycles <= 170


def test_folded_layers_are_found_inside_their_stages(tmp_path):
    weights = np.random.default_rng(0).integers(-100, 100, (80, 60))
    plan, prediction = generate_and_estimate(tmp_path, weights, Target(multipliers=32))
    assert (plan.style, prediction.row.dsp) == ("dataflow", plan.multipliers)
    reports = tmp_path / "hls/hwnleq_hls_prj/solution1/syn/report"
    reports.mkdir(parents=True)
    squares, fc = (f"run_{layer.symbol}" for layer in plan.layers[1:])
    for top, dsp, modules in [
        ("hwnleq_hls", 33, [("stage1", 1), ("stage2", 32)]),
        ("stage1", 1, [(squares, 1)]),
        ("stage2", 32, [(fc, 30)]),
        (fc, 30, []),
    ]:
        (reports / f"{top}_csynth.rpt").write_text(csynth(top, dsp, modules=modules))
    results = collect_vendor_results(tmp_path)
    assert [row.dsp for row in results.rows] == [33]
    paired = prediction.pair_with_report(results.modules)
    assert paired == paired.pair_with_report(results.modules)
    assert {layer.name: layer.reported for layer in paired.layers} == {
        "squares": 1,
        "fc": 30,
        "stage2": 2,
    }
