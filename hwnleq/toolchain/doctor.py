"""`doctor`: which libraries and programs are installed."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version

from hwnleq.errors import ToolError
from hwnleq.toolchain.compiler import require_compiler

LIBRARIES = ("torch", "brevitas", "qonnx", "hls4ml", "pyosys", "distributed", "optuna")


@dataclass(frozen=True)
class ToolStatus:
    name: str
    found: bool
    required: bool
    detail: str  # its version or path, or how to get it


def doctor() -> list[ToolStatus]:
    """Check which of the libraries and programs that hwnleq uses are installed.

    Returns:
        One status per tool, with its version or path, or else its installation steps.

    Example:
        >>> [tool.name for tool in hwnleq.doctor() if tool.required and not tool.found]
        []
    """
    from hwnleq.toolchain.vendor import find_tool

    return [
        *(_probe_tool(name, partial(require_library, name)) for name in LIBRARIES),
        _probe_tool("C++ and make", require_compiler),
        _probe_tool("verilator", _find_verilator, required=False),
        *(
            _probe_tool(name, partial(find_tool, name), required=False)
            for name in ("vitis", "vivado-hls", "vivado")
        ),
    ]


def require_library(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        raise ToolError(f"{name} is not installed. Run `pip install {name}`.") from None


def _find_verilator() -> str:
    if path := shutil.which("verilator"):
        return path
    raise ToolError("Without it, RTL is simulated with Yosys' CXXRTL.")


def _probe_tool(name: str, find: Callable[[], str], *, required: bool = True) -> ToolStatus:
    try:
        return ToolStatus(name, True, required, find())
    except ToolError as error:
        return ToolStatus(name, False, required, str(error))
