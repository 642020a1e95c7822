"""Every kind of layer, with every attribute, against qonnx."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hwnleq.errors import InputError
from tests.ir.nets import Net, import_and_verify, list_operations, run_qonnx

CHANNELS_LAST = "qonnx.custom_op.channels_last"


@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
@pytest.mark.parametrize("weights_first", [False, True])
def test_gemm(tmp_path, trans_a, trans_b, weights_first):
    net = Net(1, 12)
    shapes = [(3, 4)[:: 1 - 2 * trans_a], (4, 3)[:: 1 - 2 * trans_b]]
    operands = [net.weights(*shape) for shape in shapes]
    operands[weights_first] = net.Reshape(net.quant(net.input), shapes[weights_first])
    sums = net.Gemm(*operands, net.weights(3), alpha=0.5, beta=3.0, transA=trans_a, transB=trans_b)
    import_and_verify(net.save(tmp_path, net.Reshape(net.quant(sums), [1, -1])))


def test_a_gemm_with_float_factors_and_bias(tmp_path):
    net = Net(1, 6)
    sums = net.Gemm(net.quant(net.input), net.weights(6, 5), net.floats(5), alpha=0.7, beta=1.3)
    last = net.Gemm(net.quant(sums), net.weights(5, 3), net.floats(3))
    model = import_and_verify(net.save(tmp_path, last))
    assert model.host_operations == ["after: the float bias of outputs"]


@pytest.mark.parametrize(("scale", "other"), [(2.0**-4, 2.0**-2), (0.07, 0.07), (0.07, 0.113)])
@pytest.mark.parametrize("quantized_branch", [False, True])
def test_skip_connections(tmp_path, scale, other, quantized_branch):
    net = Net(1, 6)
    x = net.quant(net.input, scale)
    branch = net.Relu(net.dense(x, 6, 6, scale=other))
    branch = net.quant(branch, other) if quantized_branch else branch
    joined = net.Concat(net.quant(net.Add(x, branch), other, 5), net.quant(x, other), axis=1)
    import_and_verify(net.save(tmp_path, net.dense(joined, 12, 3)), rounding=scale == 0.07)


def test_the_host_gives_the_models_own_outputs(tmp_path):
    net = Net(1, 2, 3)
    x = net.quant(net.Flatten(net.Div(net.Sub(net.input, net.floats(3)), 0.7)))
    hidden = net.quant(net.Relu(net.norm(net.dense(x, 6, 8), 8)), signed=0)
    path = net.save(tmp_path, net.Softmax(net.norm(net.dense(hidden, 8, 4), 4), name="last"))
    model = import_and_verify(path)
    assert list_operations(model)[:3] == ["Matrix", "Threshold", "Matrix"]
    assert [text.split()[0] for text in model.host_operations] == ["before:"] * 2 + ["after:"] * 2
    assert model.host_operations[-1] == "after: last (Softmax)"
    inputs = model.make_random_inputs(6)
    assert np.array_equal(*model.predict(inputs).values(), run_qonnx(path, inputs))


def test_float_layers_at_the_ends_run_on_the_host_and_are_noted(tmp_path):
    net = Net(1, 4)
    x = net.quant(net.MatMul(net.input, net.floats(4, 5)))
    model = import_and_verify(
        net.save(tmp_path, net.MatMul(net.quant(net.dense(x, 5, 5)), net.floats(5, 2)))
    )
    assert len(model.notes) == 2 and list_operations(model) == ["Matrix", "Requantize"]


def test_a_residual_block_with_batch_norm(tmp_path):
    net = Net(1, 2, 9)
    x = net.quant(net.input, 0.07)
    branch = net.norm(net.Conv(x, net.weights(2, 2, 3, scale=0.11), pads=[1, 1]), 2)
    import_and_verify(
        net.save(tmp_path, net.quant(net.Relu(net.Add(branch, x)), 0.13, 4)), rounding=True
    )


@st.composite
def windows(draw):
    """The sizes of an image, a kernel, and attributes of which any may be omitted."""
    axes = draw(st.integers(1, 2))

    def item(low, high, count=axes):
        return st.lists(st.integers(low, high), min_size=count, max_size=count)

    optional = {"strides": item(1, 3), "dilations": item(1, 2)}
    optional |= draw(
        st.sampled_from(
            [{"pads": item(0, 1, 2 * axes)}] * 2
            + [{"auto_pad": st.sampled_from(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])}]
        )
    )
    attributes = draw(st.fixed_dictionaries({}, optional=optional))
    return draw(item(5, 7)), draw(item(1, 3)), attributes


def exact_unless_runtimes_disagree(path, attributes, **options):
    try:
        import_and_verify(path, 12, **options)
    except InputError as error:
        assert attributes.get("auto_pad", "").startswith("SAME"), error
        assert max(attributes.get("dilations", [1]) + attributes.get("strides", [])) > 1
        assert "window" in str(error)
        assume(False)


@settings(max_examples=40)
@given(windows(), st.sampled_from([1, 2, 4]), st.booleans(), st.booleans(), st.sampled_from([0, 3]))
def test_convolution(tmp_path_factory, window, groups, bias, channels_last, zero):
    sizes, kernel, attributes = window
    net = Net(1, *sizes, 4) if channels_last else Net(1, 4, *sizes)
    shape = (4, *kernel, 4 // groups) if channels_last else (4, 4 // groups, *kernel)
    scale = 2.0 ** -np.arange(2, 6).reshape(4, *[1] * (len(shape) - 1))
    operands = [net.quant(net.input, zero=zero), net.weights(*shape, scale=scale)]
    attributes |= {"domain": CHANNELS_LAST} if channels_last else {}
    attributes |= {"group": groups, "kernel_shape": kernel} if groups > 1 else {}
    sums = net.Conv(*operands, *[net.weights(4)] * bias, name="window", **attributes)
    path = net.save(tmp_path_factory.mktemp("conv"), net.quant(net.Relu(sums)))
    exact_unless_runtimes_disagree(path, attributes)


@settings(max_examples=60)
@given(windows(), st.sampled_from(["MaxPool", "AveragePool"]), st.integers(0, 1), st.integers(0, 1))
def test_pooling(tmp_path_factory, window, kind, ceil_mode, count_include_pad):
    sizes, kernel, attributes = window
    kernel = [max(cells, 2) for cells in kernel]  # padding may not fill a window
    net = Net(1, 2, *sizes, opset=19)
    attributes |= {"count_include_pad": count_include_pad} if kind == "AveragePool" else {}
    pooled = getattr(net, kind)(
        net.quant(net.input), kernel_shape=kernel, ceil_mode=ceil_mode, name="window", **attributes
    )
    path = net.save(tmp_path_factory.mktemp("pool"), net.quant(pooled, 2.0**-3))
    exact_unless_runtimes_disagree(path, attributes)


@pytest.mark.parametrize(("auto_pad", "pads"), [("SAME_UPPER", [1, 2]), ("SAME_LOWER", [2, 1])])
def test_same_padding_with_a_dilation_follows_the_standard(tmp_path, auto_pad, pads):
    actual = []
    for padding in ({"auto_pad": auto_pad}, {"pads": pads}):
        net = Net(1, 2, 7)
        sums = net.Conv(net.quant(net.input), net.weights(2, 2, 2), dilations=[3], **padding)
        model = import_and_verify(net.save(tmp_path, sums), 10)
        actual += model.predict(model.make_random_inputs(10)).values()
    assert np.array_equal(*actual)


@pytest.mark.parametrize("scale", [2.0**-4, 0.07])
@pytest.mark.parametrize("last", ["GlobalAveragePool", "GlobalMaxPool"])
def test_a_small_cnn_that_pools_before_it_quantizes(tmp_path, scale, last):
    net = Net(1, 14, 14, 2)
    image = net.Transpose(net.quant(net.input, scale), perm=[0, 3, 1, 2])
    sums = net.Conv(image, net.weights(4, 2, 3, 3, scale=scale), net.floats(4), pads=[1] * 4)
    pooled = net.MaxPool(net.Relu(net.norm(sums, 4)), kernel_shape=[2, 2], strides=[2, 2])
    features = net.quant(getattr(net, last)(net.quant(pooled, scale, 4)), scale, 5)
    import_and_verify(
        net.save(tmp_path, net.dense(net.Flatten(features), 4, 3)), 30, rounding=scale == 0.07
    )


def test_channels_last_pooling_and_batch_norm(tmp_path):
    net = Net(1, 4, 6, 3)
    normed = net.quant(net.norm(net.quant(net.input), 3, domain=CHANNELS_LAST))
    import_and_verify(
        net.save(tmp_path, net.MaxPool(normed, kernel_shape=[2, 3], domain=CHANNELS_LAST)), 30
    )


WIRING = {
    "transpose": lambda net, x: net.Transpose(x, perm=[0, 3, 1, 2]),
    "slice": lambda net, x: net.Slice(x, [3, 0], [0, 9], [1, 3], [-2, 2]),
    "gather": lambda net, x: net.Gather(x, [[-1, 0], [1, 1]], axis=2),
    "split": lambda net, x: net.Concat(*net.Split(x, [1, 3], axis=1, outputs=2)[::-1], axis=1),
    "pad": lambda net, x: net.Pad(x, [0, 0, 1, -1, 0, 1, 0, 2]),
    "fill": lambda net, x: net.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2], 0.25),
    "reflect": lambda net, x: net.Pad(x, [0, 0, 1, 2, 0, 0, 0, 1], mode="reflect"),
    "tile": lambda net, x: net.Tile(x, [1, 1, 2, 1]),
    "expand": lambda net, x: net.Expand(net.Unsqueeze(x, [2]), [1, 1, 2, 1, 1]),
    "depth": lambda net, x: net.DepthToSpace(x, blocksize=2, mode="CRD"),
    "resize": lambda net, x: net.Resize(x, "", [1.0, 1, 2, 1.5], mode="nearest"),
    "dropout": lambda net, x: net.Dropout(net.Identity(x)),
    "shape": lambda net, x: net.Reshape(
        x, net.Concat(net.Slice(net.Shape(x), [0], [1]), [-1], axis=0)
    ),
}


@pytest.mark.parametrize("name", WIRING)
@pytest.mark.parametrize("batch", ["N", 3])
def test_wiring_inside_a_float_stretch(tmp_path, name, batch):
    net = Net(batch, 4, 2, 3)
    moved = WIRING[name](net, net.norm(net.quant(net.input), 4))
    import_and_verify(net.save(tmp_path, net.quant(moved)), 20)


def test_a_chain_of_wiring_is_one_select(tmp_path):
    net = Net(1, 4, 2, 3)
    x = net.quant(net.input)
    for name in ("split", "tile", "reflect", "transpose", "slice", "shape"):
        x = WIRING[name](net, x)
    model = import_and_verify(
        net.save(tmp_path, net.MatMul(net.Slice(x, [0], [9], [1]), net.weights(9, 2)))
    )
    assert [type(node).__name__ for node in model.graph.nodes] == ["Input", "Select", "Matrix"]


EXACT = {
    "square": lambda net, x: net.Pow(x, 2.0),
    "product": lambda net, x: net.Mul(net.Add(x, 0.5), net.Gather(x, [2], axis=2)),
    "gains": lambda net, x: net.Sub(1.0, net.Mul(net.Neg(x), net.weights(3))),
    "abs": lambda net, x: net.Abs(net.Sub(x, 0.25)),
    "clip": lambda net, x: net.Clip(x, -0.25, 0.71875),
    "clip above": lambda net, x: net.Clip(x, "", 0.5),
    "relu twice": lambda net, x: net.Relu(net.Sub(0.5, net.Relu(x))),
    "max": lambda net, x: net.Max(x, net.Neg(net.Gather(x, [0], axis=1))),
    "min": lambda net, x: net.Min(x, net.Gather(x, [0], axis=1)),
    "floor": lambda net, x: net.Add(net.Floor(x), net.Add(net.Ceil(x), net.Round(x))),
    "sign": lambda net, x: net.Sign(x),
    "sum": lambda net, x: net.ReduceSum(x, [-2], keepdims=0),
    "sum of all": lambda net, x: net.ReduceSum(net.Tile(x, [1, 4, 1])),
    "mean": lambda net, x: net.ReduceMean(x, axes=[1]),
    "power": lambda net, x: net.ReduceSumSquare(x, axes=[2]),
    "greatest": lambda net, x: net.ReduceMax(x, axes=[1, 2]),
    "least": lambda net, x: net.ReduceMin(x, axes=[1]),
    "argmax": lambda net, x: net.ArgMax(x, axis=1),
    "last argmin": lambda net, x: net.ArgMin(x, axis=-1, select_last_index=1, keepdims=0),
    "attention": lambda net, x: net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])),
    "vector": lambda net, x: net.MatMul(net.weights(4), x),
    "folded weights": lambda net, x: net.MatMul(x, np.rint(net.floats(3, 2) * 8) / 8),
    "scaled weights": lambda net, x: net.MatMul(x, net.Mul(net.weights(3, 2), [0.3, -0.7])),
    "look-up": lambda net, x: net.Gather(net.weights(70), net.Cast(net.Mul(x, 8.0), to=7)),
}


@pytest.mark.parametrize("name", EXACT)
def test_operations_that_need_no_quantizer(tmp_path, name):
    net = Net(1, 4, 3)
    model = import_and_verify(net.save(tmp_path, EXACT[name](net, net.quant(net.input))), 40)
    assert not [text for text in model.host_operations if "float scale" not in text]


ACTIVATIONS = {
    **dict.fromkeys(["Elu", "Celu", "Selu", "Tanh", "Sigmoid", "Softplus", "Softsign", "Erf"], ()),
    **dict.fromkeys(["LeakyRelu", "HardSigmoid", "HardSwish", "Gelu", "Mish", "Exp", "Sin"], ()),
    "PRelu": ([0.25, -0.3, 0.1],),
    "Clip": (-0.3, 0.61),
    "Pow": (3.0,),
}


@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_an_activation_between_quantizers_is_tabulated(tmp_path, kind):
    net = Net(1, 3, opset=20)
    activated = getattr(net, kind)(net.quant(net.input, bits=7), *ACTIVATIONS[kind])
    model = import_and_verify(net.save(tmp_path, net.quant(activated, 2.0**-5)), 300)
    assert len(list_operations(model)) <= 3 and set(list_operations(model)) <= {
        "Table",
        "Threshold",
        "Requantize",
        "Add",
    }


def test_an_activation_that_reads_its_input_twice(tmp_path):
    net = Net(1, 3)
    x = net.quant(net.dense(net.quant(net.input), 3, 4), bits=8)
    model = import_and_verify(net.save(tmp_path, net.quant(net.Mul(x, net.Sigmoid(x)))))
    assert list_operations(model) == ["Matrix", "Requantize", "Table"]
