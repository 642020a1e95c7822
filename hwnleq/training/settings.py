"""The `[model]` and `[train]` tables of a recipe, with the settings class of every model."""

import operator
from functools import reduce
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from hwnleq.training.models import MODEL_MODULES
from hwnleq.training.schema import EqualizerSettings, TrainSettings

__all__ = ["MODELS", "EqualizerSettings", "ModelSettings", "TrainSettings"]


def _load_settings_class(name: str, module_name: str) -> type[EqualizerSettings]:
    for value in vars(import_module(module_name)).values():
        is_settings = isinstance(value, type) and issubclass(value, EqualizerSettings)
        if is_settings and value.model_fields["name"].default == name:
            return value
    raise TypeError(f"{module_name} must define an EqualizerSettings subclass with name={name!r}")


MODELS = {name: _load_settings_class(name, module) for name, module in MODEL_MODULES.items()}
if TYPE_CHECKING:
    ModelSettings = EqualizerSettings
else:
    ModelSettings = Annotated[reduce(operator.or_, MODELS.values()), Field(discriminator="name")]
