"""Creating, opening and executing a run, and reporting its result or failure."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from hwnleq import progress
from hwnleq.config.loader import StrPath, expand_path, get_source_files, load_recipe
from hwnleq.config.recipe import RECIPE, Recipe
from hwnleq.errors import CheckError, HwnleqError, InputError
from hwnleq.pipeline.executor import REPORT, Run
from hwnleq.pipeline.hardware_stages import CSIM, HLS, RTL_CHECK, load_target
from hwnleq.pipeline.report_builder import build_report, write_report
from hwnleq.pipeline.run_directory import RunDirectory
from hwnleq.pipeline.stages import select_stages
from hwnleq.pipeline.training_stages import QUANTIZE, RECEIVE, TRAIN
from hwnleq.reporting.schema import Report
from hwnleq.targets.parts import find_part
from hwnleq.training.schema import PaperModelSettings

StepName = Literal["receive", "train", "export", "hls", "csim", "synth"]
STEPS: tuple[str, ...] = get_args(StepName)
Overrides = Mapping[str, Any] | None


@dataclass(frozen=True)
class Result:
    """The state of a run after a command.

    Attributes:
        folder: The run directory.
        recipe: Every setting, with defaults resolved.
        report: The content of `report.json`.
    """

    folder: Path
    recipe: Recipe
    report: Report


class RunFailed(CheckError):
    """A check failed or the design does not fit. `result` holds the report."""

    result: Result


def create_run(directory: RunDirectory, recipe: Recipe, **options: Any) -> Run:
    """Validate `recipe` without writing anything. `options` are fields of `Run`."""
    find_part(recipe.hardware.part)
    if (module := options.get("module")) is not None:
        from hwnleq.pipeline.custom_module import add_fingerprint

        recipe = add_fingerprint(recipe, module, directory)
    if not options.get("force"):
        recipe = _keep_paper_variant(recipe, directory)
    run = Run(directory, recipe, *select_stages(recipe), **options)
    stages = (*run.stages, *run.other_stages, REPORT)
    outputs = [run.path.resolve() / name for stage in stages for name in stage.outputs]
    for path in get_source_files(recipe).values():
        if any(Path(path).resolve().is_relative_to(output) for output in outputs):
            raise InputError(f"The run would overwrite its source {path}. Use another `out`.")
    return run


def _keep_paper_variant(recipe: Recipe, directory: RunDirectory) -> Recipe:
    """Unless `recipe` sets model.variant, a paper's trained network is not replaced by default."""
    model = recipe.model
    if not isinstance(model, PaperModelSettings) or "variant" in model.model_fields_set:
        return recipe
    record = directory.read_record(TRAIN.name)
    stored = record.recipe["model"] if record else {}
    # Release 0.1.0 had only the papers' networks, and stored no variant.
    if stored.get("name") != model.name or stored.get("variant", "paper") != "paper":
        return recipe
    table = model.model_dump(exclude_unset=True) | {"variant": "paper"}
    return recipe.model_copy(update={"model": model.model_validate(table)})


def protect_model_settings(run: Run, given_keys: Collection[str]) -> None:
    """Refuse to retrain with the defaults only because the earlier model options were omitted."""
    record = run.read_record(QUANTIZE) or run.read_record(TRAIN)
    given_tables = {key.partition(".")[0] for key in given_keys}
    if run.force or record is None or run.recipe.model is None or "model" in given_tables:
        return
    if not any(run.is_reconfigured(stage) for stage in run.stages if stage.trains_model):
        return
    stored, requested = Recipe.model_validate(record.recipe), run.recipe
    omits_training = "train" not in given_tables and stored.train != requested.train
    if stored.model != requested.model or omits_training:
        raise InputError(
            f"This would discard the trained model in {run.path}, whose [model] or [train] "
            f"settings are not the defaults. Give {run.path} as the source to keep it, give "
            "`model` to train another, or pass `force=True`."
        )


def load_run(path: StrPath, settings: Overrides = None, *, force: bool = False) -> Run:
    """Load a run from its directory's recipe. Its source files need not exist."""
    directory = RunDirectory.open_existing(expand_path(path))
    recipe = load_recipe(directory.path / RECIPE, settings)
    return create_run(directory, recipe, rereads_source=False, reads_own_recipe=True, force=force)


@contextmanager
def open_run(path: StrPath, settings: Overrides = None, *, force: bool = False) -> Iterator[Run]:
    """Like `load_run`, with the directory locked for writing."""
    with RunDirectory.open_existing(expand_path(path)).acquire_lock():
        yield load_run(path, settings, force=force)


def run_until(run: Run, until: StepName | None) -> Result:
    """Update a locked run directory through the step `until`, and write the report."""
    names = list_stages_until(run, until)
    run.protect_trained_model(run.list_required_stages(names))
    redo = [each.name for each in run.stages if each.name in names and run.has_deleted_files(each)]
    # A failure may have been the tool's, and `csim` may have checked only a few symbols.
    for stage, min_symbols in ((CSIM, run.recipe.checks.symbols), (RTL_CHECK, 0)):
        if stage.name in names and (result := run.read_result(stage)):
            checks = result.checks.values()
            if any(check.status != "pass" or check.symbols < min_symbols for check in checks):
                redo.append(stage.name)
    if HLS.name in names and RECEIVE in run.list_current_stages():
        load_target(run)  # refuses invalid hardware settings before the model is trained again
    with report_failures(run):
        run.update_stages(names, redo=redo + list_edited_stages(run, names))
    return finish_run(run)


def list_stages_until(run: Run, until: StepName | None) -> list[str]:
    if until is not None and until not in STEPS:
        raise InputError(f"`until` must be one of {', '.join(STEPS)}, got {until!r}.")
    if until is None and run.recipe.model and not run.recipe.model.has_hardware:
        progress.print_status("This model is a float baseline, so the run ends after training.")
        until = "train"
    steps = STEPS[: STEPS.index(until or STEPS[-1]) + 1]
    if "export" in steps:
        require_hardware(run.recipe)
    if not (names := [stage.name for stage in run.stages if stage.step in steps]):
        raise InputError(f'A QONNX model has no step {until}. Use `until="export"` or a later one.')
    return names


def rerun_stages(run: Run, *names: str) -> Result:
    """Run the hardware stages `names` even if they are current, and write the report."""
    require_trained(run)
    with report_failures(run):
        run.update_stages(names, redo=[*names, *list_edited_stages(run, names)])
    return finish_run(run)


def list_edited_stages(run: Run, names: Collection[str]) -> list[str]:
    """List the stages required for `names` whose hand edits `force` discards."""
    required = run.list_required_stages(names) if run.force else []
    return [stage.name for stage in required if run.list_changed_files(stage)]


def require_trained(run: Run) -> None:
    require_hardware(run.recipe)
    current = run.list_current_stages()
    for stage in run.stages:
        if stage.name in ("receive", "train", "quantize", "import") and stage not in current:
            raise InputError(
                f"The {stage.name} step of {run.path} is missing or out of date. "
                f"First run `hwnleq run {run.path / RECIPE} --out {run.path}`."
            )


def require_hardware(recipe: Recipe) -> None:
    if recipe.model and not recipe.model.has_hardware:
        raise InputError(
            f'{recipe.model.name} is a float baseline and has no hardware. Use `until="train"`, '
            "or another `model`."
        )


def finish_run(run: Run, failure: str | None = None, *, redo: bool = False) -> Result:
    return Result(run.path, run.recipe, write_report(run, failure, redo=redo))


@contextmanager
def report_failures(run: Run) -> Iterator[None]:
    """If the block fails, write the report of the finished stages. An InputError rolls back."""
    try:
        yield
    except CheckError as error:
        if run.has_changed or not _replaces_recipe(run):
            run.save_recipe()
            failure = RunFailed(str(error))
            failure.result = finish_run(run, str(error))
        else:  # the new settings were rejected before any stage finished
            failure = RunFailed(f"{error} Nothing in {run.path} was changed.")
            failure.result = Result(run.path, run.recipe, build_report(run, str(error)))
        raise failure from error
    except HwnleqError as error:
        if isinstance(error, InputError) and not run.has_trained:
            run.directory.roll_back()
        elif run.has_changed:  # otherwise the earlier report is still valid
            with suppress(OSError, HwnleqError):
                write_report(run, str(error))
        raise


def _replaces_recipe(run: Run) -> bool:
    try:
        return load_recipe(run.path / RECIPE) != run.recipe
    except InputError:  # there is no valid recipe to keep
        return False
