"""Small ONNX models, written node by node, and qonnx's own answer for them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.util.cleanup import cleanup_model

from hwnleq.frontends.qonnx.importer import read_model
from hwnleq.frontends.qonnx.verification import check_qonnx
from hwnleq.ir import interpreter

QONNX = "qonnx.custom_op.general"


class Net:
    """`net.Relu(x)` adds a node and returns its output. Numbers and arrays become constants."""

    input = "x"

    def __init__(self, *shape, opset=13, domain=QONNX, seed=0):
        self.shape, self.opset, self.domain = shape, opset, domain
        self.nodes, self.constants = [], []
        self.random = np.random.default_rng(seed)

    def __getattr__(self, kind):
        def add(*operands, name=None, outputs=1, **attributes):
            name = name or f"{kind}_{len(self.nodes)}"
            results = [f"{name}_out{k}" for k in range(outputs)]
            inputs = [self.constant(item) for item in operands]
            self.nodes.append(helper.make_node(kind, inputs, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def quant(self, x, scale=2.0**-4, bits=6, zero=0, *, signed=1, narrow=0, **attributes):
        operands = (np.float32(item) for item in (scale, zero, bits))
        return self.Quant(
            x, *operands, signed=signed, narrow=narrow, domain=self.domain, **attributes
        )

    def floats(self, *shape):
        return self.random.normal(0, 0.4, shape)

    def weights(self, *shape, scale=2.0**-3, bits=4, **attributes):
        return self.quant(self.floats(*shape), scale, bits, **attributes)

    def dense(self, x, inputs, outputs, **attributes):
        return self.MatMul(x, self.weights(inputs, outputs, **attributes))

    def norm(self, x, channels, **attributes):
        """With gains of both signs."""
        gain, bias, mean = (self.floats(channels) for _ in range(3))
        variance = self.random.uniform(0.2, 1, channels)
        return self.BatchNormalization(x, 3 * gain, bias, mean, variance, **attributes)

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes,
            "net",
            [helper.make_tensor_value_info(self.input, onnx.TensorProto.FLOAT, self.shape)],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def save(self, directory, *outputs):
        onnx.save(self.model(*outputs), directory / "net.onnx")
        return directory / "net.onnx"


def run_saturating(model, inputs):
    """Like `predict`, but inputs may saturate an assumed input format."""
    return model.decode_outputs(interpreter.run_graph(model.graph, model.encode_inputs(inputs)))


def import_and_verify(path, count=120, *, rounding=False, **options):
    """The model, once it equals qonnx on inputs that make its outputs vary."""
    model = read_model(path, **options)
    inputs = model.make_random_inputs(count)
    check = check_qonnx(model, inputs)
    assert (check.status, check.symbols) == ("pass", count), check
    assert rounding or not check.float32_differences, check
    assert all(np.ptp(values, axis=0).any() for values in run_saturating(model, inputs).values())
    return model


def list_operations(model):
    """The graph's operations, without Input and Select."""
    names = [type(node).__name__ for node in model.graph.nodes]
    return [name for name in names if name not in ("Input", "Select")]


def run_qonnx(path, inputs):
    """The first output, by qonnx alone: its cleanup and its executor, one input at a time."""
    model = cleanup_model(ModelWrapper(str(path)))
    source, result = model.graph.input[0].name, model.graph.output[0].name
    return np.concatenate([execute_onnx(model, {source: row[None]})[result] for row in inputs])
