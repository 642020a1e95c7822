"""QONNX export of a trained model."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from hwnleq.files import replacing
from hwnleq.signals.signature import METADATA_KEY
from hwnleq.training import checkpoint
from hwnleq.training.base_design import BASE_FILE
from hwnleq.training.equalizer import Equalizer
from hwnleq.training.loadable import LoadableDesign, compute_codes

BLOCK_SYMBOLS = 1024  # ONNX shapes are static; the hardware has no block


def export_model(
    directory: Path,
    onnx_path: Path,
    inputs: NDArray[np.floating],
    *,
    module: torch.nn.Module | None = None,
    loadable: bool = False,
) -> dict[str, NDArray]:
    """Export the checkpoint in `directory`, and return Brevitas' outputs for `inputs`.

    The outputs have `input_memory` fewer rows than `inputs`. With `loadable`, the file declares
    its coefficients, and those of a retuned model have the reset values of its base design.
    """
    model, _ = checkpoint.load_checkpoint(directory / checkpoint.WEIGHTS_FILE, module)
    design = None
    if loadable:
        is_retuned = (directory / BASE_FILE).is_file()
        base = checkpoint.load_checkpoint(directory / BASE_FILE, module)[0] if is_retuned else model
        design = LoadableDesign.from_model(base)
        design.apply_formats(model)
        codes = compute_codes(model, design.layouts)
    with warnings.catch_warnings(), design.tag_tensors(model) if design else nullcontext():
        warnings.simplefilter("ignore")  # missing optional kernels, and the exporter's deprecation
        from brevitas.export import export_qonnx

        for quantizer in model.named_quantizers.values():
            if quantizer.is_enabled:
                quantizer.make_exportable()
        exported = export_qonnx(
            model,
            torch.zeros(model.input_memory + BLOCK_SYMBOLS, model.signal.input_size),
            dynamo=False,
            opset_version=13,
            input_names=[model.signal.input_name],
            output_names=model.output_names,
            keep_initializers_as_inputs=False,
        )
    if design:
        design.declare_tensors(exported, model, codes)
    exported.metadata_props.add(key=METADATA_KEY, value=model.signature.to_metadata())
    with replacing(onnx_path) as temporary_path:
        onnx.save(_infer_shapes(exported), temporary_path)
    return _evaluate_model(model, inputs)


def evaluate_stored_model(
    directory: Path, inputs: NDArray[np.floating], module: torch.nn.Module
) -> dict[str, NDArray]:
    """Return the outputs that `export_model` would, without writing a file."""
    return _evaluate_model(
        checkpoint.load_checkpoint(directory / checkpoint.WEIGHTS_FILE, module)[0], inputs
    )


def _evaluate_model(model: Equalizer, inputs: NDArray[np.floating]) -> dict[str, NDArray]:
    with torch.no_grad():
        # Double precision holds every sum exactly, whatever the widths.
        outputs = model.double()(torch.as_tensor(inputs, dtype=torch.float64))
    return {name: values.numpy() for name, values in zip(model.output_names, outputs, strict=True)}


@contextmanager
def _seed_tensor_names() -> Iterator[None]:
    """Seed qonnx's random names of shared constants, so that equal models give equal files."""
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)


@_seed_tensor_names()
def _infer_shapes(exported: onnx.ModelProto) -> onnx.ModelProto:
    """Annotate every tensor with its shape, which qonnx's executor requires."""
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.transformation.infer_shapes import InferShapes

    return ModelWrapper(exported).transform(InferShapes()).model
