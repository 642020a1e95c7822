"""The training loop of `model.fit_to_part`, which replaces the plain QAT stage.

Float epochs prune gradually, with the estimated cost in the loss. QAT then runs with the allocated
bit widths and signed digits, and is repeated until the back end's cost model accepts its result.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from hwnleq import progress
from hwnleq.signals.metrics import Quality
from hwnleq.training import checkpoint
from hwnleq.training.calibration import calibrate_quantizers
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.export import export_model
from hwnleq.training.fitting.allocation import Allocation, Allocator
from hwnleq.training.fitting.budget import Budget
from hwnleq.training.fitting.sensitivity import get_weight_layers, measure_sensitivity
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.sequential import LayerStack
from hwnleq.training.results import PruningRound, Training
from hwnleq.training.symmetry import augment_training_set
from hwnleq.training.trainer import QAT_RATE_FACTOR, Evaluation, Penalties, Trainer
from hwnleq.training.triplet_correction import TripletCorrection

PORT_LABELS = ("input", "output", "llr")  # their formats are the user's interface
PRUNING_RATE_FACTOR = 0.5
PRUNING_FRACTION = 0.75  # of `fit_epochs`; the rest fine-tune without the cost term
# The cost model runs when the estimated cost first falls below each. It is slow on large designs.
CALIBRATION_COSTS = (4.0, 1.3)
CALIBRATION_SYMBOLS = 4096
TARGET_COST = 0.98
MIN_FINAL_COST = 0.93  # a design below it leaves enough of the budget unused to try a larger one
MAX_ATTEMPTS = 6
MAX_FITTED_ATTEMPTS = 2


@dataclass(frozen=True)
class Attempt:
    """One run of QAT."""

    trainer: Trainer
    score: Evaluation  # on validation data
    estimate: float
    cost: float  # from the cost model


def fit_model(
    trainer: Trainer, budget: Budget, record: Training, module: torch.nn.Module | None
) -> tuple[Trainer, Quality]:
    """Prune the float model of `trainer`, and add that to `record`.

    Returns the trainer of a quantized copy within `budget`, and its validation quality.
    """
    initial_counts, outdated_note = (
        _count_weights(trainer.model),
        trainer.model.describe_pruned_model(),
    )
    with TemporaryDirectory(prefix="hwnleq-") as directory:
        fitted = _Fitter(trainer, budget, Path(directory), module).fit_model()
    model, (loss, quality), previous = fitted.trainer.model, fitted.score, record.rounds[-1]
    counts = _count_weights(model)
    total, initial_total = sum(counts.values()), sum(initial_counts.values())
    record.rounds.append(
        PruningRound(
            weights_left=previous.weights_left * total / max(initial_total, 1),
            weights_left_by_layer={
                name: fraction * counts.get(name, 0) / max(initial_counts.get(name, 0), 1)
                for name, fraction in previous.weights_left_by_layer.items()
            },
            validation_ber=quality.ber,
            validation_loss=loss,
        )
    )
    record.notes = [
        model.describe_pruned_model() or note if note == outdated_note else note
        for note in record.notes
    ]
    record.notes.append(
        f"To fit {budget.description}, training kept {total:,} of {initial_total:,} weights."
    )
    return fitted.trainer, quality


def choose_next_cost(attempts: list[Attempt]) -> float:
    """The estimated cost at which the cost model should give TARGET_COST."""
    # The latest attempt on each side of the limit is the nearest to it.
    sides = {each.cost > 1: each for each in attempts}
    if len(sides) == 2:
        low, high = sides[False], sides[True]
        weight = (TARGET_COST - low.cost) / (high.cost - low.cost)
        return low.estimate + weight * (high.estimate - low.estimate)
    # Part of the cost is constant, so each further miss gets a larger correction.
    return attempts[-1].estimate * (TARGET_COST / attempts[-1].cost) ** len(attempts)


def _count_weights(model: Equalizer) -> dict[str, int]:
    return {name: int(layer.mask.sum()) for name, layer in get_weight_layers(model).items()}


def _list_quantized_layers(model: Equalizer) -> list[DenseLayer]:
    """A Brevitas module quantizes its own layers."""
    return [each for each in get_weight_layers(model).values() if isinstance(each, DenseLayer)]


@dataclass
class _Fitter:
    trainer: Trainer  # of the float model
    budget: Budget
    scratch_directory: Path
    module: torch.nn.Module | None
    cost_scale: float = 1.0  # the cost model's result divided by the estimate

    def fit_model(self) -> Attempt:
        """Return the attempt with the least validation loss among those within the budget."""
        if self.trainer.model.uses_augmentation:
            augment_training_set(self.trainer)
        self._prune_gradually()
        allocator = self._create_allocator(self.trainer)
        max_cost, attempts = TARGET_COST / self.cost_scale, list[Attempt]()
        for _ in range(MAX_ATTEMPTS):
            quantized, allocation = self._quantize_model(allocator, max_cost, self.trainer.train)
            epochs = quantized.settings.quantized_epochs
            score = quantized.train_epochs("quantized", epochs, QAT_RATE_FACTOR)
            cost = self._compute_cost(quantized)
            # An allocation can fall short of `max_cost`; the next one must differ from it.
            estimate = max_cost if cost <= 1 else min(max_cost, allocation.cost)
            attempts.append(Attempt(quantized, score, estimate, cost))
            fitted = [each for each in attempts if each.cost <= 1]
            is_whole = not allocation.multiplier and max_cost >= allocator.unconstrained.cost
            is_full = cost <= 1 and (cost >= MIN_FINAL_COST or is_whole)
            is_smallest = allocation.cost > max_cost and len(attempts) > 1 and not fitted
            if is_full or is_smallest or len(fitted) == MAX_FITTED_ATTEMPTS:
                break
            max_cost = choose_next_cost(attempts)
        if not fitted:
            raise self.budget.create_error(f"the smallest design found takes {cost:.0%} of that")
        best = min(fitted, key=lambda each: each.score[0])
        best.trainer.history[:0] = self.trainer.history
        return best

    def _prune_gradually(self) -> None:
        """Prune the float model until it would fit after quantization."""
        trainer, epochs = self.trainer, self.trainer.settings.fit_epochs
        for module in trainer.model.modules():
            if isinstance(module, LayerStack):
                module.equalize_ranges()
        pruning_epochs = math.ceil(epochs * PRUNING_FRACTION)
        optimizer = trainer.create_optimizer(PRUNING_RATE_FACTOR)
        thresholds, cost = list(CALIBRATION_COSTS), math.inf
        for epoch in progress.track_items(range(epochs), "fitting"):
            penalties: Penalties = ()
            if (remaining := pruning_epochs - epoch) > 0:
                allocator = self._create_allocator(trainer)
                cost = min(cost, allocator.unconstrained.cost)
                if thresholds and (cost * self.cost_scale <= thresholds[0] or remaining == 1):
                    self._calibrate_estimate(allocator, cost)
                    thresholds = [each for each in thresholds if each < cost * self.cost_scale]
                final_cost = TARGET_COST / self.cost_scale
                if not epoch and cost <= final_cost:
                    return
                # Large steps come first, while the network has redundant weights.
                cost = final_cost * max(cost / final_cost, 1) ** ((1 - 1 / remaining) ** 2)
                allocation = self._apply_allocation(allocator, cost)
                cost, penalties = allocation.cost, allocator.compute_penalties(allocation)
                for state in optimizer.state.values():
                    state["exp_avg"].zero_()  # momentum would move pruned weights off zero
            span = (epoch / epochs, (epoch + 1) / epochs)
            trainer.train_epoch("fitting", optimizer, span, penalties)

    def _calibrate_estimate(self, allocator: Allocator, max_cost: float) -> None:
        symbols = self.trainer.train.take_first(CALIBRATION_SYMBOLS)
        quantized, allocation = self._quantize_model(allocator, max_cost, symbols)
        self.cost_scale = self._compute_cost(quantized) / allocation.cost

    def _create_allocator(self, trainer: Trainer, *, fixes_widths: bool = False) -> Allocator:
        fixed_labels = {*PORT_LABELS, *trainer.settings.bits}
        if fixes_widths:
            fixed_labels = {each.label for each in trainer.model.named_quantizers.values()}
        sensitivity = measure_sensitivity(trainer.model, trainer.train)
        return Allocator(sensitivity, self.budget, fixed_labels)

    def _apply_allocation(self, allocator: Allocator, max_cost: float) -> Allocation:
        allocation = allocator.allocate_cost(max_cost)
        if allocation.multiplier and allocator.layers and not allocation.size.weights.any():
            raise self.budget.create_error("pruning it to that size leaves no weight")
        allocator.apply_allocation(allocation)
        return allocation

    def _quantize_model(
        self, allocator: Allocator, max_cost: float, calibration: SymbolDataset
    ) -> tuple[Trainer, Allocation]:
        """Return a quantized copy of the float model, with an estimated cost within `max_cost`.

        The float model's `allocator` gives the activation widths. The signed digits depend on the
        weight formats, so they are allocated after calibration.
        """
        trainer, widths = self.trainer, allocator.allocate_cost(max_cost).bits
        settings = trainer.settings.model_copy(update={"bits": trainer.settings.bits | widths})
        model, _ = checkpoint.load_checkpoint(self._save_model(trainer), self.module, settings)
        model.notes = trainer.model.notes
        model.to(calibration.index.device)
        calibrate_quantizers(model, calibration)
        quantized = replace(trainer, model=model, settings=settings, history=[])
        allocator = self._create_allocator(quantized, fixes_widths=True)
        return quantized, self._apply_allocation(allocator, max_cost)

    def _save_model(self, trainer: Trainer) -> Path:
        path = self.scratch_directory / checkpoint.WEIGHTS_FILE
        checkpoint.save_checkpoint(trainer.model, trainer.settings, path)
        return path

    def _compute_cost(self, trainer: Trainer) -> float:
        """Finalize the quantized model of `trainer`, and run the cost model on its export."""
        for layer in _list_quantized_layers(trainer.model):
            if layer.digit_limits is not None:  # a checkpoint does not store them
                layer.weight.data = layer.round_digits(layer.get_masked_weights().detach())
                layer.digit_limits = None
        if isinstance(trainer.model, TripletCorrection):
            trainer.model.remove_unused_triplets()
        model, path = trainer.model, self._save_model(trainer).with_name("model.onnx")
        inputs = np.zeros((model.input_memory + 1, model.signal.input_size))
        export_model(
            path.parent, path, inputs, module=self.module, loadable=self.budget.is_loadable
        )
        return self.budget.compute_cost(path)
