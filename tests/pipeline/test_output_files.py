"""--out replaces only a file that hwnleq wrote and nobody modified."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import hwnleq
from hwnleq.cli import app
from hwnleq.pipeline.outputs import write_output
from tests.pipeline import tiny

STORED_RUN = Path(__file__).parent / "schema-1/run"


def invoke_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(params=["simulate", "apply", "inspect", "compare"])
def command_line(request, tmp_path, capture):
    """The arguments of a command, ending in its output path."""
    *arguments, name = {
        "simulate": ("thz-reference", "--set", "link.symbols=4096", "out.npz"),
        "apply": (STORED_RUN, capture, "out.npz"),
        "inspect": (capture, "out.png"),
        "compare": (STORED_RUN, "out.csv"),
    }[request.param]
    return [request.param, *arguments, "--out", tmp_path / name]


def test_only_an_unmodified_output_is_replaced_without_force(command_line, expect_unchanged):
    path = command_line[-1]
    path.write_bytes(b"a lab capture")
    with expect_unchanged(path.parent), pytest.raises(hwnleq.InputError, match="`force=True`"):
        invoke_command(*command_line)
    invoke_command(*command_line, "--force")
    invoke_command(*command_line)
    path.write_bytes(path.read_bytes() + b"\n")
    with expect_unchanged(path.parent), pytest.raises(hwnleq.InputError, match="modified"):
        invoke_command(*command_line)


def test_a_renamed_output_belongs_to_the_user(tmp_path):
    rx, _ = tiny.create_link()
    hwnleq.apply(STORED_RUN, rx, tmp_path / "first.npz")
    kept_path = (tmp_path / "first.npz").rename(tmp_path / "published.npz")
    with pytest.raises(hwnleq.InputError, match=r"published\.npz"):
        hwnleq.apply(STORED_RUN, rx[:100], kept_path)
    assert len(np.load(kept_path)["symbols"]) == len(rx)


def test_a_file_created_while_the_command_runs_is_kept(tmp_path):
    path = tmp_path / "table.csv"
    with pytest.raises(hwnleq.InputError), write_output(path, force=False) as temporary_path:
        temporary_path.write_text("generated")
        path.write_text("measured")
    assert tiny.read_files(tmp_path) == {"table.csv": b"measured"}
