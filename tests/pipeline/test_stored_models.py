"""A small format-1 run of every model, written by commit c400527. Never regenerate the archive.

The runs omit their capture, hls/, report.html and the tools' logs. `NAME-applied.npz` holds an
input record and the symbols that the same commit's `apply` returned for it.
"""

import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import hwnleq
from hwnleq.config.loader import load_recipe, to_toml
from hwnleq.pipeline.run_directory import RunDirectory
from hwnleq.pipeline.runner import create_run
from hwnleq.signals.metrics import Quality, limit_snr
from hwnleq.training.settings import MODELS
from tests.pipeline.tiny import read_report

EXPORTABLE_MODELS = [
    *("cnn", "cnn-6x6", "dnn", "rfnn", "cfnn", "p-rfnn", "p-cfnn"),
    *("volterra", "mlp", "perturbation", "split-step"),
]


@pytest.fixture(scope="module")
def stored_runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), directory)
    return directory


@pytest.fixture
def run_directory(stored_runs, tmp_path, model):
    return shutil.copytree(stored_runs / model, tmp_path / model)


@pytest.mark.parametrize("model", [*EXPORTABLE_MODELS, "bi-gru", "custom"])
def test_stored_run_resumes_with_all_its_results(model, run_directory, executed_stages):
    expected = read_report(run_directory)
    until = "train" if model == "bi-gru" else "export"
    result = hwnleq.run(run_directory, run_directory, until=until)
    actual = read_report(run_directory)
    assert not executed_stages
    assert actual["multiplications"] == expected["multiplications"]
    for name, quality in expected["quality"].items():
        if quality and name in ("float", "pruned", "fixed"):
            # Format 1 stored a network's raw SNR. Reports limit it to what the BER confirms.
            limited = limit_snr(result.report.baseline_quality, Quality(**quality))
            quality["snr_db"] = limited.snr_db
        assert quality is None or actual["quality"][name].items() >= quality.items()
    for name in expected["checks"].keys() - {"csim", "cosim"}:  # these need hls/
        assert actual["checks"][name]["status"] == expected["checks"][name]["status"]
    actual_luts, expected_luts = (
        [row["lut"] for row in each["resources"] if row["tool"] == "yosys"]
        for each in (actual, expected)
    )
    assert actual_luts == expected_luts


@pytest.mark.parametrize("model", [*EXPORTABLE_MODELS, "custom"])
def test_apply_returns_the_stored_symbols(model, stored_runs):
    with np.load(stored_runs / f"{model}-applied.npz") as expected:
        actual = hwnleq.apply(stored_runs / model, expected["rx"])
        assert np.array_equal(actual.symbols, expected["symbols"])


@pytest.mark.parametrize("model", EXPORTABLE_MODELS)
def test_stored_weights_export_to_the_stored_integers(model, run_directory, executed_stages):
    expected = dict(np.load(run_directory / "steps" / "brevitas.npz"))
    (run_directory / "model.onnx").unlink()
    result = hwnleq.run(run_directory, run_directory, until="export")
    assert "export" in executed_stages and not {"receive", "train", "quantize"} & set(
        executed_stages
    )
    assert result.report.checks["brevitas"].status == "pass"
    np.testing.assert_equal(dict(np.load(run_directory / "steps" / "brevitas.npz")), expected)


@pytest.mark.parametrize("model", ["cnn", "dnn", "p-cfnn"])
def test_stored_run_keeps_the_papers_architecture(model, run_directory):
    stored = load_recipe(run_directory)
    assert stored.model.variant == "paper"

    def resolve_model(directory, settings, **options):
        recipe = load_recipe("thz-reference", {"model.name": model} | settings)
        return create_run(RunDirectory(directory), recipe, **options).recipe.model

    assert resolve_model(run_directory, {"model.epochs": 3}) == MODELS[model](
        variant="paper", epochs=3
    )
    assert resolve_model(run_directory, {"model.variant": "correction"}) == MODELS[model]()
    assert resolve_model(run_directory, {}, force=True) == MODELS[model]()
    assert resolve_model(run_directory / "new", {}) == MODELS[model]()


@pytest.mark.parametrize("model", ["cnn", "dnn", "p-cfnn"])
def test_changing_the_variant_changes_the_defaults_that_the_user_has_not_set(model, tmp_path):
    path = tmp_path / "recipe.toml"
    for old, new in permutations(["paper", "correction"]):
        settings = {"model.name": model, "model.variant": old, "model.epochs": 77}
        path.write_text(to_toml(load_recipe("thz-reference", settings), tmp_path))
        actual = load_recipe(path, {"model.variant": new}).model
        assert actual == MODELS[model](variant=new, epochs=77)
