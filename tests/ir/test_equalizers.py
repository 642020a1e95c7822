"""Models with time on axis 0: their graph, their counts, and their checks on planted faults."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

from hwnleq.errors import InputError
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.frontends.qonnx.verification import check_qonnx, check_stored
from hwnleq.ir import interpreter, ops
from hwnleq.ir.counts import count_multiplications
from hwnleq.ir.graph import Graph
from tests.ir.nets import Net, import_and_verify, list_operations, run_qonnx

ROWS = 40
TAPS = np.array([[3, 0], [-5, 4], [0, 7]])


def make_equalizer(directory, **changes):
    """On two real channels: a three-tap filter of the squares, added to the symbol."""
    net = Net(ROWS, 2)
    x = net.quant(net.input, 2.0**-3, 5)
    squares = net.Mul(x, x, name="/front/Mul")
    copies = [net.Slice(squares, [2 - age], [ROWS - age], [0]) for age in range(3)]
    window = net.Transpose(net.Reshape(net.Concat(*copies, axis=1), [-1, 3, 2]), perm=[0, 2, 1])
    sums = net.MatMul(window, net.quant(TAPS / 8, 2.0**-3), name="/net/fir.0/MatMul")
    soft = net.Add(net.Gather(sums, 0, axis=2), net.Slice(x, [1], [-1], [0]))
    net.Identity(soft, name="soft")
    net.nodes[-1].output[0] = "soft"
    model = net.model("soft")
    metadata = {"schema": 1, "model": "mlp", "delay_symbols": 1, "channels": 2, "rails": 1}
    model.metadata_props.add(key="hwnleq", value=json.dumps(metadata | {"levels": None} | changes))
    onnx.save(model, directory / "model.onnx")
    return read_model(directory / "model.onnx")


def compute_expected(symbols):
    x = np.rint(symbols * 8).clip(-16, 15) / 8
    return (3 * x[2:] ** 2 - 5 * x[1:-1] ** 2) / 8 + x[1:-1]


def perturb_weight(model):
    rewritten = {}
    for node in model.graph.nodes:
        rewritten[node] = replace(node, inputs=tuple(map(rewritten.get, node.inputs)))
        if isinstance(node, ops.Matrix):
            weights = node.weights.copy()
            weights[0, 0] += 1
            rewritten[node] = replace(rewritten[node], weights=weights)
    outputs = {name: rewritten[node] for name, node in model.graph.outputs.items()}
    return replace(model, graph=replace(model.graph, outputs=outputs))


def test_slices_of_time_become_one_window_per_signal(tmp_path):
    model = make_equalizer(tmp_path)
    graph, symbols = model.graph, model.make_random_inputs(300)
    assert sorted(list_operations(model)) == ["Add", "Matrix", "Product", "Window", "Window"]
    assert (graph.name, graph.channels, graph.delay_symbols, graph.memory_symbols) == (
        "mlp",
        2,
        1,
        2,
    )
    assert {"symbols", "front_product", "net_fir_0", "soft_out"} < {n.name for n in graph.nodes}
    assert np.array_equal(model.predict(symbols)["soft"][2:], compute_expected(symbols))


def test_counts_are_per_channel_and_exclude_dead_elements(tmp_path):
    counts = count_multiplications(make_equalizer(tmp_path).graph)
    assert (counts.paper, counts.nonzero, counts.front_end, counts.total) == (6, 4, 1, 3)
    assert counts.nodes["net_fir_0"].powers_of_two == 2


def test_gains_count_unless_they_are_shifts():
    x = ops.Input(name="x", elements=4, word=ops.Format(4, True))
    y = ops.Add(name="y", inputs=(x,), gains=np.array([[3, -4, 0, -6]]), offset=np.zeros(4, int))
    assert count_multiplications(Graph({"y": y})).total == 2


def test_both_checks_pass_and_fail_on_a_changed_weight(tmp_path):
    model = make_equalizer(tmp_path)
    symbols = model.make_random_inputs(300)
    stored, faulty = {"soft": compute_expected(symbols)}, perturb_weight(model)
    for check in (check_qonnx(model, symbols), check_stored(model, symbols, stored)):
        assert (check.status, check.symbols, check.mismatches) == ("pass", 298, 0)
    for check in (check_qonnx(faulty, symbols), check_stored(faulty, symbols, stored)):
        assert check.status == "fail" and check.mismatches > 200
        assert check.detail.startswith("soft first differs at symbol")


def test_a_stored_value_between_two_steps_fails(tmp_path):
    model = make_equalizer(tmp_path)
    soft = compute_expected(symbols := model.make_random_inputs(50))
    soft[7, 1] += 2.0**-14
    assert check_stored(model, symbols, {"soft": soft}).mismatches == 1


def test_a_check_of_no_symbols_fails(tmp_path):
    assert check_qonnx(make_equalizer(tmp_path), np.zeros((2, 2))).status == "fail"


def test_float32_rounding_does_not_mask_a_changed_weight(tmp_path):
    net = Net(1, 40)
    sums = net.dense(net.quant(net.input, 0.0013, 14), 40, 3, scale=0.0007, bits=12)
    model = import_and_verify(net.save(tmp_path, sums), 40, rounding=True)
    inputs = model.make_random_inputs(40)
    assert check_qonnx(model, inputs).float32_differences
    assert check_qonnx(perturb_weight(model), inputs).mismatches > 35


@pytest.mark.parametrize("changes", [{"schema": 2}, {"channels": 1}, {"delay_symbols": 10**9}])
def test_inconsistent_metadata_is_rejected(tmp_path, changes):
    with pytest.raises(InputError, match="hwnleq metadata"):
        make_equalizer(tmp_path, **changes)


def test_any_node_name_gives_a_distinct_identifier(tmp_path):
    net = Net(1, 3)
    x = net.quant(net.input)
    for name in ("*/ #error\n", "7", "é", "outputs", "a/b", "a/c", "a_2/d", "x" * 999):
        x = net.quant(net.MatMul(x, net.quant(np.eye(3) + 0.125, 0.125), name=name))
    names = [node.name for node in import_and_verify(net.save(tmp_path, x)).graph.nodes]
    assert len({*names, "outputs"}) == len(names) + 1
    assert all(name.isidentifier() and name.isascii() and len(name) < 64 for name in names)


@pytest.mark.parametrize(
    ("name", "weights", "host"),
    [
        ("qkeras_jettagging", 4256, "Softmax"),
        ("TFC_2W2A", 59008, "Add"),
        ("kwsmlp_w3a3", 259584, "scale"),
    ],
)
def test_models_of_the_qonnx_zoo(outside, name, weights, host):
    model = import_and_verify(
        path := outside / "qonnx" / f"{name}.onnx", 200, rounding=name.startswith("kws")
    )
    assert count_multiplications(model.graph).paper == weights and host in model.host_operations[-1]
    assert len(model.graph.nodes) == 8
    # On the grid of the input's format, so that qonnx sees what the hardware sees.
    inputs = np.rint(model.make_random_inputs(4).clip(-31, 31) * 1024) / 1024
    (actual,), expected = model.predict(inputs).values(), run_qonnx(path, inputs)
    if name.startswith("kws"):  # its last scale is a float, so compare the integers
        actual = interpreter.run_graph(model.graph, model.encode_inputs(inputs))["outputs"]
        expected = model.scalings["outputs"].to_codes(expected)
    assert np.array_equal(actual, expected)


def test_outputs_can_be_selected_by_name():
    x = ops.Input(name="x", elements=2, word=ops.Format(4, True))
    graph = Graph({"scores": x, "decisions": ops.ArgMax(name="y", inputs=(x,), group=2)})
    outputs = interpreter.run_graph(graph, np.array([[1, 5], [3, 3]]), ["decisions"])
    assert {name: values.tolist() for name, values in outputs.items()} == {"decisions": [[1], [0]]}
