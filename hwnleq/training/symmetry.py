"""Data augmentation with those symmetries of the link that the validation data confirms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hwnleq.signals.signature import SignalFormat
from hwnleq.training.dataset import SymbolDataset
from hwnleq.training.trainer import Trainer

MAX_SYMBOLS = 2**19  # each symmetry doubles the memory, and longer captures do not overfit
MAX_LOST_GAIN = 0.25  # the fraction of the loss reduction that a symmetry may cost


def augment_training_set(trainer: Trainer) -> list[str]:
    """Fill `trainer.augmented`, and return the names of the symmetries used.

    A transformation is a symmetry if the model, which has seen no transformed data, keeps its
    gain over the linear receiver on the transformed validation data.
    """
    model, validation = trainer.model, trainer.validation
    if len(trainer.train) > MAX_SYMBOLS or model.linear_filter:  # ADC codes have no symmetry
        return []
    loss, _ = trainer.evaluate_split(validation)
    linear_loss = model.compute_objective(
        validation.received[validation.index], validation.target, validation.labels
    )
    max_loss = loss + MAX_LOST_GAIN * (float(linear_loss) - loss)
    datasets, names = [trainer.train], []
    for name, matrix in _list_transformations(model.signal):
        transformed = _transform_dataset(validation, matrix, model.signal)
        if not _is_on_points(transformed.target, model.signal):
            continue
        if trainer.evaluate_split(transformed)[0] < max_loss:
            datasets += [_transform_dataset(each, matrix, model.signal) for each in datasets]
            names.append(name)
    trainer.augmented = datasets[1:]
    return names


def _list_transformations(signal: SignalFormat) -> Iterator[tuple[str, Tensor]]:
    """Yield named signed permutation matrices of the rails."""
    channels, rails = torch.eye(signal.channel_count), torch.eye(signal.rail_count)
    yield "negation", torch.kron(channels, -rails)
    if signal.rail_count == 2:
        yield "rotation by 90 degrees", torch.kron(channels, torch.tensor([[0.0, 1], [-1, 0]]))
    if signal.channel_count == 2:
        yield "channel swap", torch.kron(channels.flip(0), rails)


def _is_on_points(target: Tensor, signal: SignalFormat) -> bool:
    """Whether a transformed `target` still consists of constellation points."""
    rails, constellation = target.cpu().numpy(), signal.constellation
    return not constellation or np.allclose(constellation.slice_to_grid(rails), rails, atol=1e-3)


def _transform_dataset(
    dataset: SymbolDataset, matrix: Tensor, signal: SignalFormat
) -> SymbolDataset:
    received, target = (each @ matrix.to(each) for each in (dataset.received, dataset.target))
    labels = dataset.labels.clone()
    if signal.constellation:
        labels.copy_(torch.as_tensor(signal.constellation.decide_indices(target.cpu().numpy())))
    return replace(dataset, received=received, target=target, labels=labels)
