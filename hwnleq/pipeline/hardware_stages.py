"""The stages from model.onnx to checked HLS and RTL and their resources."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hwnleq.backends.protocol import Backend
from hwnleq.config.recipe import Recipe
from hwnleq.ir.equivalence import Check
from hwnleq.ir.graph import Graph
from hwnleq.ir.output_selection import select_outputs
from hwnleq.pipeline.executor import Run, Stage
from hwnleq.pipeline.generator import GeneratorVersion
from hwnleq.pipeline.part_budget import check_budget, resolve_recipe_target, select_budget_settings
from hwnleq.pipeline.reference_stages import create_check_codes, load_model, validate_checks
from hwnleq.pipeline.results import CheckResult, HlsResult, RtlResult, SynthesisResult
from hwnleq.pipeline.run_directory import MODEL
from hwnleq.pipeline.training_stages import RECEIVE
from hwnleq.targets.settings import HLS_SETTINGS
from hwnleq.targets.target import Target
from hwnleq.toolchain.compiler import require_compiler
from hwnleq.toolchain.doctor import require_library
from hwnleq.toolchain.yosys_result import YosysResult

_SHARED_SOURCES = (
    "ir",
    "frontends",
    "targets",
    "digits.py",
    "backends/protocol.py",
    "backends/coefficient_file.py",
    "pipeline/hardware_stages.py",
    "pipeline/reference_stages.py",
)
HLS_GENERATOR = GeneratorVersion((*_SHARED_SOURCES, "backends/hls"), ("hls4ml",))
RTL_GENERATOR = GeneratorVersion((*_SHARED_SOURCES, "backends/rtl"))
YOSYS_GENERATOR = GeneratorVersion((*_SHARED_SOURCES, "backends/rtl", "toolchain"), ("pyosys",))


def load_target(run: Run) -> Target:
    receive = run.read_result(RECEIVE)
    return resolve_recipe_target(run.recipe, receive.link.symbol_rate if receive else None)


def load_hardware_graph(run: Run) -> Graph:
    """The model's graph with the outputs that the ports carry."""
    return select_outputs(load_model(run).graph, run.recipe.hardware.outputs)


def write_hls(run: Run, scratch: Path) -> HlsResult:
    from hwnleq.backends.hls.backend import HlsBackend

    graph, target = load_hardware_graph(run), load_target(run)
    codes = create_check_codes(run, run.recipe.checks.symbols)
    plan = HlsBackend().generate(graph, target, scratch / "hls", codes)
    return HlsResult(hls_plan=plan, prediction=HlsBackend().estimate(graph, target))


def simulate_hls(run: Run, scratch: Path) -> CheckResult:
    from hwnleq.backends.hls.backend import HlsBackend

    codes = create_check_codes(run, run.csim_symbols or run.recipe.checks.symbols, compact=True)
    check = HlsBackend().simulate(load_hardware_graph(run), run.path / "hls", codes)
    return CheckResult(checks={"csim": check})


def write_rtl(run: Run, scratch: Path) -> RtlResult:
    from hwnleq.backends.rtl.backend import RtlBackend

    graph, target = load_hardware_graph(run), load_target(run)
    codes = create_check_codes(run, run.recipe.checks.symbols)
    plan = RtlBackend().generate(graph, target, scratch / "rtl", codes)
    if plan.loadable:
        from hwnleq.frontends.qonnx.importer import read_model

        constant_graph = read_model(run.path / MODEL).graph
        plan.loadable.with_constants = RtlBackend().estimate(constant_graph, target).predicted
    return RtlResult(rtl_plan=plan)


def simulate_rtl(run: Run, scratch: Path) -> CheckResult:
    from hwnleq.backends.rtl.backend import RtlBackend

    backend, check = RtlBackend(), None
    if any(name.endswith(".mem") for name in run.list_changed_files(RTL)):
        check = _simulate_with_generated_testbench(run, backend)
    if check is None or check.status == "pass":
        check = backend.simulate(load_hardware_graph(run), run.path / "rtl")
    return CheckResult(checks={"rtl": check})


def _simulate_with_generated_testbench(run: Run, backend: Backend) -> Check:
    """Simulate rtl/ with vectors from the run's model, instead of those in rtl/tb/."""
    with run.directory.create_scratch() as scratch:
        write_rtl(run, scratch)
        design, logs = scratch / "design", run.path / "rtl" / "logs"
        shutil.copytree(run.path / "rtl", design, ignore=shutil.ignore_patterns("tb", "logs"))
        (scratch / "rtl" / "tb").replace(design / "tb")
        logs.mkdir(exist_ok=True)
        (design / "logs").symlink_to(logs.resolve())
        check = backend.simulate(load_hardware_graph(run), design)
    detail = check.detail.replace(str(design), str(run.path / "rtl"))
    return replace(check, detail=f"{detail} (vectors from model.onnx, because rtl/tb/ was changed)")


def synthesize_rtl(run: Run, scratch: Path, mapping: YosysResult | None = None) -> SynthesisResult:
    """`mapping` is a cached Yosys result for the same Verilog."""
    from hwnleq.toolchain.yosys import map_design

    mapping = mapping or map_design(run.path / "rtl", load_target(run))
    plan = run.require_result(RTL).rtl_plan
    timing = {"latency_cycles": plan.latency_cycles, "ii": plan.ii}
    mapping.row = mapping.row.model_copy(update=timing)
    return SynthesisResult(mapping=mapping)


def _validate_fit(run: Run, result: SynthesisResult) -> None:
    from hwnleq.targets.fit import check_fit
    from hwnleq.targets.resources import Usage

    usage = Usage.model_validate(result.mapping.row.model_dump())
    check_budget(run.recipe, usage)
    check_fit(usage, load_target(run), "Yosys")


def _create_hardware_selector(*unused_keys: str) -> Callable[[Recipe], object]:
    excluded = {"max_utilization", *unused_keys}  # it changes only a fitted design
    return lambda recipe: (
        recipe.hardware.model_dump(exclude=excluded),
        recipe.checks,
        select_budget_settings(recipe),
    )


HLS = Stage(
    "hls",
    "hls",
    "Writing the HLS project",
    write_hls,
    HlsResult,
    dependencies=("receive", "export", "reference"),
    select_settings=_create_hardware_selector(),
    outputs=("hls",),
    generator=HLS_GENERATOR,
)
CSIM = Stage(
    "csim",
    "csim",
    "C-simulation",
    simulate_hls,
    CheckResult,
    dependencies=("hls",),
    check_tools=require_compiler,
    validate_result=validate_checks,
    runs_concurrently=True,
    generator=HLS_GENERATOR,
)
RTL = Stage(
    "rtl",
    "synth",
    "Writing the Verilog",
    write_rtl,
    RtlResult,
    dependencies=("receive", "export", "reference"),
    select_settings=_create_hardware_selector(*HLS_SETTINGS),
    outputs=("rtl",),
    generator=RTL_GENERATOR,
)
RTL_CHECK = Stage(
    "rtl-check",
    "synth",
    "RTL simulation",
    simulate_rtl,
    CheckResult,
    dependencies=("rtl",),
    check_tools=require_compiler,
    validate_result=validate_checks,
    generator=RTL_GENERATOR,
)
YOSYS = Stage(
    "yosys",
    "synth",
    "Synthesizing with Yosys",
    synthesize_rtl,
    SynthesisResult,
    dependencies=("rtl", "rtl-check"),
    select_settings=_create_hardware_selector(*HLS_SETTINGS),
    check_tools=lambda: require_library("pyosys"),
    validate_result=_validate_fit,
    generator=YOSYS_GENERATOR,
)
