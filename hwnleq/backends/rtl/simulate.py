"""Simulation of the current sources in an RTL directory with its testbench."""

import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from hwnleq.backends.rtl.verilog import copy_template
from hwnleq.errors import ToolError
from hwnleq.ir.equivalence import Check
from hwnleq.progress import show_task
from hwnleq.threads import get_cpu_limit
from hwnleq.toolchain.compiler import find_compiler
from hwnleq.toolchain.design_files import create_rtl_workspace
from hwnleq.toolchain.process import Command, run_tool
from hwnleq.toolchain.testbench import run_testbench
from hwnleq.toolchain.yosys import build_yosys_command, find_yosys

Simulator = Literal["cxxrtl", "verilator", "icarus"]
Commands = list[Command]  # the build commands in order, then the simulation command

TIMEOUT_S = 1800
MAX_FLATTENED_LANES = 16  # at 32 lanes, flattening takes three times as long
DISPLAY_NAMES = {"cxxrtl": "CXXRTL", "verilator": "Verilator", "icarus": "Icarus Verilog"}
# Verilator has two states, so it runs once for each replacement of X. Every run must pass.
_X_REPLACEMENTS = {
    "": "+verilator+rand+reset+0",
    "ones": "+verilator+rand+reset+1",
    "random bits": "+verilator+rand+reset+2",
}
_VERILOG_ERROR = re.compile(r"^.*\.v:\d+.*$", re.MULTILINE)


def find_simulator() -> Simulator:
    """Verilator if it is on PATH, else CXXRTL. Both need a C++ compiler."""
    find_compiler()
    if shutil.which("verilator") and shutil.which("make"):
        return "verilator"
    find_yosys()
    return "cxxrtl"


def simulate_design(directory: Path, simulator: Simulator | None = None) -> Check:
    """A Verilog error is a failed check; a tool failure raises ToolError. Logs go to logs/."""
    simulator = simulator or find_simulator()
    name = DISPLAY_NAMES[simulator]
    with create_rtl_workspace(directory) as copy:
        testbench = copy / "tb"
        if not (testbench / "hwnleq_tb.v").is_file():
            return Check("fail", detail="tb/hwnleq_tb.v is missing")
        *builds, program = _COMMANDS[simulator](testbench)
        for number, command in enumerate(builds, 1):
            log = directory / "logs" / f"{simulator}-build-{number}.log"
            try:
                with show_task(f"Building the {name} simulation ({number} of {len(builds)})"):
                    tool = "Yosys" if command[0] == sys.executable else ""
                    run_tool(command, cwd=testbench, log=log, timeout_s=TIMEOUT_S, name=tool)
            except ToolError:
                if message := _find_compile_error(log):
                    return Check("fail", detail=f"the Verilog does not compile: {message}")
                raise
        log = directory / "logs" / f"{simulator}.log"
        runs = {"": program}
        if simulator == "verilator":
            runs = {x_value: [*program, option] for x_value, option in _X_REPLACEMENTS.items()}
        with show_task(f"Simulating with {name}"):
            for x_value, command in runs.items():
                check = run_testbench(
                    command, testbench, log, TIMEOUT_S, f"{name}, with reset and backpressure"
                )
                if check.status != "pass":
                    cause = f"with {x_value} for X and uninitialized state, " if x_value else ""
                    return replace(check, detail=cause + check.detail)
    return check


def _find_compile_error(log: Path) -> str | None:
    lines = _VERILOG_ERROR.findall(log.read_text(encoding="utf-8", errors="replace"))
    return next((line[:300] for line in lines if "error" in line.lower()), None)


def _list_sources(testbench: Path) -> list[str]:
    return [*sorted(f"../{path.name}" for path in testbench.parent.glob("*.v")), "hwnleq_tb.v"]


def _is_parallel(testbench: Path) -> bool:
    """Such a design is large and runs for few cycles, so compiling it takes most of the time."""
    return (testbench.parent / "hwnleq_lane.v").is_file()


def _prepare_cxxrtl(testbench: Path) -> Commands:
    copy_template("cxxrtl_main.cpp", testbench)
    runtime = find_yosys() / "share/include/backends/cxxrtl/runtime"
    # A parallel design repeats its modules, so each is compiled once.
    script = (
        "read_verilog ../*.v hwnleq_tb.v",
        "hierarchy -check -top hwnleq_tb",
        "proc",
        # CXXRTL's default for X and uninitialized registers is 0, which hides a missing reset.
        "setundef -undriven -init -one",
        *([] if _is_parallel(testbench) else ["flatten"]),
        "opt_clean -purge",
        "write_cxxrtl -g0 -noflatten design.cpp",
    )
    flags = ["-std=c++14", "-O1", "-DNDEBUG", f"-I{runtime}"]
    return [
        build_yosys_command(*script),
        [*find_compiler(), *flags, "cxxrtl_main.cpp", "-o", "sim"],
        ["./sim"],
    ]


def _prepare_verilator(testbench: Path) -> Commands:
    copy_template("verilator_main.cpp", testbench)
    translate = ["verilator", "--cc", "--exe", "--top-module", "hwnleq_tb", "-Wno-fatal"]
    sources = [*_prepare_lane_block(testbench), *_list_sources(testbench)]
    x_options = ["--x-assign", "unique", "--x-initial", "unique"]  # the values are set at run time
    make = ["make", f"-j{min(2, get_cpu_limit())}", "-C", "obj_dir", "-f", "Vhwnleq_tb.mk"]
    return [
        [*translate, *x_options, "-Wno-lint", *sources, "verilator_main.cpp"],
        [*make, f"OPT_FAST={'-O0' if _is_parallel(testbench) else '-O1'}", "OPT_GLOBAL=-O0"],
        ["obj_dir/Vhwnleq_tb"],
    ]


def _prepare_lane_block(testbench: Path) -> list[str]:
    """Return the arguments that compile many lanes as one block. Flattened, they take minutes."""
    core, history = (testbench.parent / f"hwnleq_{name}.v" for name in ("core", "history"))
    loop = core.is_file() and re.search(rb"lane < (\d+);", core.read_bytes())
    if not loop or int(loop[1]) <= MAX_FLATTENED_LANES:
        return []
    (testbench / "lane.vlt").write_text('`verilator_config\nhier_block -module "hwnleq_lane"\n')
    if not history.is_file():
        return ["--hierarchical", "lane.vlt"]
    renamed = history.read_bytes().replace(b"module hwnleq_history", b"module hwnleq_history_rtl")
    history.write_bytes(renamed)
    copy_template("verilator_history.v", testbench)
    return ["--hierarchical", "lane.vlt", "verilator_history.v"]


def _prepare_icarus(testbench: Path) -> Commands:
    sources = [*_list_sources(testbench), "hwnleq_sim.v"]
    return [["iverilog", "-o", "sim", *sources], ["vvp", "-n", "sim"]]


_COMMANDS: dict[Simulator, Callable[[Path], Commands]] = {
    "cxxrtl": _prepare_cxxrtl,
    "verilator": _prepare_verilator,
    "icarus": _prepare_icarus,
}
