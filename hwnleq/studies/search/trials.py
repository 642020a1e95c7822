"""Executing and storing trials. Each trial is an ordinary run, stopped after the export step.

A worker stores the result itself, so that an interrupt loses no finished trial.
"""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from hwnleq.backends.rtl.plan import RtlPlan
from hwnleq.config.loader import load_recipe
from hwnleq.config.recipe import Recipe
from hwnleq.error_messages import format_error
from hwnleq.errors import CheckError, FitError, InputError
from hwnleq.files import write_text
from hwnleq.ir.graph import Graph
from hwnleq.pipeline.hardware_stages import YOSYS, load_target
from hwnleq.pipeline.reference_stages import REFERENCE, load_model
from hwnleq.pipeline.report_builder import build_report
from hwnleq.pipeline.training_stages import MIN_GUARD_SYMBOLS, compute_guard_symbols
from hwnleq.studies.points import open_point
from hwnleq.studies.search.objective import Trial
from hwnleq.targets.target import Target
from hwnleq.training.settings import MODELS

TRIALS, LINK = "trials", "link"
# hwnleq 0.1.0 had no run directory per trial: it wrote NNN.onnx, NNN-rtl/ and float-DIGEST/.
_TRIAL_FILE = re.compile(r"\d+(\.json|-run|\.onnx|-rtl)|float-[0-9a-f]{12}|\.partial-.*")

type TrialTask = Callable[[TrialStore, Trial], Trial]


@dataclass(frozen=True)
class TrialStore:
    """`directory` holds each trial's result in NNN.json, and its run directory in NNN-run/."""

    directory: Path
    recipe: Recipe  # the settings that all trials share
    target: Target

    @property
    def link_directory(self) -> Path:
        """The run directory from which every trial copies the receive stage."""
        return self.directory / LINK

    def get_path(self, trial: Trial, suffix: str = "-run") -> Path:
        return self.directory / f"{trial.number:03}{suffix}"

    def load_trials(self) -> list[Trial]:
        trials = []
        for path in self.directory.glob("[0-9]*.json"):
            try:
                trials.append(Trial.model_validate_json(path.read_bytes()))
            except ValidationError:
                raise InputError(f"{path} is corrupt. Delete it to resume the search.") from None
        return sorted(trials, key=lambda trial: trial.number)

    def save_trial(self, trial: Trial) -> Trial:
        write_text(self.get_path(trial, ".json"), trial.model_dump_json(indent=1))
        return trial

    def update_costs(self) -> None:
        """Migrate trials without a carry count: predict again, and discard the Yosys result."""
        from hwnleq.frontends.qonnx.importer import read_model

        for trial in self.load_trials():
            if trial.predicted and trial.predicted.carry is None:
                graph = read_model(self.get_path(trial, ".onnx")).graph
                trial.predicted = _plan_design(graph, self.target).predicted
                trial.mapping = None
                self.save_trial(trial)

    def delete_trials(self) -> None:
        """Delete the files of all trials. Any other file belongs to the user."""
        for path in list(self.directory.iterdir()):
            if _TRIAL_FILE.fullmatch(path.name):
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)

    def build_recipe(self, trial: Trial) -> Recipe:
        model = MODELS[trial.model].model_validate(trial.settings)
        return self.recipe.model_copy(update={"model": model})

    def run_task(self, task: TrialTask, trial: Trial) -> Trial:
        try:
            trial = task(self, trial)
        except Exception as error:
            is_oversized = isinstance(error, FitError)
            trial = trial.model_copy(
                update={"error": format_error(error), "is_oversized": is_oversized}
            )
        return self.save_trial(trial)

    def train_trial(self, trial: Trial) -> Trial:
        """Train and export `trial`, and predict its resources. No test-set result is read."""
        recipe = self.build_recipe(trial)
        assert recipe.model
        if compute_guard_symbols(recipe) > MIN_GUARD_SYMBOLS:
            raise InputError(
                f"The model spans {recipe.model.span_symbols} symbols, but a search has a guard "
                f"interval of {MIN_GUARD_SYMBOLS}. Use a shorter model, or `hwnleq sweep`."
            )
        cached_runs = [self.link_directory, *self._find_same_float_network(trial)]
        with open_point(self.get_path(trial), recipe, cached_runs, force=True) as run:
            run.update_stages([REFERENCE.name])
            report = build_report(run)
            plan = _plan_design(load_model(run).graph, load_target(run))
        return Trial(
            number=trial.number,
            settings=trial.settings,
            validation=report.validation["fixed"],
            multiplications=report.multiplications.total,
            ii=plan.ii,
            predicted=plan.predicted,
        )

    def synthesize_trial(self, trial: Trial) -> Trial:
        """Generate and simulate a finalist's Verilog, and synthesize it with Yosys."""
        recipe = self.build_recipe(trial)
        if (model_path := self.get_path(trial, ".onnx")).is_file():  # stored by hwnleq 0.1.0
            hardware = recipe.hardware.model_copy(update={"lanes": self.target.lanes})
            recipe = load_recipe(model_path).model_copy(update={"hardware": hardware})
        with open_point(self.get_path(trial), recipe, force=True) as run:
            try:
                run.update_stages([YOSYS.name])
            except CheckError:
                # With a mapping it is only too large, but a fitted design must meet its own limits.
                if build_report(run).mapping is None or trial.settings.get("fit_to_part"):
                    raise
            return trial.model_copy(update={"mapping": build_report(run).mapping})

    def _find_same_float_network(self, trial: Trial) -> list[Path]:
        """The run directories of the trials that differ from `trial` only after float training."""

        def get_float_settings(other: Trial) -> object:
            return MODELS[other.model].model_validate(other.settings).dump_float_settings()

        expected = get_float_settings(trial)
        trained = (other for other in self.load_trials() if not other.error)
        return [self.get_path(other) for other in trained if get_float_settings(other) == expected]


def _plan_design(graph: Graph, target: Target) -> RtlPlan:
    from hwnleq.backends.rtl.backend import RtlBackend

    return RtlBackend().estimate(graph, target)
