"""The stage sequence for each kind of source and model.

Stage functions import heavy libraries when called, so a run with nothing to do stays fast.
"""

from dataclasses import replace

from hwnleq.config.recipe import Recipe
from hwnleq.pipeline.executor import Stage
from hwnleq.pipeline.hardware_stages import CSIM, HLS, RTL, RTL_CHECK, YOSYS
from hwnleq.pipeline.reference_stages import IMPORT, REFERENCE
from hwnleq.pipeline.training_stages import EXPORT, QUANTIZE, RECEIVE, RETUNE, TRAIN

_TRAINING_STAGES = (RECEIVE, TRAIN, QUANTIZE, EXPORT)
_MODEL_STAGES: tuple[Stage, ...] = (REFERENCE, HLS, CSIM, RTL, RTL_CHECK, YOSYS)


def select_stages(recipe: Recipe) -> tuple[tuple[Stage, ...], tuple[Stage, ...]]:
    """Return the stages of `recipe` in execution order, and those that only other recipes have."""
    if recipe.model and not recipe.model.has_hardware:
        return (RECEIVE, TRAIN), (QUANTIZE, EXPORT, IMPORT, *_MODEL_STAGES)
    if recipe.train and recipe.train.base_design:
        return (RECEIVE, RETUNE, EXPORT, *_MODEL_STAGES), (TRAIN, IMPORT)
    if recipe.kind != "qonnx":
        return (*_TRAINING_STAGES, *_MODEL_STAGES), (IMPORT,)
    return (IMPORT, *map(_depend_on_import, _MODEL_STAGES)), _TRAINING_STAGES


def _depend_on_import(stage: Stage) -> Stage:
    """A QONNX source has no capture, and its import stage replaces the export stage."""
    names = [name for name in stage.dependencies if name != RECEIVE.name]
    dependencies = tuple(IMPORT.name if name == EXPORT.name else name for name in names)
    return replace(stage, dependencies=dependencies)
