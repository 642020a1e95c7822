"""Models as other tools export them: float biases, no input quantizer, long blocks."""

from itertools import pairwise

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from hwnleq.errors import InputError
from hwnleq.frontends.qonnx import verification
from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.ir import interpreter, ops
from tests.ir.nets import Net, import_and_verify, run_qonnx


def save_weights_only_model(directory, seed, widths=(9, 8, 1), bits=8):
    net = Net(1, widths[0], seed=seed)
    x = net.input
    for index, (input_count, output_count) in enumerate(pairwise(widths)):
        x = net.Relu(x) if index else x
        weights = net.weights(input_count, output_count, scale=1.1 / 2 ** (bits - 1), bits=bits)
        x = net.Gemm(x, weights, net.random.choice([-1, 1], output_count) * 0.3 + net.floats(1) / 9)
    return net.save(directory, x)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("widths", "bits"), [((9, 8, 1), 8), ((6, 5, 4, 2), 5)])
def test_float_biases_before_plain_relus_pass_the_check(tmp_path, seed, widths, bits):
    path = save_weights_only_model(tmp_path, seed, widths, bits)
    model = import_and_verify(path, 40, rounding=True)
    inputs = np.random.default_rng(seed).integers(-2048, 2048, (5, widths[0])) / np.float32(1024)
    inputs = inputs.astype(np.float32)
    (outputs,) = model.predict(inputs).values()
    np.testing.assert_allclose(outputs, run_qonnx(path, inputs), atol=2e-6)


@pytest.mark.parametrize("has_relu", [False, True])
def test_one_bias_near_the_accumulator_step_among_float_biases(tmp_path, has_relu):
    net, scale = Net(1, 4), np.float32(0.006)
    bias = np.array([66_000.01 * scale / 1024, 0.05, -0.3])
    x = net.Gemm(net.input, net.weights(4, 3, scale=scale, bits=8), bias)
    x = net.dense(net.Relu(x), 3, 2) if has_relu else x
    import_and_verify(net.save(tmp_path, x), 20, rounding=True)


def test_the_check_detects_a_bias_that_is_off_by_one_step(tmp_path):
    model = read_model(save_weights_only_model(tmp_path, 0))
    first_layer = next(node for node in model.graph.nodes if isinstance(node, ops.Matrix))
    first_layer.bias[0] += 1
    assert verification.check_qonnx(model, model.make_random_inputs(40)).status == "fail"


def test_a_float_bias_on_no_grid_is_rejected_with_the_cause(tmp_path):
    net = Net(1, 4)
    sums = net.Gemm(net.quant(net.input), net.weights(4, 3), np.array([0.3, 0.007, -0.11]))
    with pytest.raises(InputError, match=r"float bias.*quantizer after the activation"):
        read_model(net.save(tmp_path, net.dense(net.Relu(sums), 3, 2)))


def test_inputs_that_saturate_the_assumed_format_are_counted(tmp_path):
    net = Net(4, 3)
    path = net.save(tmp_path, net.dense(net.Mul(net.input, 2.0), 3, 2))
    inputs = np.zeros((5, 3))
    inputs[0], inputs[4] = [-16, 15.999, 16], [-16.01, 0, 100]
    with pytest.raises(InputError, match=r"3 of 15 .* 'qonnx.input_format=fixed<16,9>'"):
        read_model(path).predict(inputs)
    read_model(path, "fixed<16,9>").predict(inputs)


def test_the_models_own_input_quantizer_may_saturate(tmp_path):
    net = Net(1, 3)
    model = read_model(net.save(tmp_path, net.dense(net.quant(net.input), 3, 2)))
    model.predict(np.full((1, 3), 1e4))
    assert (model.encode_inputs(np.full((1, 3), 1e4)) == 31).all()


def test_thresholds_are_stored_per_channel_and_not_per_position(tmp_path):
    net = Net(1, 1, 4096)
    weights = net.weights(8, 1, 3, scale=2.0**-7, bits=8)
    sums = net.Conv(net.quant(net.input, 2.0**-5, 8), weights, net.floats(8), pads=[1, 1])
    model = import_and_verify(
        net.save(tmp_path, net.quant(net.LeakyRelu(sums, alpha=0.1), 2.0**-5, 8)), 3
    )
    (node,) = (node for node in model.graph.nodes if isinstance(node, ops.Threshold))
    assert node.table.shape[0] == 8 and node.size * node.table.shape[1] > 2**22


def test_the_check_counts_mismatches_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(verification, "MAX_CHUNK_VALUES", 8)
    net = Net(2, 3)
    import_and_verify(path := net.save(tmp_path, net.dense(net.quant(net.input), 3, 2)), 11)
    model = read_model(path)
    next(node for node in model.graph.nodes if isinstance(node, ops.Matrix)).bias[1] += 1
    check = verification.check_qonnx(model, model.make_random_inputs(11))
    assert (check.status, check.symbols, check.mismatches) == ("fail", 11, 11)


@pytest.mark.parametrize("batch_size", [1, 7, 40])
@pytest.mark.parametrize("input_bits", [1, 6])  # a bipolar quantizer runs qonnx's own kernel
def test_predict_is_independent_of_blocks_and_threads(
    tmp_path, monkeypatch, batch_size, input_bits
):
    net = Net(batch_size, 5)
    hidden = net.quant(net.Relu(net.dense(net.quant(net.input, 0.3, input_bits), 5, 4)), 0.011, 8)
    model = read_model(net.save(tmp_path, net.Softmax(net.dense(hidden, 4, 3))))
    inputs = model.make_random_inputs(333)
    expected = model.decode_outputs(interpreter.run_graph(model.graph, model.encode_inputs(inputs)))
    monkeypatch.setattr(interpreter, "BLOCK_VALUES", 1)
    with threadpool_limits(3):
        np.testing.assert_equal(model.predict(inputs), expected)
