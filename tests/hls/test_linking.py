"""hls4ml opens a generated project, and its predictions equal the reference."""

import numpy as np
import pytest
from hls4ml.converters import link_existing_project

from hwnleq.backends.hls.linking import update_project_location
from hwnleq.backends.hls.project import write_project
from hwnleq.ir import ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.ir.interpreter import run_graph
from hwnleq.targets.target import Target
from tests.hls.projects import matrix, random_weights


def test_moved_project_compiles_and_predicts_the_reference(tmp_path):
    symbols = ops.Input(name="symbols", elements=2, word=ops.Format(8, True, 5))
    window = ops.Window(name="window", inputs=(symbols,), taps=3)
    scores = matrix("scores", window, random_weights((6, 4)))
    decisions = ops.ArgMax(name="decisions", inputs=(scores,), group=4)
    graph = Graph({"scores": scores, "decisions": decisions, "window": window})
    codes = make_stress_inputs(graph, 64)
    write_project(graph, Target(lanes=2), tmp_path / "written", codes)
    project = (tmp_path / "written").rename(tmp_path / 'moved: "é" #$x')
    update_project_location(project)
    # Off the grid, and beyond the range at its upper limit.
    inputs = np.where(codes == 127, 1e9, (codes + 0.25) / 32).reshape(-1, 2, 2)
    model = link_existing_project(project)
    with pytest.raises(Exception, match="not compiled"):
        model.predict(inputs)
    model.compile()
    outputs = model.predict(inputs)
    for (name, expected), actual in zip(run_graph(graph, codes).items(), outputs, strict=True):
        scale = 2.0 ** graph.outputs[name].format.frac_bits
        assert np.array_equal(actual.reshape(expected.shape) * scale, expected)
