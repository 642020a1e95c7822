"""The sections of a report that are computed from symbol arrays and IR graphs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnleq.dsp.receiver_state import Received
from hwnleq.ir.counts import count_multiplications
from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import MatrixProduct
from hwnleq.reporting.schema import (
    ConstellationDiagram,
    LayerSummary,
    LinkSummary,
    Multiplications,
    NetworkSummary,
)
from hwnleq.signals.constellation import Constellation, from_rails, view_as_rails

BINS = 144
DIGITS = np.array(list("0123456789abcdefghijklmnopqrstuvwxyz"))
MAX_ERROR_MARKERS = 400


def describe_link(received: Received) -> LinkSummary:
    return LinkSummary(
        **_describe_modulation(received.constellation),
        channels=received.channels,
        symbol_rate=received.symbol_rate,
        symbols={name: len(index) for name, index in vars(received.split).items()},
        receiver_multiplications=received.receiver.multiplications,
    )


def _describe_modulation(constellation: Constellation | None) -> dict[str, Any]:
    if constellation is None:
        return {"modulation": None, "bits_per_symbol": None}
    size, bit_count = constellation.size, constellation.bits_per_symbol
    labeled_points = {}
    if constellation.points or constellation.labels:
        points = view_as_rails(constellation.to_tx(np.arange(size)[:, None])).tolist()
        pairs = sorted(zip(constellation.point_labels, points, strict=True))
        labeled_points = {f"{label:0{bit_count}b}": point for label, point in pairs}
    return {
        "modulation": constellation.name,
        "bits_per_symbol": bit_count if size == 2**bit_count else math.log2(size),
        "points": size,
        "entropy_bits": constellation.entropy_bits,
        "labeling": constellation.labeling,
        "labeled_points": labeled_points,
    }


def describe_graph(graph: Graph, host_operations: Sequence[str] = ()) -> NetworkSummary:
    counts = count_multiplications(graph)
    layers = []
    for node in graph.nodes:
        weight_format = node.weight_format if isinstance(node, MatrixProduct) else None
        node_counts = counts.nodes.get(node.name)
        layers.append(
            LayerSummary(
                name=node.name,
                operation=type(node).__name__,
                elements=node.size,
                format=str(node.format),
                weight_bits=weight_format.bits if weight_format else None,
                front_end=node.front_end,
                dense=node_counts.dense if node_counts else 0,
                nonzero=node_counts.nonzero if node_counts else 0,
                powers_of_two=node_counts.powers_of_two if node_counts else 0,
            )
        )
    return NetworkSummary(
        channels=graph.channels,
        delay_symbols=graph.delay_symbols,
        layers=layers,
        multiplications=Multiplications.model_validate(counts, from_attributes=True),
        host_operations=list(host_operations),
    )


def build_constellation_diagram(
    received: Received, soft: NDArray | None = None, decisions: NDArray | None = None
) -> ConstellationDiagram:
    """Histogram of `soft` and `decisions` on the test set; by default, of the linear equalizer."""
    test, rails, constellation = received.split.test, received.rails, received.constellation
    linear, sent = received.symbols[test, :rails], received.target[test, :rails]
    displayed = linear if soft is None else soft[:, :rails]
    if constellation is None:
        return _build_transfer_diagram(
            *(np.abs(from_rails(each, rails)[:, 0]) for each in (sent, linear, displayed))
        )
    points = displayed if rails == 2 else np.hstack([np.roll(displayed, 1, axis=0), displayed])
    truth = constellation.decide_indices(sent)[:, 0]
    demapper = received.signal_format.demapper
    decided = demapper.decide_indices(displayed) if decisions is None else decisions
    # Errors are marked on the same symbols before and after, so that the two can be compared.
    linear_errors = np.flatnonzero(demapper.decide_indices(linear)[:, 0] != truth)
    marked = (
        int(linear_errors[MAX_ERROR_MARKERS])
        if len(linear_errors) > MAX_ERROR_MARKERS
        else len(truth)
    )
    wrong = np.flatnonzero(decided.reshape(len(truth), -1)[:marked, 0] != truth[:marked])
    limit = 1 + 0.4 * constellation.min_distance
    extent = (-limit, limit, -limit, limit)
    return ConstellationDiagram(
        kind="plane" if rails == 2 else "levels",
        soft=soft is not None or decisions is None,
        levels=constellation.levels if constellation.has_slicer else None,
        extent=extent,
        rows=_encode_histogram(points[:, 0], points[:, 1], extent),
        wrong=points[wrong[: 4 * MAX_ERROR_MARKERS]].astype(np.float64).round(3).tolist(),
        marked=marked,
    )


def _build_transfer_diagram(
    sent: NDArray, linear: NDArray, displayed: NDArray
) -> ConstellationDiagram:
    limit = 1.2 * float(np.quantile(np.abs(linear - sent), 0.999)) + 1e-6
    extent = (0.0, float(sent.max()), -limit, limit)
    return ConstellationDiagram(
        kind="transfer", extent=extent, rows=_encode_histogram(sent, displayed - sent, extent)
    )


def _encode_histogram(
    x: NDArray, y: NDArray, extent: tuple[float, float, float, float]
) -> list[str]:
    # Dither by one LSB, because the lattice of fixed-point outputs would alias against the bins.
    step = np.diff(np.unique(y[:4096])).min(initial=np.inf) if len(np.unique(y)) < 2048 else 0
    dither = np.random.default_rng(0).uniform(-0.5, 0.5, (2, len(x))) * min(step, 1 / 32)
    counts = np.histogram2d(y + dither[1], x + dither[0], BINS, (extent[2:], extent[:2]))[0]
    shades = np.ceil(np.log1p(counts) / np.log1p(max(counts.max(), 1)) * (len(DIGITS) - 1))
    return ["".join(row) for row in DIGITS[shades.astype(int)]]
