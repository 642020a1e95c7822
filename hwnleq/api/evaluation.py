"""`evaluate`: the signal quality of a stored run on other captures."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hwnleq.api.inference import load_input_capture
from hwnleq.config import loader
from hwnleq.config.loader import StrPath, StrPaths
from hwnleq.config.recipe import RECIPE, Recipe
from hwnleq.errors import InputError
from hwnleq.io.capture_values import list_capture_files
from hwnleq.pipeline.captures import Arrays, add_noise
from hwnleq.pipeline.executor import Run
from hwnleq.pipeline.reference_stages import load_model, score_rows
from hwnleq.pipeline.run_directory import MODEL, TRAINED
from hwnleq.pipeline.runner import load_run
from hwnleq.pipeline.training_stages import EXPORT, TRAIN, compute_guard_symbols, load_received
from hwnleq.progress import track_items
from hwnleq.reporting.schema import Report
from hwnleq.signals.capture import Capture
from hwnleq.signals.settings import list_paths


def evaluate(
    folder: StrPath,
    captures: StrPath | Arrays | list[StrPaths | Arrays],
    *,
    tx: StrPaths | NDArray | None = None,
    rx_key: str | None = None,
    tx_key: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> list[Report]:
    """Score the equalizer of a run on other captures, without training it again.

    Args:
        folder: A run directory with a trained model. It is only read.
        captures: A file, a directory of them, a `Capture` or `(rx, tx)`, or a list of those. A
            list within the list is one capture with one file per rail.
        tx: The transmitted data of every capture. For a capture without any, the run's `tx` file.
        rx_key: The variable or column of the received samples. The default is the run's.
        tx_key: The variable or column of the transmitted data. The default is the run's.
        settings: Overrides of `seed`, `[capture]` and `[receiver]`, such as noise loading.

    Returns:
        For each capture, a report with `source`, `quality`, `baseline`, `gain` and `notes`.

    Example:
        >>> capture = hwnleq.simulate("thz-reference", settings={"seed": 7})
        >>> [report.quality["fixed"].ber < 0.1 for report in hwnleq.evaluate("runs/first", capture)]
        [True]
    """
    run = load_run(folder)
    is_exported = _require_model(run)
    overrides = loader.flatten_tables(settings or {})
    for key in overrides:
        if key.partition(".")[0] not in ("seed", "capture", "receiver") or key == "capture.tx":
            raise InputError(f"{key} cannot change an evaluation. Use `tx`, or omit the setting.")
    overridden = replace(run, recipe=loader.load_recipe(run.path / RECIPE, overrides))
    reports = []
    for data in track_items(_list_captures(captures, run.recipe), "Evaluating"):
        name = ", ".join(loader.list_source_paths(data)) if loader.is_paths(data) else "arrays"
        try:
            capture = load_input_capture(overridden, data, tx, rx_key, tx_key)
            if capture.tx is None and run.recipe.capture and (run_tx := run.recipe.capture.tx):
                capture = load_input_capture(overridden, data, run_tx, rx_key, tx_key)
            reports.append(_score_capture(run, overridden.recipe, capture, name, is_exported))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    return reports


def _require_model(run: Run) -> bool:
    """Return whether the run has a fixed-point model, and not only a floating-point one."""
    if run.recipe.model is None:
        raise InputError(
            "An imported QONNX model has no sent symbols to score. Use `hwnleq apply`."
        )
    current = run.list_current_stages()
    if EXPORT not in current and (TRAIN not in current or run.recipe.model.name == "custom"):
        until = "export" if run.recipe.model.has_hardware else "train"
        raise InputError(
            f"The model of {run.path} is missing or out of date. "
            f"First run `hwnleq run {run.path / RECIPE} --out {run.path} --until {until}`."
        )
    return EXPORT in current


def _list_captures(captures: Any, recipe: Recipe) -> list[Any]:
    """Expand directories. Files like those of the run's rails form captures in groups."""
    is_list = isinstance(captures, list) or (
        isinstance(captures, tuple) and loader.is_paths(captures)
    )
    entries: list[Any] = []
    for entry in captures if is_list else [captures]:
        is_directory = isinstance(entry, str | os.PathLike) and loader.expand_path(entry).is_dir()
        entries += list_capture_files(loader.expand_path(entry)) if is_directory else [entry]
    if not entries:
        raise InputError("There is no capture to evaluate. Give a file, or a directory of them.")
    rails = list_paths(recipe.source)
    if len(rails) == 1 or not loader.is_paths(entries) or len(entries) % len(rails):
        return entries
    has_rail_format = len({Path(path).suffix for path in (*entries, *rails)}) == 1
    return list(batched(entries, len(rails), strict=True)) if has_rail_format else entries


def _score_capture(
    run: Run, recipe: Recipe, capture: Capture, name: str, is_exported: bool
) -> Report:
    from hwnleq.dsp.held_out import receive_held_out

    assert recipe.model
    settings = recipe.capture, recipe.receiver, compute_guard_symbols(recipe)
    received = receive_held_out(load_received(run), add_noise(capture, recipe), *settings)
    notes = list(received.notes)
    if is_exported:
        quality = {"fixed": score_rows(load_model(run), received, received.split.test)[1]}
        if MODEL in run.list_changed_files(EXPORT):
            notes.append(f"{MODEL} was changed by hand, and is used as edited.")
    else:
        from hwnleq.training.scoring import score_checkpoint

        key = "pruned" if recipe.model.has_hardware else "float"
        quality = {key: score_checkpoint(run.path / TRAINED, received)}
    return Report(
        model=recipe.model.name, source=name, quality={**received.baselines, **quality}, notes=notes
    )
