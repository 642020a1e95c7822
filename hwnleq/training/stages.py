"""The training stages: floating point with pruning, then quantization-aware training (QAT)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from hwnleq.dsp.receiver_state import Received
from hwnleq.errors import InputError
from hwnleq.files import write_text
from hwnleq.signals.metrics import Quality, compute_gain, measure_quality
from hwnleq.threads import get_cpu_limit, use_one_blas_thread
from hwnleq.training import checkpoint, pruning
from hwnleq.training.calibration import calibrate_quantizers
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.export import export_model
from hwnleq.training.fitting.budget import Budget
from hwnleq.training.fitting.fitter import fit_model
from hwnleq.training.llr_calibration import calibrate_llrs
from hwnleq.training.openmp import suppress_spin_waiting
from hwnleq.training.passthrough import Passthrough
from hwnleq.training.pattern_leakage import check_pattern_leakage
from hwnleq.training.results import Training
from hwnleq.training.schema import EqualizerSettings, TrainSettings
from hwnleq.training.symmetry import augment_training_set
from hwnleq.training.trainer import QAT_RATE_FACTOR, Trainer

RECORD_FILE = "training.json"
TRIAL_SYMBOLS = 256


def train_float(
    received: Received,
    settings: EqualizerSettings,
    train_settings: TrainSettings,
    seed: int,
    output_directory: Path,
    *,
    module: nn.Module | None = None,
    module_multiplications: int = 0,
) -> Training:
    """Train and prune into `output_directory`. The result is independent of all bit widths.

    A custom model takes its `module`, and that module's dense count per symbol of one channel.
    """
    with use_seed(seed), suppress_spin_waiting(train_settings.threads):
        settings = settings.resolve_auto(received)
        model = checkpoint.build_model(settings, received.signal_format, module)
        filtered = model.linear_filter.fit_received(received) if model.linear_filter else received
        trainer = create_trainer(model, filtered, settings, train_settings)
        test = SymbolDataset.from_received(received, received.split.test, train_settings.device)
        model.initialize_weights(trainer.train)
        calibrate_llrs(model, trainer.train)
        if model.uses_augmentation and (symmetries := augment_training_set(trainer)):
            model.notes.append(f"The training data was augmented by {', '.join(symmetries)}.")
        unpruned = module_multiplications or model.count_multiplications()
        score = trainer.train_epochs(
            "float", settings.epochs, penalties=pruning.get_l1_penalties(model, settings)
        )
        quality = {"float": trainer.evaluate_split(test, is_reported=True)[1]}
        rounds = pruning.prune_model(trainer, score)
        model.notes += filter(None, [model.describe_pruned_model()])
        if settings.has_hardware:
            quality["pruned"] = (
                trainer.evaluate_split(test, is_reported=True)[1]
                if len(rounds) > 1
                else quality["float"]
            )
        has_gain = has_significant_gain(trainer, received)
        check_pattern_leakage(model, trainer.validation, has_gain=has_gain)
    record = Training(
        model=settings.name,
        quality=quality,
        epochs=trainer.history,
        rounds=rounds,
        unpruned_multiplications=unpruned,
        paper_multiplications=module_multiplications or model.count_multiplications(),
        restructuring=model.restructuring,
        parameters=model.count_weights(),
        bits={},
        notes=model.notes,
    )
    for layer in model.dense_layers.values():
        layer.merge_basis()
    return save_results(trainer, record, output_directory)


def train_quantized(
    received: Received,
    settings: EqualizerSettings,
    train_settings: TrainSettings,
    seed: int,
    float_directory: Path,
    output_directory: Path,
    *,
    module: nn.Module | None = None,
    budget: Budget | None = None,
) -> Training:
    """Run QAT on the checkpoint in `float_directory`, with the bit widths of `settings`.

    With a `budget`, those widths are upper limits, and the model is pruned until it fits.
    """
    record = Training.model_validate_json((float_directory / RECORD_FILE).read_bytes())
    with use_seed(seed), suppress_spin_waiting(train_settings.threads):
        model, resolved = checkpoint.load_checkpoint(
            float_directory / checkpoint.WEIGHTS_FILE, module, settings
        )
        trainer = create_trainer(model, received, resolved, train_settings)
        was_probed = has_significant_gain(trainer, received)
        epochs = settings.quantized_epochs
        if budget:
            float_trainer = trainer
            _, unfitted = trainer.evaluate_split(trainer.validation)
            trainer, quality = fit_model(float_trainer, budget, record, module)
            model, epochs = trainer.model, len(trainer.history)
            if _has_lost_gain(quality, unfitted, _measure_linear_quality(received)):
                raise budget.create_error("what fits is no better than the linear receiver")
            test = SymbolDataset.from_received(received, received.split.test, train_settings.device)
            record.quality["pruned"] = float_trainer.evaluate_split(test, is_reported=True)[1]
        else:
            calibrate_quantizers(model, trainer.train)
            _, quality = trainer.train_epochs("quantized", epochs, QAT_RATE_FACTOR)
        # A short QAT stage cannot learn a pattern that the sensitive float probe missed.
        if epochs > was_probed * settings.epochs:
            has_gain = has_significant_gain(trainer, received)
            check_pattern_leakage(model, trainer.validation, has_gain=has_gain)
        if settings.uses_linear_fallback:
            model = trainer.model = _apply_linear_fallback(trainer, quality, received)
    record.epochs += trainer.history
    record.notes += [note for note in model.notes if note not in record.notes]
    record.bits = {part.label: part.bits for part in model.named_quantizers.values() if part.label}
    return save_results(trainer, record, output_directory)


def export_untrained(
    received: Received, settings: EqualizerSettings, onnx_path: Path, module: nn.Module
) -> None:
    """Calibrate and export a custom model without training. Its weights go beside `onnx_path`."""
    from hwnleq.training.user_module import wrap_layer_errors

    with use_seed(0), wrap_layer_errors(module):
        torch.set_num_threads(1)
        model = checkpoint.build_model(settings, received.signal_format, module)
        for layer in model.dense_layers.values():
            layer.fold_norm()
        if model.linear_filter:
            model.linear_filter.fit_received(received)
        # Initial zeros and ones would be simplified away, so use values as after training.
        for name, values in model.named_parameters():
            if values.requires_grad and "_quant." not in name:
                values.data = torch.randn_like(values).sign() * (
                    0.15 + torch.rand_like(values) / 16
                )
        calibrate_quantizers(
            model,
            SymbolDataset.from_received(received, received.split.train[:TRIAL_SYMBOLS], "cpu"),
        )
        checkpoint.save_checkpoint(model, settings, onnx_path.with_name(checkpoint.WEIGHTS_FILE))
        inputs = received.model_inputs[: model.input_memory + 1].astype(np.float32)
        export_model(onnx_path.parent, onnx_path, inputs, module=module)


def create_trainer(
    model: Equalizer, received: Received, settings: EqualizerSettings, train_settings: TrainSettings
) -> Trainer:
    device = _check_device(train_settings.device)
    requested_threads = train_settings.threads if model.is_large else 1
    thread_count = min(requested_threads, get_cpu_limit())
    torch.set_num_threads(thread_count)
    if thread_count < requested_threads:
        model.notes.append(
            f"OMP_NUM_THREADS or the CPU affinity reduced train.threads from {requested_threads} "
            f"to {thread_count}. Set train.threads = {thread_count} to reproduce these weights."
        )
    split = received.split
    train, validation = (
        SymbolDataset.from_received(received, part, device)
        for part in (split.train, split.validation)
    )
    patience = train_settings.patience_epochs
    return Trainer(model.to(device), settings, train, validation, patience)


def _apply_linear_fallback(trainer: Trainer, quality: Quality, received: Received) -> Equalizer:
    """Return the quantized model, or a passthrough if that beats its validation `quality`."""
    model = trainer.model
    passthrough = Passthrough(trainer.settings, model.signal).to(trainer.train.index.device)
    if passthrough.linear_filter:
        passthrough.linear_filter.fit_received(received)
    calibrate_llrs(passthrough, trainer.train)
    calibrate_quantizers(passthrough, trainer.train)
    _, linear = replace(trainer, model=passthrough).evaluate_split(trainer.validation)
    if not _is_better(linear, quality, by_gmi=bool(model.llr_layer)):
        return model
    if model.llr_layer:
        comparison = f"a GMI of {quality.gmi_bits:.4f} bit against {linear.gmi_bits:.4f}"
    elif quality.errors is not None and linear.errors is not None:
        comparison = f"{quality.errors:,} bit errors against {linear.errors:,}"
    else:
        snr_db, linear_snr_db = quality.snr_db or 0.0, linear.snr_db or 0.0
        comparison = f"an SNR of {snr_db:.2f} dB against {linear_snr_db:.2f} dB"
    passthrough.notes = [
        *model.notes,
        f"The hardware contains no network and outputs the linear receiver's symbols: in fixed "
        f"point, the trained {model.model_name} was worse on validation data, with {comparison}. "
        "Set model.linear_fallback = false to export the network.",
    ]
    return passthrough


def _is_better(quality: Quality, baseline: Quality, *, by_gmi: bool = False) -> bool:
    if by_gmi:
        return (quality.gmi_bits or 0) > (baseline.gmi_bits or 0)
    if quality.errors is None or baseline.errors is None:
        return (quality.snr_db or 0) > (baseline.snr_db or 0)
    return quality.errors < baseline.errors


def _has_lost_gain(fitted: Quality, unfitted: Quality, linear: Quality) -> bool:
    """Whether fitting took all of a significant gain, or made the model significantly worse."""
    if compute_gain(linear, unfitted).significant:
        return not _is_better(fitted, linear)
    return all(compute_gain(baseline, fitted).worse for baseline in (linear, unfitted))


def has_significant_gain(trainer: Trainer, received: Received) -> bool:
    """Whether the model is significantly better than the linear receiver on validation data."""
    _, quality = trainer.evaluate_split(trainer.validation)
    return compute_gain(_measure_linear_quality(received), quality).significant


def _measure_linear_quality(received: Received) -> Quality:
    """Return the linear receiver's quality on validation data."""
    index = received.split.validation
    return measure_quality(
        received.constellation, received.target[index], soft=received.symbols[index], demaps=False
    )


def save_results(trainer: Trainer, record: Training, directory: Path) -> Training:
    checkpoint.save_checkpoint(trainer.model, trainer.settings, directory / checkpoint.WEIGHTS_FILE)
    write_text(directory / RECORD_FILE, record.model_dump_json(indent=1))
    return record


def _check_device(device: str) -> str:
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"train.device = {device!r} is not available. Install PyTorch with CUDA on a GPU host, "
            "or set train.device = 'cpu'."
        )
    return device


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch, and restore the caller's random state, thread count and denormal mode."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng(), use_one_blas_thread():
        torch.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        # Pruned weights decay through the subnormal numbers, which are a hundred times slower.
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)
