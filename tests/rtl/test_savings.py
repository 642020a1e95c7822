"""Each multiplier optimization on a layer with a known count; each design is also simulated."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwnleq.backends.rtl.backend import RtlBackend
from hwnleq.backends.rtl.simulate import simulate_design
from hwnleq.digits import count_signed_digits, to_signed_digits
from hwnleq.ir import ops
from hwnleq.ir.graph import Graph
from hwnleq.targets.parts import find_part
from tests.rtl.designs import (
    generate_design,
    make_filter_graph,
    make_input,
    make_matrix,
    make_parallel_target,
    require_program,
)

PART = find_part("xczu28dr")
ON_DSP = replace(PART, dsp=10**9)
IN_LUTS = replace(PART, lut=10**12, ff=10**12)


def make_dense_graph(weights, bits=8):
    return Graph({"soft": make_matrix(make_input(len(weights), bits), weights)})


def make_complex_weights(c, d):
    return [[c, d], [-d, c]]


def make_adjacent_products():
    """x[t] x[t-1] and x[t-1] x[t-2]: the second is the first, a symbol later."""
    window = ops.Window(name="window", inputs=(make_input(1),), taps=3)
    newer = ops.Select(name="newer", inputs=(window,), index=np.array([0, 1]))
    older = ops.Select(name="older", inputs=(window,), index=np.array([1, 2]))
    return Graph({"soft": ops.Product(name="product", inputs=(newer, older))})


def make_shared_gain():
    x = make_input(3)
    gain = ops.Select(name="gain", inputs=(x,), index=np.array([0, 0]))
    rails = ops.Select(name="rails", inputs=(x,), index=np.array([1, 2]))
    return Graph({"soft": ops.Product(name="product", inputs=(gain, rails))})


@require_program("iverilog")
@pytest.mark.parametrize(
    ("graph", "part", "steps", "dsp"),
    [
        (make_dense_graph([[0], [-8], [1], [85]]), ON_DSP, {"zero": -1, "powers_of_two": -2}, 1),
        (make_dense_graph([[85, -170]]), ON_DSP, {"repeated": -1}, 1),
        (make_adjacent_products(), ON_DSP, {"repeated": -1}, 1),
        (make_filter_graph((85, 107, 85)), ON_DSP, {"pre_added": -1}, 2),
        (make_filter_graph((85, 0, -85)), ON_DSP, {"zero": -1, "pre_added": -1}, 1),
        (
            make_dense_graph(make_complex_weights(21845, 13107), 16),
            ON_DSP,
            {},  # with DSP slices to spare, the adders of the three-multiply form are a loss
            4,
        ),
        (
            make_dense_graph(make_complex_weights(85, 83)),
            IN_LUTS,
            {"three_multiply": -2, "shift_and_add": -2},
            0,
        ),
        (
            make_dense_graph(make_complex_weights(-83, 85)),
            IN_LUTS,
            {"three_multiply": -2, "shift_and_add": -2},
            0,
        ),
        (make_dense_graph([[85], [107]]), IN_LUTS, {"shift_and_add": -2}, 0),
        (make_dense_graph(make_complex_weights(85, 107)), ON_DSP, {"packed": -2}, 2),
        (make_shared_gain(), ON_DSP, {"packed": -1}, 1),
        (make_shared_gain(), IN_LUTS, {"in_logic": -2}, 0),
        (make_dense_graph([[21845]], 32), ON_DSP, {"wide": 1}, 2),
    ],
)
def test_multiplier_optimization(graph, part, steps, dsp, tmp_path):
    plan = generate_design(graph, make_parallel_target(part=part), tmp_path)
    assert (plan.steps, plan.predicted.dsp) == (steps, dsp)
    assert simulate_design(tmp_path, "icarus").status == "pass"


@given(st.integers(-(2**40), 2**40))
def test_signed_digits_are_exact_and_never_adjacent(value):
    digits = to_signed_digits(value)
    assert count_signed_digits(value) == len(digits)
    assert sum(sign << shift for shift, sign in digits) == value
    assert (np.diff([shift for shift, _ in digits]) >= 2).all()


def test_lanes_share_their_delay_line_and_their_modules(tmp_path):
    graph = make_filter_graph(range(3, 43, 2))
    plans = [
        generate_design(graph, make_parallel_target(n, part=IN_LUTS), tmp_path / str(n))
        for n in (1, 16)
    ]
    for plan in plans:
        window = next(layer for layer in plan.layers if layer.name == "window")
        assert (window.predicted.ff, plan.ii) == (19 * 8, 1)
    assert (tmp_path / "1/hwnleq_lane.v").read_text() == (tmp_path / "16/hwnleq_lane.v").read_text()


def test_the_split_fits_where_neither_resource_would_alone():
    graph = make_dense_graph(np.random.default_rng(0).integers(-2000, 2000, (12, 8)), bits=12)
    on_dsp, in_luts = (
        RtlBackend().estimate(graph, make_parallel_target(part=p)).predicted
        for p in (ON_DSP, IN_LUTS)
    )
    part = replace(PART, dsp=on_dsp.dsp * 2 // 3, lut=(on_dsp.lut + in_luts.lut) // 2)
    split = RtlBackend().estimate(graph, make_parallel_target(part=part)).predicted
    assert 0 < split.dsp <= part.dsp
    assert split.lut <= part.lut
