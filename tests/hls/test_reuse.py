"""Reuse factors and strategies that the user sets per layer."""

import re

import pytest
from hls4ml.backends import get_backend
from hypothesis import given
from hypothesis import strategies as st

from hwnleq.backends.hls.csim import run_csim
from hwnleq.backends.hls.project import write_project
from hwnleq.backends.hls.reuse import pad_resource_folding
from hwnleq.backends.hls.schedule import HlsSchedule
from hwnleq.backends.hls.summary import build_plan
from hwnleq.config.loader import load_recipe
from hwnleq.errors import InputError
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.targets.target import resolve_target
from tests.hls.projects import network


def load_target(**settings):
    overrides = {f"hardware.{key}": value for key, value in settings.items()}
    return resolve_target(load_recipe("thz-reference", overrides).hardware)


def get_choices(plan):
    return {each.name: (each.strategy, each.reuse_factor) for each in plan.layers if each.strategy}


@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 20_000))
def test_padding_makes_any_reuse_factor_valid_for_hls4ml(n_in, n_out, reuse_factor):
    folding = pad_resource_folding(n_in, n_out, reuse_factor)
    assert folding.reuse_factor == reuse_factor
    assert reuse_factor in get_backend("Vitis").get_valid_reuse_factors(folding.n_in, folding.n_out)
    assert (folding.n_in >= n_in) & (folding.n_out >= n_out)
    assert folding.multipliers * reuse_factor == folding.n_in * folding.n_out


def test_a_reuse_factor_changes_one_layer_and_the_interval(tmp_path):
    graph, target = network(8, 8), load_target(**{"reuse_factor.hidden": 4, "lanes": 2})
    plan = write_project(graph, target, tmp_path, make_stress_inputs(graph, 16))
    assert get_choices(plan) == {"hidden": ("Latency", 4), "scores": ("Latency", 1)}
    assert (plan.style, plan.interval) == ("pipeline", 4)
    assert plan.multipliers == 2 * 2 * (8 * 8 // 4 + 8 * 4)  # lanes x channels x layers
    assert re.findall(r"PIPELINE II=(\d+)", (tmp_path / "firmware/layers.h").read_text()) == [*"41"]


def test_mixed_strategies_are_bit_exact(tmp_path):
    settings = {"strategy.hidden": "resource", "reuse_factor.hidden": 21, "reuse_factor.*": 2}
    graph = network(5, 8)
    plan = write_project(graph, load_target(**settings), tmp_path, make_stress_inputs(graph, 16))
    assert get_choices(plan) == {"hidden": ("Resource", 21), "scores": ("Latency", 2)}
    assert (plan.style, plan.interval) == ("dataflow", 2 * 21)  # two channels take turns
    parameters = (tmp_path / "firmware/parameters.h").read_text()
    assert re.findall(r"strategy = nnet::(\w+)", parameters) == ["resource", "latency"]
    check = run_csim(graph, tmp_path, make_stress_inputs(graph, 200, seed=1))
    assert (check.status, check.symbols, check.mismatches) == ("pass", 200, 0)


def test_one_value_applies_to_every_layer():
    plan = build_plan(HlsSchedule(network(8, 8), load_target(reuse_factor=8, strategy="Resource")))
    assert set(get_choices(plan).values()) == {("Resource", 8)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reuse_factor.fc9": 2}, "reuse_factor.fc9 matches no .* one of: hidden, scores"),
        ({"reuse_factor.hidden": 0}, "reuse_factor.hidden = 0 is not allowed"),
        ({"strategy.hidden": "fast"}, "strategy.hidden = 'fast' .* 'Latency' or 'Resource'"),
        ({"strategy": "Resource", "lanes": 2}, "needs one lane"),
    ],
)
def test_invalid_choices_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        build_plan(HlsSchedule(network(), load_target(**settings)))
