"""The captures of a sweep: directories expanded to their files, each with its value."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hwnleq.config.loader import StrPaths, expand_path, find_recipe_file, list_source_paths
from hwnleq.errors import InputError
from hwnleq.io.capture_values import ValueSource, list_capture_files, resolve_values
from hwnleq.link.settings import PRESETS
from hwnleq.reporting.curves import FILE_VALUE
from hwnleq.studies.points import Point

MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class SweepCaptures:
    source: StrPaths  # the base of every point's recipe
    axes: dict[str, list[Any]]
    values: dict[str, float] = field(default_factory=dict)  # by file name
    label: str | None = None
    notes: list[str] = field(default_factory=list)
    directory_count: int = 0

    def add_value(self, point: Point) -> Point:
        if not self.values:
            return point
        source = point.settings["source"]
        added: dict[str, Any] = {FILE_VALUE: self.values[_get_name(source)]}
        if self.directory_count > 1:  # each directory has its own curves
            added["directory"] = str(Path(str(source)).parent)
        return replace(point, settings=added | point.settings)


def select_captures(
    source: StrPaths,
    axes: dict[str, list[Any]],
    values: ValueSource | None,
    settings: Mapping[str, Any],
) -> SweepCaptures:
    """Expand a directory in `source` or in the axis "source". Only files with a value stay."""
    paths = list_source_paths(source)
    if is_directory := len(paths) == 1 and _is_capture_directory(paths[0]):
        if "source" in axes or "source" in settings:
            raise InputError(f"{paths[0]} is a directory of captures. Omit the setting source.")
        axes = {"source": [paths[0]]} | axes
    if not (entries := axes.get("source")):
        if values is not None:
            raise InputError("`values` needs captures. Give a directory of them as the source.")
        return SweepCaptures(source, axes)
    others = list_source_paths(settings.get("capture.tx") or ())
    others += () if values is None or isinstance(values, Mapping) else (os.fspath(values),)
    listed = [
        path
        for entry in filter(_is_capture_directory, entries)
        for path in _list_directory(expand_path(entry), others)
    ]
    given = [entry for entry in entries if not _is_capture_directory(entry)]
    found = resolve_values(values, [_get_name(entry) for entry in (*given, *listed)])
    if found and (missing := [each for each in given if _get_name(each) not in found.by_name]):
        if values is not None:
            raise InputError(f"`values` gives no value for {missing[0]}. Add it, or omit the file.")
        found = None
    if found is None:
        note = "The file names give no unambiguous value in dBm. Give one with --values."
        files, notes = [*given, *listed], [note] * (len(listed) > 1)
        return SweepCaptures(
            files[0] if is_directory else source, axes | {"source": files}, notes=notes
        )
    selected = [path for path in listed if _get_name(path) in found.by_name]
    files = [*given, *sorted(selected, key=lambda path: found.by_name[_get_name(path)])]
    notes = []
    if names := [name for name in map(_get_name, listed) if name not in found.by_name]:
        shown = ", ".join(names[:MAX_LISTED_NAMES]) + ", ..." * (len(names) > MAX_LISTED_NAMES)
        notes.append(f"These files have no value, and are left out: {shown}.")
    base = files[0] if is_directory else source
    axes = axes | {"source": files}
    return SweepCaptures(base, axes, found.by_name, found.label, notes, len(entries) - len(given))


def _is_capture_directory(entry: Any) -> bool:
    if not isinstance(entry, str | os.PathLike) or entry in PRESETS:
        return False
    return expand_path(entry).is_dir() and not find_recipe_file(entry)


def _list_directory(directory: Path, excluded: tuple[str, ...]) -> list[str]:
    skipped = {expand_path(path).resolve() for path in excluded}
    paths = [str(path) for path in list_capture_files(directory) if path.resolve() not in skipped]
    if not paths:
        raise InputError(f"{directory} holds no capture file. Give the directory of the captures.")
    return paths


def _get_name(entry: Any) -> str:
    """The file name of a capture, or of its first rail."""
    return Path(str(entry[0] if entry and isinstance(entry, list | tuple) else entry)).name
