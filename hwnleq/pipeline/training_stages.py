"""The stages from a capture or a link to model.onnx."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnleq.config.recipe import Recipe
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receiver_state import Received
from hwnleq.errors import InputError
from hwnleq.pipeline.captures import load_capture
from hwnleq.pipeline.executor import Run, Stage
from hwnleq.pipeline.part_budget import create_budget, resolve_recipe_target, select_budget_settings
from hwnleq.pipeline.results import ReceiveResult, StageResult, TrainingResult
from hwnleq.pipeline.run_directory import BREVITAS, MODEL, QUANTIZED, RECEIVED, TRAINED
from hwnleq.signals.metrics import measure_quality
from hwnleq.signals.sample_format import SampleFormat
from hwnleq.training.base_design import BaseDesign

LOCK_PLOT = "no-lock.png"
MIN_GUARD_SYMBOLS = 256


def compute_guard_symbols(recipe: Recipe) -> int:
    """The gap between splits, rounded up so that most models get the same test symbols."""
    assert recipe.model
    span = recipe.model.span_symbols + _get_filter_limit(recipe)
    return max(MIN_GUARD_SYMBOLS, 128 * -(-span // 128))


def _get_filter_limit(recipe: Recipe) -> int:
    """The longest linear filter in the hardware, in symbols; 0 if it has none."""
    assert recipe.model
    return recipe.model.filter_symbols if recipe.model.input == "samples" else 0


def _read_base_port(recipe: Recipe) -> tuple[SampleFormat, float] | None:
    """The input format and code step of the hardware that `recipe` retunes, if it does."""
    if not (recipe.train and recipe.train.base_design):
        return None
    base, sample_format = BaseDesign.read_file(Path(recipe.train.base_design))
    return (sample_format, base.code_step) if sample_format else None


def load_received(run: Run) -> Received:
    return run.load_output(RECEIVED, Received.load)


def get_test_symbols(received: Received, count: int) -> NDArray:
    """Model inputs for `count` symbols from the first test symbol, or earlier if too few follow."""
    start = max(min(received.split.test[0], len(received.symbols) - count), 0)
    return received.model_inputs.take(range(start, start + count), axis=0, mode="wrap")


def receive_capture(run: Run, scratch: Path) -> ReceiveResult:
    from hwnleq.dsp.adc_samples import attach_samples
    from hwnleq.dsp.receive import receive
    from hwnleq.reporting.summaries import build_constellation_diagram, describe_link

    recipe = run.recipe
    capture = load_capture(recipe)
    try:
        received = receive(
            capture, recipe.capture, recipe.receiver, guard_symbols=compute_guard_symbols(recipe)
        )
    except LockError as error:
        from hwnleq.reporting.diagnostics import write_lock_plot

        write_lock_plot(run.path / LOCK_PLOT, error)
        raise InputError(
            f"{error} The signal there is plotted in {run.path / LOCK_PLOT}"
        ) from error
    if max_filter_symbols := _get_filter_limit(recipe):
        received = attach_samples(received, capture.rx, max_filter_symbols, _read_base_port(recipe))
    resolve_recipe_target(recipe, received.symbol_rate)  # lanes = "auto" needs a rate
    received.save(scratch / RECEIVED)
    (run.path / LOCK_PLOT).unlink(missing_ok=True)
    index = received.split.validation
    linear = measure_quality(
        received.constellation, received.target[index], soft=received.symbols[index]
    )
    return ReceiveResult(
        link=describe_link(received),
        test_quality=received.baselines,
        validation_quality={"linear": linear},
        diagrams={"linear": build_constellation_diagram(received)},
        notes=list(received.notes),
    )


def train_model(run: Run, scratch: Path) -> TrainingResult:
    from hwnleq.training.stages import train_float

    recipe = run.recipe
    assert recipe.model and recipe.train
    (directory := scratch / TRAINED).mkdir()
    settings = (recipe.model, recipe.train, recipe.seed)
    received, multiplications = load_received(run), 0
    if run.module is not None:
        from hwnleq.pipeline.custom_module import count_exported_multiplications

        multiplications = count_exported_multiplications(run.module, received, recipe.model)
    training = train_float(
        received, *settings, directory, module=run.module, module_multiplications=multiplications
    )
    return TrainingResult(training=training)


def quantize_model(run: Run, scratch: Path) -> TrainingResult:
    from hwnleq.training.stages import train_quantized

    recipe = run.recipe
    assert recipe.model and recipe.train
    (directory := scratch / QUANTIZED).mkdir()
    model = recipe.model
    if recipe.hardware.loadable and model.linear_fallback is None:  # a retune needs the network
        model = model.model_copy(update={"linear_fallback": False})
    settings = (model, recipe.train, recipe.seed)
    received, budget = load_received(run), None
    if recipe.model.fit_to_part:
        budget = create_budget(recipe, received.symbol_rate)
    training = train_quantized(
        received, *settings, run.path / TRAINED, directory, module=run.module, budget=budget
    )
    return TrainingResult(training=training)


def retune_weights(run: Run, scratch: Path) -> TrainingResult:
    from hwnleq.training.retuning import retune_model

    recipe = run.recipe
    assert recipe.model and recipe.train
    (directory := scratch / QUANTIZED).mkdir()
    settings = (recipe.model, recipe.train, recipe.seed)
    return TrainingResult(
        training=retune_model(load_received(run), *settings, directory, module=run.module)
    )


def export_model(run: Run, scratch: Path) -> StageResult:
    """Brevitas' outputs are kept, so that model.onnx can be checked again without torch."""
    from hwnleq.training import checkpoint, export

    settings = checkpoint.read_settings(run.path / QUANTIZED / checkpoint.WEIGHTS_FILE)
    # Brevitas gives no output until its window is full.
    count = run.recipe.checks.symbols
    received, span = load_received(run), settings.span_symbols
    amplitude = 1.0
    if samples := received.receiver.sample_format:
        span += samples.filter_symbols + 2 * max(map(abs, samples.skews))
        amplitude = len(samples.code_range) / 32
    symbols = get_test_symbols(received, count - count // 5 + span)
    # From inside the input quantizer's range to far beyond it.
    amplitudes = amplitude * np.geomspace(1, 64, count // 5)[:, None]
    stress_inputs = amplitudes * np.random.default_rng(0).uniform(
        -1, 1, (len(amplitudes), symbols.shape[1])
    )
    inputs = np.vstack([symbols, stress_inputs]).astype(np.float32)
    outputs: dict[str, Any] = export.export_model(
        run.path / QUANTIZED,
        scratch / MODEL,
        inputs,
        module=run.module,
        loadable=run.recipe.hardware.loadable,
    )
    np.savez_compressed(scratch / BREVITAS, inputs=inputs, **outputs)
    return StageResult()


def _select_receive_settings(recipe: Recipe) -> object:
    # The tx files are compared by content, as stage inputs.
    capture = recipe.capture and recipe.capture.model_copy(update={"tx": None})
    is_random = recipe.link or (capture and capture.loading_snr_db is not None)
    seed = recipe.seed if is_random else None
    from_model = compute_guard_symbols(recipe), _get_filter_limit(recipe)
    return seed, recipe.link, capture, recipe.receiver, from_model


def _select_train_settings(recipe: Recipe) -> object:
    return recipe.seed, recipe.model and recipe.model.dump_float_settings(), recipe.train


def _select_retune_settings(recipe: Recipe) -> object:
    # The base design is compared by content, as an input of the receive stage.
    train = recipe.train and recipe.train.model_dump(exclude={"base_design"})
    return recipe.seed, recipe.model, train


def _select_quantize_settings(recipe: Recipe) -> object:
    return recipe.seed, recipe.model, recipe.train, select_budget_settings(recipe)


RECEIVE: Stage[ReceiveResult] = Stage(
    "receive",
    "receive",
    "Receiving",
    receive_capture,
    ReceiveResult,
    select_settings=_select_receive_settings,
    outputs=(RECEIVED,),
)
TRAIN = Stage(
    "train",
    "train",
    "Training",
    train_model,
    TrainingResult,
    dependencies=("receive",),
    select_settings=_select_train_settings,
    outputs=(TRAINED,),
    trains_model=True,
)
QUANTIZE = Stage(
    "quantize",
    "train",
    "Quantization-aware training",
    quantize_model,
    TrainingResult,
    dependencies=("receive", "train"),
    select_settings=_select_quantize_settings,
    outputs=(QUANTIZED,),
    trains_model=True,
)
# It replaces TRAIN and QUANTIZE in a recipe with train.base_design.
RETUNE = replace(
    QUANTIZE,
    title="Retuning",
    execute=retune_weights,
    dependencies=("receive",),
    select_settings=_select_retune_settings,
)
EXPORT = Stage(
    "export",
    "export",
    "Exporting QONNX",
    export_model,
    StageResult,
    dependencies=("receive", "quantize"),
    select_settings=lambda recipe: (recipe.checks, recipe.hardware.loadable),
    outputs=(MODEL, BREVITAS),
)
