"""Compiling and starting the C-simulation programs that the project's Makefile defines."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

import numpy as np

from hwnleq.errors import ToolError
from hwnleq.ir.ops import Ints
from hwnleq.toolchain.compiler import find_compiler
from hwnleq.toolchain.process import start_tool

VENDOR, FAST = "build/csim", "build/csim-fast"  # Makefile targets, by their number types
STREAM_COUNTS = {VENDOR: 1, FAST: 16}  # independent input streams per call of the firmware
INPUT_BLOCK_VALUES = 2**16  # keeps the interleaving in the CPU cache
PIPE_BYTES = 2**20  # the default, 64 KiB, causes many context switches
# Any other compilation failure is caused by the compiler or the machine.
_SOURCE_ERROR = re.compile(
    r"^\S+:\d+:\d+: (fatal )?error: (?!error (writing|closing)).*|undefined reference to .*",
    re.MULTILINE,
)


@contextmanager
def start_build(
    project_directory: Path, program: str, timeout_s: float
) -> Iterator[Callable[[], str | None]]:
    """Yield a function that waits for the build and returns the first source error, or None."""
    name, log = f"The compiler {find_compiler()[0]}", project_directory / f"{program}-compile.log"
    (project_directory / program).unlink(missing_ok=True)
    command = ["make", "-s", program, f"STREAMS={STREAM_COUNTS[program]}"]
    environment = {key: value for key, value in os.environ.items() if value}
    environment |= {"LC_ALL": "C", "MAKEFLAGS": ""}

    def wait_for_build() -> str | None:
        result = tool.wait_for_exit(timeout_s)
        if result.exit_code == 0 and (project_directory / program).is_file():
            return None
        if error := _SOURCE_ERROR.search(result.output):
            return error[0][:300]
        cause = result.output.strip().partition("\n")[0][:300] or "it wrote no program"
        raise ToolError(
            f"{name} failed: {cause} (see {log}). Free memory and disk space, or name another "
            "compiler in CXX."
        )

    with start_tool(command, log, name, cwd=project_directory, env=environment) as tool:
        yield wait_for_build


@contextmanager
def start_simulation(program: Path, segments: list[Ints], log: Path) -> Iterator[FileIO]:
    """Feed one segment, [symbols, elements], to each stream of `program`, from a thread.

    Yields a pipe of int64 outputs, [symbols, elements, streams]. It is not the program's stdout,
    because edited firmware may print.
    """

    def write_inputs() -> None:
        block_size = max(INPUT_BLOCK_VALUES // (segments[0].shape[1] * len(segments)), 1)
        with input_writer:  # a BrokenPipeError here reaches the caller as missing outputs
            for start in range(0, len(segments[0]), block_size):
                block = np.stack([rows[start : start + block_size] for rows in segments], axis=2)
                input_writer.write(block.astype(np.int64, order="C").data)

    (input_fd, input_write_fd), (output_read_fd, output_fd) = os.pipe(), os.pipe()
    with suppress(AttributeError, OSError):  # Linux only, and subject to a per-user limit
        for descriptor in (input_fd, output_fd):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    command = [str(program), "--stream", f"/dev/fd/{input_fd}", f"/dev/fd/{output_fd}"]
    with (
        FileIO(input_fd) as input_reader,
        os.fdopen(input_write_fd, "wb") as input_writer,
        FileIO(output_read_fd) as output_reader,
        FileIO(output_fd, "w") as output_writer,
        ThreadPoolExecutor(1) as executor,
        start_tool(command, log, pass_fds=[input_fd, output_fd]),
    ):
        input_reader.close()
        output_writer.close()
        executor.submit(write_inputs)
        yield output_reader
