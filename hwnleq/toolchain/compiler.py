"""The C++ compiler for C-simulation and RTL simulation."""

import os
import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from hwnleq.errors import ToolError
from hwnleq.toolchain.process import run_tool

PROBE_TIMEOUT_S = 20


def find_compiler() -> list[str]:
    """The compiler command: CXX if it is set, else g++ or c++, as in the HLS Makefile."""
    command = shlex.split(os.environ.get("CXX", ""))
    names = command[:1] or ["g++", "c++"]
    if path := next(filter(None, map(shutil.which, names)), None):
        return [path, *command[1:]]
    raise ToolError(
        f"Simulation needs a C++ compiler, and {names[0]} was not found. Install g++ or clang++, "
        "or name one in CXX."
    )


def require_compiler() -> str:
    """Build an empty program, so that a broken compiler is not reported as a design error."""
    if not shutil.which("make"):
        raise ToolError("C-simulation needs make. Install it and put it on PATH.")
    compiler = find_compiler()
    command = [*compiler, "probe.cpp", "-o", "probe"]
    with TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "probe.cpp").write_text("#include <cstddef>\nint main() {}\n")
        try:
            result = run_tool(
                command,
                cwd=directory,
                log=directory / "log",
                timeout_s=PROBE_TIMEOUT_S,
                check=False,
            )
        except ToolError:
            cause = f"timed out after {PROBE_TIMEOUT_S} s"
        else:
            if result.exit_code == 0 and (directory / "probe").is_file():
                return compiler[0]
            cause = result.output.strip().partition("\n")[0][:200] or f"status {result.exit_code}"
    raise ToolError(
        f"The C++ compiler {compiler[0]} cannot build an empty program ({cause}). Repair it, or "
        "name another in CXX."
    )
