"""The operations and the reference, against APyTypes and against Python's own integers."""

import numpy as np
import pytest
from apytypes import APyFixedArray, OverflowMode, QuantizationMode
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from hwnleq.errors import InputError
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir import interpreter, ops
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.graph import Graph
from hwnleq.ir.liveness import find_live_elements
from hwnleq.threads import map_chunks
from tests.ir.nets import Net
from tests.random_graphs import make_random_graph

MODES = {
    "ROUND": QuantizationMode.TIES_EVEN,
    "FLOOR": QuantizationMode.TRN,
    "CEIL": QuantizationMode.TRN_INF,
    "UP": QuantizationMode.TRN_AWAY,
    "DOWN": QuantizationMode.TRN_ZERO,
    "HALF_UP": QuantizationMode.TIES_AWAY,
    "HALF_DOWN": QuantizationMode.TIES_ZERO,
}


def cast_apytypes(codes, shift, bits, mode):
    """Signed integers over 2**shift, rounded and saturated by APyTypes."""
    wide = APyFixedArray([int(code) % 2**60 for code in codes], bits=60, frac_bits=shift)
    narrow = wide.cast(bits=bits, frac_bits=0, quantization=MODES[mode], overflow=OverflowMode.SAT)
    return narrow.to_numpy().tolist()


@given(
    st.integers(2, 50), st.integers(0, 30), st.integers(2, 40), st.booleans(), st.integers(0, 99)
)
def test_requantize_rounds_as_apytypes(input_bits, shift, bits, floors, seed):
    x, word = (
        ops.Input(name="x", elements=1, word=ops.Format(input_bits, True)),
        ops.Format(bits, True),
    )
    limits = {"shift": shift, "low": word.low, "high": word.high}
    y = ops.Requantize(name="y", inputs=(x,), rounding="floor" if floors else "half_even", **limits)
    codes = make_stress_inputs(graph := Graph({"y": y}), 64, seed)
    ties = codes >> max(shift - 1, 0) << max(shift - 1, 0)
    codes = np.vstack([codes, ties.clip(x.word.low)])
    expected = cast_apytypes(codes.ravel(), shift, bits, "FLOOR" if floors else "ROUND")
    assert interpreter.run_graph(graph, codes)["y"].ravel().tolist() == expected


@pytest.mark.parametrize("mode", MODES)
def test_quantizers_round_as_apytypes(tmp_path, mode):
    net = Net(1, 1)
    path = net.save(tmp_path, net.quant(net.quant(net.input, 2.0**-3, 8), 1, 4, rounding_mode=mode))
    codes = np.arange(-128, 128)
    actual = interpreter.run_graph(read_model(path).graph, codes[:, None])["outputs"]
    assert actual.ravel().tolist() == cast_apytypes(codes, 3, 4, mode)


def evaluate_definition(node, *x):
    """[symbols, elements] in integers that cannot overflow."""
    match node:
        case ops.Window():
            padded = np.vstack([np.zeros((node.taps, x[0].shape[1]), object), x[0]])
            return np.hstack([padded[node.taps - age :][: len(x[0])] for age in range(node.taps)])
        case ops.Select():
            return np.hstack([*x, np.zeros((len(x[0]), 1), object)])[:, node.index]
        case ops.Matrix():
            parts = np.hsplit(x[0], node.groups)
            return np.hstack([part @ node.weights.astype(object) + node.bias for part in parts])
        case ops.Product():
            return x[0] * x[1]
        case ops.Add():
            return sum(a * gains for a, gains in zip(x, node.gains, strict=True)) + node.offset
        case ops.Maximum():
            return x[0].reshape(len(x[0]), -1, node.group).max(axis=2)
        case ops.ArgMax():
            groups = x[0].reshape(len(x[0]), -1, node.group).tolist()
            return [[item.index(max(item)) for item in row] for row in groups]
        case ops.Table():
            return node.values[x[0].astype(int) - node.first]
        case ops.Threshold():
            return node.base + (x[0][:, :, None] >= node.thresholds).sum(axis=2)
    mode = "FLOOR" if node.rounding == "floor" else "ROUND"
    rounded = np.reshape(cast_apytypes(x[0].ravel(), node.shift, 60, mode), x[0].shape)
    return rounded.clip(node.low, node.high)


@pytest.mark.parametrize("seed", range(40))
def test_every_node_meets_its_definition_and_its_proven_range(seed, monkeypatch):
    monkeypatch.setattr(interpreter, "BLOCK_VALUES", 1)  # so that windows span many blocks
    graph = make_random_graph(seed)
    traced = interpreter.trace_graph(graph, codes := make_stress_inputs(graph, 100, seed))
    for node in graph.nodes:
        sources = [traced[source.name].astype(object) for source in node.inputs]
        assert np.array_equal(
            traced[node.name], evaluate_definition(node, *sources) if sources else codes
        )
        low, high = node.bounds
        assert ((low <= traced[node.name]) & (traced[node.name] <= high)).all()
        assert node.format.low <= low.min() and high.max() <= node.format.high
    outputs = interpreter.run_graph(graph, codes)
    assert all(np.array_equal(outputs[name], traced[y.name]) for name, y in graph.outputs.items())


@given(st.integers(2, 24), st.integers(1, 20), st.floats(0, 0.9), st.integers(0, 99))
def test_a_matrix_is_exact_and_reaches_its_bounds(input_bits, weight_bits, pruned, seed):
    random = np.random.default_rng(seed)
    x = ops.Input(name="x", elements=9, word=ops.Format(input_bits, True))
    weights = random.integers(-(2**weight_bits), 2**weight_bits, (9, 6))
    weights *= (random.random((9, 1)) > pruned) & (random.random(6) > pruned)
    y = ops.Matrix(name="y", inputs=(x,), weights=weights, bias=random.integers(-9, 9, 6))
    codes = np.where(np.vstack([weights.T < 0, weights.T > 0]), x.word.high, x.word.low)
    actual = interpreter.run_graph(Graph({"y": y}), codes)["y"]
    assert np.array_equal(actual, codes @ weights + y.bias)
    assert np.array_equal([actual[:6].diagonal(), actual[6:].diagonal()], y.bounds)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("groups", "rows"), [(1, 64), (3, 101), (1, 2000)])
def test_an_8_bit_matrix_is_exact_at_full_scale(signed, groups, rows):
    """Adjacent products of extremes overflow a kernel that accumulates pairs in 16 bits."""
    x = ops.Input(name="x", elements=groups * rows, word=ops.Format(8, signed))
    weights = np.random.default_rng(0).integers(-128, 128, (rows, 64))
    weights[:, :2] = -128, 127
    y = ops.Matrix(name="y", inputs=(x,), weights=weights, bias=np.arange(64))
    codes = make_stress_inputs(graph := Graph({"y": y}), 48)
    expected = (codes.reshape(-1, rows) @ weights + y.bias).reshape(48, -1)
    assert y._kernel[2].dtype == np.int8
    assert np.array_equal(interpreter.run_graph(graph, codes)["y"], expected)


@given(
    st.integers(16, 80), st.floats(0.3, 90), st.sampled_from([0, 0.1, 0.4, 3]), st.integers(0, 99)
)
def test_thresholds_are_exact_for_every_input(step_count, spacing, jitter, seed):
    """From equidistant thresholds, which take the estimator, to irregular ones, which cannot."""
    random = np.random.default_rng(seed)
    x = ops.Input(name="x", elements=3, word=ops.Format(11, True))
    steps = np.arange(step_count) + random.uniform(-jitter, jitter, (2, step_count)) / 2
    table = np.sort(steps * spacing + random.uniform(-1500, 500, (2, 1))).astype(np.int64)
    y = ops.Threshold(name="y", inputs=(x,), table=table, row_index=np.array([1, 0, 1]), base=-3)
    codes = np.arange(-1024, 1024)[:, None].repeat(3, axis=1)
    expected = (codes[:, :, None] >= y.thresholds).sum(axis=2) - 3
    assert np.array_equal(interpreter.run_graph(Graph({"y": y}), codes)["y"], expected)
    assert y._estimator is not None or jitter or spacing < 8


@pytest.mark.parametrize("seed", range(40))
def test_dead_elements_and_folded_constants_change_no_live_value(seed):
    graph = make_random_graph(seed)
    traced = interpreter.trace_graph(graph, make_stress_inputs(graph, 40, seed))
    live = find_live_elements(graph)
    for node in graph.nodes[1:]:
        operands = [
            np.where(live[x], traced[x.name], x.bounds[0]).astype(object) for x in node.inputs
        ]
        actual = [np.asarray(evaluate_definition(node, *operands))]
        if isinstance(node, ops.Matrix):
            parts = np.hsplit(traced[node.inputs[0].name], node.groups)
            for groups in (range(node.groups), [None] * node.groups):
                folded = [node.fold_constants(live[node], group) for group in groups]
                actual.append(
                    np.hstack([x @ w + b for x, (w, b) in zip(parts, folded, strict=True)])
                )
        assert all(
            np.array_equal(y[:, live[node]], traced[node.name][:, live[node]]) for y in actual
        )


def test_folding_removes_constant_rows_and_dead_columns():
    x = ops.Input(name="x", elements=1, word=ops.Format(4, True))
    padded = ops.Matrix(name="p", inputs=(x,), weights=np.array([[1, 0]]), bias=np.array([0, 5]))
    y = ops.Matrix(
        name="y", inputs=(padded,), weights=np.array([[2, 3], [7, 0]]), bias=np.ones(2, int)
    )
    weights, bias = y.fold_constants(np.array([True, False]))
    assert (weights.tolist(), bias[0]) == ([[2, 0], [0, 0]], 36)


@given(st.integers(-(2**40), 2**40), st.integers(0, 2**40))
def test_a_format_is_the_narrowest_that_holds_its_range(low, span):
    word = ops.Format.from_range(low, low + span)
    assert word.low <= low and low + span <= word.high
    if word.bits > 1:
        narrower = ops.Format(word.bits - 1, word.signed)
        assert low < narrower.low or low + span > narrower.high


def test_a_value_too_wide_to_be_exact_is_rejected():
    x = ops.Input(name="x", elements=1, word=ops.Format(27, True))
    with pytest.raises(InputError, match="square needs more than 52 bits"):
        ops.Product(name="square", inputs=(x, x))


@pytest.mark.parametrize("seed", range(20))
def test_threads_change_no_value(seed, monkeypatch):
    monkeypatch.setattr(interpreter, "BLOCK_VALUES", 1)
    graph = make_random_graph(seed)
    codes = make_stress_inputs(graph, 301, seed)
    with threadpool_limits(1):
        sequential = interpreter.trace_graph(graph, codes)
    with threadpool_limits(3):
        threaded = interpreter.trace_graph(graph, codes)
    assert all(np.array_equal(threaded[name], values) for name, values in sequential.items())


@pytest.mark.parametrize("taps", [1, 2])
def test_in_place_operations_preserve_operands_with_other_consumers(taps):
    x = ops.Input(name="x", elements=1, word=ops.Format(8, True))
    window = ops.Window(name="window", inputs=(x,), taps=taps)
    terms = {"gains": np.full((2, taps), 3), "offset": np.zeros(taps, int)}
    twice = ops.Add(name="twice", inputs=(window, window), **terms)
    again = ops.Add(name="again", inputs=(twice, twice), **terms)
    half = ops.Requantize(
        name="half", inputs=(again,), shift=1, rounding="floor", low=-9, high=9999
    )
    graph = Graph({"y": ops.Add(name="y", inputs=(half, again), **terms)})
    assert (
        interpreter.run_graph(graph, np.ones((3, 1), int))["y"][-1].tolist()
        == [3 * (18 + 36)] * taps
    )


def test_map_chunks_uses_the_blas_thread_count_and_restores_it():
    chunks = []
    with threadpool_limits(2):
        before = threadpool_info()
        map_chunks(lambda *ends: chunks.append(ends), 101, 10)
        assert threadpool_info() == before
    if any(library["user_api"] == "blas" for library in before):  # Apple's has no such control
        assert sorted(chunks) == [(0, 50), (50, 101)]
