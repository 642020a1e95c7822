"""The resource limits of `model.fit_to_part`: its budget in training, and the check by Yosys."""

import sys
from dataclasses import replace
from pathlib import Path

from hwnleq.config.recipe import Recipe
from hwnleq.errors import FitError, InputError
from hwnleq.targets.fit import Limits, compute_limit_fraction, resolve_limits
from hwnleq.targets.parts import RESOURCES, find_part
from hwnleq.targets.resources import Usage
from hwnleq.targets.settings import HLS_SETTINGS
from hwnleq.targets.target import MAX_PARALLEL_MULTIPLICATIONS, Target, resolve_target
from hwnleq.training.fitting.budget import Budget

EXACT_RESOURCES = ("dsp", "bram_18k")  # the cost model has no error in these


def is_fitted(recipe: Recipe) -> bool:
    return recipe.model is not None and recipe.model.fit_to_part


def resolve_recipe_target(recipe: Recipe, symbol_rate: float | None) -> Target:
    """A fitted model is never folded."""
    target = resolve_target(recipe.hardware, symbol_rate)
    if not is_fitted(recipe):
        return target
    if recipe.hardware.multipliers != "auto":
        raise InputError(
            f"hardware.multipliers = {recipe.hardware.multipliers} folds the design, but "
            "model.fit_to_part keeps II = 1. Remove it, and limit the DSP slices with "
            "model.fit_limits.dsp."
        )
    return replace(target, max_parallel_count=sys.maxsize, limits=_get_limits(recipe))


def select_budget_settings(recipe: Recipe) -> object:
    """The hardware settings that the trained weights depend on."""
    if not is_fitted(recipe):
        return None
    hardware = recipe.hardware
    names = {"part", "max_utilization", *HLS_SETTINGS}
    if hardware.lanes != "auto":
        names.add("clock_mhz")
    return hardware.model_dump(exclude=names), find_part(hardware.part).name, _get_limits(recipe)


def create_budget(recipe: Recipe, symbol_rate: float | None) -> Budget:
    from hwnleq.backends.protocol import count_performed_multiplications
    from hwnleq.backends.rtl.backend import RtlBackend
    from hwnleq.frontends.qonnx.importer import read_model

    assert recipe.model
    target = resolve_recipe_target(recipe, symbol_rate)
    limits = {
        key: target.get_limit(key) * (1 if key in EXACT_RESOURCES else 1 - recipe.model.fit_margin)
        for key in RESOURCES
    }

    def compute_cost(model_path: Path) -> float:
        graph = read_model(model_path, loadable=recipe.hardware.loadable).graph
        return max(
            count_performed_multiplications(graph) / MAX_PARALLEL_MULTIPLICATIONS,
            compute_limit_fraction(RtlBackend().estimate(graph, target).predicted, limits),
        )

    return Budget(
        dsp=limits["dsp"] / target.lanes,
        lut=limits["lut"] / target.lanes,
        carry=limits["carry"] / target.lanes,
        multiplications=MAX_PARALLEL_MULTIPLICATIONS,
        carry_bits=target.part.carry_bits,
        description=f"{_describe_limits(recipe)} with hardware.lanes = {target.lanes}",
        compute_cost=compute_cost,
        is_loadable=recipe.hardware.loadable,
    )


def check_budget(recipe: Recipe, usage: Usage) -> None:
    """Raise FitError if Yosys' `usage` of a fitted model exceeds the limits."""
    if not is_fitted(recipe):
        return
    assert recipe.model
    limits = _get_limits(recipe)
    exceeded = [
        f"{getattr(usage, key):,} {name} of {limits[key]:,}"
        for key, name in RESOURCES.items()
        if getattr(usage, key) > limits[key]
    ]
    if exceeded:
        raise FitError(
            f"The design does not fit {_describe_limits(recipe)}: Yosys counts "
            f"{' and '.join(exceeded)}. Raise model.fit_margin above {recipe.model.fit_margin:g}."
        )


def _get_limits(recipe: Recipe) -> Limits:
    assert recipe.model
    return resolve_limits(recipe.hardware, recipe.model.fit_limits, "model.fit_limits")


def _describe_limits(recipe: Recipe) -> str:
    assert recipe.model
    hardware = recipe.hardware
    share = (
        "model.fit_limits on" if recipe.model.fit_limits else f"{hardware.max_utilization:.0%} of"
    )
    return f"{share} {find_part(hardware.part).name}"
