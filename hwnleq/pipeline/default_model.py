"""The default model for real-valued symbols, which depends on their intersymbol interference."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hwnleq import progress
from hwnleq.config import loader
from hwnleq.config.recipe import Recipe
from hwnleq.errors import InputError
from hwnleq.pipeline.executor import Run
from hwnleq.pipeline.hardware_stages import HLS, load_target
from hwnleq.pipeline.runner import StepName, list_stages_until, report_failures
from hwnleq.pipeline.training_stages import RECEIVE, TRAIN, load_received

MIN_FEEDBACK_GAIN_DB = 0.5  # of a DFE over the linear filter; from here on, a trellis is needed


def load_candidates(source: loader.StrPaths, overrides: Mapping[str, Any]) -> dict[str, Recipe]:
    """Return the recipes of "mlp" and "trellis" that agree with the given settings.

    There are none if the settings name a model.
    """
    candidates = {}
    for name in () if loader.has_model_name(source, overrides) else ("mlp", "trellis"):
        with suppress(InputError):
            recipe = loader.load_recipe(source, {**overrides, "model.name": name})
            if name == "mlp" or "soft" not in (recipe.hardware.outputs or ()):
                candidates[name] = recipe
    return candidates


def resume_candidate(run: Run, candidates: Mapping[str, Recipe]) -> None:
    """Keep the candidate that an earlier command trained on real-valued symbols in `run`."""
    if candidates and (record := run.read_record(TRAIN)) and _has_real_symbols(run):
        stored = Recipe.model_validate(record.recipe).model
        run.recipe = candidates.get(stored.name if stored else "", run.recipe)


def select_candidate(run: Run, candidates: Mapping[str, Recipe], until: StepName | None) -> None:
    """Update the receive stage, then set `run.recipe` to the candidate that suits the symbols."""
    if not candidates or (TRAIN in run.list_current_stages() and not run.force):
        return
    if RECEIVE not in run.list_current_stages():
        # A new receive stage drops every later one, so first make sure that they can run again.
        run.protect_trained_model(
            planned := run.list_required_stages(list_stages_until(run, until))
        )
        for stage in planned:
            stage.check_tools()
        with report_failures(run):
            run.update_stages([RECEIVE.name])
            if HLS in planned:
                load_target(run)
    if _has_real_symbols(run):
        from hwnleq.dsp.shortening import estimate_feedback_gain_db

        gain_db = estimate_feedback_gain_db(load_received(run))
        name = "trellis" if gain_db >= MIN_FEEDBACK_GAIN_DB and "trellis" in candidates else "mlp"
        progress.print_status(f"Decision feedback would gain {gain_db:.1f} dB; using {name}")
        run.recipe = candidates.get(name, run.recipe)
        if run.has_changed:
            run.save_recipe()


def _has_real_symbols(run: Run) -> bool:
    result = run.read_result(RECEIVE)
    return result is not None and "dfe" in result.test_quality
