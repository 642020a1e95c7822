"""The folded schedule, on graphs large enough for many buses, RAMs and units."""

import re
from dataclasses import replace

import numpy as np
import pytest

from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.ir import ops
from hwnleq.ir.graph import Graph
from hwnleq.targets.parts import find_part
from hwnleq.targets.target import Target
from hwnleq.toolchain.yosys import map_design
from tests.random_graphs import RandomGraphBuilder
from tests.rtl.designs import (
    generate_design,
    make_input,
    make_matrix,
    replace_in_file,
    require_program,
    run_lint,
)

ELEMENTWISE = (
    RandomGraphBuilder.add_product,
    RandomGraphBuilder.add_sum,
    RandomGraphBuilder.add_table,
    RandomGraphBuilder.add_threshold,
    RandomGraphBuilder.add_window,
)


def add_convolution(builder, x):
    """Groups gathered from x, with padding, times a dense or unevenly pruned matrix."""
    groups, rows, columns = (
        builder.draw_choice([1, 2, 3, 7]),
        builder.draw_integer(5, 24),
        builder.draw_integer(3, 14),
    )
    index = builder.random.integers(-1, x.size, groups * rows)
    density = builder.draw_choice([1, builder.random.random(columns) ** 2])
    kept = builder.random.random((rows, columns)) < density
    kept[:, 0] = True
    weights = builder.draw_signed(builder.draw_choice([3, 8, 8, 14]), kept.shape) * kept
    picked = builder.add_node(
        ops.Select, builder.limit_bits(x, builder.draw_choice([4, 8, 8, 16])), index=index
    )
    return builder.add_matrix(picked, weights)


def make_large_graph(seed):
    builder = RandomGraphBuilder(seed)
    x = builder.add_node(ops.Window, builder.nodes[0], taps=builder.draw_integer(2, 20))
    early = x = add_convolution(builder, x)
    for step in (ELEMENTWISE[seed % len(ELEMENTWISE)], builder.draw_choice(ELEMENTWISE)):
        x = step(builder, builder.limit_bits(x, 10))
    scores = builder.limit_bits(add_convolution(builder, x), builder.draw_choice([3, 12]))
    group = builder.draw_integer(2, 30)
    op = builder.draw_choice([ops.ArgMax, ops.Maximum])
    best = builder.add_node(
        op, builder.resize_node(scores, group * builder.draw_integer(1, 5)), group=group
    )
    return Graph({"early": early, "scores": scores, "best": best})


def make_weights(shape, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(3, 128, shape) * random.choice([-1, 1], shape)


def make_network(*layers, groups=1):
    """Dense layers with ReLU over a window of one element per group."""
    taps = len(layers[0])
    window = ops.Window(name="window", inputs=(make_input(groups),), taps=taps)
    index = np.arange(window.size).reshape(taps, groups).T.ravel()
    x = ops.Select(name="by_group", inputs=(window,), index=index)
    for k, weights in enumerate(layers):
        sums = make_matrix(x, weights, f"dense_{k}")
        x = ops.Requantize(
            name=f"relu_{k}", inputs=(sums,), shift=8, rounding="half_even", low=0, high=127
        )
    return Graph({"scores": sums})


def assert_exact(graph, target, directory, symbols=32):
    plan = generate_design(graph, target, directory, symbols)
    check = simulate_design(directory, "icarus")
    assert check.status == "pass", check
    assert check.symbols >= symbols
    return plan


@require_program("iverilog")
@pytest.mark.parametrize("seed", range(20))
def test_large_random_graphs_are_exact(seed, tmp_path):
    target = Target(multipliers=(5, 16, 30, 11)[seed % 4])
    plan = assert_exact(make_large_graph(seed), target, tmp_path)
    assert any(layer.style == "folded" for layer in plan.layers)


@require_program("verilator")
@pytest.mark.parametrize("seed", range(5))
def test_no_lint_warnings(seed, tmp_path):
    generate_design(make_large_graph(seed), Target(multipliers=12), tmp_path)
    assert run_lint(tmp_path) == ""


@require_program("iverilog")
def test_a_constant_in_a_window_starts_at_zero(tmp_path):
    weights = np.array([[5, 0], [-7, 0]])
    sums = ops.Matrix(name="sums", inputs=(make_input(2),), weights=weights, bias=np.array([1, 9]))
    window = ops.Window(name="window", inputs=(sums,), taps=8)
    graph = Graph({"window": window, "soft": make_matrix(window, make_weights((16, 2)))})
    assert_exact(graph, Target(multipliers=3), tmp_path)


@require_program("iverilog")
def test_a_skip_connection_waits_for_several_intervals(tmp_path):
    deep = make_network(*(make_weights((4, 4), seed) for seed in range(4)))
    gains, offset = np.array([[1] * 4, [3, -1, 0, 8]]), np.arange(4)
    inputs = (deep.outputs["scores"], deep.nodes[2])
    graph = Graph({"soft": ops.Add(name="skip", inputs=inputs, gains=gains, offset=offset)})
    plan = assert_exact(graph, Target(multipliers=16), tmp_path)
    assert plan.latency_cycles > 8 * plan.ii


@pytest.mark.parametrize("multipliers", [4, 50, 256, 1000])
def test_ii_is_near_its_lower_bound(multipliers):
    graph = make_network(make_weights((242, 230)), make_weights((230, 64)), groups=2)
    plan = RtlBackend().estimate(graph, Target(multipliers=multipliers))
    min_ii = 2 * 70_380 / multipliers
    assert min_ii <= plan.ii <= (1.1 if multipliers > 4 else 1.4) * min_ii
    assert plan.predicted.dsp <= multipliers / 2 + 2  # two products of 8 bits share a slice


@pytest.mark.parametrize("density", [0.5, 0.2, 0.05])
@pytest.mark.parametrize("groups", [1, 2])
def test_pruned_weights_cost_neither_cycles_nor_multipliers(density, groups):
    random = np.random.default_rng(1)
    weights = make_weights((371, 360))
    weights *= random.random(weights.shape) < density * random.uniform(0, 2, 360)
    plan = RtlBackend().estimate(make_network(weights, groups=groups), Target(multipliers=256))
    min_ii = groups * np.count_nonzero(weights) / 256
    assert min_ii <= plan.ii <= 1.15 * min_ii
    assert plan.predicted.dsp <= 256


def test_dead_units_use_no_resources():
    first, second = make_weights((40, 60)), make_weights((60, 10))
    second[30:] = 0
    target = Target(multipliers=16)
    pruned = RtlBackend().estimate(make_network(first, second), target)
    removed = RtlBackend().estimate(make_network(first[:, :30], second[:30]), target)
    assert (pruned.ii, pruned.predicted.dsp) == (removed.ii, removed.predicted.dsp)


def test_each_layer_gets_at_least_one_multiplier():
    plan = RtlBackend().estimate(make_network(*[make_weights((6, 6))] * 3), Target(multipliers=1))
    assert (plan.ii, plan.predicted.dsp) == (36, 3)


def test_a_part_with_little_block_ram_trades_cycles_for_it():
    weights = make_weights((371, 360)) * (np.random.default_rng(2).random((371, 360)) < 0.5)
    large = Target(multipliers=176)
    small = replace(large, part=find_part("xc7z020"))
    plans = [RtlBackend().estimate(make_network(weights), target) for target in (large, small)]
    assert plans[0].ii < plans[1].ii
    assert plans[1].predicted.bram_18k < plans[0].predicted.bram_18k / 2


@require_program("iverilog")
def test_an_edited_weight_fails(tmp_path):
    assert_exact(make_network(make_weights((64, 64))), Target(multipliers=64), tmp_path, symbols=8)
    rom = tmp_path / "hwnleq_dense_0_weights.v"
    bits, word = re.search(r"(\d+)'h([0-9a-f]+),", rom.read_text()).groups()
    replace_in_file(rom, f"{bits}'h{word}", f"{bits}'h{int(word, 16) ^ 1:x}")
    check = simulate_design(tmp_path, "icarus")
    assert check.status == "fail"
    assert check.detail.startswith("scores first differs")


@require_program("iverilog")
def test_uncleared_history_after_reset_fails(tmp_path):
    """The RAMs keep their contents across a reset; only the symbol counter masks them."""
    assert_exact(make_network(make_weights((12, 2))), Target(multipliers=2), tmp_path)
    layer = tmp_path / "hwnleq_dense_0.v"
    bits = re.search(r"symbols\w* <= !aresetn \? (\d+)'d0 : [^;]*\|", layer.read_text())
    replace_in_file(layer, bits[0], bits[0].replace("'d0", f"'d{1 << int(bits[1]) - 1}", 1))
    check = simulate_design(tmp_path, "icarus")
    assert check.status == "fail"
    assert "symbol 0," in check.detail


def test_yosys_confirms_the_prediction_and_the_depth_of_the_stages(tmp_path):
    pruned = make_weights((130, 24)) * (np.random.default_rng(3).random((130, 24)) < 0.2)
    scores = make_network(pruned, make_weights((24, 32)), groups=2).outputs["scores"]
    graph = Graph({"decisions": ops.ArgMax(name="decide", inputs=(scores,), group=32)})
    target = Target(multipliers=24)
    predicted = generate_design(graph, target, tmp_path).predicted
    mapping = map_design(tmp_path, target)
    assert mapping.row.dsp == predicted.dsp
    assert mapping.row.bram_18k == predicted.bram_18k > 0
    assert mapping.row.carry == pytest.approx(predicted.carry, rel=0.15)
    assert mapping.row.lut == pytest.approx(predicted.lut, rel=0.15)
    assert mapping.stage_depth == 1
