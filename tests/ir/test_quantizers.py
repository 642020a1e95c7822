"""Every way to quantize, against qonnx."""

import numpy as np
import pytest

from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.frontends.qonnx.quantizer import ROUNDINGS
from hwnleq.frontends.qonnx.verification import check_qonnx
from tests.ir.nets import QONNX, Net, import_and_verify, list_operations, run_saturating


def two_layers(net, first=None, weights=None, **activation):
    x = net.quant(net.input, **first or {})
    hidden = net.quant(
        net.dense(x, 6, 5, **weights or {}), **{"scale": 2.0**-3, "bits": 5} | activation
    )
    return net.dense(hidden, 5, 3, **weights or {})


@pytest.mark.parametrize(
    ("domain", "opset"),
    [(QONNX, 21), ("finn.custom_op.general", 9), ("onnx.brevitas", 7), ("", 11), (QONNX, 6)],
)
def test_domains_and_opsets(tmp_path, domain, opset):
    net = Net(1, 6, domain=domain, opset=opset)
    model = import_and_verify(net.save(tmp_path, two_layers(net)))
    assert list_operations(model) == ["Matrix", "Requantize", "Matrix"]


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("narrow", [0, 1])
@pytest.mark.parametrize("bits", [1, 2, 5])
def test_narrow_and_unsigned_ranges(tmp_path, signed, narrow, bits):
    if (signed, narrow, bits) == (0, 1, 1):
        bits = 3  # that one has a single value
    net, word = Net(1, 6), {"signed": signed, "narrow": narrow, "bits": bits}
    import_and_verify(
        net.save(tmp_path, two_layers(net, word | {"scale": 0.5}, {"narrow": narrow}, **word))
    )


@pytest.mark.parametrize("mode", [*ROUNDINGS, "half_up"])
@pytest.mark.parametrize(("scale", "signed", "zero"), [(0.25, 1, 0), (0.25, 0, 3), (0.375, 1, -1)])
def test_every_rounding_mode_on_every_value(tmp_path, mode, scale, signed, zero):
    net = Net(1, 1)
    fine = net.quant(net.input, 2.0**-4, 7)
    model = read_model(
        net.save(tmp_path, net.quant(fine, scale, 4, zero, signed=signed, rounding_mode=mode))
    )
    check = check_qonnx(model, np.arange(-70, 70)[:, None] / 16)
    assert (check.status, check.float32_differences) == ("pass", 0)
    assert scale == 0.375 or set(list_operations(model)) <= {"Add", "Requantize"}


@pytest.mark.parametrize("scale", [0.5, 0.37])
def test_bipolar_weights_and_activations(tmp_path, scale):
    net = Net(1, 7)

    def bipolar(x):
        return net.BipolarQuant(x, scale, domain=QONNX)

    hidden = bipolar(net.norm(net.MatMul(bipolar(net.input), bipolar(net.floats(7, 9))), 9))
    model = import_and_verify(
        net.save(tmp_path, net.MatMul(hidden, net.weights(9, 3, bits=1, scale=scale)))
    )
    assert model.graph.input.word.bits == 1
    assert list_operations(model)[:3] == ["Matrix", "Threshold", "Matrix"]


def test_per_channel_powers_of_two_become_wider_weights(tmp_path):
    net = Net(1, 6)
    x = net.quant(net.input, 2.0 ** -np.arange(2, 8))
    hidden = net.Relu(net.dense(x, 6, 5, scale=2.0 ** -np.array([[2, 3, 4, 3, 5]])))
    hidden = net.quant(hidden, 2.0 ** -np.array([1, 2, 3, 4, 2]), signed=0)
    model = import_and_verify(
        net.save(tmp_path, net.dense(hidden, 5, 3, scale=2.0 ** -np.array([2, 3, 4])))
    )
    assert list_operations(model) == ["Matrix", "Requantize", "Matrix"]
    assert model.host_operations == []


def test_other_scales_become_thresholds(tmp_path):
    net = Net(1, 6)
    sums = net.dense(net.quant(net.input, 0.07), 6, 5, scale=net.random.uniform(0.05, 0.2, 5))
    hidden = net.quant(net.Relu(net.Add(sums, net.floats(5))), 0.11, 4, signed=0)
    model = import_and_verify(net.save(tmp_path, net.dense(hidden, 5, 3, scale=0.13)))
    assert list_operations(model) == ["Matrix", "Threshold", "Matrix"]
    assert model.host_operations == ["after: the float scale of outputs"]


@pytest.mark.parametrize("zero", [2, -3, 0.5, np.array([0, 1, 2, 3, -2])])
def test_zero_points(tmp_path, zero):
    net = Net(1, 6)
    import_and_verify(
        net.save(tmp_path, two_layers(net, {"zero": 5, "signed": 0}, {"zero": 1}, zero=zero))
    )


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_a_float_bias_needs_no_thresholds(tmp_path, bits):
    net = Net(1, 6)
    sums = net.Add(net.dense(net.quant(net.input, 2.0**-7, 9), 6, 5), net.floats(5))
    model = import_and_verify(
        net.save(tmp_path, net.quant(net.Relu(sums), 2.0**-5, bits, signed=0))
    )
    assert list_operations(model) == ["Matrix", "Requantize"]


def test_requantizing_to_the_same_odd_scale_is_only_a_clip(tmp_path):
    net = Net(1, 6)
    left, right = net.Split(net.quant(net.input, 0.07, 8), axis=1, outputs=2)
    model = import_and_verify(net.save(tmp_path, net.quant(net.Add(left, right), 0.07, 8)))
    assert list_operations(model) == ["Add", "Requantize"]


def test_inputs_beyond_the_range_saturate(tmp_path):
    net = Net(1, 6)
    model = read_model(net.save(tmp_path, two_layers(net, {"narrow": 1})))
    inputs = np.array([[1e30, -1e30, 2.0, -2.0, 1.9, 0.03]])
    assert model.encode_inputs(inputs).tolist() == [[31, -31, 31, -31, 30, 0]]
    assert check_qonnx(model, inputs).status == "pass"


@pytest.mark.parametrize(
    ("options", "word", "codes"),
    [
        ({}, "fixed<16,6>", [307, -32768, 0, 2]),
        ({"input_format": "ap_ufixed<8, 2>"}, "ufixed<8,2>", [19, 0, 0, 0]),
    ],
)
def test_an_input_without_a_quantizer_takes_the_setting(tmp_path, options, word, codes):
    net = Net(1, 4)
    model = import_and_verify(
        net.save(tmp_path, net.Add(net.dense(net.input, 4, 4), net.input)), **options
    )
    assert model.encode_inputs([[0.3, -50, 2.0**-11, 3 * 2.0**-11]]).tolist() == [codes]
    assert len(model.notes) == 1 and word in model.notes[0]


def test_one_input_through_two_quantizers(tmp_path):
    net = Net(1, 4)
    coarse, fine = net.quant(net.input, 0.5, 3, signed=0), net.quant(net.input)
    model = import_and_verify(net.save(tmp_path, net.Add(net.dense(coarse, 4, 4), fine)))
    assert model.graph.input.size == 8


@pytest.mark.parametrize(("word", "zero"), [(np.int8, 0), (np.uint8, 7)])
@pytest.mark.parametrize("scale", [2.0**-4, 0.06])
def test_qcdq(tmp_path, word, zero, scale):
    net = Net(1, 6)

    def qcdq(x, scale, zero, low, high, **axis):
        codes = net.QuantizeLinear(x, scale, zero, **axis)
        clipped = net.Clip(codes, zero.dtype.type(low), zero.dtype.type(high))
        return net.DequantizeLinear(clipped, scale, zero, **axis)

    x = qcdq(net.input, scale, word(zero), zero - 7, zero + 8)
    weights = qcdq(
        net.floats(5, 6), scale * 2.0 ** np.arange(5), np.zeros(5, np.int8), -7, 7, axis=0
    )
    bias = net.DequantizeLinear(np.int32([3, -9, 40, 0, 1]), scale * scale)
    hidden = qcdq(net.Relu(net.Gemm(x, weights, bias, transB=1)), scale, word(zero), 0, 100)
    stored = net.DequantizeLinear(np.int8(net.floats(5, 3) * 20), scale, np.int8(0))
    import_and_verify(net.save(tmp_path, net.MatMul(hidden, stored)), rounding=scale == 0.06)


@pytest.mark.parametrize("version", [1, 2])
def test_trunc_after_average_pooling(tmp_path, version):
    net = Net(1, 2, 4, 4)
    pooled = net.AveragePool(net.quant(net.input, 0.07), kernel_shape=[2, 2], strides=[2, 2])
    operands = [0.07, 0.0, 8.0, 0.28, 6.0] if version == 2 else [0.07, 0.0, 8.0, 6.0]
    cut = net.Trunc(net.Mul(pooled, 4.0), *operands, rounding_mode="FLOOR", domain=QONNX)
    import_and_verify(net.save(tmp_path, net.dense(net.Flatten(cut), 8, 3)))


def test_sums_beyond_float32_are_exact_and_qonnx_is_shown_to_round(tmp_path):
    net = Net(1, 40)
    weights = np.rint(net.floats(40, 3) * 2**12)
    path = net.save(tmp_path, net.MatMul(net.input, net.quant(weights, 1, 16)))
    model = read_model(path)
    inputs = model.make_random_inputs(50)
    check = check_qonnx(model, inputs)
    assert (check.status, check.mismatches) == ("pass", 0)
    assert check.float32_differences > 10 and "float32" in check.detail
    sums = model.encode_inputs(inputs) @ weights / 2**10
    assert np.array_equal(*run_saturating(model, inputs).values(), sums.astype(np.float32))


def test_float32_noise_at_a_threshold_is_shown_to_be_the_cause(tmp_path):
    """Sums that are exactly zero come out of float32 with either sign."""
    net = Net(1, 24)
    sums = net.dense(net.quant(net.input, 0.3, 2), 24, 16, scale=0.37, bits=2)
    model = read_model(net.save(tmp_path, net.dense(net.quant(sums, 1, 1), 16, 4)))
    check = check_qonnx(model, model.make_random_inputs(60))
    assert (check.status, check.mismatches) == ("pass", 0)
    assert check.float32_differences > 0
