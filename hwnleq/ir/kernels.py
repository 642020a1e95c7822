"""ONNX Runtime kernels, for the interpreter's 8-bit matrix products and for the importer."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper


def create_session(
    node: onnx.NodeProto, opset: int, dtypes: Mapping[str, np.dtype]
) -> onnxruntime.InferenceSession:
    """A single-threaded session that runs `node` on operands of any shape."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in dtypes.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "kernel", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def multiply_bytes(left: NDArray, right: NDArray) -> NDArray[np.int32]:
    """left @ right, exactly, for int8 or uint8 operands with at most 2**15 terms per sum.

    Signed operands are passed as unsigned with a zero point of 128, because the mixed-sign kernel
    saturates at 16 bits on x86 processors without VNNI.
    """
    operands = {}
    for name, values in (("a", left), ("b", right)):
        operands[f"{name}_zero"] = zero = np.array(128 * (values.dtype == np.int8), np.uint8)
        operands[name] = values.view(np.uint8) ^ zero if zero else values
    return _get_matmul_session().run(None, operands)[0]


@cache
def _get_matmul_session() -> onnxruntime.InferenceSession:
    node = helper.make_node("MatMulInteger", ["a", "b", "a_zero", "b_zero"], ["y"])
    return create_session(node, 13, dict.fromkeys(node.input, np.dtype(np.uint8)))
