"""Loadable versions of the conformance suite's random graphs."""

from dataclasses import replace

import numpy as np

from hwnleq.ir import ops
from hwnleq.ir.graph import Graph
from hwnleq.ir.loadable import Coefficients, LoadableMatrix, Parameter
from tests.random_graphs import RandomGraphBuilder, make_random_graph


def make_coefficients(name, values, bits=None, reset_values=None):
    values = np.array(values)
    word = ops.Format(bits or int(np.abs(values).max()).bit_length() + 1, True)
    return Coefficients(name, word, values, values if reset_values is None else reset_values)


def make_loadable_graph(seed, monkeypatch):
    """Equal and opposite weights are tied, zeros are masked, and the reset values differ."""
    add_node = RandomGraphBuilder.add_node

    def add_loadable_node(builder, op, *inputs, **fields):
        if op is not ops.Matrix or not fields["weights"].any():
            return add_node(builder, op, *inputs, **fields)
        weights, bias, name = fields["weights"], fields["bias"], f"c{len(builder.nodes)}"
        magnitudes, numbers = np.unique(np.append(0, np.abs(weights)), return_inverse=True)
        layout = numbers[1:].reshape(weights.shape) * np.sign(weights)
        coefficients = make_coefficients(name, magnitudes[1:], reset_values=-magnitudes[:0:-1])
        sums = add_node(builder, LoadableMatrix, *inputs, weights=layout, coefficients=coefficients)
        if not bias.any():
            return sums
        offsets = make_coefficients(
            f"{name}_bias", bias >> max(int(abs(bias).max()).bit_length() - 30, 0)
        )
        parameter = add_node(builder, Parameter, coefficients=offsets)
        tiled = add_node(builder, ops.Select, parameter, index=np.arange(sums.size) % len(bias))
        gains, zeros = np.ones((2, sums.size), int), np.zeros(sums.size, int)
        return add_node(builder, ops.Add, sums, tiled, gains=gains, offset=zeros)

    with monkeypatch.context() as patch:
        patch.setattr(RandomGraphBuilder, "add_node", add_loadable_node)
        return make_random_graph(seed)


def make_cascade_graph():
    """Two complex filters with a bias between, so that a switch meets three pipeline stages."""
    random = np.random.default_rng(1)

    def add_filter(name, x, taps):
        window = ops.Window(name=f"{name}_window", inputs=(x,), taps=taps)
        real, imaginary = np.arange(1, 2 * taps + 1).reshape(taps, 2, 1).swapaxes(0, 1)
        layout = np.kron(real, [[1, 0], [0, 1]]) + np.kron(imaginary, [[0, 1], [-1, 0]])
        coefficients = make_coefficients(name, random.integers(-31, 32, 2 * taps), 6)
        return LoadableMatrix(
            name=name, inputs=(window,), weights=layout, coefficients=coefficients
        )

    first = add_filter("first", ops.Input(name="symbols", elements=2, word=ops.Format(7, True)), 3)
    bias = Parameter(name="bias", coefficients=make_coefficients("bias", [700, -300], 12))
    gains, offset = np.ones((2, 2), int), np.zeros(2, int)
    sums = ops.Add(name="sums", inputs=(first, bias), gains=gains, offset=offset)
    field = ops.Requantize(
        name="field", inputs=(sums,), shift=6, rounding="floor", low=-128, high=127
    )
    second = add_filter("second", field, 4)
    decisions = ops.ArgMax(name="choice", inputs=(second,), group=2)
    return replace(Graph({"soft": second, "decisions": decisions}), name="cascade")
