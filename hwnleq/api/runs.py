"""The public functions that operate on a run directory."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import ArrayLike

from hwnleq.config import loader
from hwnleq.config.loader import StrPath, StrPaths
from hwnleq.config.recipe import MAX_CHECK_SYMBOLS
from hwnleq.errors import InputError
from hwnleq.pipeline import default_model, runner
from hwnleq.pipeline.captures import store_run_arrays
from hwnleq.pipeline.executor import Run
from hwnleq.pipeline.hardware_stages import HLS, load_target
from hwnleq.pipeline.run_directory import RECIPE, RunDirectory
from hwnleq.pipeline.runner import Overrides, Result, StepName
from hwnleq.pipeline.vendor_files import protect_vendor_files
from hwnleq.signals.capture import Capture

if TYPE_CHECKING:
    from torch.nn import Module


def run(
    source: StrPaths | Capture | tuple[ArrayLike, ArrayLike],
    out: StrPath,
    *,
    model: str | Module | None = None,
    until: StepName | None = None,
    tx: StrPaths | None = None,
    rx_key: str | None = None,
    tx_key: str | None = None,
    device: str | None = None,
    settings: Overrides = None,
    force: bool = False,
) -> Result:
    """Train an equalizer, generate and check its hardware, and write the report.

    An existing run in `out` resumes at the first step whose inputs or settings have changed.

    Args:
        source: A link preset, a capture file or a list of one per rail, a recipe, a run
            directory, a QONNX model, a `Capture`, or the arrays `(rx, tx)`.
        out: The run directory.
        model: An equalizer name, or your own PyTorch module. The default is "split-step" for a
            fiber, "trellis" for real symbols with strong intersymbol interference, or else "mlp".
        until: The last step to run. By default all steps run.
        tx: The file of transmitted data, or one per rail, if it is not in `source`.
        rx_key: The variable or column of the received samples; `name:0` selects a column.
        tx_key: The variable or column of the transmitted data.
        device: The training device: "cpu", "cuda" or "cuda:N".
        settings: Recipe settings, by dotted key or as nested tables.
        force: Allow discarding hand edits or a trained model.

    Returns:
        The run directory, its resolved recipe and its report.

    Raises:
        InputError: The input is invalid, or the run would discard data.
        ToolError: An external program is missing, crashed or timed out.
        CheckError: A check failed or the design does not fit. Its `result` holds the report.

    Example:
        >>> result = hwnleq.run("thz-reference", "runs/first", model="mlp", until="export")
        >>> result.report.checks["qonnx"].status
        'pass'
    """
    if tx is not None and not loader.is_paths(tx):
        raise InputError("`tx` must be a path. Give arrays as the source: run((rx, tx), out).")
    module = None
    if not isinstance(model, str | None):
        module, model = model, "custom"
    overrides = loader.merge_parameters(
        settings, model=model, tx=tx, rx_key=rx_key, tx_key=tx_key, device=device
    )
    directory = RunDirectory(loader.expand_path(out))
    if loader.is_paths(source):
        recipe = loader.load_recipe(source, overrides)
        recipe_path = loader.find_recipe_file(source)
        is_own = (
            recipe_path is not None and recipe_path.resolve() == (directory.path / RECIPE).resolve()
        )
        job = runner.create_run(
            directory, recipe, force=force, module=module, reads_own_recipe=is_own
        )
        with directory.acquire_lock():
            return _execute_run(job, source, overrides, until)

    with directory.acquire_lock(), store_run_arrays(source, overrides, directory) as path:
        job = runner.create_run(
            directory, loader.load_recipe(path, overrides), force=force, module=module
        )
        return _execute_run(job, path, overrides, until)


def _execute_run(
    job: Run, source: StrPaths, overrides: dict[str, Any], until: StepName | None
) -> Result:
    is_capture = job.recipe.kind == "capture"
    candidates = default_model.load_candidates(source, overrides) if is_capture else {}
    default_model.resume_candidate(job, candidates)
    if loader.find_recipe_file(source) is None:
        runner.protect_model_settings(job, overrides)
    default_model.select_candidate(job, candidates, until)
    return runner.run_until(job, until)


def hls(folder: StrPath, *, settings: Overrides = None, force: bool = False) -> Result:
    """Regenerate the hls4ml project of a trained run.

    Args:
        folder: A run directory.
        settings: Recipe settings to change, such as `hardware.part`. They are stored in the run.
        force: Allow discarding hand edits.

    Returns:
        The run, with predicted HLS resources in its report.

    Example:
        >>> hwnleq.hls("runs/first", settings={"hardware.lanes": 2}).report.target.lanes
        2
    """
    with runner.open_run(folder, settings, force=force) as job:
        return runner.rerun_stages(job, "hls")


def csim(folder: StrPath, *, symbols: int | None = None, force: bool = False) -> Result:
    """Compile the current sources in `hls/`, and compare their outputs with the reference.

    Args:
        folder: A run directory.
        symbols: The number of symbols to check. The default is the setting `checks.symbols`.
        force: Allow discarding hand edits.

    Returns:
        The run, with the outcome in `report.checks["csim"]`. A mismatch raises `CheckError`.

    Example:
        >>> hwnleq.csim("runs/first", symbols=2000).report.checks["csim"].mismatches
        0
    """
    if symbols is not None and not 1 <= symbols <= MAX_CHECK_SYMBOLS:
        raise InputError(f"`symbols` must be from 1 to {MAX_CHECK_SYMBOLS:,}, got {symbols}.")
    with runner.open_run(folder, force=force) as job:
        return runner.rerun_stages(replace(job, csim_symbols=symbols), "csim")


def synth(
    folder: StrPath,
    *,
    tool: Literal["yosys", "vitis", "vivado"] = "yosys",
    design: Literal["rtl", "hls"] | None = None,
    timeout_s: float | None = None,
    cosim: bool = True,
    settings: Overrides = None,
    force: bool = False,
) -> Result:
    """Simulate and synthesize the current sources in `rtl/`, or run a vendor tool.

    Args:
        folder: A run directory.
        tool: "yosys" for the RTL, "vitis" for the HLS project, or "vivado" for either.
        design: The design that Vivado builds. The default is "rtl".
        timeout_s: The timeout of a vendor tool, in seconds.
        cosim: Whether Vitis HLS runs C/RTL co-simulation.
        settings: Recipe settings to change, such as `hardware.part`. They are stored in the run.
        force: Allow discarding hand edits.

    Returns:
        The run, with the tool's utilization in `report.resources`. With Yosys, a mismatch or a
        design that does not fit raises `CheckError`.

    Example:
        >>> hwnleq.synth("runs/first").report.checks["rtl"].status
        'pass'
    """
    from hwnleq.toolchain import vendor

    designs = {"yosys": ("rtl",), "vitis": ("hls",), "vivado": ("rtl", "hls")}
    if tool not in designs:
        raise InputError(f"`tool` must be one of {', '.join(designs)}, got {tool!r}.")
    if design not in (None, *designs[tool]):
        raise InputError(f"{tool} cannot build the {design} design. Omit `design`.")
    if timeout_s is not None and (tool == "yosys" or not timeout_s > 0):
        raise InputError("`timeout_s` must be positive, and applies only to vitis and vivado.")
    if not cosim and tool != "vitis":
        raise InputError(f"`cosim=False` applies only to vitis, not to {tool}. Omit it.")
    design_name: Any = design or designs[tool][0]
    tool_timeout_s = timeout_s or vendor.DEFAULT_TIMEOUT_S
    with runner.open_run(folder, settings, force=force) as job:
        if tool == "yosys":
            return runner.rerun_stages(job, "rtl-check", "yosys")
        runner.require_trained(job)
        uses_vivado_hls = tool == "vitis" and job.recipe.hardware.hls_backend == "vivado"
        vendor.find_tool("vivado-hls" if uses_vivado_hls else tool)
        with runner.report_failures(job):
            job.update_stages([design_name], redo=runner.list_edited_stages(job, [design_name]))
            directory, target = job.path / design_name, load_target(job)
            with protect_vendor_files(job, design_name, tool):
                if tool == "vitis":
                    max_symbols = job.require_result(HLS).hls_plan.max_cosim_symbols
                    vendor.run_vitis(
                        directory, target, tool_timeout_s, cosim=cosim, max_symbols=max_symbols
                    )
                else:
                    vendor.run_vivado(directory, design_name, target, tool_timeout_s)
        return runner.finish_run(job)


def report(folder: StrPath, *, force: bool = False) -> Result:
    """Regenerate `report.json` and `report.html`, with any vendor reports in the directory.

    Args:
        folder: A run directory.
        force: Allow discarding hand edits of the two files.

    Returns:
        The run, with its new report.

    Example:
        >>> hwnleq.report("runs/first").report.model
        'mlp'
    """
    with runner.open_run(folder, force=force) as job:
        return runner.finish_run(job, redo=True)
