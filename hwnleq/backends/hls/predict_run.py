"""Predicting the resources and timing of a run's own HLS project, from its graph and its plan."""

import math

import numpy as np

from hwnleq.backends.hls.dense import fit_format
from hwnleq.backends.hls.dsp_binding import (
    BitWidths,
    bind_constant_products,
    bind_variable_products,
)
from hwnleq.backends.hls.memory_model import count_block_rams
from hwnleq.backends.hls.plan import HlsLayer, HlsPlan
from hwnleq.backends.hls.prediction import LayerPrediction, Prediction
from hwnleq.backends.hls.timing_model import DSP_MULTIPLY_NS, TABLE_NS, TimingModel, compute_tree_ns
from hwnleq.digits import count_signed_digits
from hwnleq.ir.graph import Graph
from hwnleq.ir.loadable import LoadableMatrix, LoadableNode, Parameter
from hwnleq.ir.ops import Add, Input, MatrixProduct, Node, Product, Select, Table, Threshold, Window
from hwnleq.targets.target import Target


def predict_run(graph: Graph, plan: HlsPlan, target: Target) -> Prediction:
    """Multiplications are per call of the top function: all lanes and channels."""
    plan_layers = {layer.name: layer for layer in plan.layers}
    timing = TimingModel(target.clock_ns, plan.backend, target.part.family == "xc7")
    layers, block_ram_count = [], 0
    finish_cycles: dict[Node, float] = {}
    for node in graph.nodes:
        layer = plan_layers[node.name]
        fused = _is_fused(node, graph, plan)
        products = _predict_products(node, layer, plan.lanes, target.part.dsp_bits, fused)
        if products:
            products.name, products.module = layer.name, layer.symbol
            products.reuse_factor = layer.reuse_factor
            layers.append(products)
        uses_dsp = bool(products and products.predicted)
        block_ram_count += _count_layer_block_rams(node, layer, plan)
        if isinstance(node, LoadableNode) and plan.style == "dataflow":  # its AXI4-Lite array
            block_ram_count += count_block_rams(node.coefficients.values.size, 32)
        start = max((finish_cycles[source] for source in node.inputs), default=0)
        finish_cycles[node] = start + _count_layer_cycles(node, layer, plan, timing, uses_dsp)
    latency_cycles = math.ceil(max(finish_cycles.values()))
    figures = {"bram_18k": block_ram_count, "ii": plan.interval, "latency_cycles": latency_cycles}
    return Prediction.from_layers(layers, plan.part, target.clock_ns, **figures)


def _is_fused(node: Node, graph: Graph, plan: HlsPlan) -> bool:
    """Whether Vitis HLS sees the products of `node` and an adder in one function."""

    def reaches_adder(source: Node) -> bool:
        return any(
            isinstance(reader, Add) or (isinstance(reader, Select) and reaches_adder(reader))
            for reader in graph.consumers[source]
        )

    if plan.backend != "vitis":
        return False
    # A folded Product is a function of its own.
    return not isinstance(node, Product) or (plan.interval == 1 and reaches_adder(node))


def _predict_products(
    node: Node, layer: HlsLayer, lanes: int, dsp_bits: BitWidths, fused: bool
) -> LayerPrediction | None:
    bits = [source.format.bits for source in node.inputs]
    if isinstance(node, Product):
        count, operands = node.size * lanes, (bits[0], bits[1])
        products = bind_variable_products(count, layer.multipliers, operands, dsp_bits, fused)
        if layer.reuse_factor == 1 and "shared" in products.steps:  # they are dead, not shared
            products.steps["zero"] = products.steps.pop("shared")
        return products
    if isinstance(node, Add) and (count_signed_digits(node.gains) > 1).any():
        gains = node.gains.reshape(-1, 1)
        return bind_constant_products(gains, max(bits), dsp_bits, fused, uses=lanes, copies=lanes)
    if not isinstance(node, MatrixProduct):
        return None
    uses, copies = node.groups * lanes, layer.instances or 1
    if _has_weight_rom(layer) or isinstance(node, LoadableMatrix):
        count, operands = node.weights.size * uses, (bits[0], layer.weight_bits or 0)
        zeros = int((node.weights == 0).sum()) * uses
        return bind_variable_products(count, layer.multipliers, operands, dsp_bits, fused, zeros)
    limit = layer.multipliers // copies
    return bind_constant_products(node.weights, bits[0], dsp_bits, fused, limit, uses, copies)


def _has_weight_rom(layer: HlsLayer) -> bool:
    return layer.strategy == "Resource" and layer.reuse_factor != 1


def _count_layer_block_rams(node: Node, layer: HlsLayer, plan: HlsPlan) -> int:
    if isinstance(node, Table):
        reads_per_cycle = math.ceil(node.size * plan.lanes / plan.interval)
        return count_block_rams(len(node.values), fit_format(node.values).bits, reads_per_cycle)
    if _has_weight_rom(layer):
        word_bits = layer.multipliers * (layer.weight_bits or 0)
        return count_block_rams(layer.reuse_factor or 1, word_bits)
    return 0


def _count_layer_cycles(
    node: Node, layer: HlsLayer, plan: HlsPlan, timing: TimingModel, uses_dsp: bool
) -> float:
    is_dataflow, reuse_factor = plan.style == "dataflow", layer.reuse_factor or 1
    if isinstance(node, Input | Window | Select | Parameter):
        return 0
    if isinstance(node, MatrixProduct):
        if is_dataflow:  # the groups run in sequence on one instance
            fan_in = math.ceil(layer.multipliers / (layer.n_out or 1))
            return node.groups * timing.count_matrix_cycles(fan_in, uses_dsp, reuse_factor)
        fan_in = int(np.count_nonzero(node.weights, axis=0).max())
        return timing.count_matrix_cycles(fan_in, uses_dsp, reuse_factor)
    if isinstance(node, Product):
        return timing.convert_to_cycles(DSP_MULTIPLY_NS) + reuse_factor - 1
    if isinstance(node, Table | Threshold):
        iteration_count = math.ceil(node.size / math.ceil(node.size / plan.interval))
        return timing.convert_to_cycles(TABLE_NS) + (iteration_count if is_dataflow else 0)
    # Sums, maxima and rounding are trees over the input elements of each output element.
    operand_count = sum(source.size for source in node.inputs) // node.size
    return timing.convert_to_cycles(compute_tree_ns(max(operand_count, 2)))
