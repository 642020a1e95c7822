"""Running Vitis HLS and Vivado on a copy of a design, in `vendor/<design>/<tool>/` of its run."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Literal

from hwnleq.errors import CheckError, InputError, ToolError
from hwnleq.files import write_text
from hwnleq.progress import print_status, show_task
from hwnleq.targets.resources import Design, describe_timing_failure
from hwnleq.targets.target import Target
from hwnleq.toolchain.cosim import read_cosim_result
from hwnleq.toolchain.design_files import HLS_TOP, RTL_TOP, VIVADO_SCRIPT, truncate_vectors
from hwnleq.toolchain.process import run_tool
from hwnleq.toolchain.provenance import (
    STAMP,
    Provenance,
    compute_design_digest,
    is_same_design,
    read_stamp,
)
from hwnleq.toolchain.reports.read import read_report
from hwnleq.toolchain.vendor_results import get_work_directory

DEFAULT_TIMEOUT_S = 6 * 3600.0

VendorTool = Literal["vitis", "vivado-hls", "vivado"]
# vitis-run came with 2023.2, and replaces vitis_hls.
_PROGRAMS = {
    "vitis": ("vitis-run", "vitis_hls"),
    "vivado-hls": ("vivado_hls",),
    "vivado": ("vivado",),
}
# The switches of hls4ml's build_prj.tcl. Its validation compares logs; our testbench checks itself.
_HLS_STEPS = {
    "reset": 1,
    "csim": 1,
    "synth": 1,
    "cosim": 1,
    "validation": 0,
    "export": 1,
    "vsynth": 0,
    "fifo_opt": 0,
}
_SOLUTION = Path(f"{HLS_TOP}_prj", "solution1")
_ESTIMATE_REPORT = _SOLUTION / "syn/report" / f"{HLS_TOP}_csynth.rpt"
_COSIM_REPORT = _SOLUTION / "sim/report" / f"{HLS_TOP}_cosim.rpt"
_BATCH = ("-mode", "batch", "-nojournal", "-nolog")
_TOP_AND_CLOCK = {"rtl": (RTL_TOP, "aclk"), "hls": (HLS_TOP, "ap_clk")}
_STEP_IN_LOG = re.compile(r"\*{5} (.+?) \*{5}\s*|Command: (\w+_design)\b.*\s*")


def find_tool(tool: VendorTool) -> str:
    programs = _PROGRAMS[tool]
    if path := next(filter(None, map(shutil.which, programs)), None):
        return str(Path(path).absolute())
    raise ToolError(
        f"Cannot find {' or '.join(programs)} on PATH. Source the tool's settings64.sh, or run "
        "this command on a machine that has it and copy the run directory back."
    )


def run_vitis(
    design_directory: Path,
    target: Target,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    *,
    cosim: bool = True,
    max_symbols: int | None = None,
) -> None:
    """C-simulation, C synthesis, co-simulation and IP export of the project.

    Both simulations run on the first `max_symbols` test vectors.
    """
    _require_path(design_directory / "build_prj.tcl")
    program = find_tool("vitis" if target.hls_backend == "vitis" else "vivado-hls")
    steps = _HLS_STEPS | {"cosim": int(cosim)}
    with _create_work_directory(design_directory, "vitis") as work:
        ignored = shutil.ignore_patterns("build", "logs", "*_prj", "*.rpt", "*.log", ".*")
        shutil.copytree(design_directory, work, ignore=ignored, dirs_exist_ok=True)
        if max_symbols is not None:
            truncate_vectors(work / "tb_data", max_symbols)
        if target.hls_backend == "vivado":
            switches = " ".join(f"{step}={on}" for step, on in steps.items())
            command = [program, "-f", "build_prj.tcl", switches]
        else:
            switches = "".join(f"    {step} {on}\n" for step, on in steps.items())
            write_text(work / "build_opt.tcl", f"array set opt {{\n{switches}}}\n")
            options = ["--mode", "hls", "--tcl"] if Path(program).stem == "vitis-run" else ["-f"]
            command = [program, *options, "build_prj.tcl"]
        cosim_report = work / _COSIM_REPORT
        try:
            _run_vendor_tool(command, work, timeout_s, [work / _ESTIMATE_REPORT])
        finally:
            # The tool also exits with an error on a mismatch; the mismatch is the better message.
            result = read_cosim_result(cosim_report, design_directory)
            if result.status == "fail":
                raise CheckError(
                    f"Co-simulation differs from the reference: {result.detail}. "
                    f"See {work / 'run.log'}."
                )
        if not cosim:
            _copy_cosim_result(_get_backup_path(work), work)
        elif result.status != "pass":
            raise ToolError(
                f"Co-simulation gave no verdict ({result.detail}). See {work / 'run.log'}, or "
                "skip it with `cosim=False`."
            )


def _copy_cosim_result(source_directory: Path, work_directory: Path) -> None:
    """Skipping co-simulation must not erase the earlier verdict on the same design."""
    if (source_directory / _COSIM_REPORT).is_file():
        reports = work_directory / _COSIM_REPORT.parent
        shutil.copytree(source_directory / _COSIM_REPORT.parent, reports, dirs_exist_ok=True)
        for log in (source_directory / "earlier.log", source_directory / "run.log"):
            if log.is_file() and not (reports / "run.log").exists():
                shutil.copyfile(log, reports / "run.log")


def run_vivado(
    design_directory: Path, design: Design, target: Target, timeout_s: float = DEFAULT_TIMEOUT_S
) -> None:
    """Out-of-context synthesis and implementation of `rtl/`, or of the Verilog made from `hls/`."""
    _require_path(design_directory)
    program = find_tool("vivado")
    sources = design_directory if design == "rtl" else _find_synthesized_verilog(design_directory)
    with _create_work_directory(design_directory, "vivado") as work:
        # HLS modules load their ROMs from .dat files in the working directory.
        for source in sources.iterdir():
            if source.suffix in (".v", ".vh", ".dat"):
                shutil.copyfile(source, work / source.name)
        VIVADO_SCRIPT.copy_into(work)
        arguments = [".", *_TOP_AND_CLOCK[design], target.part.number, f"{target.clock_ns:.3f}"]
        command = [program, *_BATCH, "-source", VIVADO_SCRIPT.name, "-tclargs", *arguments]
        timing = work / "timing_routed.rpt"
        _run_vendor_tool(command, work, timeout_s, [work / "utilization_routed.rpt", timing])
        row = read_report(timing).row
        if row.timing_met is None:
            raise ToolError(
                f"{timing} lacks the routed setup, hold or pulse-width slack, so timing is not "
                f"confirmed. See {work / 'run.log'}."
            )
        if not row.timing_met:
            is_setup = (row.slack_ns or 0) < 0
            raise CheckError(
                f"The routed design misses {target.clock_mhz:g} MHz "
                f"{describe_timing_failure(row)}. "
                f"{'Lower hardware.clock_mhz, or see' if is_setup else 'See'} the failing "
                f"endpoints in {timing}."
            )


def _require_path(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Run `hwnleq run` to completion first.")


def _find_synthesized_verilog(design_directory: Path) -> Path:
    """From our last run of HLS, or from one that the user made in `design_directory`."""
    projects = _find_current_results(design_directory, "vitis")
    estimate = design_directory / _ESTIMATE_REPORT
    if estimate.is_file() and Provenance(design_directory.parent).is_current(estimate, "hls"):
        projects.append(design_directory)
    for project in projects:
        if (verilog := project / _SOLUTION / "syn/verilog").is_dir():
            return verilog
    raise InputError(
        f"The C++ in {design_directory} has not been synthesized to Verilog since it last "
        "changed. Run `hwnleq synth DIR --tool vitis` first."
    )


def _get_backup_path(work_directory: Path) -> Path:
    return work_directory.with_name(f".earlier-{work_directory.name}")


def _find_current_results(design_directory: Path, tool: str) -> list[Path]:
    """The work directories of `tool`, archived ones too, whose stamp matches the design."""
    digest = compute_design_digest(design_directory)
    candidates = sorted(get_work_directory(design_directory, tool).parent.glob(f"{tool}*"))
    return [path for path in candidates if is_same_design(read_stamp(path) or "", digest)]


@contextmanager
def _create_work_directory(design_directory: Path, tool: str) -> Iterator[Path]:
    """An empty directory, so that no report of an earlier run passes for this run's.

    Results for another design are archived as `<tool>-<number>`. Those for the same design are
    replaced if this run reaches a verdict, and restored otherwise.
    """
    work = get_work_directory(design_directory, tool)
    backup = _get_backup_path(work)
    if backup.exists():  # the previous run was killed, and `work` is incomplete
        shutil.rmtree(work, ignore_errors=True)
        backup.rename(work)
    if work in _find_current_results(design_directory, tool):
        work.rename(backup)
    elif work.exists():
        archives = (work.with_name(f"{tool}-{number}") for number in count(1))
        work.rename(next(path for path in archives if not path.exists()))
    try:
        write_text(work / STAMP, f"{compute_design_digest(design_directory)}\n")
        yield work
    except BaseException as error:
        if backup.exists() and not isinstance(error, CheckError):
            if (backup / "run.log").exists() and not (backup / "earlier.log").exists():
                (backup / "run.log").replace(backup / "earlier.log")
            with suppress(FileNotFoundError):
                (work / "run.log").replace(backup / "run.log")
            shutil.rmtree(work)
            backup.rename(work)
        raise
    finally:
        if work.exists():
            shutil.rmtree(backup, ignore_errors=True)


def _run_vendor_tool(
    command: Sequence[str], work_directory: Path, timeout_s: float, reports: list[Path]
) -> None:
    name, log, done = Path(command[0]).name, work_directory / "run.log", Event()
    log.touch()
    follower = Thread(target=copy_context().run, args=(_log_tool_steps, log, done))
    with show_task(f"{name}, with its log in {log}"):
        follower.start()
        try:
            # It may be waiting for a license.
            run_tool(command, cwd=work_directory, log=log, timeout_s=timeout_s, may_idle=True)
        finally:
            done.set()
            follower.join()
    # An exit status of 0 does not prove that the script ran to its end.
    if missing := [report.name for report in reports if not report.is_file()]:
        raise ToolError(f"{name} ended without writing {missing[0]}. See {log}.")


def _log_tool_steps(log: Path, done: Event) -> None:
    with log.open(encoding="utf-8", errors="replace") as stream:
        finished = False
        while not finished:
            finished = done.wait(1)
            for line in stream:
                if step := _STEP_IN_LOG.fullmatch(line):
                    print_status(f"    {step[1] or step[2]}")
