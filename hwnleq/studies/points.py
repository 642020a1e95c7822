"""Executing many runs in parallel. A stage that several runs share is executed once and copied."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwnleq import progress
from hwnleq.config.loader import (
    StrPath,
    StrPaths,
    expand_path,
    find_recipe_file,
    flatten_tables,
    get_source_files,
    load_recipe,
)
from hwnleq.config.recipe import Recipe
from hwnleq.errors import HwnleqError, InputError
from hwnleq.pipeline.executor import Run
from hwnleq.pipeline.run_directory import MANIFEST, RunDirectory, compute_digest
from hwnleq.pipeline.runner import (
    RunFailed,
    StepName,
    create_run,
    list_stages_until,
    protect_model_settings,
    run_until,
)
from hwnleq.pipeline.training_stages import RECEIVE, TRAIN
from hwnleq.reporting.schema import Report
from hwnleq.reporting.sweep_table import SweepRow, SweepTable
from hwnleq.training.schema import DEFAULT_THREADS

if TYPE_CHECKING:
    from distributed.deploy import Cluster

    from hwnleq.studies.cluster import WorkerPool

MAX_POINTS = 10_000
# The stages after which points can diverge, with their progress messages.
SHARED_STAGES = {"receive": "Received", "train": "Trained", "reference": "Exported"}


@dataclass(frozen=True)
class Point:
    settings: dict[str, Any]  # the settings specific to this point, by dotted key
    folder: Path  # an ordinary run directory
    report: Report | None = None  # also set if the point failed a check or does not fit
    error: str | None = None

    @property
    def label(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items()) or "as given"


def run_points(
    source: StrPaths,
    points: Sequence[Mapping[str, Any]],
    out: StrPath,
    *,
    settings: Mapping[str, Any] | None = None,
    until: StepName | None = None,
    workers: int | None = None,
    scheduler: str | Cluster | None = None,
    force: bool = False,
) -> list[Point]:
    """Execute one run for each dictionary of settings in `points`, in parallel.

    Args:
        source: A capture, a link preset, a recipe or a QONNX file, as for `run`.
        points: The settings of each run by dotted key, which may include `source` and `model.name`.
        out: The parent of the run directories. They are named after their settings, so a later
            call resumes them.
        settings: Settings for all points. A point's own settings override them.
        until: The last step to execute; by default all.
        workers: The number of local worker processes; by default one per CPU.
        scheduler: The address of a Dask scheduler, or a cluster object, instead of local workers.
        force: Allow discarding manual edits and trained models.

    Returns:
        A `Point` for each entry, with `settings`, `folder`, `report` and `error`. A point that
        fails has an `error`, and does not stop the others.

    Example:
        >>> points = hwnleq.run_points("thz-reference", [{"seed": 1}, {"seed": 2}], "runs/seeds")
        >>> [point.report.quality["fixed"].ber for point in points]
    """
    if not 0 < len(points) <= MAX_POINTS:
        raise InputError(f"`points`: expected 1 to {MAX_POINTS:,} entries, got {len(points):,}.")
    root, shared_settings = expand_path(out).resolve(), flatten_tables(settings or {})
    requested = [Point(p, root / _build_directory_name(p)) for p in map(flatten_tables, points)]
    results: dict[Path, Point] = {}
    jobs: list[_Job] = []
    for point in {point.folder: point for point in requested}.values():
        try:
            recipe = use_one_thread(load_recipe(source, shared_settings | point.settings))
            list_stages_until(create_run(RunDirectory(point.folder), recipe), until)
            jobs.append(_Job(point, recipe, until))
        except InputError as error:
            results[point.folder] = replace(point, error=str(error))
    if not jobs:
        raise InputError(str(results[requested[0].folder].error))
    recipe_keys = ["model.name"] if find_recipe_file(source) else []  # a recipe states its model
    for job in [] if force else jobs:
        job.protect_trained_model([*shared_settings, *job.point.settings, *recipe_keys])
    for point in results.values():
        progress.print_status(f"Skipped {point.label}: {point.error}")

    for job in [] if force else jobs:
        if stored := job.load_finished_point():
            results[stored.folder] = stored
    if pending := [job for job in jobs if job.point.folder not in results]:
        from hwnleq.studies import cluster

        threads = max(count_busy_cores(job.recipe) for job in pending)
        worker_count = cluster.choose_worker_count(workers, scheduler, threads, len(pending))
        with cluster.open_pool(worker_count, scheduler) as pool:
            finished = _execute_jobs(pool, pending, _find_existing_runs(root, source), force)
            for index in progress.track_items(range(len(pending)), "Points"):
                point = next(finished)
                results[point.folder] = point
                status = point.error or "done"
                progress.print_status(f"{index + 1}/{len(pending)} {point.label}: {status}")
    return [results[point.folder] for point in requested]


def tabulate_points(points: Sequence[Point], url_prefix: str) -> SweepTable:
    """`url_prefix` is the parent of the run directories, relative to the table's directory."""
    rows = []
    for point in points:
        page = f"{url_prefix}/{point.folder.name}/report.html"
        rows.append(SweepRow.from_report(point.settings, point.report, point.error, page))
    return SweepTable(rows)


@contextmanager
def open_point(
    path: Path, recipe: Recipe, cached_runs: Sequence[Path] = (), force: bool = False
) -> Iterator[Run]:
    """Lock the run directory `path`, and copy the stages that it shares with `cached_runs`."""
    directory = RunDirectory(path)
    with directory.acquire_lock(wait=True):  # a worker that Dask considers lost may still hold it
        run = create_run(directory, recipe, force=force)
        run.copy_cached_stages([RunDirectory(other) for other in cached_runs if other != path])
        yield run


def execute_point(
    path: Path, recipe: Recipe, cached_runs: Sequence[Path], until: StepName | None, force: bool
) -> tuple[str, str | None]:
    """Complete a run. Return the text of report.json, and the message of any failed check."""
    with open_point(path, recipe, cached_runs, force) as run:
        try:
            return run_until(run, until).report.to_json(), None
        except RunFailed as failure:
            return failure.result.report.to_json(), str(failure)


def _execute_stage(
    path: Path, recipe: Recipe, cached_runs: Sequence[Path], stage: str, force: bool
) -> None:
    with open_point(path, recipe, cached_runs, force) as run:
        run.update_stages([stage])


def use_one_thread(recipe: Recipe) -> Recipe:
    """Workers share the cores, so each trains on one thread unless the recipe sets `threads`."""
    if recipe.train is None or "threads" in recipe.train.model_fields_set:
        return recipe
    return recipe.model_copy(update={"train": recipe.train.model_copy(update={"threads": 1})})


def count_busy_cores(recipe: Recipe) -> int:
    """A run's recipe.toml states the default thread count, but a small model uses one thread."""
    if not (recipe.train and recipe.model):
        return 1
    threads = recipe.train.threads
    return 1 if recipe.model.is_small and threads == DEFAULT_THREADS else threads


def _find_existing_runs(root: Path, source: StrPaths) -> list[Path]:
    """The directories of earlier points, and of the run whose recipe is `source`."""
    recipe_path = find_recipe_file(source)
    manifests = [*root.glob(f"*/{MANIFEST}")]
    manifests += recipe_path.parent.glob(MANIFEST) if recipe_path else ()
    return sorted(path.resolve().parent for path in manifests)


def _build_directory_name(settings: dict[str, Any]) -> str:
    """A stored format: a later call finds a point by this name."""
    pairs = [(key, str(value)) for key, value in sorted(settings.items())]
    words = (f"{key.rpartition('.')[2]}={Path(value).name}" for key, value in pairs)
    readable = re.sub(r"[^A-Za-z0-9.=+-]+", "_", " ".join(words))[:80]
    return f"{readable or 'run'}_{compute_digest(pairs)[:6]}"


@dataclass(frozen=True)
class _Job:
    point: Point
    recipe: Recipe
    until: StepName | None

    def protect_trained_model(self, given_keys: list[str]) -> None:
        """Refuse to replace the model that another sweep trained in this point's directory."""
        run = create_run(RunDirectory(self.point.folder), self.recipe)
        if (record := run.directory.read_record(TRAIN.name)) is None:
            return
        if not all(Path(path).is_file() for path in get_source_files(self.recipe).values()):
            return  # the point reports the missing file, and changes nothing
        model_name = self.recipe.model and self.recipe.model.name
        if record.recipe["model"]["name"] != model_name or run.is_reconfigured(RECEIVE):
            raise InputError(
                f"This would discard the trained model in {run.path}, which comes from another "
                "source, receiver or `model`. Use another `out`, or `force=True` to replace it."
            )
        protect_model_settings(run, given_keys)
        run.protect_trained_model(run.list_required_stages(list_stages_until(run, self.until)))

    def load_finished_point(self) -> Point | None:
        """Return the point if an earlier call finished it, so that it needs no worker."""
        with suppress(HwnleqError):  # a worker raises it again, and reports it
            run = create_run(RunDirectory.open_existing(self.point.folder), self.recipe)
            current = {s.name for s in run.list_current_stages() if not run.needs_regeneration(s)}
            if current.issuperset(list_stages_until(run, self.until)):
                return self.build_point(*execute_point(run.path, run.recipe, (), self.until, False))
        return None

    def build_point(self, report_json: str | None, error: str | None) -> Point:
        report = Report.model_validate_json(report_json) if report_json else None
        return replace(self.point, report=report, error=error)

    def get_shared_stage_keys(self) -> list[tuple[str, str]]:
        """Each shareable stage, with a key that is equal for the jobs that can share it."""
        run = create_run(RunDirectory(self.point.folder), self.recipe)
        key, stage_keys = repr((self.recipe.source, get_source_files(self.recipe))), []
        for stage in run.list_required_stages(list_stages_until(run, self.until)):
            key += repr(stage.select_settings(self.recipe))
            if stage.name in SHARED_STAGES:
                stage_keys.append((stage.name, key))
        return stage_keys


def _execute_jobs(
    pool: WorkerPool, jobs: list[_Job], existing_runs: list[Path], force: bool
) -> Iterator[Point]:
    """Traverse the tree of shared stages: one job of a group executes a stage, then it splits."""
    stage_keys = {id(job): job.get_shared_stage_keys() for job in jobs}

    def submit_groups(members: list[_Job], depth: int, cached_runs: list[Path]) -> None:
        groups: dict[object, list[_Job]] = {}
        for job in members:
            keys = stage_keys[id(job)]
            groups.setdefault(keys[depth] if depth < len(keys) else id(job), []).append(job)
        for group in groups.values():
            first = group[0]
            stage = stage_keys[id(first)][depth][0] if len(group) > 1 else None
            arguments = (first.point.folder, first.recipe, cached_runs, stage or first.until, force)
            task = _execute_stage if stage else execute_point
            pool.submit_task((group, depth, stage), task, *arguments)

    submit_groups(jobs, 0, existing_runs)
    while pool:
        (group, depth, stage), result = pool.wait_for_result()
        if stage and not result.error:
            progress.print_status(f"  {SHARED_STAGES[stage]} for {len(group)} points")
            submit_groups(group, depth + 1, [group[0].point.folder, *existing_runs])
        else:
            yield from (job.build_point(*result.value or (None, result.error)) for job in group)
