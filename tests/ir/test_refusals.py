"""What cannot be exact is rejected, with the node's name and the fix."""

import contextlib

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from hwnleq.errors import InputError
from hwnleq.frontends.qonnx import onnx_file
from hwnleq.frontends.qonnx.importer import read_model
from tests.ir.nets import QONNX, Net, import_and_verify

CULPRIT = {"name": "culprit"}

# Each takes a quantized [1, 2, 6] and gives what the model's last quantizer reads.
UNSUPPORTED = {
    "Quantize them": lambda net, x: net.MatMul(x, net.floats(6, 3), **CULPRIT),
    "after the last quantizer": lambda net, x: net.Softmax(x, **CULPRIT),
    "Put a quantizer after it": lambda net, x: net.dense(net.Tanh(x, **CULPRIT), 6, 3),
    "after a batch norm": lambda net, x: net.Conv(net.norm(x, 2), net.weights(2, 2, 3), **CULPRIT),
    "sums, products": lambda net, x: net.Div(x, net.Add(net.Relu(x), x), **CULPRIT),
    "mode nearest": lambda net, x: net.Resize(x, "", [1.0, 1, 2], mode="linear", **CULPRIT),
    "constant weights": lambda net, x: net.Conv(x, x, **CULPRIT),
    "return_indices": lambda net, x: net.MaxPool(x, kernel_shape=[2], outputs=2, **CULPRIT)[0],
    "manual lists": lambda net, x: net.ConvTranspose(x, net.weights(2, 2, 3), **CULPRIT),
    "constant ones": lambda net, x: net.Clip(x, net.ReduceMin(x, keepdims=0), **CULPRIT),
    "Use one of ROUND": lambda net, x: net.quant(x, rounding_mode="STOCHASTIC", **CULPRIT),
    "whole width": lambda net, x: net.quant(x, bits=3.5, **CULPRIT),
    "not a positive number": lambda net, x: net.quant(x, 0, **CULPRIT),
    "NaN or infinite": lambda net, x: net.MatMul(x, np.full((6, 2), np.nan), **CULPRIT),
    "Clip their input": lambda net, x: net.quant(net.Sqrt(x), **CULPRIT),
    "fewer bits": lambda net, x: net.Pow(net.quant(x, 2.0**-30, 32), 2.0, **CULPRIT),
    "thresholds; the limit": lambda net, x: net.quant(net.norm(x, 2), 1e-7, 24, **CULPRIT),
    "few bits before": lambda net, x: net.quant(net.Sin(net.Pow(net.Pow(x, 2.0), 2.0)), **CULPRIT),
    "Clip the index": lambda net, x: net.Gather(
        net.weights(2), net.Cast(net.Mul(x, 4.0), to=7), **CULPRIT
    ),
    "not a known operation": lambda net, x: net.Relu(x, domain="this", **CULPRIT),
    "as QONNX": lambda net, x: net.MultiThreshold(x, net.floats(2, 3), domain=QONNX, **CULPRIT),
    "evaluation mode": lambda net, x: net.Dropout(x, 0.5, True, **CULPRIT),
    "fixed shapes": lambda net, x: net.NonZero(x, **CULPRIT),
    "Unrecognized attribute": lambda net, x: net.Conv(x, net.weights(2, 2, 3), skew=2, **CULPRIT),
    "attribute 'stochastic'": lambda net, x: net.quant(x, stochastic=1, **CULPRIT),
    "operands and attributes": lambda net, x: net.MatMul(x, net.weights(5, 3), **CULPRIT),
    "no node produces": lambda net, x: net.Add(x, "lost", **CULPRIT),
    # Small files that declare huge tensors or hours of work.
    "in another tensor": lambda net, x: net.Expand(x, [10**5, 10**5, 2, 6], **CULPRIT),
    "smaller model": lambda net, x: net.Add(x, net.ConstantOfShape([2**20, 2**20, 1], **CULPRIT)),
    "in one layer": lambda net, x: net.Tile(x, [1, 1, 2**20], **CULPRIT),
    "smaller kernel": lambda net, x: net.MaxPool(
        net.Tile(x, [1, 1, 10**5]), kernel_shape=[3 * 10**5], **CULPRIT
    ),
}


@pytest.mark.parametrize("message", UNSUPPORTED)
def test_the_node_and_the_fix_are_named(tmp_path, message):
    net = Net(1, 2, 6)
    path = net.save(tmp_path, net.quant(UNSUPPORTED[message](net, net.quant(net.input))))
    with pytest.raises(InputError, match=f"^Node culprit .*{message}"):
        read_model(path)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda net, x: net.Transpose(x, **CULPRIT),
        lambda net, x: net.ReduceSum(x, [0], **CULPRIT),
        lambda net, x: net.Concat(x, x, axis=0, **CULPRIT),
        lambda net, x: net.Slice(x, [3], [-9], [0], [-1], **CULPRIT),
        lambda net, x: net.MatMul(net.weights(4, 4), x, **CULPRIT),
        lambda net, x: net.Add(x, net.weights(4, 4), **CULPRIT),
    ],
)
def test_operations_across_the_batch_axis_are_rejected(tmp_path, mixing):
    net = Net(4, 4)
    mixed = net.quant(mixing(net, net.quant(net.input)))
    with pytest.raises(InputError, match=r"culprit .*batch of 1"):
        read_model(net.save(tmp_path, net.Mul(net.ReduceSum(mixed), net.quant(net.input))))


def build_small_network(net):
    x = net.Reshape(net.quant(net.input), [1, 1, 6])
    hidden = net.quant(net.Relu(net.norm(net.Conv(x, net.weights(2, 1, 3), pads=[1, 1]), 2)), 0.1)
    pooled = net.Flatten(net.MaxPool(hidden, kernel_shape=[2], strides=[2]))
    return net.Softmax(net.Gemm(pooled, net.weights(3, 6), net.floats(3), transB=1))


def test_a_float_model(tmp_path):
    net = Net(1, 6)
    path = net.save(tmp_path, net.Relu(net.MatMul(net.input, net.floats(6, 3), **CULPRIT)))
    with pytest.raises(InputError, match=r"float model: node culprit .* Quantize it"):
        read_model(path)


def test_a_float_model_behind_an_input_quantizer(tmp_path):
    net = Net(1, 6)
    path = net.save(tmp_path, net.MatMul(net.quant(net.input), net.floats(6, 3), **CULPRIT))
    with pytest.raises(InputError, match=r"culprit .*float weights"):
        read_model(path)


def test_a_model_whose_outputs_never_change(tmp_path):
    net = Net(1, 6)
    with pytest.raises(InputError, match="same outputs"):
        read_model(net.save(tmp_path, net.dense(net.quant(net.input), 6, 3, scale=64)))


@pytest.mark.parametrize("shape", [(1, "width"), (1, 2**40), ()])
def test_an_invalid_input_shape_is_rejected(tmp_path, shape):
    net = Net(*shape)
    with pytest.raises(InputError, match="Input 'x' has shape"):
        read_model(net.save(tmp_path, net.quant(net.input)))


def test_a_declared_size_or_file_beyond_the_limit(tmp_path):
    net = Net(1, 6)
    model = net.model(build_small_network(net))
    model.graph.initializer[0].dims[:] = [2**31, 2**31]
    onnx.save(model, path := tmp_path / "net.onnx")
    with pytest.raises(InputError, match="the limit is 16,777,216"):
        read_model(path)
    with path.open("wb") as sparse:
        sparse.truncate(onnx_file.MAX_FILE_BYTES + 2**20)
    with pytest.raises(InputError, match="the limit is 256 MiB"):
        read_model(path)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04", None])
def test_an_invalid_file_is_rejected(tmp_path, content):
    if content is not None:
        (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"net\.onnx"):
        read_model(tmp_path / "net.onnx")


@pytest.fixture(scope="module")
def content():
    net = Net(1, 6)
    return net.model(build_small_network(net)).SerializeToString()


def test_every_truncation_is_rejected_or_changes_nothing(tmp_path, content):
    (path := tmp_path / "net.onnx").write_bytes(content)
    inputs = read_model(path).make_random_inputs(5)
    (whole,) = read_model(path).predict(inputs).values()
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with contextlib.suppress(InputError):
            assert np.array_equal(*read_model(path).predict(inputs).values(), whole)


@settings(max_examples=150)
@given(st.data())
def test_a_changed_byte_is_read_or_rejected(tmp_path_factory, content, data):
    changed = bytearray(content)
    changed[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (path := tmp_path_factory.getbasetemp() / "changed.onnx").write_bytes(changed)
    with contextlib.suppress(InputError):
        model = read_model(path)
        assert all(len(item) == 3 for item in model.predict(model.make_random_inputs(3)).values())


@pytest.mark.parametrize("name", [b"\x07Quant_0", b"\x06Conv_3", b"\x04Relu", b"\x06narrow"])
def test_a_name_that_is_not_text_is_rejected(tmp_path, content, name):
    (path := tmp_path / "net.onnx").write_bytes(content.replace(name, name[:-1] + b"\x80"))
    with pytest.raises(InputError, match="not UTF-8"):
        read_model(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"B\x04\n\x00\x10\r", b"J\x04\n\x00\x10\r", "lacks nodes, outputs or an opset"),
        (b"\x1a\x07Quant_0", b"\x12\x07Quant_0", "has 2 outputs"),
    ],
)
def test_a_field_under_another_tag_is_rejected(tmp_path, content, old, new, message):
    (path := tmp_path / "net.onnx").write_bytes(content.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_model(path)


@pytest.fixture
def with_external_data(tmp_path, content):
    (tmp_path / "model").mkdir()
    path, model = tmp_path / "model" / "net.onnx", onnx.load_from_string(content)
    onnx.save(model, path, save_as_external_data=True, location="net.data", size_threshold=0)
    return path


def test_external_data_is_read_and_saved_inside(tmp_path, with_external_data):
    import_and_verify(with_external_data, 20).save_onnx(tmp_path / "copy.onnx")
    import_and_verify(tmp_path / "copy.onnx", 20)


def test_missing_or_short_external_data(with_external_data):
    data = with_external_data.with_name("net.data")
    data.write_bytes(data.read_bytes()[:50])
    with pytest.raises(InputError, match="external data"):
        read_model(with_external_data)
    data.unlink()
    with pytest.raises(InputError, match=r"'net\.data', which is missing\. Copy"):
        read_model(with_external_data)


@pytest.mark.parametrize("path_type", ["relative", "absolute", "link"])
def test_external_data_cannot_leave_the_directory(tmp_path, with_external_data, path_type):
    inside = with_external_data.with_name("net.data")
    outside = inside.rename(tmp_path / "net.data")
    inside.symlink_to(outside)
    model = onnx.load(with_external_data, load_external_data=False)
    for tensor in model.graph.initializer:
        locations = {"relative": "../net.data", "absolute": str(outside), "link": "net.data"}
        tensor.external_data[0].value = locations[path_type]
    with_external_data.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its own directory"):
        read_model(with_external_data)


def test_two_inputs(tmp_path, content):
    model = onnx.load_from_string(content)
    model.graph.input.append(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1]))
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(InputError, match="2 inputs"):
        read_model(tmp_path / "net.onnx")


@pytest.mark.parametrize("text", ["fixed<1,1>", "fixed<64,8>", "float"])
def test_an_invalid_input_format_is_rejected(tmp_path, content, text):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(InputError, match="not an input format"):
        read_model(tmp_path / "net.onnx", text)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((3, 5)), r"shape \(3, 5\)"),
        (np.zeros((3, 3, 2)), r"as \(N, 2, 3\)"),
        (np.zeros(6), "one input per row"),
        (np.zeros((3, 6), complex), "real numbers"),
        (np.array([[0.0] * 6, [np.nan] * 6]), "Input 1 holds NaN"),
        (np.array([[1.0] * 6, [-1.0] * 6]), "input 1 into NaN"),
    ],
)
def test_invalid_inputs_are_rejected(tmp_path, inputs, message):
    net = Net(1, 2, 3)
    model = read_model(net.save(tmp_path, net.dense(net.quant(net.Sqrt(net.input)), 3, 2)))
    with pytest.raises(InputError, match=message):
        model.encode_inputs(inputs)
    assert np.array_equal(*(model.encode_inputs(np.ones(item)) for item in [(2, 6), (2, 1, 2, 3)]))
