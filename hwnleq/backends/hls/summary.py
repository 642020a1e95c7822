"""The plan of a schedule, with a note for each tool or device limit that it exceeds."""

from collections.abc import Iterator
from importlib.metadata import version
from math import ceil
from typing import Any

from hwnleq.backends.hls.plan import HlsLayer, HlsPlan
from hwnleq.backends.hls.ports import build_input_ports, build_output_ports
from hwnleq.backends.hls.schedule import MAX_UNROLLED, HlsSchedule
from hwnleq.backends.protocol import list_port_notes
from hwnleq.ir.loadable import list_coefficients
from hwnleq.ir.ops import Node, Product

MAX_ROM_WORD_BITS = 65_536  # the widest word that ARRAY_RESHAPE makes
BRAM_BITS = 18 * 1024


def build_plan(schedule: HlsSchedule) -> HlsPlan:
    target = schedule.target
    layers = [_describe_layer(schedule, node) for node in schedule.graph.nodes]
    return HlsPlan(
        backend=target.hls_backend,
        hls4ml_version=version("hls4ml"),
        part=target.part.number,
        clock_mhz=target.clock_mhz,
        lanes=target.lanes,
        style="dataflow" if schedule.is_dataflow else "pipeline",
        interval=schedule.initiation_interval,
        layers=layers,
        notes=list(_list_warnings(schedule, layers)),
    )


def _describe_layer(schedule: HlsSchedule, node: Node) -> HlsLayer:
    multipliers, interval = schedule.count_multipliers(node), schedule.initiation_interval
    details: dict[str, Any] = {}
    if parts := schedule.layer_parts.get(node):
        foldings = [schedule.choose_folding(part) for part in parts]
        dense = schedule.dense_layers[node]
        details = {
            "strategy": foldings[0].strategy,
            "reuse_factor": foldings[0].reuse_factor,
            "n_in": max(folding.n_in for folding in foldings),
            "n_out": sum(folding.n_out for folding in foldings),
            "instances": schedule.count_instances(dense),
            "input_bits": node.inputs[0].format.bits,
            "weight_bits": dense.weight_format.bits,
        }
    elif isinstance(node, Product):
        count = node.size * schedule.target.lanes
        details = {"reuse_factor": ceil(count / schedule.get_unroll_factor(node, interval))}
    return HlsLayer(
        name=node.name,
        operation=type(node).__name__,
        generator="hls4ml" if parts or node in schedule.fused_activations else "hwnleq",
        symbol=schedule.symbols[node],
        elements=node.size,
        format=str(node.format),
        multipliers=multipliers,
        **details,
    )


def _list_warnings(schedule: HlsSchedule, layers: list[HlsLayer]) -> Iterator[str]:
    multipliers = sum(layer.multipliers for layer in layers)
    is_automatic = schedule.is_folded and not schedule.chosen_reuse_factors
    if is_automatic and multipliers > schedule.multiplier_budget:
        yield (
            f"HLS layers do not share multipliers, so the project takes {multipliers} where the "
            f"budget is {schedule.multiplier_budget}."
        )
    ports = build_input_ports(schedule) + build_output_ports(schedule)
    yield from list_port_notes("HLS", {port.name: port.bits for port in ports})
    if schedule.is_dataflow and (loadable := list_coefficients(schedule.graph)):
        yield (
            "In the HLS project, a load pauses each layer for one cycle per weight, of which there "
            f"are {sum(each.values.size for each in loadable):,}. The RTL loads without a pause."
        )
    widest = max(layers, key=lambda layer: layer.elements)
    if widest.elements > MAX_UNROLLED:
        yield (
            f"Layer {widest.name} keeps {widest.elements:,} values in registers. Vivado HLS stops "
            f"at {MAX_UNROLLED:,}, and Vitis HLS may take hours; build this model from the RTL."
        )
    rom_bits = 0
    for layer in layers:
        if layer.strategy == "Resource":  # always one hls4ml layer and one instance
            word_bits = layer.multipliers * (layer.weight_bits or 0)
            rom_bits += word_bits * (layer.reuse_factor or 1)
            if word_bits > MAX_ROM_WORD_BITS:
                yield (
                    f"Layer {layer.name} reads {word_bits:,} bits of weights in a cycle, and HLS "
                    f"allows {MAX_ROM_WORD_BITS:,}. Lower hardware.multipliers."
                )
    part = schedule.target.part
    if rom_bits > part.bram_18k * BRAM_BITS:
        yield (
            f"hls4ml stores pruned weights too, and needs at least {ceil(rom_bits / BRAM_BITS)} "
            f"18K block RAMs where {part.name} has {part.bram_18k}. Use the RTL or a larger part."
        )
