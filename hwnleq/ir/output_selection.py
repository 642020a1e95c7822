"""The pass behind `hardware.outputs`: it keeps only the logic of the selected outputs."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hwnleq.errors import InputError
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Table
from hwnleq.signals.signature import OutputRole

BIT_LABELS = "bits"  # a port encoding of the decisions, which model.onnx does not contain


def select_outputs(graph: Graph, names: Collection[str] | None) -> Graph:
    """Return the graph with the outputs `names`, in the graph's order. None selects all."""
    if names is None or set(names) == set(graph.outputs):
        return graph
    if graph.signature is None:
        raise InputError(
            "hardware.outputs applies only to an equalizer that hwnleq exported. Remove it, and "
            "export the QONNX model with the outputs that you need."
        )
    available = dict(graph.outputs)
    constellation = graph.signature.signal.constellation
    if constellation and (decisions := available.get(OutputRole.DECISIONS)):
        # The proven range of the decisions can exceed the point indices.
        low, high = int(decisions.bounds[0].min()), int(decisions.bounds[1].max())
        indices = np.arange(low, high + 1).clip(0, constellation.size - 1)
        labels = np.asarray(constellation.point_labels, np.int64)[indices]
        available[BIT_LABELS] = Table(
            name="bit_labels", inputs=(decisions,), values=labels, first=low
        )
    check_output_names(names, available)
    return replace(graph, outputs={name: available[name] for name in available if name in names})


def check_output_names(names: Collection[str], available: Collection[str]) -> None:
    if missing := [name for name in names if name not in available]:
        fix = "Set model.llr_bits, or choose" if missing[0] == "llr" else "Choose"
        raise InputError(
            f"hardware.outputs includes {missing[0]!r}, which this model does not have. "
            f"{fix} from: {', '.join(available)}."
        )
