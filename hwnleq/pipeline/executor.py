"""The stage executor: a stage runs only if its settings, inputs or generator have changed."""

import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationError

from hwnleq import progress
from hwnleq.config import loader
from hwnleq.config.recipe import RECIPE, Recipe
from hwnleq.errors import InputError
from hwnleq.pipeline.generator import GeneratorVersion
from hwnleq.pipeline.results import StageResult
from hwnleq.pipeline.run_directory import (
    RunDirectory,
    StageRecord,
    compute_source_digest,
    list_files,
)
from hwnleq.toolchain.process import stop_tools
from hwnleq.toolchain.provenance import record_report_designs


@dataclass(frozen=True)
class Stage[ResultT: StageResult = Any]:
    name: str
    step: str  # the value of `until` that includes it
    title: str
    execute: Callable[[Run, Path], ResultT]  # writes `outputs` into a scratch directory
    result_type: type[ResultT]
    dependencies: tuple[str, ...] = ()  # stage names; empty for the stage that reads the source
    select_settings: Callable[[Recipe], object] = lambda recipe: None  # those it depends on
    outputs: tuple[str, ...] = ()  # files and directories, relative to the run directory
    check_tools: Callable[[], object] = lambda: None  # called before any stage runs
    # Raises CheckError. It is also called on cached results.
    validate_result: Callable[[Run, ResultT], None] = lambda run, result: None
    # For a check that only waits for a tool: on newly written files, later stages run meanwhile.
    runs_concurrently: bool = False
    generator: GeneratorVersion | None = None  # the stage runs again when this code changes
    trains_model: bool = False

    @property
    def editable_outputs(self) -> list[str]:
        """The outputs that users may edit: all outside steps/."""
        return [name for name in self.outputs if not name.startswith("steps/")]

    @property
    def generator_digest(self) -> str | None:
        return self.generator.sha256 if self.generator else None


# Only declares the report's files. `write_report` writes them, also after a failure.
REPORT = Stage(
    "report",
    "",
    "",
    lambda *_: StageResult(),
    StageResult,
    outputs=("report.json", "report.html", "receiver.json"),
)


@dataclass
class Run:
    """A recipe and its run directory, for the duration of one command."""

    directory: RunDirectory
    recipe: Recipe
    stages: Sequence[Stage]  # in execution order
    other_stages: Sequence[Stage] = ()  # of other recipes, which an earlier run may have stored
    force: bool = False
    rereads_source: bool = True
    reads_own_recipe: bool = False  # whether `recipe` came from the directory's recipe.toml
    module: Any = None  # the PyTorch module of a custom model
    csim_symbols: int | None = None
    has_changed: bool = False  # whether this command has stored any stage
    has_trained: bool = False  # whether this command has stored newly trained weights
    _loaded_outputs: dict[str, Any] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return self.directory.path

    def read_record(self, stage: Stage) -> StageRecord | None:
        return self.directory.read_record(stage.name)

    def read_result[ResultT: StageResult](self, stage: Stage[ResultT]) -> ResultT | None:
        """Return the stored result of `stage`, current or not, or None if there is none."""
        if (record := self.read_record(stage)) is None:
            return None
        try:
            return stage.result_type.model_validate(record.result)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(
                f"{self.directory.get_record_path(stage.name)} is damaged: {key} is invalid. "
                "Run again into a new directory."
            ) from error

    def require_result[ResultT: StageResult](self, stage: Stage[ResultT]) -> ResultT:
        """Return the stored result of a stage that has run, such as a dependency."""
        result = self.read_result(stage)
        assert result is not None, f"the {stage.name} stage has not run"
        return result

    def load_output[Loaded](self, name: str, read_file: Callable[[Path], Loaded]) -> Loaded:
        """Return the stage output `name`, which is read once and then cached."""
        if name not in self._loaded_outputs:
            self._loaded_outputs[name] = read_file(self.path / name)
        return self._loaded_outputs[name]

    def list_current_stages(self) -> list[Stage]:
        """List the stages whose stored results match the recipe and the files on disk."""
        current: dict[str, Stage] = {}
        for stage in self.stages:
            if all(name in current for name in stage.dependencies) and self._is_current(stage):
                current[stage.name] = stage
        return list(current.values())

    def list_required_stages(self, names: Collection[str]) -> list[Stage]:
        """List the stages `names` and their transitive dependencies, in execution order."""
        required = set(names)
        for stage in reversed(self.stages):
            if stage.name in required:
                required.update(stage.dependencies)
        return [stage for stage in self.stages if stage.name in required]

    def update_stages(self, names: Collection[str], redo: Collection[str] = ()) -> None:
        """Make the stages `names` current. Those in `redo` run even if they already are."""
        self._require_sources()
        stages = self.list_required_stages(names)
        redo = {*redo, *(stage.name for stage in stages if self.needs_regeneration(stage))}
        current = self.list_current_stages()
        pending = [stage for stage in stages if stage not in current or stage.name in redo]
        stored = filter(self.read_record, (*self.stages, *self.other_stages))
        stale = [stage for stage in stored if stage not in current]
        for stage in [*pending, *stale, REPORT] if pending else []:
            self.protect_edits(stage)
        if self.directory.is_recipe_edited() and not (self.force or self.reads_own_recipe):
            raise InputError(
                f"This would discard your changes to {self.path / RECIPE}. Give that file as the "
                "source to use them, or pass `force=True` to discard them."
            )
        for stage in pending:
            stage.check_tools()
        with ExitStack() as concurrent_stages:
            for stage in stages:
                if stage.name not in redo and self._is_current(stage):
                    stage.validate_result(self, self.require_result(stage))
                    continue
                progress.print_status(stage.title)
                has_new_inputs = any(each.name in stage.dependencies for each in pending)
                if stage.runs_concurrently and has_new_inputs:
                    concurrent_stages.enter_context(self._execute_concurrently(stage))
                else:
                    self._execute_stage(stage, stage.execute)
        self.save_recipe()

    def copy_cached_stages(self, source_runs: Sequence[RunDirectory]) -> None:
        """Copy each stage that one of `source_runs` computed from the same inputs and settings."""
        for stage in self.stages:
            has_inputs = all(map(self.directory.read_record, stage.dependencies))
            if not has_inputs or self._is_current(stage):
                continue
            for source in source_runs:
                record = source.read_record(stage.name)
                if not record or record.generator != stage.generator_digest:
                    continue
                if self._matches_record(stage, record) and self._copy_stage(stage, record, source):
                    break

    def protect_edits(self, stage: Stage) -> None:
        """Raise InputError if replacing the outputs of `stage` would discard hand edits."""
        if not self.force and (edits := self.find_hand_edits(stage)):
            others = f" and {len(edits) - 1} more" if len(edits) > 1 else ""
            raise InputError(
                f"This would discard {self.path / edits[0]}{others}, which you changed or added. "
                "Use another directory to keep your work, or pass `force=True` to discard it."
            )

    def protect_trained_model(self, planned_stages: Collection[Stage]) -> None:
        """Refuse a recipe that invalidates trained weights, unless `planned_stages` retrain."""
        if self.force or any(stage.trains_model for stage in planned_stages):
            return
        names = [each.name for each in self.stages if each.trains_model and self.read_record(each)]
        for stage in filter(self.is_reconfigured, self.list_required_stages(names)):
            raise InputError(
                f"This would discard the trained model in {self.path} without training "
                f"another: the source or the settings of its {stage.step} step differ. Give "
                f"{self.path} as the source to keep it, use another `out`, or pass `force=True`."
            )

    def is_reconfigured(self, stage: Stage) -> bool:
        """Whether the stored result of `stage` has other settings or another source."""
        record = self.read_record(stage)
        is_same = self._has_same_settings if stage.dependencies else self._matches_record
        return record is not None and not is_same(stage, record)

    def is_generator_changed(self, stage: Stage) -> bool:
        record = self.read_record(stage)
        return record is not None and record.generator != stage.generator_digest

    def needs_regeneration(self, stage: Stage) -> bool:
        """Outputs of another generator version stay readable; unedited ones are regenerated."""
        return self.is_generator_changed(stage) and (self.force or not self.find_hand_edits(stage))

    def list_changed_files(self, stage: Stage) -> list[str]:
        """List the files that `stage` wrote and that were edited or deleted since."""
        recorded = record.files if (record := self.read_record(stage)) else {}
        actual = self.directory.compute_digests(recorded)
        return [name for name in recorded if actual.get(name) != recorded[name]]

    def has_deleted_files(self, stage: Stage) -> bool:
        """Whether outputs of `stage` were deleted, and none was edited or added."""
        return bool(self.list_changed_files(stage)) and not self.find_hand_edits(stage)

    def save_recipe(self) -> None:
        # An edited recipe.toml keeps its comments as long as its settings are the same.
        is_edited = self.reads_own_recipe and self.directory.is_recipe_edited()
        keeps_file = is_edited and loader.load_recipe(self.path / RECIPE) == self.recipe
        text = None if keeps_file else loader.to_toml(self.recipe, self.path)
        self.directory.save_recipe(text, dict(self._source_digests.values()))

    def find_hand_edits(self, stage: Stage) -> list[str]:
        """List the files that the user edited in, or added to, the outputs of `stage`."""
        editable = set(stage.editable_outputs)
        all_stages = (*self.stages, *self.other_stages, REPORT)  # two stages write model.onnx
        writers = [each.name for each in all_stages if editable & set(each.outputs)]
        edits = self.directory.find_hand_edits(writers, editable)
        if record := self.read_record(stage):
            # In steps/, a modified file is corrupt, but an added file is the user's.
            internal = list_files(self.path, set(stage.outputs) - editable)
            edits += [name for name in internal if name not in record.files]
        return edits

    def _require_sources(self) -> None:
        """With the directory's own recipe, a deleted source file counts as unchanged."""
        known = self.directory.manifest.sources if self.reads_own_recipe else {}
        for key, path in loader.get_source_files(self.recipe).items():
            if not Path(path).is_file() and loader.to_relative_path(path, self.path) not in known:
                raise loader.create_missing_file_error(key, path)

    @cached_property
    def _source_digests(self) -> dict[str, tuple[str, str]]:
        """The stored path and the digest of each source file, by setting key."""
        self._require_sources()
        known = self.directory.manifest.sources
        digests = {}
        for key, path in loader.get_source_files(self.recipe).items():
            name = loader.to_relative_path(path, self.path)
            rereads = Path(path).is_file() and (self.rereads_source or name not in known)
            digests[key] = name, compute_source_digest(Path(path)) if rereads else known[name]
        return digests

    def _compute_input_digests(self, stage: Stage) -> dict[str, str]:
        if not stage.dependencies:
            files = {key: digest for key, (_, digest) in self._source_digests.items()}
            return {"source": self.recipe.first_source} | files
        return {
            name: self.directory.compute_output_digest(record)
            for name in stage.dependencies
            if (record := self.directory.read_record(name))
        }

    def _matches_record(self, stage: Stage, record: StageRecord) -> bool:
        has_same_inputs = record.inputs == self._compute_input_digests(stage)
        return has_same_inputs and self._has_same_settings(stage, record)

    def _has_same_settings(self, stage: Stage, record: StageRecord) -> bool:
        try:
            # Parsed again, so that a setting added by a later release takes its default.
            stored_settings = stage.select_settings(
                loader.resolve_link(Recipe.model_validate(record.recipe))
            )
        except ValidationError:
            return False
        return stored_settings == stage.select_settings(self.recipe)

    def _is_current(self, stage: Stage) -> bool:
        record = self.read_record(stage)
        if record is None or not self._matches_record(stage, record):
            return False
        internal = {name: each for name, each in record.files.items() if name.startswith("steps/")}
        has_outputs = all((self.path / name).exists() for name in stage.editable_outputs)
        return has_outputs and self.directory.compute_digests(internal) == internal

    def _execute_stage(self, stage: Stage, execute: Callable[[Run, Path], StageResult]) -> None:
        with self.directory.create_scratch() as scratch:
            (scratch / "steps").mkdir()
            result = execute(self, scratch)
            self._commit_stage(stage, result.model_dump(mode="json", by_alias=True), scratch)
        self.has_trained |= stage.trains_model
        stage.validate_result(self, result)

    @contextmanager
    def _execute_concurrently(self, stage: Stage) -> Iterator[None]:
        """The result is stored even if the block fails, and the stage's failure has priority."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(copy_context().run, stage.execute, self, self.path)
            try:
                try:
                    yield
                except Exception:
                    self._execute_stage(stage, lambda *_: future.result())
                    raise
                self._execute_stage(stage, lambda *_: future.result())
            finally:
                while not future.done():  # interrupted by a signal
                    stop_tools()
                    wait([future], timeout=0.1)

    def _copy_stage(self, stage: Stage, record: StageRecord, source: RunDirectory) -> bool:
        """`source` may be in use or edited, so the copy counts only if its digests match."""
        with self.directory.create_scratch() as scratch, suppress(FileNotFoundError):
            for name in record.files:
                (destination := scratch / name).parent.mkdir(parents=True, exist_ok=True)
                if name.startswith("steps/"):  # never edited, so a hard link saves space
                    with suppress(OSError):
                        destination.hardlink_to(source.path / name)
                if not destination.exists():
                    shutil.copyfile(source.path / name, destination)
            if RunDirectory(scratch).compute_digests(record.files) == record.files:
                self._commit_stage(stage, record.result, scratch)
                return True
        return False

    def _commit_stage(self, stage: Stage, result: dict[str, JsonValue], scratch: Path) -> None:
        """Store a new result. Only then are the old recipe and invalidated results removed."""
        self.protect_edits(stage)
        if not self.has_changed:
            record_report_designs(self.path)
            self.save_recipe()
            self.has_changed = True
        record = StageRecord(
            recipe=loader.to_stored_tables(self.recipe, self.path),
            inputs=self._compute_input_digests(stage),
            result=result,
            generator=stage.generator_digest,
        )
        for other in (*self.other_stages, stage):
            self._drop_stage(other)
        self.directory.commit_stage(stage.name, record, stage.outputs, scratch)
        for name in stage.outputs:
            self._loaded_outputs.pop(name, None)
        current = self.list_current_stages()
        for other in reversed(self.stages):
            if other not in current:
                self._drop_stage(other)

    def _drop_stage(self, stage: Stage) -> None:
        """Remove a stored stage, and the report that contains its result."""
        for each in (REPORT, stage) if self.read_record(stage) else ():
            self.protect_edits(each)
            self.directory.drop_stage(each.name, each.outputs)
