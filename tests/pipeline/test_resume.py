"""Resuming a run: stage invalidation, caching and hand edits."""

import json
import resource
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import hwnleq
from hwnleq.pipeline.hardware_stages import CSIM
from hwnleq.pipeline.training_stages import TRAIN
from tests.pipeline import tiny
from tests.pipeline.tiny import read_files, read_report, run_command

LATER_STAGES = ["quantize", "export", "reference"]


def resume_run(directory, until="export", **options):
    return hwnleq.run(directory / "recipe.toml", directory, until=until, **options)


@pytest.mark.parametrize(
    ("settings", "stages"),
    [
        ({}, []),
        ({"hardware.clock_mhz": 200}, []),
        ({"model.weight_bits": 5}, LATER_STAGES),
        ({"seed": 1}, ["train", *LATER_STAGES]),
    ],
)
def test_only_dependent_stages_run_again(exported, executed_stages, settings, stages):
    resume_run(exported, settings=settings)
    assert executed_stages == stages


def test_another_capture_under_the_same_name_is_detected(tmp_path, executed_stages):
    for seed in (0, 0, 1):
        np.savez(
            tmp_path / "c.npz", **dict(zip(("rx", "tx"), tiny.create_link(seed=seed), strict=True))
        )
        hwnleq.run(tmp_path / "c.npz", tmp_path / "run", until="receive")
    assert executed_stages == ["receive", "receive"]


def test_invalidated_results_are_removed(exported):
    actual = resume_run(exported, "receive", settings={"receiver.max_taps": 1}, force=True).report
    assert actual.quality["linear"] and not actual.quality["fixed"]
    assert actual.checks["qonnx"].status == "not run"
    assert not (exported / "model.onnx").exists()


def test_the_stored_recipe_gives_the_same_integers_after_kills(exported, tmp_path):
    arguments = ("run", exported / "recipe.toml", "--out", tmp_path / "again", "--until", "export")
    for stage_title in ("Receiving", "Training", "Checking the reference"):
        with tiny.start_command(*arguments, stderr=subprocess.STDOUT) as child:
            assert any(line.strip() == stage_title for line in child.stdout)
            child.kill()
    run_command(*arguments)
    assert read_files(tmp_path / "again") == read_files(exported)


def test_an_interrupted_run_keeps_a_report_that_is_still_valid(exported, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = read_report(exported)
    monkeypatch.setitem(vars(CSIM), "execute", interrupt)
    with pytest.raises(KeyboardInterrupt):
        resume_run(exported, "csim")
    assert read_report(exported) == before
    monkeypatch.setitem(vars(TRAIN), "execute", interrupt)
    with pytest.raises(KeyboardInterrupt):
        resume_run(exported, settings={"receiver.max_taps": 1})
    assert not (exported / "report.json").exists()


def test_a_full_disk_keeps_the_earlier_results(exported, expect_unchanged):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    arguments = ("run", exported, "--out", exported, "--set", "receiver.max_taps=1")
    with expect_unchanged(exported):
        message = run_command(*arguments, "--until", "train", status=2, preexec_fn=limit)
    assert "Free some space" in message


def test_an_edited_model_fails_against_brevitas(exported):
    model = onnx.load(exported / "model.onnx")
    weight = next(each for each in model.graph.initializer if len(each.dims) == 2)
    weight.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(weight), weight.name))
    onnx.save(model, exported / "model.onnx")
    with pytest.raises(hwnleq.CheckError, match=r"Brevitas model differs.*by hand") as failure:
        resume_run(exported)
    assert failure.value.result.report.checks["brevitas"].mismatches > 0
    assert resume_run(exported, force=True).report.checks["brevitas"].status == "pass"


def test_a_wrong_reference_fails_against_qonnx(exported, tmp_path, monkeypatch):
    from hwnleq.ir.ops import Matrix

    evaluate = Matrix.evaluate_block
    monkeypatch.setattr(
        Matrix, "evaluate_block", lambda node, *blocks: evaluate(node, *blocks) // 2
    )
    with pytest.raises(hwnleq.CheckError, match="qonnx's executor differs"):
        hwnleq.run(exported / "model.onnx", tmp_path / "bare")
    assert read_report(tmp_path / "bare")["checks"]["qonnx"]["status"] == "fail"
    assert not (tmp_path / "bare/hls").exists()


def test_an_edited_recipe_is_used_with_its_comments_or_refused(exported, capture, expect_unchanged):
    recipe = exported / "recipe.toml"
    recipe.write_text("# mine\n" + recipe.read_text().replace("312.5", "250"))
    with expect_unchanged(exported), pytest.raises(hwnleq.InputError, match="your changes to"):
        hwnleq.run(capture, exported, until="export", settings=tiny.SETTINGS)
    assert resume_run(exported).recipe.hardware.clock_mhz == 250
    assert recipe.read_text().startswith("# mine")


@pytest.mark.parametrize("name", ["thesis.tex", "run.json", "recipe.toml"])
def test_a_foreign_directory_is_not_modified(tmp_path, capture, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(hwnleq.InputError, match="new or empty directory"):
        hwnleq.run(capture, tmp_path, force=True)
    assert read_files(tmp_path) == {name: b"{}"}


def test_a_directory_of_a_later_release_is_refused(exported):
    manifest = json.loads((exported / "run.json").read_text())
    (exported / "run.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(hwnleq.InputError, match="Upgrade"):
        hwnleq.report(exported)


def test_damaged_stored_data_is_regenerated(exported, exported_once):
    (exported / "steps/received.npz").write_bytes(b"PK")
    (exported / "steps/reference.json").write_text("{")
    resume_run(exported)
    assert read_files(exported) == read_files(exported_once)


def test_an_imported_model_and_a_capture_can_replace_each_other_in_one_directory(
    exported, capture, tmp_path
):
    model = shutil.copy(exported / "model.onnx", tmp_path / "theirs.onnx")
    with pytest.raises(hwnleq.InputError, match="overwrite its source"):
        hwnleq.run(exported / "model.onnx", exported)
    imported = hwnleq.run(model, exported, until="export").report
    assert (imported.model, imported.quality["linear"]) == ("theirs", None)
    assert imported.checks["qonnx"].status == "pass" and imported.checks["qonnx"].symbols >= 1000
    assert hwnleq.run(capture, exported, until="receive").report.quality["linear"]
    assert not (exported / "model.onnx").exists()


def test_arrays_are_kept_until_a_run_on_other_arrays_succeeds(tmp_path):
    rx, tx = tiny.create_link()
    first = hwnleq.run((rx, tx), tmp_path, until="receive")
    with pytest.raises(hwnleq.InputError):
        hwnleq.run((rx[:500], tx[:500]), tmp_path, until="receive")
    assert [str(path) for path in tmp_path.glob("*.npz")] == [first.recipe.source]
    second = hwnleq.run(hwnleq.Capture(*tiny.create_link(seed=1)), tmp_path, until="receive")
    assert [str(path) for path in tmp_path.glob("*.npz")] == [second.recipe.source]
    assert second.report.quality["linear"] != first.report.quality["linear"]


def test_a_stored_result_of_the_wrong_type_names_its_file_and_key(exported):
    record = json.loads((path := exported / "steps/receive.json").read_text())
    record["result"]["link"]["channels"] = "two"
    path.write_text(json.dumps(record))
    with pytest.raises(hwnleq.InputError, match=r"receive\.json .*link\.channels"):
        hwnleq.report(exported)
