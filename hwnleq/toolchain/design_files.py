"""The files of a generated design that the back ends write and the tools read."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hwnleq.errors import InputError

HLS_TOP = "hwnleq_hls"  # the top function, and hls4ml's project name
RTL_TOP = "hwnleq_top"
VIVADO_SCRIPT = Path(__file__).with_name("out_of_context.tcl")
# The HLS testbench's vectors in tb_data/
INPUT_FILE = "tb_input_features.dat"
OUTPUT_FILE = "tb_output_predictions.dat"
DIGEST_FILE = "tb_layer_digests.dat"


@contextmanager
def create_rtl_workspace(design_directory: Path) -> Iterator[Path]:
    """A temporary copy without tool outputs, so that no script contains the user's path."""

    def list_tool_outputs(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if name != "tb" and Path(parent, name).is_dir()]

    if not (design_directory / f"{RTL_TOP}.v").is_file():
        raise InputError(
            f"{design_directory} has no {RTL_TOP}.v. Regenerate it with `hwnleq synth --force`."
        )
    with TemporaryDirectory(prefix="hwnleq-") as scratch:
        yield shutil.copytree(design_directory, Path(scratch, "rtl"), ignore=list_tool_outputs)


def truncate_vectors(vector_directory: Path, symbol_count: int) -> None:
    """The design is causal, so any prefix of the vectors is a valid test."""
    for name in (INPUT_FILE, OUTPUT_FILE, DIGEST_FILE):
        if (path := vector_directory / name).is_file():
            path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:symbol_count]))


def count_cosim_symbols(project_directory: Path) -> int:
    """The number of symbols that the project's testbench compares under a vendor's tool."""
    try:
        row_count = (project_directory / "tb_data" / INPUT_FILE).read_bytes().count(b"\n")
        testbench = (project_directory / f"{HLS_TOP}_test.cpp").read_bytes()
    except FileNotFoundError:
        return 0
    return min([row_count, *map(int, re.findall(rb"max_cosim_symbols = (\d+)", testbench))])
