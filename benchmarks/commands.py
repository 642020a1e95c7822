"""Every feature through its command and its API call, on a capture and on one ten times as long.

    python benchmarks/commands.py [GROUP ...] [--interface command|api] [--size small|large]

A command is timed from start to exit, with the peak memory of its largest process. The API calls
follow each other in one process, which has loaded the libraries before; their memory is what they
add to it. Each cell gives wall time, CPU time with that of child processes other than Dask workers,
and memory. "Growth" is the ratio of the two API CPU times.

Models are small and train for a fixed number of epochs, so that a row shows the cost of its
feature. Steps whose work does not depend on the capture run at the small size only. `search` and
`reproduce` are loops over these steps, and take as long as they are given.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from workloads import GROUPS, Step

import hwnleq

COMMAND = Path(sys.executable).with_name("hwnleq")
SCALES = {"small": 1, "large": 10}
PRELOADED_MODULES = (
    *("hwnleq.api.runs", "hwnleq.dsp.held_out", "hwnleq.reporting.page", "hwnleq.training.stages"),
    *("hwnleq.frontends.qonnx.verification", "hwnleq.backends.hls.convert", "torch._dynamo"),
)


@dataclass(frozen=True)
class Timing:
    wall_s: float
    cpu_s: float
    memory_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s, {self.cpu_s:.2f} s, {self.memory_mb:.0f} MB"


def format_arguments(step: Step) -> list[str]:
    """The command line that is equivalent to the API call of `step`."""
    words = [step.command]
    for argument in step.arguments:
        words += argument if isinstance(argument, list) else [argument]
    for name, value in step.options.items():
        flag = "--set" if name == "settings" else f"--{name.replace('_', '-')}"
        if isinstance(value, dict):
            texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in value.items()}
            words += [word for key, text in texts.items() for word in (flag, f"{key}={text}")]
        else:
            words += [flag] if value is True else [flag, str(value)]
    return words


def time_command(step: Step, directory: Path) -> Timing | None:
    if any(map(callable, step.options.values())):
        return None
    start = time.perf_counter()
    with (directory / "log").open("w") as log:
        arguments = [COMMAND, *format_arguments(step)]
        child = subprocess.Popen(arguments, cwd=directory, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0, (directory / "log").read_text()
    cpu_s = usage.ru_utime + usage.ru_stime
    return Timing(time.perf_counter() - start, cpu_s, usage.ru_maxrss / 1024)


def time_call(step: Step, directory: Path) -> Timing | None:
    if step.command.startswith("-"):
        return None
    options = {name: value() if callable(value) else value for name, value in step.options.items()}
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start_mb = read_peak_memory_mb()
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    with chdir(directory):
        getattr(hwnleq, step.command)(*step.arguments, **options)
    wall_s, cpu_s = time.perf_counter() - start, sum(os.times()[:4]) - cpu_start
    return Timing(wall_s, cpu_s, read_peak_memory_mb() - start_mb)


def read_peak_memory_mb() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def preload_modules() -> None:
    for name in PRELOADED_MODULES:
        import_module(name)


def write_inputs(name: str, symbol_count: int, directory: Path) -> None:
    with chdir(directory):
        GROUPS[name].write_inputs(symbol_count)


def measure_column(name: str, interface: str, size: str, worker: ProcessPoolExecutor) -> dict:
    group = GROUPS[name]
    symbol_count, timings = group.symbol_count * SCALES[size], {}
    with TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        worker.submit(write_inputs, name, symbol_count, directory).result()
        for step in group.list_steps(symbol_count):
            if size == "large" and not step.depends_on_size:
                continue
            if interface == "api":
                timings[step.name] = worker.submit(time_call, step, directory).result()
            else:
                timings[step.name] = time_command(step, directory)
    return timings


def print_table(name: str, columns: dict) -> None:
    symbol_count = GROUPS[name].symbol_count
    headings = [f"{way}, {symbol_count * SCALES[size]:,} symbols" for way, size in columns]
    print(
        f"\n| {name} |", " | ".join(headings), "| Growth |\n" + "| --- " * (len(columns) + 2) + "|"
    )
    for row in next(iter(columns.values())):
        small, large = (columns.get(("api", size), {}).get(row) for size in SCALES)
        growth = f"{large.cpu_s / small.cpu_s:.1f}" if small and large and small.cpu_s else ""
        cells = (str(column.get(row) or "") for column in columns.values())
        print(f"| {row} |", " | ".join(cells), f"| {growth} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", choices=GROUPS, help="default: all")
    parser.add_argument("--interface", choices=("command", "api"), help="default: both")
    parser.add_argument("--size", choices=SCALES, help="default: both")
    options = parser.parse_args()
    # A command's peak memory starts from that of its parent, so this process loads no library.
    with ProcessPoolExecutor(1, get_context("spawn"), preload_modules) as worker:
        for name in options.groups or GROUPS:
            columns = {
                (interface, size): measure_column(name, interface, size, worker)
                for interface in ([options.interface] if options.interface else ("command", "api"))
                for size in ([options.size] if options.size else SCALES)
            }
            print_table(name, columns)


if __name__ == "__main__":
    main()
