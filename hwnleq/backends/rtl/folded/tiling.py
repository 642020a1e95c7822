"""Allocates the multiplier budget to the layers, and tiles each matrix for its allocation.

A tile is `width` adjacent columns and the rows in which any of them is non-zero. A unit processes
its tiles sequentially, `ports` rows per cycle. A dense matrix gets wide tiles, whose columns share
operands; a pruned matrix gets single columns without zeros.
"""

from bisect import bisect_left, insort
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hwnleq.backends.rtl.memory import BRAM_18K_SHAPES, get_column_range
from hwnleq.backends.rtl.multipliers import MIN_DSP_PRODUCT_BITS
from hwnleq.backends.rtl.wiring import Wiring
from hwnleq.ir import ops
from hwnleq.ir.loadable import LoadableMatrix
from hwnleq.ir.ops import Ints, Node
from hwnleq.targets.target import Target

# Costs, in multipliers.
BRAM_COST_WEIGHT = 2  # half of the part's block RAM costs as much as the whole budget
ACCUMULATOR_COST = 0.1
UNPAIRED_COST = 0.05  # for a multiplier that has no partner to share a DSP slice with
NARROW_COST = 0.25  # for a multiplier that fits in a few LUTs


@dataclass(frozen=True)
class Tiling:
    """`copies` parallel instances of the units; each processes `passes` groups in sequence."""

    ports: int
    width: int
    copies: int
    passes: int
    units: list[list[int]]  # the tiles of each

    @property
    def multiplier_count(self) -> int:
        return self.copies * len(self.units) * self.ports * self.width


class LiveMatrix:
    """A matrix without dead units and constant inputs, and its candidate tilings."""

    def __init__(
        self, wiring: Wiring, node: ops.MatrixProduct, target: Target, budget: int
    ) -> None:
        needed, biases = np.zeros(node.weights.shape, bool), []
        for group in range(node.groups):
            weights, bias = node.fold_constants(wiring.live_masks[node], group)
            needed |= weights != 0
            biases.append(bias)
        self.node, self.bias = node, np.concatenate(biases)
        self.columns = np.flatnonzero(needed.any(axis=0))
        self.weights = (node.weights * needed)[:, self.columns]
        active = wiring.live_masks[node].reshape(node.groups, -1).any(axis=1)
        self.groups = np.flatnonzero(active)
        self._bram_cost = BRAM_COST_WEIGHT * budget / target.part.bram_18k
        nonzero, column_count = needed[:, self.columns], len(self.columns)
        self._heights = {
            width: np.logical_or.reduceat(nonzero, range(0, column_count, width), axis=1).sum(0)
            for width in _list_partition_sizes(column_count)
            if width <= budget
        }
        self._shapes = np.hstack([self._list_shapes(width, budget) for width in self._heights])

    @property
    def product_count(self) -> int:
        return len(self.groups) * int(np.count_nonzero(self.weights))

    def _list_shapes(self, width: int, budget: int) -> Ints:
        """Per port count: width, ports, tile count, and minimum, maximum and total cycles."""
        heights = self._heights[width]
        ports = np.arange(1, min(budget // width, heights.max()) + 1)
        cycles = _ceil_div(heights, ports[:, None])
        spread = cycles.min(axis=1), cycles.max(axis=1), cycles.sum(axis=1)
        return np.array(np.broadcast_arrays(width, ports, len(heights), *spread))

    def find_tiling(self, ii: int) -> Tiling | None:
        """The lowest-cost tiling that finishes within `ii` cycles, if there is one."""
        passes = np.array(_list_partition_sizes(len(self.groups))).repeat(self._shapes.shape[1])
        shapes = np.tile(self._shapes, len(passes) // self._shapes.shape[1])
        table = np.vstack([passes, shapes])[:, shapes[4] <= ii // passes]
        passes, width, ports, tiles, min_cycles, _, cycles = table
        limit, copies = ii // passes, _ceil_div(len(self.groups), passes)
        cost = self._get_unit_cost(width, ports, copies, limit)
        floor = cost * np.maximum(_ceil_div(cycles, limit), _ceil_div(tiles, limit // min_cycles))
        best, best_cost = None, np.inf
        for k in floor.argsort(kind="stable").tolist():
            if floor[k] >= best_cost:
                break
            tile_cycles = _ceil_div(self._heights[width[k]], ports[k])
            units = _pack_tiles(tile_cycles.tolist(), int(limit[k]))
            if cost[k] * len(units) < best_cost:
                best_cost = cost[k] * len(units)
                best = Tiling(int(ports[k]), int(width[k]), int(copies[k]), int(passes[k]), units)
        return best

    def _get_unit_cost(self, width: Ints, ports: Ints, copies: Ints, cycles: Ints) -> np.ndarray:
        """The cost of one unit and its copies, which share its ROMs."""
        rows, is_loadable = len(self.weights), isinstance(self.node, LoadableMatrix)
        operand_bits = self.node.inputs[0].format.bits
        weight_bits = (
            self.node.weight_format.bits if is_loadable else get_column_range(self.weights).bits
        )
        depth, bits = BRAM_18K_SHAPES[0]
        rams = copies * ports * _ceil_div(2 * rows * operand_bits, depth * bits)
        roms = ports * (width * weight_bits + rows.bit_length()) / bits * _ceil_div(cycles, depth)
        each = 1 + UNPAIRED_COST * (width * copies % 2)
        if operand_bits + weight_bits < MIN_DSP_PRODUCT_BITS:
            each = np.full(len(width), NARROW_COST)
        logic = copies * width * (ports * each + ACCUMULATOR_COST)
        return np.asarray(logic + self._bram_cost * (rams + roms))


def _ceil_div(count: Ints | int, share: Ints | int) -> Ints:
    return np.asarray(-(-count // share))


def _list_partition_sizes(count: int) -> list[int]:
    """The distinct values of ceil(count / n), for n from 1 to `count`."""
    return sorted({-(-count // parts) for parts in range(1, count + 1)})


def _pack_tiles(lengths: list[int], limit: int) -> list[list[int]]:
    """Best-fit decreasing bin packing: index lists whose `lengths` sum to at most `limit`."""
    units: list[list[int]] = []
    free: list[tuple[int, int]] = []
    for tile in sorted(range(len(lengths)), key=lambda k: -lengths[k]):
        position = bisect_left(free, (lengths[tile], 0))
        if position == len(free):
            free.append((limit, len(units)))
            units.append([])
        capacity, unit = free.pop(position)
        units[unit].append(tile)
        insort(free, (capacity - lengths[tile], unit))
    return units


@dataclass(frozen=True)
class MultiplierAllocation:
    ii: int
    matrices: Mapping[Node, tuple[LiveMatrix, Tiling]]


def allocate_multipliers(wiring: Wiring, target: Target) -> MultiplierAllocation:
    """The minimum II within the multiplier budget. Each layer gets at least one multiplier."""
    active = [node for node in wiring.compute_nodes if len(wiring.get_live_elements(node))]
    products = [len(wiring.get_live_elements(n)) for n in active if isinstance(n, ops.Product)]
    nodes = [node for node in active if isinstance(node, ops.MatrixProduct)]
    budget = max(target.multipliers, len(products) + len(nodes))
    matrices = [LiveMatrix(wiring, node, target, budget) for node in nodes]

    def try_allocation(ii: int) -> MultiplierAllocation | None:
        chosen: dict[Node, tuple[LiveMatrix, Tiling]] = {}
        for matrix in matrices:
            if not (tiling := matrix.find_tiling(ii)):
                return None
            chosen[matrix.node] = matrix, tiling
        used = sum(tiling.multiplier_count for _, tiling in chosen.values())
        fits = used + sum(-(-count // ii) for count in products) <= budget
        return MultiplierAllocation(ii, chosen) if fits else None

    longest = max([1, *products, *(matrix.product_count for matrix in matrices)])
    ii = 1 + bisect_left(range(1, longest), True, key=lambda ii: try_allocation(ii) is not None)
    found = try_allocation(ii)
    assert found is not None
    return found
