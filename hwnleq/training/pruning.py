"""Channel pruning and iterative magnitude pruning."""

import copy
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from hwnleq import progress
from hwnleq.signals.metrics import compute_gain
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.layers.dense import DenseLayer, KernelBranch
from hwnleq.training.layers.sequential import LayerStack
from hwnleq.training.results import PruningRound
from hwnleq.training.schema import (
    ChannelPruningSettings,
    EqualizerSettings,
    TripletNetworkSettings,
    WeightPruningSettings,
)
from hwnleq.training.trainer import Evaluation, Trainer
from hwnleq.training.triplet_correction import TripletCorrection

TUNING_RATE_FACTOR = 0.2


def get_l1_penalties(model: Equalizer, settings: EqualizerSettings) -> list[tuple[Tensor, float]]:
    """Return the L1-regularized parameters, each with its coefficient."""
    terms: list[tuple[Tensor, float]] = []
    for layer in model.dense_layers.values():
        if isinstance(settings, WeightPruningSettings) and settings.l1_weights:
            terms.append((layer.weight, settings.l1_weights))
        if isinstance(settings, ChannelPruningSettings) and settings.l1_scales:
            terms += [(norm.weight, settings.l1_scales) for norm in layer.get_norms()]
    return terms


def prune_model(trainer: Trainer, score: Evaluation) -> list[PruningRound]:
    """Prune, fine-tune and fold all batch norms.

    `score` is the validation result of the unpruned network.
    """
    model, settings = trainer.model, trainer.settings
    sizes = {name: int(layer.mask.sum()) for name, layer in model.dense_layers.items()}

    def summarize_round(score: Evaluation) -> PruningRound:
        remaining = {name: int(layer.mask.sum()) for name, layer in model.dense_layers.items()}
        loss, quality = score
        return PruningRound(
            weights_left=sum(remaining.values()) / sum(sizes.values()) if sizes else 1.0,
            weights_left_by_layer={name: remaining.get(name, 0) / sizes[name] for name in sizes},
            validation_ber=quality.ber,
            validation_loss=loss,
        )

    rounds = [summarize_round(score)]
    if isinstance(model, TripletCorrection) and not _keeps_hidden_layers(trainer, model, score):
        model.remove_network()
        rounds.append(summarize_round(score := trainer.evaluate_split(trainer.validation)))
    elif isinstance(settings, ChannelPruningSettings) and settings.prune_channels:
        for chain in (module for module in model.modules() if isinstance(module, LayerStack)):
            for producer, consumer in pairwise(chain.dense_layers):
                remove_channels(producer, consumer, settings.prune_channels)
        rounds.append(summarize_round(score := trainer.evaluate_split(trainer.validation)))
    if isinstance(settings, WeightPruningSettings) and settings.prune_rounds:
        for layer in model.dense_layers.values():
            if layer.branches:
                layer.fold_norm()  # merging a branch later would overwrite the zeros
        initial_masks = [layer.mask.clone() for layer in model.dense_layers.values()]
        optimizer, total = trainer.create_optimizer(), settings.prune_rounds * settings.round_epochs
        for round_index in progress.track_items(range(settings.prune_rounds), "pruning"):
            # The pruning masks are inactive in these epochs, so pruned weights can regrow.
            for epoch in range(settings.round_epochs):
                done = round_index * settings.round_epochs + epoch
                span = (0.05 + 0.8 * done / total, 0.05 + 0.8 * (done + 1) / total)
                trainer.train_epoch("pruning", optimizer, span, get_l1_penalties(model, settings))
            for layer in model.dense_layers.values():
                if layer.basis is None:  # merging the basis would overwrite the zeros
                    mask_small_weights(layer, settings.prune_ratio)
            rounds.append(summarize_round(score := trainer.evaluate_split(trainer.validation)))
            if round_index < settings.prune_rounds - 1:
                for layer, mask in zip(model.dense_layers.values(), initial_masks, strict=True):
                    layer.mask, layer.masked = mask, not mask.all()
    if len(rounds) > 1:
        assert isinstance(settings, WeightPruningSettings)
        score = trainer.train_epochs(
            "fine-tuning", settings.tune_epochs, TUNING_RATE_FACTOR, start=score
        )
        rounds[-1] = summarize_round(score)
    for layer in model.dense_layers.values():
        layer.fold_norm()
    return rounds


def _keeps_hidden_layers(trainer: Trainer, model: TripletCorrection, score: Evaluation) -> bool:
    """By default, only if the validation result `score` is significantly better than without."""
    assert isinstance(trainer.settings, TripletNetworkSettings)
    if not trainer.settings.prune_hidden_layers:
        return True
    linear_model = copy.deepcopy(model)
    linear_model.remove_network()
    _, linear_quality = replace(trainer, model=linear_model).evaluate_split(trainer.validation)
    return compute_gain(linear_quality, score[1]).significant


@torch.no_grad()
def mask_small_weights(layer: DenseLayer, ratio: float) -> None:
    """Zero and mask the weights below `ratio` times the layer's standard deviation."""
    weights = layer.weight.view(*layer.mask.shape[:-1], -1)  # the last axis holds the parts
    deviation = weights[layer.mask[..., 0] > 0].var(0, correction=0).sum().sqrt()
    layer.mask = layer.mask * (weights.norm(dim=-1, keepdim=True) >= ratio * deviation)
    layer.masked = True
    weights *= layer.mask


@torch.no_grad()
def remove_channels(producer: DenseLayer, consumer: DenseLayer, fraction: float) -> None:
    """Remove the least important `fraction` of the units between two layers.

    Units are ranked by batch-norm scale, or else by their input and output weight norms.
    """
    units = producer.weight.shape[1]
    # A convolution's consumer reads each unit at several positions, with units varying fastest.
    outgoing = consumer.weight.unflatten(0, (-1, units))
    if producer.get_norms():
        rank = torch.stack([norm.weight.abs() for norm in producer.get_norms()]).sum(0)
    else:
        rank = producer.weight.norm(dim=(0, 2)) * outgoing.square().sum((0, 2, 3)).sqrt()
    keep = rank.argsort(descending=True, stable=True)[: units - int(fraction * units)].sort().values
    producer.weight.data, producer.mask = producer.weight[:, keep], producer.mask[:, keep]
    if producer.bias is not None:
        producer.bias.data = producer.bias.view(units, -1)[keep].flatten()
    for branch in producer.branches:
        assert isinstance(branch, KernelBranch)
        branch.weight.data = branch.weight[:, keep]
    for norm in producer.get_norms():
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            assert values is not None
            values.data = values[keep]
    consumer.weight.data = outgoing[:, keep].flatten(0, 1)
    consumer.mask = consumer.mask.unflatten(0, (-1, units))[:, keep].flatten(0, 1)
    for layer in (producer, consumer):
        layer.recreate_parameters()
