"""The tree that reduces one score per point to one score per value of each label bit."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

import torch
from torch import Tensor


class MarginalizationTree:
    """The bits share partial results, so M points take about 2 M operations, not M log2 M.

    Values are numbered: first the points, then the results of each stage in order.
    """

    def __init__(self, labels: Sequence[int], bit_count: int) -> None:
        self._pairs: list[tuple[int, int]] = []
        self._depths = [0] * len(labels)
        masks = [1 << shift for shift in reversed(range(bit_count))]
        roots = self._split_bits({label: point for point, label in enumerate(labels)}, masks)
        order = sorted(range(len(self._depths)), key=self._depths.__getitem__)
        numbers = {node: number for number, node in enumerate(order)}
        self.stages: list[list[list[int]]] = [[[], []] for _ in range(max(self._depths))]
        for pair, depth in zip(self._pairs, self._depths[len(labels) :], strict=True):
            for operands, node in zip(self.stages[depth - 1], pair, strict=True):
                operands.append(numbers[node])
        self.roots = [[numbers[node] for node in nodes] for nodes in zip(*roots, strict=True)]

    def compute_differences(
        self, scores: Tensor, combine: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Map [..., points] to [..., bits]: the combined score of bit value 0 minus that of 1."""

        def select_operands(values: Tensor, numbers: list[list[int]]) -> list[Tensor]:
            return [values.index_select(2, torch.tensor(n, device=values.device)) for n in numbers]

        for stage in self.stages:
            scores = torch.cat([scores, combine(*select_operands(scores, stage))], 2)
        zeros, ones = select_operands(scores, self.roots)
        return zeros - ones

    def _split_bits(self, nodes: dict[int, int], masks: list[int]) -> list[tuple[int, int]]:
        """`nodes` is keyed by the label bits in `masks`. Returns each bit's nodes for 0 and 1."""
        if len(masks) == 1:
            return [(nodes[0], nodes[masks[0]])]
        roots = []
        for half in (masks[: len(masks) // 2], masks[len(masks) // 2 :]):
            groups = defaultdict(list)
            for label, node in nodes.items():
                groups[label & reduce(or_, half)].append(node)
            merged = {label: self._merge_nodes(group) for label, group in groups.items()}
            roots += self._split_bits(merged, half)
        return roots

    def _merge_nodes(self, nodes: list[int]) -> int:
        if len(nodes) == 1:
            return nodes[0]
        middle = len(nodes) // 2
        pair = self._merge_nodes(nodes[:middle]), self._merge_nodes(nodes[middle:])
        self._pairs.append(pair)
        self._depths.append(1 + max(self._depths[node] for node in pair))
        return len(self._depths) - 1
