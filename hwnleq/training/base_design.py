"""The file that a retuned run keeps of the run whose hardware it shares. It needs no PyTorch.

It is that run's quantized checkpoint, with a `BaseDesign` added to its header.
"""

import json
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from hwnleq.errors import InputError
from hwnleq.signals.sample_format import SampleFormat
from hwnleq.signals.signature import SignalFormat
from hwnleq.training.results import Training
from hwnleq.training.schema import EqualizerSettings

BASE_FILE = "base-design.npz"
HEADER_KEY = "base_design"
# The [model] settings that change no format and no structure.
RETUNABLE_KEYS = ("learning_rate", "batch_symbols", "weight_decay", "sharpness", "signed_digits")


class BaseDesign(BaseModel):
    """Field names are stored keys."""

    model: dict[str, Any]  # the recipe's [model] table
    training: Training
    code_step: float  # the value of one ADC code, in the capture's unit

    def write_file(self, checkpoint: Path, path: Path) -> None:
        with np.load(checkpoint) as stored:
            arrays = dict(stored)
        header = json.loads(str(arrays.pop("header"))) | {HEADER_KEY: self.model_dump(mode="json")}
        np.savez_compressed(path, header=json.dumps(header), **arrays)

    @classmethod
    def read_file(cls, path: Path) -> tuple[Self, SampleFormat | None]:
        """Return the design, and the format of its input if that is ADC codes."""
        try:
            with np.load(path) as arrays:
                header = json.loads(str(arrays["header"]))
            signal = SignalFormat.from_levels(**header["layout"])
            return cls.model_validate(header[HEADER_KEY]), signal.samples
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            raise InputError(
                f"train.base_design: {path} is not a {BASE_FILE} that `hwnleq retune` wrote. "
                "Retune the original run again."
            ) from error

    def require_same_structure(self, settings: EqualizerSettings) -> None:
        # A setting that a later release adds is not stored.
        for key, value in settings.model_dump(mode="json").items():
            if key not in RETUNABLE_KEYS and value != self.model.get(key, value):
                raise InputError(
                    f"model.{key} is fixed by the hardware that is being retuned. Of [model], only "
                    f"{', '.join(RETUNABLE_KEYS)} can change; for others, train a new run."
                )
