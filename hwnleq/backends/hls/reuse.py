"""Reuse factors: the user's choices by layer, and the foldings that hls4ml accepts."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from math import ceil

from hwnleq.backends.hls.dense import DenseFolding, DenseLayer
from hwnleq.errors import InputError
from hwnleq.ir.ops import Node


def match_layers[T](values: Mapping[str, T], layers: Collection[Node], key: str) -> dict[Node, T]:
    """Each layer's entry in `values`. Of several that match, the one with the longest name wins.

    A name matches a layer's whole name or its last words, and may contain the wildcard `*`.
    """
    matched: dict[Node, T] = {}
    names = {node: "_".join(re.findall("[A-Za-z0-9]+", node.name)) for node in layers}
    for pattern in sorted(values, key=len):
        nodes = [node for node in layers if fnmatchcase(f"_{names[node]}", f"*_{pattern}")]
        if not nodes:
            raise InputError(
                f"{key}.{pattern} matches no dense layer of the model. Use one of: "
                f"{', '.join(names.values()) or 'none'}."
            )
        matched |= dict.fromkeys(nodes, values[pattern])
    return matched


def create_latency_folding(part: DenseLayer, reuse_factor: int) -> DenseFolding:
    size, nonzero_count = part.weights.size, part.nonzero_count
    limit = ceil(size / reuse_factor) - (size - nonzero_count) // reuse_factor  # as in hls4ml
    n_in, n_out = part.weights.shape
    return DenseFolding("Latency", reuse_factor, n_in, n_out, min(limit, nonzero_count))


def pad_resource_folding(n_in: int, n_out: int, reuse_factor: int) -> DenseFolding:
    """Pad the layer so that hls4ml accepts exactly `reuse_factor`.

    It accepts a divisor of n_in, or n_in times a divisor of n_out.
    """
    if reuse_factor < n_in:
        per_output = ceil(n_in / reuse_factor)
        padded = reuse_factor * per_output
        return DenseFolding("Resource", reuse_factor, padded, n_out, per_output * n_out)
    pass_count = next(k for k in range(reuse_factor // n_in, 0, -1) if reuse_factor % k == 0)
    multipliers = ceil(n_out / pass_count)
    padded = reuse_factor // pass_count
    return DenseFolding("Resource", reuse_factor, padded, multipliers * pass_count, multipliers)


def choose_resource_folding(n_in: int, n_out: int, cycles: int) -> DenseFolding:
    """The fewest multipliers that finish in `cycles`."""
    if cycles < n_in:
        return pad_resource_folding(n_in, n_out, ceil(n_in / ceil(n_in / cycles)))
    return pad_resource_folding(n_in, n_out, n_in * ceil(n_out / ceil(n_out / (cycles // n_in))))
