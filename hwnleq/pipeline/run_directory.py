"""The run directory: its lock, its stage records, and the detection of hand edits."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, JsonValue, ValidationError

from hwnleq.backends.hls.linking import CONFIG_NAME, read_portable_config
from hwnleq.config.recipe import MANIFEST, RECIPE
from hwnleq.errors import InputError
from hwnleq.files import write_text

FORMAT = 1
LOCK = ".lock"
MODEL = "model.onnx"
RECEIVED = "steps/received.npz"
TRAINED = "steps/trained"
QUANTIZED = "steps/quantized"
BREVITAS = "steps/brevitas.npz"
BACKUP_DIRECTORY = ".partial-backup"
# Build products and logs of the simulators and Yosys. Any other file is the user's.
TOOL_OUTPUTS = re.compile(
    r"hls/build/csim(-fast)?((-compile|-stream)?\.log|\.dSYM/.*)?"
    r"|hls/firmware/hwnleq_hls-[0-9a-f]+\.so"  # from hls4ml's compile()
    r"|rtl/logs/(yosys|cxxrtl|verilator|icarus)(-build-\d+)?\.log"
)
IGNORED_PREFIXES = (".partial-", ".DS_Store", "._", "Thumbs.db")


class Manifest(BaseModel):
    """Marks a directory as a run."""

    format: int = FORMAT
    recipe_sha256: list[str] = []  # of the last two writes, in case the newest failed
    sources: dict[str, str] = {}  # the digests of the files that the recipe names


class StageRecord(BaseModel):
    """The inputs, outputs and result of a stage: `steps/<stage>.json`."""

    recipe: dict[str, Any]
    inputs: dict[str, str]  # digests, by earlier stage or source
    files: dict[str, str] = {}  # digests, by path in the directory
    result: dict[str, JsonValue] = {}  # a serialized `StageResult`
    generator: str | None = None  # the digest of the code that made it


def compute_file_digest(path: Path) -> str:
    if path.name == CONFIG_NAME:
        return hashlib.sha256(read_portable_config(path)).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def compute_source_digest(path: Path) -> str:
    """The digest of a source file. That of a SigMF pair covers the metadata and the dataset."""
    from hwnleq.io.sigmf_recording import list_recording_files

    digests = [compute_file_digest(each) for each in list_recording_files(path)]
    return digests[0] if len(digests) == 1 else compute_digest(digests)


def list_files(root: Path, names: Iterable[str]) -> list[str]:
    """The files at or below each of `names`, except build products and ignored files."""
    results = []
    for name in names:
        top = root / name
        if top.is_file():
            results.append(name)
        for parent, _, files in top.walk():
            prefix = parent.relative_to(root)
            results += [
                (prefix / each).as_posix()
                for each in files
                if not each.startswith(IGNORED_PREFIXES)
            ]
    return sorted(name for name in results if not TOOL_OUTPUTS.fullmatch(name))


@contextmanager
def lock_directory(path: Path, marker: str, *, wait: bool = False) -> Iterator[None]:
    """Lock `path` exclusively. It must be new, be empty, or contain the file `marker`.

    If the block fails and has written nothing but `marker`, whatever was created here is removed.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Set `out` to a new or empty directory.")
    new_directories = [each for each in (path, *path.parents) if not each.exists()]
    new_files = [path / name for name in (marker, LOCK) if not (path / name).exists()]
    path.mkdir(parents=True, exist_ok=True)
    if not (path / marker).is_file() and any(each.name[0] != "." for each in path.iterdir()):
        raise InputError(
            f"{path} contains files that this command did not write (there is no {marker}). "
            "Set `out` to a new or empty directory."
        )
    lock = FileLock(path / LOCK)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise InputError(
            f"Another hwnleq command is working in {path}. Wait for it, or use another `out`."
        ) from None
    try:
        yield
    except BaseException:
        if path / marker not in new_files or list(path.glob("[!.]*")) in ([], [path / marker]):
            with suppress(OSError):  # another command may have started to use a parent directory
                for file in new_files:
                    file.unlink(missing_ok=True)
                for directory in new_directories:
                    directory.rmdir()
        raise
    finally:
        lock.release()


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._digests: dict[tuple[Path, int, int, int], str] = {}
        # While the directory is locked: each changed path, with a backup if it existed before.
        self._undo_log: list[tuple[Path, Path | None]] = []

    @classmethod
    def open_existing(cls, path: Path) -> RunDirectory:
        if not (path / MANIFEST).is_file():
            raise InputError(
                f"{path} is not a run directory: it has no {MANIFEST}. "
                "Make one with `hwnleq run SOURCE --out DIR`."
            )
        return cls(path)

    @contextmanager
    def acquire_lock(self, *, wait: bool = False) -> Iterator[None]:
        """Lock the directory, and remove the temporary files of a killed command."""
        _ = self.manifest  # rejects another program's run.json before anything is written
        with lock_directory(self.path, MANIFEST, wait=wait):
            if not (self.path / MANIFEST).is_file():
                write_text(self.path / MANIFEST, Manifest().model_dump_json(indent=1))
            for leftover in [*self.path.glob(".partial-*"), *self.path.glob("steps/.partial-*")]:
                _remove_path(leftover)
            try:
                yield
            finally:
                self._undo_log.clear()
                shutil.rmtree(self.path / BACKUP_DIRECTORY, ignore_errors=True)

    def roll_back(self) -> None:
        """Undo every change under the lock, newest first, so that a kill leaves a valid state."""
        while self._undo_log:
            path, backup_path = self._undo_log.pop()
            if backup_path:
                backup_path.replace(path)
            elif path.exists():
                with self.create_scratch() as trash:
                    path.replace(trash / path.name)

    @property
    def manifest(self) -> Manifest:
        try:
            manifest = _read_json(self.path / MANIFEST, _StrictManifest)
        except ValidationError:
            raise InputError(
                f"{self.path / MANIFEST} is damaged or was not written by hwnleq. "
                "Set `out` to a new or empty directory."
            ) from None
        if manifest and manifest.format > FORMAT:
            raise InputError(
                f"{self.path} has format {manifest.format}, and this hwnleq reads up to {FORMAT}. "
                "Upgrade hwnleq."
            )
        return manifest or Manifest()

    def is_recipe_edited(self) -> bool:
        path = self.path / RECIPE
        return path.is_file() and compute_file_digest(path) not in self.manifest.recipe_sha256

    def save_recipe(self, text: str | None, sources: dict[str, str]) -> None:
        """Write the recipe or, without `text`, keep the user's edit of it."""
        manifest = self.manifest
        manifest.sources = sources
        if text is not None:
            newest = hashlib.sha256(text.encode()).hexdigest()
            manifest.recipe_sha256 = list(dict.fromkeys([newest, *manifest.recipe_sha256]))[:2]
        self._write_text(self.path / MANIFEST, manifest.model_dump_json(indent=1))
        if text is not None:
            self._write_text(self.path / RECIPE, text)

    def read_record(self, stage: str) -> StageRecord | None:
        try:
            return _read_json(self.get_record_path(stage), StageRecord)
        except ValidationError:
            return None

    def compute_digests(self, names: Iterable[str]) -> dict[str, str]:
        """Return the current digest of each file in `names` that exists."""
        results = {}
        for name in names:
            if (path := self.path / name).is_file():
                stat = path.stat()
                key = (path, stat.st_ino, stat.st_size, stat.st_ctime_ns)
                results[name] = self._digests[key] = self._digests.get(key) or compute_file_digest(
                    path
                )
        return results

    def compute_output_digest(self, record: StageRecord) -> str:
        """A digest of a stage's current files, and of added siblings with the same suffix."""
        file_types = {(path.parent, path.suffix) for path in map(Path, record.files)}
        siblings = {
            path.relative_to(self.path).as_posix()
            for parent, suffix in file_types
            if suffix and parent.parts and parent.parts[0] != "steps"
            for path in (self.path / parent).glob(f"[!.]*{suffix}")
        }
        return compute_digest(self.compute_digests(sorted(siblings | set(record.files))))

    def find_hand_edits(self, stages: Iterable[str], outputs: Iterable[str]) -> list[str]:
        """List the files under `outputs` that none of `stages` wrote, or that changed since."""
        records = filter(None, map(self.read_record, stages))
        written = {name: each for record in records for name, each in record.files.items()}
        present = list_files(self.path, outputs)
        actual = self.compute_digests(name for name in present if name in written)
        return [name for name in present if name not in actual or actual[name] != written[name]]

    @contextmanager
    def create_scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(
            prefix=".partial-", dir=self.path, ignore_cleanup_errors=True
        ) as name:
            yield Path(name)

    def commit_stage(
        self, stage: str, record: StageRecord, outputs: Iterable[str], scratch: Path
    ) -> None:
        """Move a stage's outputs in from `scratch`.

        The record goes first: a kill in between leaves a stage with files missing, which runs
        again, and never files without a record, which would count as the user's.
        """
        outputs = list(outputs)
        record.files = {
            name: compute_file_digest(scratch / name) for name in list_files(scratch, outputs)
        }
        staged = scratch / "record.json"
        staged.write_text(record.model_dump_json(indent=1), encoding="utf-8")
        self.drop_stage(stage, outputs)
        if not (steps := self.path / "steps").is_dir():
            self._undo_log.append((steps, None))
            steps.mkdir()
        moves = {staged: self.get_record_path(stage)}
        moves |= {scratch / name: self.path / name for name in outputs if (scratch / name).exists()}
        for source, destination in moves.items():
            self._undo_log.append((destination, None))
            source.replace(destination)

    def drop_stage(self, stage: str, outputs: Iterable[str]) -> None:
        for path in (*(self.path / name for name in outputs), self.get_record_path(stage)):
            if path.exists():
                self._undo_log.append((path, path.replace(self._allocate_backup_path())))

    def _write_text(self, path: Path, text: str) -> None:
        backup_path = None
        if path.is_file():
            backup_path = path.copy(self._allocate_backup_path(), preserve_metadata=True)
        self._undo_log.append((path, backup_path))
        write_text(path, text)

    def _allocate_backup_path(self) -> Path:
        (self.path / BACKUP_DIRECTORY).mkdir(exist_ok=True)
        return self.path / BACKUP_DIRECTORY / str(len(self._undo_log))

    def get_record_path(self, stage: str) -> Path:
        return self.path / "steps" / f"{stage}.json"


class _StrictManifest(Manifest):
    format: int  # another program's run.json must fail validation
    recipe_sha256: list[str]


def _read_json[Stored: BaseModel](path: Path, kind: type[Stored]) -> Stored | None:
    return kind.model_validate_json(path.read_bytes()) if path.is_file() else None


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink()
