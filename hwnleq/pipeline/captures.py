"""Loading a capture from a link, files or arrays, and storing arrays as a source file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnleq.config.loader import load_recipe
from hwnleq.config.recipe import Recipe
from hwnleq.pipeline.run_directory import RunDirectory, compute_file_digest
from hwnleq.signals.capture import Capture
from hwnleq.signals.settings import CaptureSettings

Arrays = Capture | tuple[ArrayLike, ArrayLike] | ArrayLike


def load_capture(recipe: Recipe, *, need_tx: bool = True) -> Capture:
    from hwnleq.io.capture_files import read_capture  # imports SciPy

    if recipe.kind == "link":
        from hwnleq.link.simulate import simulate

        return add_noise(simulate(recipe.first_source, recipe.link, recipe.seed), recipe)
    settings = recipe.capture or CaptureSettings()
    return add_noise(read_capture(recipe.source, settings, need_tx=need_tx), recipe)


def add_noise(capture: Capture, recipe: Recipe) -> Capture:
    """Apply capture.loading_snr_db. If the rates are unknown, the receiver first finds them."""
    if not (settings := recipe.capture) or settings.loading_snr_db is None:
        return capture
    from hwnleq.dsp.noise_loading import load_noise, restore_codes
    from hwnleq.dsp.receive import receive

    symbol_rate = settings.symbol_rate or capture.symbol_rate
    sample_rate = settings.sample_rate or capture.sample_rate
    if symbol_rate and sample_rate:
        samples_per_symbol = sample_rate / symbol_rate
    else:
        front = receive(capture, settings, recipe.receiver).receiver.front
        samples_per_symbol = front.samples_per_symbol
    noisy = load_noise(capture, settings.loading_snr_db, samples_per_symbol, recipe.seed)
    takes_codes = recipe.model and recipe.model.input == "samples"
    return replace(noisy, rx=restore_codes(noisy.rx, capture.rx)) if takes_codes else noisy


def convert_arrays(arrays: Arrays, settings: CaptureSettings | None = None) -> Capture:
    """A Capture, (rx, tx) or rx alone, validated and interpreted like the arrays of a file."""
    from hwnleq.io.capture_files import make_capture

    settings = settings or CaptureSettings()
    if isinstance(arrays, Capture):
        metadata = {key: getattr(arrays, key) for key in ("symbol_rate", "sample_rate", "fiber_km")}
        settings = CaptureSettings(**metadata | settings.model_dump(exclude_none=True))
        return make_capture(arrays.rx, arrays.tx, settings, arrays.constellation)
    if isinstance(arrays, tuple) and len(arrays) == 2:
        return make_capture(np.asarray(arrays[0]), np.asarray(arrays[1]), settings)
    return make_capture(np.asarray(arrays), None, settings)


def store_arrays(arrays: Arrays, overrides: Mapping[str, Any], directory: Path) -> Path:
    """Write a capture file in `directory`, named by its digest so that it replaces no other."""
    from hwnleq.io.capture_files import write_capture

    with RunDirectory(directory).create_scratch() as scratch:
        temporary_path = scratch / "capture.npz"
        write_capture(
            temporary_path, convert_arrays(arrays, load_recipe("arrays", overrides).capture)
        )
        return temporary_path.replace(directory / _get_content_name(temporary_path))


def _get_content_name(path: Path) -> str:
    return f"arrays-{compute_file_digest(path)[:12]}.npz"


@contextmanager
def store_run_arrays(
    arrays: Arrays, overrides: Mapping[str, Any], directory: RunDirectory
) -> Iterator[Path]:
    """Store `arrays`, and afterwards delete stored arrays that the run no longer uses."""
    try:
        yield store_arrays(arrays, overrides, directory.path)
    finally:
        for path in directory.path.glob(f"arrays-{'[0-9a-f]' * 12}.npz"):
            if path.name not in directory.manifest.sources and path.name == _get_content_name(path):
                path.unlink()
