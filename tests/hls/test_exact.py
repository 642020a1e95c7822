"""The C++ gives the reference's integers, with the vendor's types and with the fast ones."""

import numpy as np
import pytest

from hwnleq.backends.hls import csim, schedule
from hwnleq.backends.hls.csim import run_csim
from hwnleq.backends.hls.project import write_project
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.targets.target import Target
from tests.hls.projects import matrix, network, source
from tests.random_graphs import make_random_graph


def assert_bit_exact(graph, target, project_directory, sample=None, symbols=1003):
    sample = make_stress_inputs(graph, 101) if sample is None else sample
    plan = write_project(graph, target, project_directory, sample)
    check = run_csim(graph, project_directory, make_stress_inputs(graph, symbols, seed=1))
    assert (check.status, check.symbols, check.mismatches) == ("pass", symbols, 0), check
    assert check.detail == (
        f"outputs of {symbols:,} symbols with fast integer types; "
        f"every layer on {len(sample):,} symbols with the vendor's ap types"
    )
    return plan


@pytest.mark.parametrize(
    ("seed", "target", "style"),
    [
        (0, Target(multipliers=3), "dataflow"),
        (1, Target(multipliers=2, hls_backend="vivado"), "dataflow"),
        (2, Target(lanes=5), "pipeline"),
        (3, Target(multipliers=1), "dataflow"),
        (4, Target(lanes=2, hls_backend="vivado"), "pipeline"),
    ],
)
def test_random_graphs(seed, target, style, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "MAX_UNROLLED", 6)  # so that these layers count as large
    monkeypatch.setattr(csim, "BLOCK_VALUES", 4000)
    assert assert_bit_exact(make_random_graph(seed), target, tmp_path).style == style


def test_lanes_give_the_results_of_one_lane(tmp_path):
    """The reference knows no lanes. Neither count of symbols fills the last call."""
    plan = assert_bit_exact(network(taps=40), Target(lanes=32), tmp_path)
    assert (plan.lanes, plan.interval) == (32, 1)
    assert (tmp_path / "firmware/layers.h").read_text().count("history[") == 1


def test_every_rounding_of_every_input(tmp_path):
    """Also where all bits are dropped, and both in hls4ml's layers and around them."""
    x, outputs = source(1, bits=7), {}
    cases = [(3, 0, 7), (5, -1, 0), (6, 0, 1), (9, -2, 1), (11, -1, 0)]
    for rounding in ("floor", "half_even"):
        for shift, low, high in cases:
            name = f"{rounding}_{shift}"
            fields = {"shift": shift, "rounding": rounding, "low": low, "high": high}
            sums = matrix(f"{name}_sums", x, [[3, -2]])  # 9 bits
            outputs[name] = ops.Requantize(name=name, inputs=(x,), **fields)
            outputs[f"{name}_of"] = ops.Requantize(name=f"{name}_of", inputs=(sums,), **fields)
    plan = assert_bit_exact(Graph(outputs), Target(), tmp_path, np.arange(-64, 64)[:, None])
    rounders = [layer.generator for layer in plan.layers if layer.operation == "Requantize"]
    assert (rounders.count("hls4ml"), rounders.count("hwnleq")) == (8, 12)


def test_wide_ports_constant_layers_and_fewer_symbols_than_taps(tmp_path):
    window = ops.Window(name="window", inputs=(source(600),), taps=9)
    picked = ops.Select(name="picked", inputs=(window,), index=np.arange(0, 5400, 9))
    constant = matrix("constant", picked, np.zeros((600, 2), np.int64))
    assert_bit_exact(Graph({"picked": picked, "constant": constant}), Target(), tmp_path, symbols=5)
    ports = (tmp_path / "firmware/defines.h").read_text()
    for first in (0, 300):  # 4,800 bits each way, in two streams
        assert ports.count(f"port<ap_fixed<8,8>, {first}, 300, 4096>") == 2


@pytest.mark.parametrize("name", ["qkeras_jettagging", "TFC_2W2A", "kwsmlp_w3a3"])
def test_third_party_models(name, outside, tmp_path):
    graph = read_model(outside / "qonnx" / f"{name}.onnx").graph
    write_project(graph, Target(), tmp_path, make_stress_inputs(graph, 16))
    check = run_csim(graph, tmp_path)
    assert (check.status, check.symbols) == ("pass", 16), check
