"""Allocation of a cost to weights, signed digits and activation bits.

Everything minimizes loss + multiplier x cost, with a quadratic model of the loss. One Lagrange
multiplier, found by bisection, therefore decides all pruning and all widths.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hwnleq.training.fitting.budget import Budget
from hwnleq.training.fitting.estimate import CostEstimate, DesignSize
from hwnleq.training.fitting.sensitivity import Sensitivity, WeightSensitivity
from hwnleq.training.layers.dense import DenseLayer
from hwnleq.training.layers.quantizer import round_to_signed_digits
from hwnleq.training.trainer import Penalties

MIN_BITS = 3
DIGITS_PER_WEIGHT = 2  # on average
LOG_MULTIPLIER_RANGE = (-25.0, 7.0)
BISECTION_STEPS = 13
# Per allocation. What remains may be front-end cost that only the next measurement shows as dead.
MIN_KEPT_FRACTION = 0.25


@dataclass(frozen=True)
class Allocation:
    multiplier: float  # loss per unit of cost
    digits: list[Tensor]  # per layer: the digit limit of each weight; 0 prunes it
    bits: dict[str, int]  # by quantizer label
    size: DesignSize
    cost: float  # as estimated
    loss: float  # its increase, as estimated


class Allocator:
    """Allocates for one measurement of a model. Quantizers in `fixed_labels` keep their width."""

    def __init__(
        self, sensitivity: Sensitivity, budget: Budget, fixed_labels: Collection[str]
    ) -> None:
        self.layers, self.estimate = sensitivity.layers, CostEstimate(sensitivity, budget)
        self.labels = [each.quantizer.label for each in sensitivity.activations]
        self.fixed_labels = fixed_labels
        self.rounding_losses = torch.tensor(
            [each.estimate_rounding_loss() for each in sensitivity.activations]
        )
        with torch.no_grad():
            # Per layer, [digit limit, inputs, outputs, parts].
            self.candidates = [_list_rounded_weights(each, budget) for each in self.layers]
            self.losses = [
                each.curvature * (rounded - each.weights).square() / 2
                for each, rounded in zip(self.layers, self.candidates, strict=True)
            ]
        self.marginal_costs = self.estimate.compute_marginal_costs(self.estimate.current)
        self.unconstrained = self._minimize_lagrangian(0)

    def allocate_cost(self, max_cost: float) -> Allocation:
        """The allocation with the least loss within `max_cost`, or else the smallest allowed."""
        if self.unconstrained.cost <= max_cost:
            return self.unconstrained
        for _ in range(2):  # the marginal costs depend on the solution
            larger, smaller = self._bisect_multiplier(max_cost)
            # Removing a whole input or unit can overshoot, where fewer digits and bits would do.
            _, narrower = self._bisect_multiplier(max_cost, larger)
            narrower = replace(narrower, multiplier=smaller.multiplier)
            allocation = min(smaller, narrower, key=lambda each: (each.cost > max_cost, each.loss))
            if not allocation.size.digits.any():
                break
            self.marginal_costs = self.estimate.compute_marginal_costs(allocation.size)
        return allocation

    def _bisect_multiplier(
        self, max_cost: float, structure: Allocation | None = None
    ) -> tuple[Allocation, Allocation]:
        """Return the allocations just above and just within `max_cost`."""
        min_weights = MIN_KEPT_FRACTION * self.estimate.current.weights.sum()
        low, high = LOG_MULTIPLIER_RANGE
        for _ in range(BISECTION_STEPS):
            trial = self._minimize_lagrangian(2 ** (middle := (low + high) / 2), structure)
            is_small = trial.cost <= max_cost or trial.size.weights.sum() < min_weights
            low, high = (low, middle) if is_small else (middle, high)
        return (
            self._minimize_lagrangian(2**low, structure),
            self._minimize_lagrangian(2**high, structure),
        )

    def _minimize_lagrangian(
        self, multiplier: float, structure: Allocation | None = None
    ) -> Allocation:
        """With `structure`, keep its inputs and units, and choose only weights, digits and bits."""
        costs, digits, loss = self.marginal_costs, [], 0.0
        for index, losses in enumerate(self.losses):
            weight_cost, digit_cost, row_cost, column_cost = (
                multiplier * float(each[index])
                for each in (costs.weights, costs.digits, costs.rows, costs.columns)
            )
            counts = torch.arange(len(losses), device=losses.device).view(-1, 1, 1, 1)
            totals, limits = (losses + (digit_cost * counts + weight_cost * (counts > 0))).min(0)
            if structure:
                keep = structure.digits[index] > 0
            else:
                benefit = losses[0] - totals
                keep = benefit.sum((1, 2), keepdim=True) > row_cost
                keep = keep & ((benefit * keep).sum((0, 2), keepdim=True) > column_cost)
            digits.append(limits * keep)
            loss += float(losses.gather(0, digits[-1][None]).sum())
        bits, widths = self.estimate.current.bits.clone(), {}
        for label in dict.fromkeys(each for each in self.labels if each not in self.fixed_labels):
            members = torch.tensor([each == label for each in self.labels])
            max_bits = int(bits[members].max())
            removed = torch.arange(max(max_bits - MIN_BITS, 0) + 1)
            losses = self.rounding_losses[members].sum() * 4.0**removed
            best = int((losses - multiplier * costs.bits[members].sum() * removed).argmin())
            bits[members] = widths[label] = max_bits - best
            loss += float(losses[best])
        size = DesignSize.from_digits(digits, bits)
        cost = float(self.estimate.compute_cost(size))
        return Allocation(multiplier, digits, widths, size, cost, loss)

    @torch.no_grad()
    def apply_allocation(self, allocation: Allocation) -> None:
        """Prune the weights. In a quantized layer, also round them and limit their digits."""
        for each, candidates, digits in zip(
            self.layers, self.candidates, allocation.digits, strict=True
        ):
            layer = each.layer
            is_constant = not self.estimate.budget.is_loadable
            if is_constant and isinstance(layer, DenseLayer) and layer.weight_quantizer.is_enabled:
                layer.digit_limits = digits
                weights = candidates.gather(0, digits[None])[0]
            else:
                weights = each.weights * (digits > 0)
            if each.input_mean is not None and layer.bias is not None:
                layer.bias.add_((each.input_mean * (each.weights - weights)).sum((0, 2)))
            each.weights.copy_(weights)
            is_kept = digits.reshape(*layer.mask.shape[:-1], -1).any(-1, keepdim=True)
            layer.mask, layer.masked = is_kept.to(layer.mask), True

    def compute_penalties(self, allocation: Allocation) -> Penalties:
        """The term multiplier x cost of the training loss, as L1 coefficients per weight.

        The counts are replaced by smooth, concave functions of the weights. Their linearization
        at the current weights is an upper bound, so reducing it reduces the term.
        """
        costs, penalties = self.marginal_costs, []

        def get_significance(saliency: Tensor, cost: Tensor) -> Tensor:
            """1 where the loss of pruning equals the cost of keeping."""
            return (saliency / (allocation.multiplier * cost).clamp(min=1e-20) + 1e-6).sqrt()

        for index, each in enumerate(self.layers):
            saliency = each.saliency
            digit_cost = costs.digits[index] + costs.weights[index] / DIGITS_PER_WEIGHT
            # Each further digit quarters the rounding error.
            cost = digit_cost * get_significance(saliency, digit_cost).log1p().sum() / math.log(4)
            for axes, group_cost in (((1, 2), costs.rows[index]), ((0, 2), costs.columns[index])):
                significance = get_significance(saliency.sum(axes), group_cost)
                cost = cost + group_cost * (significance / (1 + significance)).sum()
            (gradient,) = torch.autograd.grad(allocation.multiplier * cost, each.layer.weight)
            penalties.append((each.layer.weight, gradient.abs()))
        return penalties


def _list_rounded_weights(sensitivity: WeightSensitivity, budget: Budget) -> Tensor:
    """The weights under each digit limit from 0. Brevitas or loadable ones have no limit."""
    layer, weights = sensitivity.layer, sensitivity.weights
    if budget.is_loadable or not isinstance(layer, DenseLayer):
        return torch.stack([weights * 0] * DIGITS_PER_WEIGHT + [weights])
    weights, quantizer = weights * layer.mask, layer.weight_quantizer
    step = 2.0 ** -(
        quantizer.frac_bits if quantizer.is_enabled else quantizer.find_frac_bits(weights)
    )
    max_digits = layer.signed_digits or (quantizer.bits + 1) // 2
    limits = torch.arange(max_digits + 1, device=weights.device).view(-1, 1, 1, 1)
    return round_to_signed_digits(weights / step, limits, quantizer.symmetric_range) * step
