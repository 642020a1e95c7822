"""A differentiable estimate of the DSP slices, LUTs and carry blocks of one parallel lane.

Its gradients are the marginal costs of a weight, a signed digit, an input, a unit and a bit. Only
their ratios matter: the back end's cost model calibrates the total.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hwnleq.training.fitting.budget import Budget
from hwnleq.training.fitting.sensitivity import (
    ActivationSensitivity,
    Sensitivity,
    WeightSensitivity,
)

DEFAULT_BITS = 8  # assumed for the inputs of a Brevitas layer
DSP_PER_PRODUCT = 0.5  # two products are packed into one slice
# The back end balances DSP slices against the fabric. A spare slice replaces about two adders of a
# constant product; a missing one costs two array multipliers.
ADDERS_PER_DSP = (2, 24)
NORM_ORDER = 8  # a smooth maximum over the resources


@dataclass(frozen=True)
class DesignSize:
    """The variables of the estimate, or its gradient with respect to them."""

    weights: Tensor  # per layer: its nonzero weights
    digits: Tensor  # per layer: the nonzero signed digits of its weights
    rows: Tensor  # per layer: the inputs that a weight reads
    columns: Tensor  # per layer: the outputs that have a weight
    bits: Tensor  # per activation

    @classmethod
    def from_digits(cls, digits: list[Tensor], bits: Tensor) -> Self:
        """`digits` has each layer's digit counts, [inputs, outputs, parts]."""
        counts = [
            [int(x.sum()) for x in (each > 0, each, each.any((1, 2)), each.any((0, 2)))]
            for each in digits
        ]
        weights, total, rows, columns = torch.tensor(counts).float().reshape(-1, 4).T
        return cls(weights, total, rows, columns, bits)


class CostEstimate:
    """The cost of a smaller version of the network that `sensitivity` was measured on."""

    def __init__(self, sensitivity: Sensitivity, budget: Budget) -> None:
        layers, activations = sensitivity.layers, sensitivity.activations
        self.budget = budget
        self.current = DesignSize.from_digits(
            [each.saliency > 0 for each in layers],
            torch.tensor([float(each.quantizer.bits) for each in activations]),
        )

        def build_incidence(
            is_related: Callable[[ActivationSensitivity, WeightSensitivity], bool],
        ) -> Tensor:
            return torch.tensor(
                [[float(is_related(each, layer)) for layer in layers] for each in activations]
            )

        sources = build_incidence(lambda each, layer: layer.source is each.quantizer)
        self.sources = sources / sources.sum(0).clamp(min=1)
        # A filter reads each element at several delays, so pruning a tap frees none of them.
        self.consumers = sources * build_incidence(
            lambda each, layer: layer.input_count < 2 * len(each.curvature)
        )
        self.producers = build_incidence(lambda each, layer: layer is each.producer)
        self.uses = torch.tensor([float(each.use_count) for each in layers])
        # Per activation: its rounded elements, and the products and adders that compute them.
        self.operations = torch.tensor(
            [
                [
                    each.live_fraction * count * (each.quantizer.label != "input")
                    for count in (len(each.curvature), each.counts.products, each.counts.adders)
                ]
                for each in activations
            ]
        ).T

    def compute_cost(self, size: DesignSize) -> Tensor:
        """The estimated usage of the scarcest resource, as a fraction of its limit."""
        budget = self.budget

        def estimate_adders(count: Tensor, bits: Tensor | int) -> Tensor:
            """LUTs and carry blocks. A chain is longer than its operands' overlap."""
            blocks = (bits + 3) / budget.carry_bits + 0.5
            return torch.stack([(count * (bits + 1)).sum(), (count * blocks).sum()])

        def get_remaining_fraction(incidence: Tensor, count: Tensor, current: Tensor) -> Tensor:
            return 1 - incidence @ (current - count) / (incidence @ current).clamp(min=1)

        # An element that no weight reads or writes is dead, and so are the operations behind it.
        elements, products, adders = (
            self.operations
            * get_remaining_fraction(self.consumers, size.rows, self.current.rows)
            * get_remaining_fraction(self.producers, size.columns, self.current.columns)
        )
        input_bits = DEFAULT_BITS + (size.bits - DEFAULT_BITS) @ self.sources
        fabric = (
            estimate_adders(size.digits * self.uses, input_bits)
            + estimate_adders(2 * elements + adders, size.bits + 2)  # 2: rounding and saturation
            + estimate_adders(products, 2 * DEFAULT_BITS)
        )
        limits, dsp = torch.tensor([budget.lut, budget.carry]), products.sum() * DSP_PER_PRODUCT
        ratios = [((size.weights @ self.uses + products.sum()) / budget.multiplications)[None]]
        for adder_count in ADDERS_PER_DSP:
            per_dsp = estimate_adders(torch.tensor(adder_count), DEFAULT_BITS)
            ratios.append((fabric + per_dsp * dsp) / (limits + per_dsp * budget.dsp))
        return torch.linalg.vector_norm(torch.cat(ratios).double(), NORM_ORDER)

    def compute_marginal_costs(self, size: DesignSize) -> DesignSize:
        variables = [values.clone().requires_grad_() for values in vars(size).values()]
        with torch.enable_grad():
            cost = self.compute_cost(DesignSize(*variables))
        return DesignSize(*torch.autograd.grad(cost, variables))
