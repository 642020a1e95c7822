"""Compressor trees and shared adders: exact for any operands, and smaller than adder trees."""

import math
from dataclasses import replace

import numpy as np
import pytest

from hwnleq.backends.rtl import shared_sums
from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.ir import ops
from hwnleq.ir.graph import Graph
from hwnleq.targets.parts import find_part
from hwnleq.toolchain.yosys import map_design
from tests.rtl.designs import (
    generate_design,
    make_input,
    make_matrix,
    make_parallel_target,
    require_program,
    run_lint,
)


def make_lut_target(part="xczu28dr"):
    """With unlimited fabric, no product is allocated to a DSP slice."""
    return make_parallel_target(part=replace(find_part(part), lut=10**12, ff=10**12))


@require_program("iverilog")
@require_program("verilator")
@pytest.mark.parametrize("seed", range(6))
def test_random_sums_equal_the_reference(seed, tmp_path):
    """Columns of any height, sign and offset; the second layer's inputs arrive in any cycle."""
    rng = np.random.default_rng(seed)
    word = ops.Format(int(rng.integers(1 + seed % 2, 9)), bool(seed % 2))
    node = ops.Input(name="symbols", elements=14, word=word)
    for name, width, limit in (("first", 10, 2 ** (seed + 2)), ("second", 6, 8)):
        weights = rng.integers(-limit, limit, (node.size, width))
        weights *= rng.random(weights.shape) < np.linspace(0.15, 1, width)
        weights[:, -1], weights[:, -2] = -np.abs(weights[:, -1]), np.abs(weights[:, -2])
        bias = rng.integers(-(2**12), 2**12, width) * rng.integers(0, 2, width)
        node = ops.Matrix(name=name, inputs=(node,), weights=weights, bias=bias)
    target = make_lut_target("xc7z020" if seed > 3 else "xczu28dr")
    generate_design(Graph({"soft": node}), target, tmp_path, symbols=60)
    assert simulate_design(tmp_path, "icarus").status == "pass"
    assert run_lint(tmp_path) == ""


def test_yosys_needs_less_than_one_lut_per_added_bit(tmp_path):
    """An adder tree takes at least one LUT for each operand bit that it removes."""
    term_count, bits = 30, 7
    weights = np.resize([[1], [-1]], (term_count, 1))
    target = make_lut_target()
    generate_design(
        Graph({"soft": make_matrix(make_input(term_count, bits), weights)}), target, tmp_path
    )
    usage = map_design(tmp_path, target).layers["dense"]
    assert usage.lut < 0.85 * (term_count - 1) * bits
    assert usage.carry < 0.85 * (term_count - 1)


def test_shared_digit_pairs_save_luts_in_a_wide_layer(monkeypatch):
    weights = np.random.default_rng(0).integers(-127, 128, (8, 48))
    graph = Graph({"soft": make_matrix(make_input(8), weights)})
    shared = RtlBackend().estimate(graph, make_lut_target()).predicted
    monkeypatch.setattr(shared_sums, "ADDER_BIT_COST", math.inf)
    assert shared.lut < 0.9 * RtlBackend().estimate(graph, make_lut_target()).predicted.lut


@require_program("iverilog")
@pytest.mark.parametrize(("bits", "weights"), [(8, [1, 1]), (9, [1, 1]), (9, [1, 4])])
def test_an_adder_just_over_one_carry_block_takes_one(bits, weights, tmp_path):
    graph = Graph({"soft": make_matrix(make_input(2, bits), np.array(weights)[:, None])})
    plan = generate_design(graph, make_lut_target(), tmp_path)
    assert plan.layers[-1].predicted.carry == 1
    assert simulate_design(tmp_path, "icarus").status == "pass"
