"""Users' files and trained models survive, and a refused command changes nothing."""

import itertools
import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

import hwnleq
from hwnleq.pipeline.outputs import OUTPUT_INDEX
from hwnleq.pipeline.runner import open_run
from hwnleq.pipeline.training_stages import TRAIN
from hwnleq.studies.points import _build_directory_name
from hwnleq.studies.search.objective import Trial
from hwnleq.studies.search.trials import TrialStore
from hwnleq.studies.sweep import lock_study_directory
from hwnleq.toolchain import vendor
from tests.pipeline import tiny


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@contextmanager
def expect_refusal(directory, message, error_type=hwnleq.InputError):
    expected = read_tree(directory)
    with pytest.raises(error_type, match=message):
        yield
    assert read_tree(directory) == expected


def write_file(path, text="the user's"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def generated_once(exported_once, tmp_path_factory):
    directory = shutil.copytree(exported_once, tmp_path_factory.mktemp("generated") / "run")
    with open_run(directory) as run:
        run.update_stages(["hls", "rtl"])
    return hwnleq.report(directory).folder


@pytest.fixture
def generated(generated_once, tmp_path):
    """A run with hls/ and rtl/, neither simulated."""
    return shutil.copytree(generated_once, tmp_path / "run")


@pytest.fixture
def other_capture(tmp_path):
    rx, tx = tiny.create_link(seed=1)
    np.savez(tmp_path / "other.npz", rx=rx, tx=tx)
    return tmp_path / "other.npz"


@pytest.mark.parametrize(
    "name",
    [
        "rtl/build/top.bit",
        "rtl/logs/notes.log",
        "hls/logs/notes.txt",
        "hls/build/notes.txt",
        "steps/trained/notes.txt",
    ],
)
def test_an_added_file_is_kept(generated, name):
    write_file(generated / name)
    with expect_refusal(generated, name):
        hwnleq.run(generated, generated, until="hls", settings={"seed": 1})


def test_tool_outputs_do_not_block_regeneration(generated):
    for name in ("hls/build/csim", "hls/build/csim-fast-compile.log", "rtl/logs/yosys.log"):
        write_file(generated / name)
    assert hwnleq.hls(generated, settings={"hardware.lanes": 2}).report.throughput.lanes == 2


@pytest.mark.parametrize("name", ["notes.txt", "top.xdc"])
def test_a_file_added_or_modified_in_a_vendor_directory_is_kept(generated, name, monkeypatch):
    work_directory, run_numbers = generated / "vendor/rtl/vivado", itertools.count()

    def run_vivado(design_directory, *_):
        with vendor._create_work_directory(design_directory, "vivado") as directory:
            write_file(directory / "top.xdc", f"run {next(run_numbers)}")

    monkeypatch.setattr(vendor, "find_tool", lambda tool: tool)
    monkeypatch.setattr(vendor, "run_vivado", run_vivado)
    for _ in range(2):
        hwnleq.synth(generated, tool="vivado")
    write_file(work_directory / name)
    with expect_refusal(generated, name):
        hwnleq.synth(generated, tool="vivado")
    hwnleq.synth(generated, tool="vivado", force=True)
    hwnleq.synth(generated, tool="vivado")
    assert (work_directory / "top.xdc").read_text() == "run 3"


@pytest.mark.parametrize(
    "options",
    [
        {"until": "receive"},
        {"until": "export"},
        {"settings": {"hardware.lanes": 2}},
        {"until": "receive", "settings": tiny.SETTINGS | {"model.weight_bits": 5}},
        {"until": "receive", "settings": tiny.SETTINGS | {"receiver.max_taps": 1}},
    ],
)
def test_a_trained_model_is_kept_unless_another_is_requested(exported, capture, options):
    with expect_refusal(exported, "discard the trained model"):
        hwnleq.run(capture, exported, **options)


def test_receiving_another_capture_keeps_the_trained_model(exported, capture, other_capture):
    options = {"until": "receive", "settings": tiny.SETTINGS}
    for source in (other_capture, tiny.create_link(seed=1)):
        with expect_refusal(exported, "discard the trained model"):
            hwnleq.run(source, exported, **options)
    assert hwnleq.run(capture, exported, **options).report.quality["fixed"]


def test_a_refusal_after_a_finished_stage_restores_the_run(generated, other_capture, monkeypatch):
    def refuse_training(*_):
        raise hwnleq.InputError("model.window_symbols is too large")

    monkeypatch.setitem(vars(TRAIN), "execute", refuse_training)
    for directory in (generated, generated.parent / "new/run"):
        with expect_refusal(generated.parent, "too large"):
            hwnleq.run(other_capture, directory, until="export", settings=tiny.SETTINGS)


def test_rejected_hardware_settings_are_not_saved(generated):
    settings = {"hardware.lanes": "auto", "hardware.part": "xc7z020", "hardware.clock_mhz": 4}
    with expect_refusal(generated, "does not fit", hwnleq.CheckError):
        hwnleq.synth(generated, settings=settings)


def test_a_missing_vendor_tool_is_refused_before_regeneration(generated, monkeypatch):
    monkeypatch.setenv("PATH", str(generated))
    with expect_refusal(generated, "Cannot find vivado", hwnleq.ToolError):
        hwnleq.synth(generated, tool="vivado", settings={"hardware.lanes": 2})


def test_a_refused_sweep_creates_no_directory(tmp_path):
    with expect_refusal(tmp_path, "Did you mean"):
        hwnleq.sweep("thz-reference", tmp_path / "new/sweep", {"link.snr": [1]})


def test_a_second_sweep_keeps_the_models_and_edited_tables_of_the_first(
    exported, capture, other_capture, tmp_path
):
    directory, grid = tmp_path / "sweep", {"seed": [0]}
    options = {"until": "export", "settings": tiny.SETTINGS | {"train.threads": 1}}
    write_file(directory / "hwnleq-sweep.json", json.dumps({"format": 1}))
    point = shutil.copytree(exported, directory / "points" / _build_directory_name({"seed": 0}))
    hwnleq.run(point, point, **options)
    assert not hwnleq.sweep(capture, directory, grid, **options).points[0].error
    for source, changes in (
        (other_capture, {}),
        (capture, {"settings": {"model.name": "volterra"}}),
        (capture, {"settings": {}}),
        (capture, {"settings": tiny.SETTINGS | {"model.epochs": 3}, "until": "receive"}),
    ):
        with expect_refusal(directory, "discard the trained model"):
            hwnleq.sweep(source, directory, grid, **options | changes)
    write_file(directory / "sweep.csv")
    with expect_refusal(directory, r"sweep\.csv"):
        hwnleq.sweep(capture, directory, grid, **options)


def test_a_study_of_the_first_release_resumes_and_is_protected_from_then_on(tmp_path):
    write_file(tmp_path / "hwnleq-reproduce.json", json.dumps({"format": 1}))
    page = write_file(tmp_path / "README.md", "generated by 0.1.0")
    with lock_study_directory(tmp_path, "reproduce", [page.name]):
        page.write_text("generated again")
    assert (tmp_path / OUTPUT_INDEX).is_file()
    write_file(page)
    with (
        expect_refusal(tmp_path, page.name),
        lock_study_directory(tmp_path, "reproduce", [page.name]),
    ):
        page.write_text("generated a third time")


def test_a_search_of_other_data_is_refused_without_a_change(tmp_path, monkeypatch):
    def store_trial(bench):
        bench.save_trial(Trial(number=1, model="mlp", settings={}))
        raise KeyboardInterrupt

    monkeypatch.setattr(TrialStore, "update_costs", store_trial)
    with pytest.raises(KeyboardInterrupt):
        hwnleq.search(tiny.create_link(), tmp_path, trials=1)
    with expect_refusal(tmp_path, "another source"):
        hwnleq.search(tiny.create_link(seed=1), tmp_path, trials=1)
    notes_path = write_file(tmp_path / "trials/notes.txt")
    stale_path = write_file(tmp_path / "trials/001.onnx")
    with pytest.raises(KeyboardInterrupt):
        hwnleq.search(tiny.create_link(seed=1), tmp_path, trials=1, force=True)
    assert notes_path.exists() and not stale_path.exists()
