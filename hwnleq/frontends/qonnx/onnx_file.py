"""Loading of an ONNX file and its external data, with size limits."""

import math
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import (
    ExternalDataInfo,
    load_external_data_for_tensor,
    uses_external_data,
)

from hwnleq.errors import InputError

MAX_FILE_BYTES = 2**28  # with external data
MAX_NODES = 20_000
MAX_TENSOR_VALUES = 2**24
MIN_OPSET = 7  # ONNX Runtime, in which qonnx executes, has none older


def load_onnx(path: Path) -> onnx.ModelProto:
    """The model with all its data in memory."""
    try:
        _check_bytes(path, path.stat().st_size)
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except DecodeError as error:
        raise make_file_error(path, "it is truncated, or in another format") from error
    has_opset = any(item.domain in ("", "ai.onnx") for item in model.opset_import)
    if not (model.graph.node and model.graph.output and has_opset):
        raise make_file_error(path, "it lacks nodes, outputs or an opset")
    if len(model.graph.node) > MAX_NODES:
        raise InputError(f"{path} has over {MAX_NODES:,} nodes, the limit. Use a smaller model.")
    if not all(isinstance(name, str) for name in _iterate_names(model)):
        raise make_file_error(path, "it holds a name that is not UTF-8 text")
    if model.functions or model.graph.sparse_initializer:
        raise InputError(
            f"{path} holds local functions or sparse tensors. Export it with functions inlined "
            "(onnx.inliner.inline_local_functions) and dense weights."
        )
    for tensor in _iterate_tensors(model):
        if not 0 <= math.prod(tensor.dims) <= MAX_TENSOR_VALUES:
            raise InputError(
                f"Tensor {tensor.name!r} of {path} has shape {list(tensor.dims)}; the limit is "
                f"{MAX_TENSOR_VALUES:,} values. Use a smaller model."
            )
    _load_external_data(path, model)
    return model


def get_opset(model: onnx.ModelProto, *domains: str) -> int:
    return max((item.version for item in model.opset_import if item.domain in domains), default=1)


def make_file_error(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not a valid ONNX model: {cause}. Export or copy it again.")


def _check_bytes(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise InputError(
            f"{path} takes {size_bytes >> 20} MiB; the limit is {MAX_FILE_BYTES >> 20} MiB. "
            "Use a smaller model."
        )


def _iterate_names(model: onnx.ModelProto) -> Iterator[str | bytes]:
    """Protobuf gives bytes in place of a string that it cannot decode."""
    graph = model.graph
    yield from (item.name for item in (*graph.input, *graph.output, *graph.initializer))
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)


def _iterate_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for node in model.graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def _load_external_data(path: Path, model: onnx.ModelProto) -> None:
    directory, size_bytes = path.resolve().parent, 0
    for tensor in filter(uses_external_data, _iterate_tensors(model)):
        try:
            info = ExternalDataInfo(tensor)
            source = (directory / info.location).resolve()
            prefix = f"{path} keeps tensor {tensor.name!r} in {info.location!r}"
            if not source.is_relative_to(directory):
                raise InputError(
                    f"{prefix}, outside its own directory. Save the model with its data beside it."
                )
            if not source.is_file():
                raise InputError(
                    f"{prefix}, which is missing. Copy that external data file beside the model."
                )
            size_bytes += info.length or source.stat().st_size
            _check_bytes(path, size_bytes)
            load_external_data_for_tensor(tensor, str(directory))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise make_file_error(
                path, f"the external data of {tensor.name!r} fails ({error})"
            ) from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
