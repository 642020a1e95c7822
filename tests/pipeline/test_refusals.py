"""Bad input gets one message before any training, and leaves nothing behind."""

import re
import zipfile
from importlib.metadata import PackageNotFoundError

import numpy as np
import pytest

import hwnleq
from hwnleq.cli import options
from hwnleq.link.settings import PRESETS
from hwnleq.training.settings import MODELS
from tests.pipeline import tiny
from tests.pipeline.tiny import run_command

RX, TX = tiny.create_link()


@pytest.mark.parametrize(
    ("rx", "tx", "message"),
    [
        (np.where(np.arange(len(RX))[:, None] == 77, np.nan, RX), TX, "NaN"),
        (RX[:300], TX[:300], "Too few symbols"),
        (RX, tiny.create_link(seed=1)[1], "did not lock"),
    ],
)
def test_an_invalid_capture_is_rejected(tmp_path, executed_stages, rx, tx, message):
    with pytest.raises(hwnleq.InputError, match=message):
        hwnleq.run((rx, tx), tmp_path / "run")
    assert "train" not in executed_stages
    assert (tmp_path / "run/no-lock.png").exists() == (message == "did not lock")
    assert (tmp_path / "run").exists() == (message == "did not lock")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["thz-reference", "--set", "hardware.lane=2"], "Did you mean hardware.lanes"),
        (["thz-referenz"], "thz-reference"),
        (["thz-reference", "--model", "bi-gru", "--until", "hls"], "float baseline"),
    ],
)
def test_the_command_exits_2(tmp_path, arguments, message):
    assert message in run_command("run", *arguments, "--out", tmp_path / "run", status=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("compiler", "message"),
    [
        ("no-such-c++", "was not found"),
        ("false", "cannot build"),
        ("sh -c 'sleep 600'", "timed out"),
    ],
)
def test_a_compiler_that_is_missing_crashes_or_hangs(
    tmp_path, monkeypatch, executed_stages, compiler, message
):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(
        "hwnleq.toolchain.compiler.PROBE_TIMEOUT_S", 1 if "sleep" in compiler else 60
    )
    with pytest.raises(hwnleq.ToolError, match=message):
        hwnleq.run("thz-reference", tmp_path / "run")
    assert not executed_stages


def test_yosys_is_missing(tmp_path, monkeypatch, executed_stages):
    def version(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("hwnleq.toolchain.doctor.version", version)
    with pytest.raises(hwnleq.ToolError, match="pip install pyosys"):
        hwnleq.run("thz-reference", tmp_path / "run")
    assert not executed_stages


def test_doctor_fails_only_for_a_required_tool():
    assert re.search(r"pyosys +found", run_command("doctor"))
    assert "C++" in run_command("doctor", env={"CXX": "no-such-c++"}, status=2)


def test_a_small_file_that_declares_a_huge_array(tmp_path):
    header = {"descr": "<c16", "fortran_order": False, "shape": (10**11, 2)}
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("rx.npy", "tx.npy"):
            with archive.open(name, "w") as member:
                np.lib.format.write_array_header_1_0(member, header)
    assert "limit" in run_command("run", tmp_path / "bomb.npz", "--out", tmp_path / "run", status=2)


@pytest.mark.parametrize("step", [hwnleq.hls, hwnleq.csim, hwnleq.synth, hwnleq.report])
def test_a_step_needs_a_run(tmp_path, step):
    with pytest.raises(hwnleq.InputError, match="not a run directory"):
        step(tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_single_step_never_trains(exported, executed_stages, expect_unchanged):
    with expect_unchanged(exported):
        for settings in ({"seed": 1}, {"model.weight_bits": 4}):
            with pytest.raises(hwnleq.InputError, match="hwnleq run"):
                hwnleq.hls(exported, settings=settings)
        with pytest.raises(hwnleq.InputError, match="`symbols`"):
            hwnleq.csim(exported, symbols=0)
    assert not executed_stages


def test_help_loads_no_library_and_names_every_choice():
    _, imports = tiny.start_command("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    loaded = set(re.findall(r"\| +(\w+)$", imports, re.MULTILINE))
    assert "typer" in loaded and not loaded & {"numpy", "pydantic", "rich"}
    assert set(options.MODELS.split(", ")) == set(MODELS) - {"custom"}
    assert set(options.PRESETS.split(", ")) == set(PRESETS)
