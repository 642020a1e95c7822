"""A user's own module in a run: its fingerprint, and the checks that precede its training."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from hwnleq.config.recipe import Recipe
from hwnleq.dsp.receiver_state import Received
from hwnleq.errors import InputError
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir.counts import count_multiplications
from hwnleq.pipeline.run_directory import BREVITAS, QUANTIZED, RunDirectory
from hwnleq.training.equalizer import NETWORK_NAME
from hwnleq.training.export import evaluate_stored_model
from hwnleq.training.fingerprint import compute_fingerprint, compute_legacy_fingerprint
from hwnleq.training.models.custom import CustomSettings
from hwnleq.training.settings import EqualizerSettings
from hwnleq.training.stages import export_untrained
from hwnleq.training.user_module import describe_layer

if TYPE_CHECKING:
    from torch.nn import Module

RAIL_COUNTS = (1, 2, 4)  # over all channels; unknown until the capture has been received


def add_fingerprint(recipe: Recipe, module: Module, run_directory: RunDirectory) -> Recipe:
    """Return `recipe` with `model.fingerprint` set for `module`."""
    settings = recipe.model
    assert isinstance(settings, CustomSettings)
    input_sizes = [settings.window_symbols * rail_count for rail_count in RAIL_COUNTS]
    fingerprint = compute_fingerprint(module, input_sizes)
    fingerprint = _find_legacy_fingerprint(module, run_directory) or fingerprint
    return recipe.model_copy(
        update={"model": settings.model_copy(update={"fingerprint": fingerprint})}
    )


def _find_legacy_fingerprint(module: Module, run_directory: RunDirectory) -> str | None:
    """The fingerprint of a release 0.1.0 run, if `module` reproduces that run's stored outputs."""
    record, fingerprint = run_directory.read_record("export"), compute_legacy_fingerprint(module)
    if not record or record.recipe["model"].get("fingerprint") != fingerprint:
        return None
    try:
        with np.load(run_directory.path / BREVITAS) as stored:
            outputs = evaluate_stored_model(
                run_directory.path / QUANTIZED, stored["inputs"], module
            )
            matches = all(np.array_equal(values, stored[name]) for name, values in outputs.items())
    except OSError, KeyError, InputError:  # a deleted file, or other layers or shapes
        return None
    return fingerprint if matches else None


def count_exported_multiplications(
    module: Module, received: Received, settings: EqualizerSettings
) -> int:
    """Count dense multiplications per symbol of one channel, in the untrained module's graph.

    Raises InputError, naming the layer where possible, if the module cannot become hardware.
    """
    with TemporaryDirectory(prefix="hwnleq-") as directory:
        path = Path(directory, "model.onnx")
        export_untrained(received, settings, path, module)
        try:
            return count_multiplications(read_model(path).graph).paper
        except InputError as error:
            # The exporter names each node after the path of its module, as in /net/rnn/LSTM.
            scope = re.search(rf"/{NETWORK_NAME}/([\w./]+)/", str(error))
            subject = describe_layer(module, scope[1].split("/") if scope else [])
            raise InputError(f"{subject} cannot become hardware. {error}") from error
