"""Predicting the resources and timing of any hls4ml project for an AMD part, from its firmware."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hwnleq.backends.hls.dsp_binding import (
    BitWidths,
    bind_constant_products,
    bind_variable_products,
)
from hwnleq.backends.hls.firmware_parser import (
    LayerCall,
    ParsedFirmware,
    UnsupportedLayerError,
    read_project_setting,
)
from hwnleq.backends.hls.memory_model import count_block_rams
from hwnleq.backends.hls.prediction import LayerPrediction, Prediction
from hwnleq.backends.hls.timing_model import DSP_MULTIPLY_NS, TABLE_NS, TimingModel, compute_tree_ns
from hwnleq.toolchain.reports.text import parse_nanoseconds

DEFAULT_CLOCK_NS = 5.0  # hls4ml's
DEFAULT_TABLE_SIZE = 1024
DEFAULT_TABLE_BITS = 18

_TABLE = re.compile(r"sigmoid|tanh|elu|softplus|softsign|unary_lut")
_NO_MULTIPLIER = re.compile(
    r"(thresholded_)?relu\d?|relu_max|linear|add|subtract|average|maximum|minimum|concatenate\dd"
    r"|(zeropad|cropping)\dd_c[lf]|resize_nearest|transpose\w*|\w+_stream|load_\w+|copy_data\w*"
    r"|fill_zero|save_layer_output|embedding|(read|write)_time_step_\dd"
    r"|(normalize_)?(binary|ternary)_tanh|dense_da_\d+"
)
_POOLING = re.compile(r"(global_)?pooling[12]d_c[lf]")
_MATRIX = re.compile(r"dense|(pointwise_)?conv_[12]d_cl")


@dataclass(frozen=True)
class _HlsTool:
    dsp_bits: BitWidths
    timing: TimingModel

    @property
    def is_vitis(self) -> bool:
        return self.timing.backend == "vitis"


@dataclass(frozen=True)
class _LayerCost:
    products: LayerPrediction | None = None
    bram_18k: int = 0
    ii: int = 1
    cycles: int = 0  # from the last input to the last output


def predict_project(project: Path, reported_tool: str | None = None) -> Prediction | None:
    """None where `project` holds no firmware for Vivado HLS or Vitis HLS.

    `reported_tool`, from a report of the project, overrides the back end in `project.tcl`.
    """
    firmware = ParsedFirmware(project / "firmware")
    if not any(call.config for call in firmware.calls):
        return None
    part = read_project_setting(project, "part")
    clock_ns = parse_nanoseconds(read_project_setting(project, "clock_period"))
    tool = reported_tool or read_project_setting(project, "backend") or ""
    backend = "vitis" if "vitis" in tool else "vivado"
    is_series_7 = bool(re.match(r"x[acq]7", part or ""))
    is_versal = re.match(r"xcv[cehmp]", part or "")
    hls_tool = _HlsTool(
        (25, 18) if is_series_7 else (27, 24) if is_versal else (27, 18),
        TimingModel(clock_ns or DEFAULT_CLOCK_NS, backend, is_series_7),
    )
    costs = [_predict_layer(firmware, call, hls_tool) for call in firmware.calls]
    layers = [
        cost.products.model_copy(
            update={"name": call.name, "function": call.function, "module": call.config}
        )
        for call, cost in zip(firmware.calls, costs, strict=True)
        if cost.products
    ]
    if any(layer.predicted is None for layer in layers):
        return Prediction.from_layers(layers, part, clock_ns)
    return Prediction.from_layers(layers, part, clock_ns, **_sum_costs(firmware, costs))


def _sum_costs(firmware: ParsedFirmware, costs: list[_LayerCost]) -> dict[str, int]:
    """The layers count as one chain. A stream moves one word per cycle."""
    fifos = firmware.read_fifos()
    ii = max([*(cost.ii for cost in costs), *(depth for depth, _ in fifos)])
    cycles = sum(cost.cycles for cost in costs) + (ii if fifos else 0)
    block_ram_count = sum(cost.bram_18k for cost in costs)
    return {
        "bram_18k": block_ram_count + sum(count_block_rams(*fifo) for fifo in fifos),
        "ii": ii,
        "latency_cycles": max(cycles - 1, 0),  # HLS does not count the first cycle
    }


def _predict_layer(firmware: ParsedFirmware, call: LayerCall, hls_tool: _HlsTool) -> _LayerCost:
    try:
        if _NO_MULTIPLIER.fullmatch(call.function) or _is_shift_pooling(firmware, call):
            return _LayerCost()
        if _TABLE.fullmatch(call.function):
            return _LayerCost(bram_18k=_count_table_block_rams(firmware, call, "table_t"), cycles=1)
        if _MATRIX.fullmatch(call.function):
            return _predict_matrix(firmware, call, hls_tool)
        if call.function == "normalize":
            return _predict_normalization(firmware, call, hls_tool)
        if call.function == "softmax":
            return _predict_softmax(firmware, call, hls_tool)
        raise UnsupportedLayerError(f"no rule for nnet::{call.function}")
    except UnsupportedLayerError as error:
        return _LayerCost(LayerPrediction(remark=str(error)))


def _is_shift_pooling(firmware: ParsedFirmware, call: LayerCall) -> bool:
    """Max pooling, or an average whose divisor is a power of two."""
    if not _POOLING.fullmatch(call.function):
        return False
    if "Max" in (firmware.get_setting(call.config, "pool_op") or ""):
        return True
    is_global = call.function.startswith("global")
    names = ("n_in", "in_height", "in_width") if is_global else ("pool_height", "pool_width")
    return math.prod(firmware.get_integer(call.config, name, 1) for name in names).bit_count() == 1


def _count_table_block_rams(
    firmware: ParsedFirmware, call: LayerCall, type_name: str, reads_per_cycle: int | None = None
) -> int:
    """By default, every value that arrives in a cycle reads the table."""
    bits = DEFAULT_TABLE_BITS
    with suppress(UnsupportedLayerError):
        bits = firmware.parse_type(firmware.get_setting(call.config, type_name)).bits
    if reads_per_cycle is None:
        stream_width = firmware.get_stream_width(call.types[0])
        reads_per_cycle = stream_width or firmware.get_integer(call.config, "n_in", 1)
    size_name = type_name.removesuffix("_t") + "_size"
    size = firmware.get_integer(call.config, "table_size", DEFAULT_TABLE_SIZE)
    return count_block_rams(
        firmware.get_integer(call.config, size_name, size), bits, reads_per_cycle
    )


def _predict_matrix(firmware: ParsedFirmware, call: LayerCall, hls_tool: _HlsTool) -> _LayerCost:
    config = firmware.get_setting(call.config, "mult_config") or call.config
    n_in, n_out = (firmware.get_integer(config, name) for name in ("n_in", "n_out"))
    reuse = max(firmware.get_integer(config, "reuse_factor"), 1)
    uses, copies = _count_positions(firmware, call)
    strategy = firmware.get_setting(config, "strategy") or "nnet::latency"
    multipliers, zeros = math.ceil(n_in * n_out / reuse), firmware.get_integer(config, "n_zeros", 0)
    count, ii, fan_in, block_ram_count = n_in * n_out * uses, reuse, n_in, 0
    if "mult<" not in (firmware.get_setting(config, "product") or "mult<"):
        # Binary, ternary or power-of-two weights
        products = LayerPrediction(multiplications=count, steps={"shift": -count})
    else:
        source = firmware.parse_type(call.types[0])
        word = firmware.parse_type(firmware.get_setting(config, "weight_t"))
        # A product that loses fraction bits before the adder matches no multiply-add.
        fused = hls_tool.is_vitis and (
            source.frac_bits + word.frac_bits
            <= firmware.parse_type(firmware.get_setting(config, "accum_t")).frac_bits
        )
        if strategy == "nnet::resource" and reuse > 1:
            bits = source.bits, word.bits
            products = bind_variable_products(
                count, multipliers * copies, bits, hls_tool.dsp_bits, fused, zeros * uses
            )
            fan_in = math.ceil(multipliers / n_out)
            block_ram_count = count_block_rams(reuse, multipliers * word.bits)
        else:
            weights = firmware.read_weights(call.arguments[-2], word, n_in * n_out)
            is_transposed = "resource" in strategy
            weights = weights.reshape(n_out, n_in).T if is_transposed else weights.reshape(n_in, -1)
            limit = max(multipliers - zeros // reuse, 1)
            products = bind_constant_products(
                weights, source.bits, hls_tool.dsp_bits, fused, limit, uses, copies
            )
            fan_in = int(np.count_nonzero(weights, axis=0).max())
            if not hls_tool.is_vitis:  # Vivado HLS takes only the cycles that the limit forces
                steps = products.steps
                distinct_count = count + steps["zero"] + steps["shift"] + steps["repeated"]
                ii = max(math.ceil(distinct_count / uses / limit), 1)
    products.reuse_factor = reuse
    position_count = math.ceil(uses / copies)
    interval = ii if firmware.is_stream(call.types[0]) else ii * position_count
    cycles = hls_tool.timing.count_matrix_cycles(fan_in, bool(products.predicted), interval)
    return _LayerCost(products, block_ram_count, ii * position_count, cycles)


def _count_positions(firmware: ParsedFirmware, call: LayerCall) -> tuple[int, int]:
    """How often a convolution applies its kernel, and how many it applies at once."""
    height, width = (
        firmware.get_integer(call.config, name, 1) for name in ("out_height", "out_width")
    )
    if firmware.is_stream(call.types[0]):
        return height * width, 1
    partition_count = max(firmware.get_integer(call.config, "n_partitions", 1), 1)
    return height * width, max(height * width // partition_count, 1)


def _predict_normalization(
    firmware: ParsedFirmware, call: LayerCall, hls_tool: _HlsTool
) -> _LayerCost:
    n_in = firmware.get_integer(call.config, "n_in")
    reuse = max(firmware.get_integer(call.config, "reuse_factor"), 1)
    per_element = firmware.get_setting(call.config, "n_filt") == "-1"
    count = n_in if per_element else firmware.get_integer(call.config, "n_filt")
    word = firmware.parse_type(firmware.get_setting(call.config, "scale_t"))
    scales = firmware.read_weights(call.arguments[-2], word, count)
    width = count if firmware.is_stream(call.types[0]) else n_in  # values per cycle
    weights, bits = np.resize(scales, (width, 1)), firmware.parse_type(call.types[0]).bits
    products = bind_constant_products(
        weights, bits, hls_tool.dsp_bits, hls_tool.is_vitis, -(-width // reuse), n_in // width
    )
    products.reuse_factor = reuse
    cycles = hls_tool.timing.count_matrix_cycles(1, True, reuse)
    return _LayerCost(products, ii=reuse * (n_in // width), cycles=cycles)


def _predict_softmax(firmware: ParsedFirmware, call: LayerCall, hls_tool: _HlsTool) -> _LayerCost:
    """Each exponential times the reciprocal of their sum; reuse does not share these."""
    implementation = firmware.get_setting(call.config, "implementation") or ""
    if not re.search("latency|stable", implementation):
        return _LayerCost(LayerPrediction(multiplications=0), cycles=1)
    count = firmware.get_integer(call.config, "n_in")
    left, right = (
        firmware.parse_type(firmware.get_setting(call.config, name)).bits
        for name in ("exp_table_t", "inv_table_t")
    )
    # The stable form first subtracts the maximum. A table read starts a new cycle.
    maximum_ns = compute_tree_ns(2 * count) if "stable" in implementation else 0
    delays_ns = (maximum_ns, TABLE_NS + compute_tree_ns(count), TABLE_NS + DSP_MULTIPLY_NS)
    return _LayerCost(
        bind_variable_products(count, count, (left, right), hls_tool.dsp_bits, False),
        _count_table_block_rams(firmware, call, "exp_table_t")
        + _count_table_block_rams(firmware, call, "inv_table_t", reads_per_cycle=1),
        cycles=1 + sum(math.ceil(hls_tool.timing.convert_to_cycles(ns)) for ns in delays_ns),
    )
