"""A run that shares the hardware of another, and trains only its coefficients."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hwnleq.config import loader
from hwnleq.config.loader import StrPaths
from hwnleq.config.recipe import RECIPE
from hwnleq.errors import CheckError, InputError
from hwnleq.ir.equivalence import Check
from hwnleq.pipeline import runner
from hwnleq.pipeline.executor import Run, Stage
from hwnleq.pipeline.hardware_stages import CSIM, RTL, RTL_CHECK, YOSYS, synthesize_rtl
from hwnleq.pipeline.results import CheckResult, RtlResult, SynthesisResult
from hwnleq.pipeline.run_directory import QUANTIZED, RunDirectory, compute_file_digest
from hwnleq.pipeline.training_stages import QUANTIZE, TRAIN, load_received
from hwnleq.training.base_design import BASE_FILE, BaseDesign


def require_retunable(base: Run, overrides: Mapping[str, Any]) -> None:
    if base.recipe.model is None:
        raise InputError(f"{base.path} is an imported QONNX model. Retune the run that trained it.")
    if not base.recipe.hardware.loadable:
        raise InputError(
            f"The hardware of {base.path} has constant coefficients. First run `hwnleq run "
            f"{base.path} --out {base.path} --set hardware.loadable=true`."
        )
    runner.require_trained(base)
    for key in overrides:
        if key.startswith("hardware.") or key in ("source", "train.base_design"):
            raise InputError(f"{key} cannot be set in a retune, which keeps the hardware. Omit it.")


def retune_run(
    base: Run,
    source: StrPaths,
    directory: RunDirectory,
    overrides: Mapping[str, Any],
    until: runner.StepName | None,
    simulate: bool,
    **options: Any,
) -> runner.Result:
    """Run `base`'s recipe on `source` in the locked `directory`. `options` are fields of `Run`."""
    if directory.read_record(TRAIN.name) and not options["force"]:
        raise InputError(
            f"This would discard the trained model in {directory.path}. Use another `out`, or "
            "pass `force=True`."
        )
    with _store_base_design(base, directory) as path:
        changes = {"source": source, "capture.tx": None, "train.base_design": path, **overrides}
        recipe = loader.load_recipe(base.path / RECIPE, changes)
        if recipe.kind == "qonnx":
            raise InputError(f"{recipe.first_source} is a QONNX model. Give a capture.")
        assert recipe.model
        BaseDesign.read_file(path)[0].require_same_structure(recipe.model)
        run = runner.create_run(directory, recipe, **options)
        changed: dict[str, Stage] = {
            RTL.name: replace(RTL, validate_result=partial(_require_same_design, base)),
            YOSYS.name: replace(YOSYS, execute=partial(_reuse_synthesis, base)),
        }
        for stage, name in () if simulate else ((CSIM, "csim"), (RTL_CHECK, "rtl")):
            execute = partial(_skip_check, name)
            changed[stage.name] = replace(stage, execute=execute, check_tools=lambda: None)
        run.stages = [changed.get(stage.name, stage) for stage in run.stages]
        return runner.run_until(run, until)


@contextmanager
def _store_base_design(base: Run, directory: RunDirectory) -> Iterator[Path]:
    """Copy the design into `directory`, named by its digest, so that the run is self-contained."""
    assert base.recipe.model
    with directory.create_scratch() as scratch:
        if (original := base.path / QUANTIZED / BASE_FILE).is_file():  # itself a retuned run
            original.copy(scratch / BASE_FILE)
        else:
            BaseDesign(
                model=base.recipe.model.model_dump(mode="json"),
                training=base.require_result(QUANTIZE).training,
                code_step=load_received(base).receiver.code_step,
            ).write_file(base.path / QUANTIZED / "weights.npz", scratch / BASE_FILE)
        name = f"base-design-{compute_file_digest(scratch / BASE_FILE)[:12]}.npz"
        path = (scratch / BASE_FILE).replace(directory.path / name)
    try:
        yield path
    finally:
        if name not in directory.manifest.sources:
            path.unlink()


def _require_same_design(base: Run, run: Run, result: RtlResult) -> None:
    expected = (stored := base.read_result(RTL)) and stored.rtl_plan.loadable
    actual = result.rtl_plan.loadable
    if expected and (not actual or actual.design_id != expected.design_id):
        raise CheckError(
            f"The hardware of {base.path} would reject these coefficients: its design ID differs. "
            f"The symbol rate or hwnleq's generator has changed. Run `hwnleq synth {base.path}` "
            "and rebuild the bitstream, or retune with the release that generated it."
        )


def _skip_check(name: str, run: Run, scratch: Path) -> CheckResult:
    return CheckResult(
        checks={name: Check("not run", detail="`hwnleq run` on the run simulates it")}
    )


def _reuse_synthesis(base: Run, run: Run, scratch: Path) -> SynthesisResult:
    """Yosys runs only if `base` has no current result for the same Verilog."""

    def compute_digests(each: Run) -> dict[str, str]:
        return {path.name: compute_file_digest(path) for path in each.path.glob("rtl/*.v")}

    is_current = YOSYS in base.list_current_stages() and not base.is_generator_changed(YOSYS)
    is_same = is_current and compute_digests(base) == compute_digests(run)
    return synthesize_rtl(run, scratch, base.require_result(YOSYS).mapping if is_same else None)
