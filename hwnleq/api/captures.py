"""Captures from links, files and arrays: `simulate` and `inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwnleq.config import loader
from hwnleq.config.loader import StrPath, StrPaths
from hwnleq.errors import InputError
from hwnleq.io.capture_files import write_capture
from hwnleq.link.settings import PRESETS
from hwnleq.pipeline.captures import Arrays, convert_arrays, load_capture
from hwnleq.pipeline.outputs import check_replaceable, write_output
from hwnleq.signals.capture import Capture

if TYPE_CHECKING:
    from hwnleq.reporting.inspection import Inspection


def simulate(
    preset: StrPath,
    out: StrPath | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Capture:
    """Simulate a link and return its capture.

    Args:
        preset: A link preset, or a recipe whose source is one.
        out: A .npz file to save the capture to.
        settings: Recipe settings, by dotted key or as nested tables.
        force: Overwrite an `out` file that hwnleq did not write.

    Returns:
        The received samples, the transmitted symbols and their rates.

    Example:
        >>> len(hwnleq.simulate("thz-reference", settings={"link.symbols": 20000}).tx)
        20000
    """
    path = None if out is None else resolve_output_path(out, ".npz", force=force)
    if preset not in PRESETS and not loader.find_recipe_file(preset):
        raise InputError(f"There is no link preset {preset}. Use one of {', '.join(PRESETS)}.")
    recipe = loader.load_recipe(preset, settings)
    if recipe.kind != "link":
        raise InputError(f"The source of {preset} is a file. Give a preset in `settings`.")
    capture = load_capture(recipe)
    if path:
        with write_output(path, force=force) as temporary_path:
            write_capture(temporary_path, capture)
    return capture


def inspect(
    source: StrPaths | Arrays,
    out: StrPath | None = None,
    *,
    tx: StrPaths | None = None,
    rx_key: str | None = None,
    tx_key: str | None = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
) -> Inspection:
    """Detect the signals, rates and modulation of a capture, without training.

    Args:
        source: A capture file or a list of one per rail, a `Capture`, `(rx, tx)` or `rx`.
        out: A .png file to save the spectrum and the constellation diagram to.
        tx: The file of transmitted data, or one per rail, if it is not in `source`.
        rx_key: The variable or column of the received samples; `name:0` selects a column.
        tx_key: The variable or column of the transmitted data.
        settings: Recipe settings, by dotted key or as nested tables.
        force: Overwrite an `out` file that hwnleq did not write.

    Returns:
        The detected properties. Printing it gives the text of `hwnleq inspect`.

    Example:
        >>> hwnleq.inspect(hwnleq.simulate("thz-reference")).modulation
        '16-QAM'
    """
    from hwnleq.reporting.inspection import inspect_capture

    path = None if out is None else resolve_output_path(out, ".png", force=force)
    overrides = loader.merge_parameters(settings, tx=tx, rx_key=rx_key, tx_key=tx_key)
    if loader.is_paths(source):
        recipe = loader.load_recipe(source, overrides)
        if recipe.kind == "qonnx":
            raise InputError(f"{source} is a model, not a capture. Use `hwnleq run` on it.")
        capture = load_capture(recipe, need_tx=False)
    else:
        capture = convert_arrays(source, loader.load_recipe("arrays", overrides).capture)
    if path:
        from hwnleq.reporting.diagnostics import write_capture_plot

        with write_output(path, force=force) as temporary_path:
            write_capture_plot(temporary_path, capture)
    return inspect_capture(capture)


def resolve_output_path(out: StrPath, *suffixes: str, force: bool) -> Path:
    path = loader.expand_path(out)
    if path.suffix.lower() not in suffixes or path.is_dir():
        endings = " or ".join(suffixes)
        raise InputError(f"Cannot write {path}. `out` must be a file name ending in {endings}.")
    check_replaceable(path, force=force)
    return path
