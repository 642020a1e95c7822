"""From a capture of an optical or terahertz link to a verified FPGA nonlinear equalizer.

Each command is a function of the same name here. Each is imported on first use.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hwnleq.errors import CheckError, HwnleqError, InputError, ToolError

if TYPE_CHECKING:
    from hwnleq.api.captures import inspect, simulate
    from hwnleq.api.comparison import compare
    from hwnleq.api.evaluation import evaluate
    from hwnleq.api.inference import apply
    from hwnleq.api.retuning import retune
    from hwnleq.api.runs import csim, hls, report, run, synth
    from hwnleq.pipeline.runner import Result
    from hwnleq.signals.capture import Capture
    from hwnleq.studies.points import run_points
    from hwnleq.studies.reproduce.command import reproduce
    from hwnleq.studies.search.api import search
    from hwnleq.studies.sweep import sweep
    from hwnleq.toolchain.doctor import doctor

__all__ = [
    "Capture",
    "CheckError",
    "HwnleqError",
    "InputError",
    "Result",
    "ToolError",
    "apply",
    "compare",
    "csim",
    "doctor",
    "evaluate",
    "hls",
    "inspect",
    "report",
    "reproduce",
    "retune",
    "run",
    "run_points",
    "search",
    "simulate",
    "sweep",
    "synth",
]

_EXPORTS_BY_MODULE = {
    "api.captures": ("inspect", "simulate"),
    "api.comparison": ("compare",),
    "api.evaluation": ("evaluate",),
    "api.inference": ("apply",),
    "api.retuning": ("retune",),
    "api.runs": ("csim", "hls", "report", "run", "synth"),
    "pipeline.runner": ("Result",),
    "signals.capture": ("Capture",),
    "studies.points": ("run_points",),
    "studies.reproduce.command": ("reproduce",),
    "studies.search.api": ("search",),
    "studies.sweep": ("sweep",),
    "toolchain.doctor": ("doctor",),
}


# ONNX Runtime reads this when it is imported. If it already was, only its events can be disabled.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if _onnxruntime := sys.modules.get("onnxruntime"):
    _onnxruntime.disable_telemetry_events()


if not TYPE_CHECKING:  # so that type checkers still catch a misspelled name

    def __getattr__(name: str) -> Any:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
