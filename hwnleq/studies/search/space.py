"""Conversion between the `[model]` table of a recipe and the grid indices that Optuna samples."""

from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, IntDistribution

from hwnleq.dsp.receiver_state import Received
from hwnleq.errors import InputError
from hwnleq.signals.signature import SignalFormat
from hwnleq.studies.search.models import Hyperparameter, ModelFamily, get_model_families
from hwnleq.training import checkpoint
from hwnleq.training.settings import MODELS

ModelTable = dict[str, Any]
GridIndices = dict[str, int]  # by hyperparameter name: the number of steps above `low`


@dataclass(frozen=True)
class SearchSpace:
    """One model's settings. Those in `fixed` apply to every trial."""

    name: str
    family: ModelFamily
    layout: SignalFormat
    fixed: ModelTable
    recipe_settings: ModelTable | None = None  # tried first

    @property
    def parameters(self) -> list[Hyperparameter]:
        return [
            parameter for parameter in self.family.parameters if parameter.setting not in self.fixed
        ]

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {
            parameter.name: IntDistribution(0, _to_index(parameter, parameter.high))
            for parameter in self.parameters
        }

    def get_initial_settings(self) -> list[ModelTable]:
        known = [self.family.initial_points[0] | start for start in self.family.initial_points]
        return [
            self._complete_settings(table)
            for table in ([self.recipe_settings] if self.recipe_settings else []) + known
        ]

    def encode_settings(self, table: ModelTable) -> GridIndices:
        """The nearest point of the space."""

        def get_value(parameter: Hyperparameter) -> int:
            if (value := table[parameter.setting]) == "auto":  # resolved only in training
                return (parameter.low + parameter.high) // 2
            return value if parameter.index is None else [*value, 0][parameter.index]

        return {each.name: _to_index(each, get_value(each)) for each in self.parameters}

    def decode_indices(self, indices: GridIndices, base: ModelTable) -> ModelTable:
        """`base` gives the settings that are not searched."""
        lists = (each.setting for each in self.parameters if each.index is not None)
        table: ModelTable = base | {setting: [] for setting in lists}
        for parameter in self.parameters:
            value = parameter.low + parameter.step * indices[parameter.name]
            if parameter.index is None:
                table[parameter.setting] = value
            elif value:
                table[parameter.setting].append(value)
        return self._complete_settings(table)

    def _complete_settings(self, table: ModelTable) -> ModelTable:
        table = table | self.fixed | {"bits": table.get("bits", {}) | self.fixed.get("bits", {})}
        settings_class = MODELS[self.name]
        model = checkpoint.build_model(
            settings_class.model_validate(table | {"bits": {}}), self.layout
        )
        layers = {each.label for each in model.named_quantizers.values()}
        table["bits"] = {name: bits for name, bits in table["bits"].items() if name in layers}
        return settings_class.model_validate(table).model_dump()


def build_spaces(
    received: Received, initial_settings: ModelTable, fixed: ModelTable, *, from_recipe: bool
) -> list[SearchSpace]:
    """A space per model that supports the signal and all `fixed` settings; the initial first."""
    layout = received.signal_format
    given = fixed.keys() - {"fit_to_part", "fit_limits"}  # the search itself sets these
    families, spaces = get_model_families(layout.total_rails), []
    for name in sorted(families, key=lambda name: name != initial_settings["name"]):
        if fixed.get("name", name) != name or fixed.keys() - MODELS[name].model_fields.keys():
            continue
        is_initial = name == initial_settings["name"]
        try:
            checkpoint.build_model(
                MODELS[name].model_validate(initial_settings if is_initial else fixed), layout
            )
        except InputError:
            if is_initial and (given or from_recipe):  # the user asked for it
                raise
            continue
        recipe_settings = initial_settings if is_initial and from_recipe else None
        spaces.append(SearchSpace(name, families[name], layout, fixed, recipe_settings))
    if not spaces:
        raise InputError(
            f"None of {', '.join(families)} has all the settings {', '.join(sorted(given))}. "
            "Omit some."
        )
    return spaces


def _to_index(parameter: Hyperparameter, value: int) -> int:
    return round((min(max(value, parameter.low), parameter.high) - parameter.low) / parameter.step)
