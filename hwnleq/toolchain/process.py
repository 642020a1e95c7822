"""The process runner: every external program gets a timeout and leaves no child process."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

from hwnleq.errors import ToolError

type Command = Sequence[str | Path]

# Idle time is counted in polls, so that a suspended laptop does not look like a hung tool.
POLL_INTERVAL_S, MAX_IDLE_POLLS = 5.0, 12
# Kills a process group when its stdin closes, which happens even if this process gets SIGKILL.
_GUARD = ["/bin/sh", "-c", 'read line; kill -s KILL -- "-$0"']
_running: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class ToolResult:
    exit_code: int
    output: str


@dataclass(frozen=True)
class RunningTool:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def wait_for_exit(self, timeout_s: float, *, may_idle: bool = False) -> ToolResult:
        """Raise ToolError after `timeout_s`, or once the tool uses no CPU unless `may_idle`."""
        deadline, cpu_seconds, idle_polls = time.monotonic() + timeout_s, None, 0
        while time.monotonic() < deadline and (may_idle or idle_polls < MAX_IDLE_POLLS):
            with suppress(subprocess.TimeoutExpired):
                exit_code = self.process.wait(min(POLL_INTERVAL_S, deadline - time.monotonic()))
                return ToolResult(exit_code, self.log.read_text("utf-8", "replace"))
            previous, cpu_seconds = cpu_seconds, _get_cpu_seconds(self.process.pid)
            idle_polls = idle_polls + 1 if cpu_seconds == previous else 0
        cause = f"{timeout_s:.0f} s"
        if time.monotonic() < deadline:
            cause = f"{MAX_IDLE_POLLS * POLL_INTERVAL_S:g} s without CPU activity"
        raise ToolError(f"{self.name} timed out after {cause}. See {self.log}, then retry.")


def run_tool(
    command: Command,
    *,
    cwd: Path,
    log: Path,
    timeout_s: float,
    check: bool = True,
    name: str = "",
    may_idle: bool = False,
) -> ToolResult:
    """Run `command` to completion. With `check`, a non-zero exit code raises ToolError."""
    with start_tool(command, log, name, cwd=cwd) as tool:
        result = tool.wait_for_exit(timeout_s, may_idle=may_idle)
    if check and result.exit_code != 0:
        lines = result.output.strip().splitlines() or ["no output"]
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])[:300]
        raise ToolError(f"{tool.name} failed with status {result.exit_code}: {cause} (see {log})")
    return result


@contextmanager
def start_tool(
    command: Command, log: Path, name: str = "", **options: Any
) -> Iterator[RunningTool]:
    """Start `command` with stdout and stderr in `log`; `options` are those of Popen."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output, start_process(command, stdout=output, **options) as child:
        yield RunningTool(name or Path(command[0]).name, child, log)


@contextmanager
def start_process(command: Command, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process group that is killed when the block exits or this process dies."""
    session: dict[str, Any] = {"stderr": subprocess.STDOUT, "start_new_session": True}
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, **session | options)
    except OSError as error:
        raise ToolError(
            f"Cannot start {Path(command[0]).name}: {error.strerror}. Install it or put it on "
            "PATH; `hwnleq doctor` lists the tools."
        ) from error
    _running.add(child)
    try:
        guard = [*_GUARD, str(child.pid)]
        with subprocess.Popen(guard, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, **session):
            yield child
    finally:
        _running.discard(child)
        _kill_process_group(child)
        child.wait()


def fill_buffer(buffer: memoryview, pipe: FileIO, timeout_s: float) -> bool:
    """False if the tool closes `pipe`, or writes nothing for `timeout_s`, before it is full."""
    remaining, poller = buffer.cast("B"), select.poll()
    poller.register(pipe, select.POLLIN)
    while remaining and poller.poll(timeout_s * 1000) and (byte_count := pipe.readinto(remaining)):
        remaining = remaining[byte_count:]
    return not remaining


def stop_tools() -> None:
    """Kill the tools that other threads are waiting for."""
    for child in list(_running):
        _kill_process_group(child)


def _get_cpu_seconds(pid: int) -> dict[int, float]:
    """By process ID, for `pid` and its descendants."""
    import psutil

    cpu_seconds = {}
    with suppress(psutil.Error):  # a process has just exited
        for process in [root := psutil.Process(pid), *root.children(recursive=True)]:
            cpu_seconds[process.pid] = sum(process.cpu_times()[:4])
    return cpu_seconds


def _kill_process_group(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(child.pid, signal.SIGKILL)
