"""The stages that read model.onnx into the reference, check it and score it."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hwnleq.config.recipe import QonnxSettings
from hwnleq.dsp.receiver_state import Received
from hwnleq.errors import CheckError, InputError
from hwnleq.ir import interpreter
from hwnleq.ir.equivalence import make_stress_inputs
from hwnleq.ir.ops import Ints
from hwnleq.pipeline.executor import Run, Stage
from hwnleq.pipeline.results import CheckResult, ReferenceResult, StageResult
from hwnleq.pipeline.run_directory import BREVITAS, MODEL
from hwnleq.pipeline.training_stages import get_test_symbols, load_received
from hwnleq.progress import track_items
from hwnleq.signals.metrics import Quality, measure_quality

if TYPE_CHECKING:
    from hwnleq.frontends.qonnx.model import ImportedModel

MAX_CHECK_VALUES = 2**26
CHECK_BLOCK_SYMBOLS = 2**11
BLOCK_SYMBOLS = 2**15  # a classifier's scores are many times as large as its input
_CHECK_LABELS = {
    "brevitas": "The trained Brevitas model",
    "qonnx": "qonnx's executor",
    "csim": "C-simulation",
    "rtl": "RTL simulation",
}


def load_model(run: Run) -> ImportedModel:
    return run.load_output(MODEL, lambda path: _read_model(run, path))


def import_model(run: Run, scratch: Path) -> StageResult:
    _read_model(run, Path(run.recipe.first_source)).save_onnx(scratch / MODEL)
    return StageResult()


def check_reference(run: Run, scratch: Path) -> ReferenceResult:
    """Check the reference against qonnx and Brevitas, and measure its signal quality."""
    from hwnleq.frontends.qonnx.verification import check_qonnx, check_stored
    from hwnleq.reporting.summaries import build_constellation_diagram, describe_graph

    model = load_model(run)
    network = describe_graph(model.graph, model.host_operations)
    if run.recipe.kind == "qonnx":
        inputs = model.make_random_inputs(run.recipe.checks.symbols + model.graph.memory_symbols)
        checks = {"qonnx": check_qonnx(model, inputs)}
        return ReferenceResult(network=network, notes=list(model.notes), checks=checks)
    with np.load(run.path / BREVITAS) as stored:
        outputs = dict(stored)
    inputs = outputs.pop("inputs")
    checks = {"brevitas": check_stored(model, inputs, outputs), "qonnx": check_qonnx(model, inputs)}
    received = load_received(run)
    test, test_quality = score_rows(model, received, received.split.test)
    _, validation_quality = score_rows(model, received, received.split.validation)
    diagram = build_constellation_diagram(received, test.get("soft"), test.get("decisions"))
    return ReferenceResult(
        network=network,
        notes=list(model.notes),
        checks=checks,
        test_quality={"fixed": test_quality},
        validation_quality={"fixed": validation_quality},
        diagrams={"fixed": diagram},
    )


def score_rows(
    model: ImportedModel, received: Received, index: NDArray
) -> tuple[dict[str, NDArray], Quality]:
    """Return the reference's outputs for the symbols `index`, and their quality."""
    outputs = equalize_indices(model, received.model_inputs, index)
    return outputs, measure_quality(
        received.constellation,
        received.target[index],
        soft=outputs.get("soft"),
        decisions=outputs.get("decisions"),
        llr=outputs.get("llr"),
        rails=received.rails,
    )


def create_check_codes(run: Run, count: int, *, compact: bool = False) -> Ints:
    """Input codes for a bit-exact check: 80% test symbols, then 20% full-scale inputs.

    `compact` selects the narrowest integer dtype in place of int64.
    """
    model, nominal_count = load_model(run), count - count // 5
    if count > (max_count := MAX_CHECK_VALUES // model.graph.input.size):
        raise InputError(f"A check of this model takes at most {max_count:,} symbols. Use fewer.")
    word = model.graph.input.word
    dtype = np.min_scalar_type(min(word.low, -word.high - 1)) if compact else np.int64
    codes = np.empty((count, model.graph.input.size), dtype)
    # In blocks, because page faults on large temporaries cost more than the C-simulation.
    nominal_blocks, stress_blocks = (
        np.split(rows, range(CHECK_BLOCK_SYMBOLS, len(rows), CHECK_BLOCK_SYMBOLS))
        for rows in (codes[:nominal_count], codes[nominal_count:])
    )
    if run.recipe.kind == "qonnx":
        for seed, block in enumerate(nominal_blocks):
            block[:] = model.encode_inputs(model.make_random_inputs(len(block), seed))
    else:
        symbols = get_test_symbols(load_received(run), nominal_count)
        codes[:nominal_count] = model.encode_inputs(symbols)
    for seed, block in enumerate(stress_blocks):
        block[:] = make_stress_inputs(model.graph, len(block), seed)
    return codes


def equalize_rows(model: ImportedModel, rails: NDArray, rows: range) -> dict[str, NDArray]:
    """`soft`, `decisions` and `llr`, where the model has them, for `rows` of the symbols `rails`.

    The equalizer's delay is removed, and symbols beyond the ends count as zero.
    """
    graph = model.graph
    warmup_rows = graph.memory_symbols + graph.delay_symbols
    blocks: dict[str, list[NDArray]] = {name: [] for name in graph.outputs if name != "scores"}
    for start in track_items(rows[::BLOCK_SYMBOLS], "Equalizing"):
        first = start - graph.memory_symbols
        end = min(start + BLOCK_SYMBOLS, rows.stop) + graph.delay_symbols
        padding = (max(-first, 0), max(end - len(rails), 0))
        block = np.pad(rails[max(first, 0) : end], (padding, (0, 0)))
        outputs = model.decode_outputs(
            interpreter.run_graph(graph, model.encode_inputs(block), blocks)
        )
        for name, output_blocks in blocks.items():
            output_blocks.append(
                outputs[name][warmup_rows:].astype(np.int64 if name == "decisions" else np.float32)
            )
    return {name: np.concatenate(output_blocks) for name, output_blocks in blocks.items()}


def equalize_indices(model: ImportedModel, rails: NDArray, index: NDArray) -> dict[str, NDArray]:
    """Like `equalize_rows`, for the rows `index`, which may have gaps."""
    rows = range(index.min(), index.max() + 1)
    return {
        name: each[index - rows.start] for name, each in equalize_rows(model, rails, rows).items()
    }


def _read_model(run: Run, path: Path) -> ImportedModel:
    from hwnleq.frontends.qonnx.importer import read_model

    input_format = (run.recipe.qonnx or QonnxSettings()).input_format
    return read_model(path, input_format, loadable=run.recipe.hardware.loadable)


def validate_checks(run: Run, result: CheckResult) -> None:
    """Raise CheckError for the first failed bit-exact check."""
    for name, check in result.checks.items():
        if check.status != "fail":
            continue
        if any(map(run.list_changed_files, run.list_current_stages())):
            advice = "Files were changed by hand: revert them, or run again with `force=True`."
        elif check.mismatches:
            advice = "Do not use this design. Please report the bug, with recipe.toml."
        else:
            advice = "Check free memory, disk space and `hwnleq doctor`, then run again."
        outcome = "failed"
        if check.mismatches:
            counts = f"{check.mismatches:,} of {check.symbols:,}"
            outcome = f"differs from the reference on {counts} symbols"
        raise CheckError(f"{_CHECK_LABELS[name]} {outcome}: {check.detail.rstrip('.')}. {advice}")


IMPORT = Stage(
    "import",
    "export",
    "Importing the QONNX model",
    import_model,
    StageResult,
    select_settings=lambda recipe: recipe.qonnx,
    outputs=(MODEL,),
)
REFERENCE = Stage(
    "reference",
    "export",
    "Checking the reference",
    check_reference,
    ReferenceResult,
    dependencies=("receive", "export"),
    select_settings=lambda recipe: (recipe.checks, recipe.qonnx, recipe.hardware.loadable),
    validate_result=validate_checks,
)
