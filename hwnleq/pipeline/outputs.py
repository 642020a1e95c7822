"""Output files outside a run: hwnleq replaces only files that it wrote and nobody changed since.

A hidden index in the output's directory lists the name and digest of each file written there. It
is append-only, so concurrent commands need no lock.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hwnleq.errors import InputError
from hwnleq.files import replacing
from hwnleq.pipeline.run_directory import compute_file_digest

OUTPUT_INDEX = ".hwnleq-outputs"


def check_replaceable(path: Path, *, force: bool) -> None:
    """Raise InputError if `path` holds data that hwnleq did not write, unless `force` is set."""
    if force or not path.exists():
        return
    if not path.is_file() or (path.stat().st_size and not is_own_output(path)):
        raise InputError(
            f"{path} exists, and hwnleq did not write it or it was modified since. Move it, use "
            "another `out`, or pass `force=True` to overwrite it."
        )


def is_own_output(path: Path) -> bool:
    return _format_entry(path, compute_file_digest(path)) in _read_entries(path.parent)


def record_output(path: Path, content_path: Path | None = None) -> None:
    """Mark `path` as written by hwnleq, with the content of `content_path` or else its own."""
    entry = _format_entry(path, compute_file_digest(content_path or path))
    if entry not in _read_entries(path.parent):
        # If the index belongs to another user, the output only stays protected.
        with suppress(PermissionError), (path.parent / OUTPUT_INDEX).open("ab") as index:
            index.write(entry + b"\n")


@contextmanager
def write_output(path: Path, *, force: bool) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if `check_replaceable` allows it."""
    with replacing(path) as temporary_path:
        yield temporary_path
        check_replaceable(path, force=force)
        record_output(path, temporary_path)


def _format_entry(path: Path, sha256: str) -> bytes:
    return json.dumps({"name": path.name, "sha256": sha256}).encode()


def _read_entries(directory: Path) -> list[bytes]:
    index_path = directory / OUTPUT_INDEX
    return index_path.read_bytes().splitlines() if index_path.is_file() else []
