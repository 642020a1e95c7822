"""Training new coefficients within the structure and the formats of a loadable design."""

import copy
import shutil
from pathlib import Path

import numpy as np
from torch import nn

from hwnleq.dsp.receiver_state import Received
from hwnleq.errors import InputError
from hwnleq.signals.signature import SignalFormat
from hwnleq.training import checkpoint
from hwnleq.training.base_design import BASE_FILE, RETUNABLE_KEYS, BaseDesign
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.loadable import LoadableDesign, compute_codes
from hwnleq.training.openmp import suppress_spin_waiting
from hwnleq.training.pattern_leakage import check_pattern_leakage
from hwnleq.training.results import Training
from hwnleq.training.schema import EqualizerSettings, TrainSettings
from hwnleq.training.stages import create_trainer, has_significant_gain, save_results, use_seed
from hwnleq.training.symmetry import augment_training_set
from hwnleq.training.trainer import Trainer

RATE_FACTOR = 0.3
MAX_SATURATED_FRACTION = 0.02  # of a tensor's coefficients, beyond those of the base design


def retune_model(
    received: Received,
    settings: EqualizerSettings,
    train_settings: TrainSettings,
    seed: int,
    output_directory: Path,
    *,
    module: nn.Module | None = None,
) -> Training:
    """Run QAT from the weights of `train_settings.base_design`, with every format frozen."""
    assert train_settings.base_design
    base_path = Path(train_settings.base_design)
    base, _ = BaseDesign.read_file(base_path)
    base.require_same_structure(settings)
    changes = {key: getattr(settings, key) for key in RETUNABLE_KEYS}
    settings = checkpoint.read_settings(base_path).model_copy(update=changes)
    with use_seed(seed), suppress_spin_waiting(train_settings.threads):
        model, _ = checkpoint.load_checkpoint(base_path, module, settings)
        _require_same_signal(model.signal, received.signal_format)
        design = LoadableDesign.from_model(model)
        design.apply_formats(model)
        design.freeze_constants(model)
        trainer = create_trainer(model, received, settings, train_settings)
        _refit_least_squares(trainer, received)
        if model.uses_augmentation:
            augment_training_set(trainer)
        trainer.train_epochs("retuning", train_settings.retune_epochs, RATE_FACTOR)
        has_gain = has_significant_gain(trainer, received)
        check_pattern_leakage(model, trainer.validation, has_gain=has_gain)
        notes = [*model.notes, *_list_saturation_notes(model, design)]
    shutil.copyfile(base_path, output_directory / BASE_FILE)
    update = {"quality": {}, "epochs": trainer.history, "notes": notes}
    return save_results(trainer, base.training.model_copy(update=update), output_directory)


def _require_same_signal(expected: SignalFormat, actual: SignalFormat) -> None:
    def describe_signal(signal: SignalFormat) -> str:
        modulation = signal.constellation.name if signal.constellation else "a waveform"
        return f"{modulation} on {signal.channel_count} channel(s) of {signal.rail_count} rail(s)"

    if describe_signal(expected) != describe_signal(actual):
        raise InputError(
            f"The capture holds {describe_signal(actual)}, but the hardware is for "
            f"{describe_signal(expected)}. Build new hardware with `hwnleq run`."
        )


def _refit_least_squares(trainer: Trainer, received: Received) -> None:
    """Solve again the parts that training starts by least squares, if that lowers the loss."""
    model, device = trainer.model, str(trainer.train.index.device)
    loss, state = trainer.evaluate_split(trainer.validation)[0], copy.deepcopy(model.state_dict())
    if model.linear_filter:
        received = model.linear_filter.fit_received(received)
    model.refit_weights(SymbolDataset.from_received(received, received.split.train, device))
    if trainer.evaluate_split(trainer.validation)[0] >= loss:
        model.load_state_dict(state, strict=False)


def _list_saturation_notes(model: Equalizer, design: LoadableDesign) -> list[str]:
    names = []
    for name, codes in compute_codes(model, design.layouts).items():
        limit = model.named_quantizers[name].code_range[-1]
        added = (np.abs(codes) >= limit).mean() - (np.abs(design.reset_codes[name]) >= limit).mean()
        if added > MAX_SATURATED_FRACTION:
            names.append(model.named_quantizers[name].label or name)
    if not names:
        return []
    return [
        f"Coefficients of {', '.join(dict.fromkeys(names))} reached the limits of their frozen "
        "formats, so hardware built for this capture may do better."
    ]
