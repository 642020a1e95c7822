"""Small graphs, and edits to their projects."""

import re

import numpy as np

from hwnleq.ir import ops
from hwnleq.ir.graph import Graph


def source(elements, bits=8, signed=True):
    return ops.Input(name="symbols", elements=elements, word=ops.Format(bits, signed))


def matrix(name, x, weights):
    weights = np.array(weights)
    return ops.Matrix(name=name, inputs=(x,), weights=weights, bias=np.arange(weights.shape[1]))


def random_weights(shape, density=1.0, seed=0):
    random = np.random.default_rng(seed)
    return (
        random.integers(1, 128, shape)
        * random.choice([-1, 1], shape)
        * (random.random(shape) < density)
    )


def network(taps=3, hidden=4, density=1.0, seed=0, name="network"):
    """A classifier over a window, for two channels that share its weights."""
    window = ops.Window(name="window", inputs=(source(2),), taps=taps)
    sums = matrix("hidden", window, random_weights((taps, hidden), density, seed))
    limits = {"shift": sums.format.bits - 8, "rounding": "half_even", "low": 0, "high": 63}
    active = ops.Requantize(name="active", inputs=(sums,), **limits)
    scores = matrix("scores", active, random_weights((hidden, 4), seed=seed + 1))
    decisions = ops.ArgMax(name="decisions", inputs=(scores,), group=4)
    return Graph({"scores": scores, "decisions": decisions}, name=name)


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count == 1, f"{pattern} is not in {path.name}"
    path.write_text(text)


def header(project_directory, ending):
    (path,) = (project_directory / "firmware" / "weights").glob(f"*{ending}.h")
    return path
