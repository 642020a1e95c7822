"""The training loop, with early stopping on validation data."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
import torch

from hwnleq import progress
from hwnleq.errors import InputError
from hwnleq.signals.metrics import Quality, measure_quality
from hwnleq.signals.signature import OutputRole
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.llr_calibration import calibrate_llrs
from hwnleq.training.results import Epoch
from hwnleq.training.schema import EqualizerSettings

WARM_UP_FRACTION = 0.05
QAT_RATE_FACTOR = 0.05
FILTER_RATE_FACTOR = 0.1  # the linear filter starts at its optimum, and carries the whole symbol
Evaluation = tuple[float, Quality]  # the mean loss and the quality
Penalties = Sequence[tuple[torch.Tensor, float | torch.Tensor]]  # parameters and L1 coefficients


@dataclass
class Trainer:
    model: Equalizer
    settings: EqualizerSettings
    train: SymbolDataset
    validation: SymbolDataset
    patience_epochs: int
    history: list[Epoch] = field(default_factory=list)
    augmented: list[SymbolDataset] = field(default_factory=list)  # transformed copies of `train`

    @torch.no_grad()
    def evaluate_split(self, symbols: SymbolDataset, *, is_reported: bool = False) -> Evaluation:
        """Return the mean loss and the quality, with a demapper's GMI only if `is_reported`."""
        model = self.model.eval()
        loss, soft, decisions, llrs = 0.0, [], [], []
        for indices, estimate in symbols.map_blocks(model, model.equalize_symbols):
            block_loss = model.compute_objective(
                estimate, symbols.target[indices], symbols.labels[indices]
            )
            loss += float(block_loss) * len(estimate) / len(symbols)
            if not math.isfinite(loss):
                raise InputError("Training diverged. Lower model.learning_rate.")
            if model.llr_layer:
                llrs.append(model.llr_layer(estimate).cpu().numpy())
            if model.estimate_role is OutputRole.SOFT:
                soft.append(estimate.cpu().numpy())
            else:
                decisions.append(model.decide_symbols(estimate).cpu().numpy())
        return loss, measure_quality(
            model.signal.constellation,
            symbols.target.cpu().numpy(),
            soft=np.concatenate(soft) if soft else None,
            decisions=np.concatenate(decisions) if decisions else None,
            llr=np.concatenate(llrs) if llrs else None,
            noise_variance=model.signal.noise_variance,
            rails=model.signal.rail_count,
            demaps=is_reported,
        )

    def create_optimizer(self, rate_factor: float = 1.0) -> torch.optim.Optimizer:
        rate = self.settings.learning_rate * rate_factor
        linear_filter = self.model.linear_filter
        taps = list(linear_filter.parameters()) if linear_filter else []
        network = [each for each in self.model.parameters() if not any(each is tap for tap in taps)]
        return torch.optim.AdamW(
            [
                {"params": network, "peak_lr": rate},
                {"params": taps, "peak_lr": rate * FILTER_RATE_FACTOR, "weight_decay": 0.0},
            ],
            betas=(0.9, 0.99),
            weight_decay=self.settings.weight_decay,
            fused=True,
        )

    def train_epoch(
        self,
        stage: str,
        optimizer: torch.optim.Optimizer,
        span: tuple[float, float],
        penalties: Penalties,
    ) -> Evaluation:
        """Train one epoch over `span` of the schedule, and return the validation result."""
        self.model.train()
        batches = self.train.shuffle_batches(self.model, self.settings.batch_symbols)
        total, datasets = 0.0, cycle([self.train, *self.augmented])
        for indices, phase in zip(batches, np.linspace(*span, len(batches) + 1)[1:], strict=True):
            factor = min(phase / WARM_UP_FRACTION, (1 + math.cos(math.pi * phase)) / 2)
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * float(factor)
            optimizer.zero_grad()
            with _use_bfloat16_matmul(self.model.is_large):
                loss = next(datasets).compute_batch_loss(self.model, indices)
                loss.backward()
            for values, strength in penalties:
                assert values.grad is not None
                values.grad.add_(values.detach().sign() * strength)
            optimizer.step()
            total += loss.item()
        validation_loss, quality = self.evaluate_split(self.validation)
        self.history.append(
            Epoch(
                stage=stage,
                train_loss=total / len(batches),
                validation_loss=validation_loss,
                validation_ber=quality.ber,
            )
        )
        return validation_loss, quality

    def train_epochs(
        self,
        stage: str,
        epochs: int,
        rate_factor: float = 1.0,
        penalties: Penalties = (),
        start: Evaluation | None = None,
    ) -> Evaluation:
        """Train with a cosine schedule and L1 `penalties`, then restore the best state.

        Returns that state's validation result. `start` is the current one, if known.
        """
        optimizer = self.create_optimizer(rate_factor)
        best, best_epoch = start or self.evaluate_split(self.validation), 0
        best_state = copy.deepcopy(self.model.state_dict())
        for epoch in progress.track_items(range(epochs), f"{stage} training"):
            span = (epoch / epochs, (epoch + 1) / epochs)
            score = self.train_epoch(stage, optimizer, span, penalties)
            if score[0] < best[0]:
                best, best_epoch = score, epoch
                best_state = copy.deepcopy(self.model.state_dict())
            # While the learning rate is high, a plateau is noise rather than overfitting.
            elif epoch - max(best_epoch, epochs // 2) >= self.patience_epochs:
                break
        self.model.load_state_dict(best_state, strict=False)  # see load_checkpoint
        if self.model.llr_layer:
            calibrate_llrs(self.model, self.train, self.validation)
            return self.evaluate_split(self.validation)
        return best


@contextmanager
def _use_bfloat16_matmul(enabled: bool) -> Iterator[None]:
    """Round the operands of matrix products to bfloat16, on CPUs where that is twice as fast.

    It affects only gradients: evaluation uses float32.
    """
    backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous = backend.fp32_precision
    backend.fp32_precision = "bf16" if enabled else previous
    try:
        yield
    finally:
        backend.fp32_precision = previous
