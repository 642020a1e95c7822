"""`search`: run the receiver once, train trials, synthesize finalists, and complete the winner."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from hwnleq.config.loader import (
    StrPath,
    StrPaths,
    find_recipe_file,
    format_source_name,
    is_paths,
    load_recipe,
    merge_parameters,
)
from hwnleq.config.recipe import Recipe
from hwnleq.errors import InputError
from hwnleq.pipeline.executor import Run
from hwnleq.pipeline.report_builder import build_report
from hwnleq.pipeline.run_directory import RunDirectory
from hwnleq.pipeline.runner import create_run
from hwnleq.signals.capture import Capture
from hwnleq.studies import cluster
from hwnleq.studies.points import count_busy_cores, use_one_thread
from hwnleq.studies.search.models import get_model_families
from hwnleq.studies.search.objective import Search
from hwnleq.studies.search.scheduler import MAX_TRIALS, Proposer, TrialScheduler
from hwnleq.studies.search.state import resume_state
from hwnleq.studies.search.trials import LINK, TRIALS, TrialStore
from hwnleq.studies.search.winner import finish_search
from hwnleq.studies.sweep import lock_study_directory
from hwnleq.targets.fit import Limits, resolve_limits
from hwnleq.targets.target import resolve_target
from hwnleq.training.settings import MODELS

DEFAULT_MINUTES = 20
OUTPUT_NAMES = ("search.html", "search.csv", "search.json", "front.png")
_INPUT_SETTINGS = {"input", "filter_symbols"}


def search(
    source: StrPaths | Capture | tuple[ArrayLike, ArrayLike],
    out: StrPath = "search",
    *,
    part: str | None = None,
    clock_mhz: float | None = None,
    minutes: float | None = None,
    trials: int | None = None,
    limits: Mapping[str, float] | None = None,
    model: str | None = None,
    tx: StrPaths | None = None,
    rx_key: str | None = None,
    tx_key: str | None = None,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> Search:
    """Find the equalizer with the highest gain that fits `part` at the source's symbol rate.

    Args:
        source: A capture, a link preset, a recipe, or the arrays `(rx, tx)`.
        out: The output directory. A search there resumes, and its trials and time count.
        part: The FPGA; by default xczu28dr.
        clock_mhz: The clock, which sets the lane count for the symbol rate; by default 312.5.
        minutes: The time budget; 20 if neither this nor `trials` is given.
        trials: The maximum number of designs. The search ends at the first budget that is spent.
        limits: Maximum counts by resource, as in {"lut": 300_000}. Other resources are limited
            to `hardware.max_utilization` of the part.
        model: Search only this model: "split-step", "mlp", "perturbation", "volterra", "cnn"
            or "dnn".
        tx, rx_key, tx_key, device, settings: As for `run`. Any `model.*` setting is fixed in
            every trial.
        workers: The number of local worker processes; by default one per CPU.
        scheduler: The address of a Dask scheduler, instead of local workers.
        force: Allow discarding manual edits, and the trials of a search with other settings.

    Returns:
        A `Search` with `trials`, the Pareto `front`, the `winner`, and the winner's `report`,
        which has the only test-set results.

    Raises:
        CheckError: No design fits, or the winner failed a check. Its `search` has the results.

    Example:
        >>> result = hwnleq.search("fiber-375km", "searches/fiber", part="xczu28dr", minutes=10)
        >>> result.winner.settings, result.report.quality["fixed"].ber
    """
    if minutes is None:
        minutes = DEFAULT_MINUTES if trials is None else math.inf
    trials = MAX_TRIALS if trials is None else trials
    if not minutes > 0:
        raise InputError(f"`minutes`: expected a number above 0, got {minutes}.")
    if not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"`trials`: expected 1 to {MAX_TRIALS:,}, got {trials}.")
    options = {"tx": tx, "rx_key": rx_key, "tx_key": tx_key, "device": device}
    overrides = merge_parameters(settings, model=model, part=part, clock_mhz=clock_mhz, **options)
    directory = Path(out).expanduser().resolve()
    with lock_study_directory(directory, "search", OUTPUT_NAMES, force=force):
        with ExitStack() as rollback:
            if not is_paths(source):
                source = rollback.enter_context(_store_source(source, overrides, directory))
            recipe = use_one_thread(load_recipe(source, overrides))
            if not (recipe.model and recipe.train):
                raise InputError(
                    "A QONNX model is trained already, so there is nothing to search. Give a "
                    "capture, a link or a recipe, or vary its hardware with `hwnleq sweep`."
                )
            initial_settings = recipe.model.model_dump()
            resource_limits = resolve_limits(recipe.hardware, limits or {}, "`limits`")
            fixed = _get_fixed_settings(initial_settings, overrides)
            threads = count_busy_cores(recipe)
            worker_count = cluster.choose_worker_count(workers, scheduler, threads, trials)
            link = rollback.enter_context(_run_receiver(directory / TRIALS / LINK, recipe))
            link_report = build_report(link)
            rate = link_report.link.symbol_rate if link_report.link else None
            if rate and "hardware.lanes" not in overrides:
                at_line_rate = recipe.hardware.model_copy(update={"lanes": "auto"})
                recipe = recipe.model_copy(update={"hardware": at_line_rate})
            store = TrialStore(directory / TRIALS, recipe, resolve_target(recipe.hardware, rate))
            state = resume_state(store, fixed, force=force)
        store.update_costs()
        name, linear = format_source_name(recipe.source), link_report.validation["linear"]
        stored_trials = store.load_trials()
        result = Search(
            directory,
            name,
            store.target,
            rate,
            resource_limits,
            linear,
            stored_trials,
            state.minutes,
        )
        trial_scheduler = TrialScheduler(result, store, state, minutes, trials)
        if trial_scheduler.can_start_trial() or trial_scheduler.select_finalist([]):
            can_fit = recipe.hardware.multipliers == "auto" and not recipe.hardware.loadable
            fixed = {"fit_to_part": can_fit} | fixed | {"fit_limits": resource_limits}
            propose = _create_proposer(
                link, initial_settings, fixed, resource_limits, find_recipe_file(source) is not None
            )
            with cluster.open_pool(worker_count, scheduler) as pool:
                trial_scheduler.run_trials(pool, propose)
                trial_scheduler.run_finalists(pool)
        return finish_search(trial_scheduler.search, store, force=force)


def _get_fixed_settings(model: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """The settings of the model that the user gave, as they were validated, and its input."""
    given = {key for key, value in overrides.items() if value is not None}
    if model["input"] == "samples":  # also from a recipe: every trial must have the same port
        given |= {f"model.{name}" for name in _INPUT_SETTINGS}
    fixed = {name: value for name, value in model.items() if f"model.{name}" in given}
    bits = {layer: bits for layer, bits in model["bits"].items() if f"model.bits.{layer}" in given}
    searched = get_model_families(1)
    if fixed.get("name") not in (None, *searched):
        raise InputError(
            f"search covers {', '.join(searched)}, and not {fixed['name']}. Use one of those, "
            "or `hwnleq run` with model.fit_to_part = true."
        )
    return fixed | {"bits": bits} if bits else fixed


@contextmanager
def _store_source(arrays: Any, overrides: Mapping[str, Any], directory: Path) -> Iterator[Path]:
    """Store `arrays` as a capture file. A new file is deleted if the block raises InputError."""
    from hwnleq.pipeline.captures import store_arrays

    existing_paths = set(directory.iterdir())
    path = store_arrays(arrays, overrides, directory)
    try:
        yield path
    except InputError:
        if path not in existing_paths:
            path.unlink()
        raise


@contextmanager
def _run_receiver(directory: Path, recipe: Recipe) -> Iterator[Run]:
    """Use a short model, so that the data split does not depend on the initial model.

    The earlier search's symbols are restored if the block raises InputError.
    """
    assert recipe.model
    short = MODELS["mlp"].model_validate(recipe.model.model_dump(include=_INPUT_SETTINGS))
    run = create_run(RunDirectory(directory), recipe.model_copy(update={"model": short}))
    for check_tools in {stage.check_tools for stage in run.stages}:
        check_tools()  # report a missing tool before the time budget is spent
    with run.directory.acquire_lock():
        try:
            run.update_stages(["receive"])
            yield run
        except InputError:
            run.directory.roll_back()
            raise


def _create_proposer(
    link: Run,
    initial_settings: dict[str, Any],
    fixed: dict[str, Any],
    limits: Limits,
    from_recipe: bool,
) -> Proposer:
    from hwnleq.pipeline.training_stages import load_received
    from hwnleq.studies.search.sampler import propose_settings
    from hwnleq.studies.search.space import build_spaces

    spaces = build_spaces(load_received(link), initial_settings, fixed, from_recipe=from_recipe)
    return partial(propose_settings, spaces, limits=limits, seed=link.recipe.seed)
