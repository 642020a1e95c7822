"""Model construction, and checkpoints as plain NumPy arrays."""

import json
from pathlib import Path

import numpy as np
import torch

from hwnleq.errors import InputError
from hwnleq.files import replacing
from hwnleq.signals.signature import SignalFormat
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.passthrough import Passthrough
from hwnleq.training.settings import MODELS, EqualizerSettings

WEIGHTS_FILE = "weights.npz"


def build_model(
    settings: EqualizerSettings, signal: SignalFormat, module: torch.nn.Module | None = None
) -> Equalizer:
    model = settings.build_model(signal, module)
    named = [quantizer for quantizer in model.named_quantizers.values() if quantizer.label]
    labels = dict.fromkeys(quantizer.label for quantizer in named)
    if unknown := settings.bits.keys() - labels:
        raise InputError(
            f"model.bits.{min(unknown)} is not a layer of {settings.name}. "
            f"Use one of: {', '.join(labels)}."
        )
    for quantizer in named:
        quantizer.bits = settings.bits.get(quantizer.label, quantizer.bits)
    return model


def save_checkpoint(model: Equalizer, settings: EqualizerSettings, path: Path) -> None:
    header = {
        "settings": settings.model_dump(),
        "passthrough": isinstance(model, Passthrough),
        "layout": model.signal.to_levels(),
        "frac_bits": {
            name: q.frac_bits for name, q in model.named_quantizers.items() if q.is_enabled
        },
    }
    arrays = {name: values.cpu().numpy() for name, values in model.state_dict().items()}
    with replacing(path) as temporary_path:
        np.savez_compressed(temporary_path, header=json.dumps(header), **arrays)


def read_settings(path: Path) -> EqualizerSettings:
    """Return the settings of a checkpoint, in which training has resolved "auto"."""
    with np.load(path) as stored:
        settings = json.loads(str(stored["header"]))["settings"]
    return MODELS[settings["name"]](**settings)


def load_checkpoint(
    path: Path, module: torch.nn.Module | None = None, settings: EqualizerSettings | None = None
) -> tuple[Equalizer, EqualizerSettings]:
    """Load a model onto the CPU with its pruned shapes. `settings` overrides the bit widths."""
    with np.load(path) as stored:
        arrays = dict(stored)
    header = json.loads(str(arrays.pop("header")))
    trained = read_settings(path)
    settings = settings or trained
    resolved = {key: getattr(trained, key) for key, value in settings if value == "auto"}
    settings = settings.model_copy(update=resolved)
    signal = SignalFormat.from_levels(**header["layout"])
    with torch.random.fork_rng():
        model = (
            Passthrough(settings, signal)
            if header.get("passthrough")
            else build_model(settings, signal, module)
        )
    for layer in model.dense_layers.values():
        layer.fold_norm()
        layer.merge_basis()
    state = {name: torch.from_numpy(values) for name, values in arrays.items()}
    model.restore_structure(state)
    for name, values in model.state_dict(keep_vars=True).items():
        values.data = state[name]  # unlike load_state_dict, this allows other shapes
    # strict=False: Brevitas omits scales that it has not learned yet.
    model.load_state_dict(state, strict=False)
    for layer in model.dense_layers.values():
        layer.masked = not layer.mask.all()
    quantizers = model.named_quantizers
    for name, frac_bits in header["frac_bits"].items():
        quantizers[name].set_frac_bits(frac_bits, torch.device("cpu"))
    return model.eval(), settings
