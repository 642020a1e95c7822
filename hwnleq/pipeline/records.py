"""A new capture through a run's receiver and its bit-accurate reference."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hwnleq.ir.graph import Graph
from hwnleq.ir.interpreter import stream_graph
from hwnleq.ir.ops import Format
from hwnleq.pipeline.executor import Run
from hwnleq.pipeline.hardware_stages import load_hardware_graph
from hwnleq.pipeline.reference_stages import equalize_rows, load_model
from hwnleq.pipeline.training_stages import load_received
from hwnleq.signals.capture import Capture


@dataclass(frozen=True, eq=False)
class EqualizedRecord:
    inputs: NDArray  # of model.onnx: rails after the linear receiver, or ADC codes
    outputs: dict[str, NDArray]  # by name; row k is sent symbol k, unless a note says otherwise
    notes: list[str]


def equalize_record(run: Run, capture: Capture, *, require_lock: bool = True) -> EqualizedRecord:
    """Without `require_lock`, hardware that takes ADC codes accepts any that fit its port."""
    from hwnleq.dsp.replay import map_rows, replay
    from hwnleq.dsp.replay_samples import replay_samples

    received, model = load_received(run), load_model(run)
    if received.samples is None:
        rails, notes = replay(received, capture)
        return EqualizedRecord(rails, equalize_rows(model, rails, range(len(rails))), notes)
    record = replay_samples(received, capture, require_lock=require_lock)
    memory, delay = model.graph.memory_symbols, model.graph.delay_symbols
    codes = _pad_rows(model.graph, record.codes, memory, delay)
    outputs = equalize_rows(model, codes, range(memory, memory + len(record.codes)))
    for name, values in outputs.items():
        outputs[name], notes = map_rows(values, record.notes, *record.row_mapping)
    return EqualizedRecord(record.codes, outputs, notes)


def compute_port_codes(run: Run, inputs: NDArray) -> dict[str, NDArray]:
    """The integers at the hardware's ports, from a reset on, by their names in `apply`'s file.

    Idle rows follow `inputs`, until the output for its last row has left the delay lines.
    """
    graph = load_hardware_graph(run)
    input_codes = load_model(run).encode_inputs(inputs).astype(_get_integer_type(graph.input.word))
    input_codes = _pad_rows(graph, input_codes, 0, graph.delay_symbols)
    outputs = {
        name: np.empty((len(input_codes), node.size), _get_integer_type(node.format))
        for name, node in graph.outputs.items()
    }

    def store_block(rows: slice, values: Mapping[str, NDArray]) -> None:
        for name, codes in outputs.items():
            codes[rows] = values[name]

    stream_graph(graph, graph.outputs, len(input_codes), input_codes.__getitem__, store_block)
    return {
        "input_codes": input_codes,
        **{f"output_codes_{name}": codes for name, codes in outputs.items()},
        "delay_symbols": np.array(graph.delay_symbols),
    }


def _pad_rows(graph: Graph, codes: NDArray, before: int, after: int) -> NDArray:
    """Add idle rows. Zero is at full scale for unsigned ADC codes, so those get their mean."""
    has_offset = graph.signature and graph.signature.signal.samples
    return np.pad(codes, ((before, after), (0, 0)), "mean" if has_offset else "constant")


def _get_integer_type(word: Format) -> np.dtype:
    return np.min_scalar_type(word.low if word.signed else word.high)
