"""The manual's examples give correct results, on short captures and with small networks.

`run` stops at the HLS project and `sweep` before it. A reproduction makes one of its runs.
"""

import doctest
import json
import re
import runpy
from contextlib import contextmanager
from functools import partial

import matplotlib
import numpy as np
import pytest

import hwnleq
from hwnleq.api.inference import Applied
from hwnleq.cli import app
from hwnleq.config import loader
from hwnleq.link.settings import PRESETS
from hwnleq.studies.points import Point
from hwnleq.studies.reproduce.hardware import LINE_RATE
from hwnleq.studies.sweep import Sweep
from tests.manual import PAGES, ROOT, blocks, commands
from tests.manual_checks import check_command, check_report

LAST_STEPS = {"run": "hls", "retune": "hls", "sweep": "export"}
SMALL_MODELS = {
    "mlp": {"window_symbols": 1, "hidden": [2], "epochs": 2, "quantized_epochs": 1},
    "cnn": {"map_size": 3, "channels": 8, "epochs": 1},
    "cfnn": {"epochs": 1},
    "bi-gru": {"epochs": 1, "units": 4},
    "dnn": {"hidden": [8, 8], "epochs": 1, "prune_rounds": 1, "tune_epochs": 1},
}


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture(autouse=True)
def short_captures(working_directory, monkeypatch):
    monkeypatch.chdir(working_directory)
    for preset in PRESETS.values():
        monkeypatch.setitem(preset, "symbols", 8192)
    monkeypatch.setattr("hwnleq.training.dataset.MIN_STEPS_PER_EPOCH", 2)


def shrink_model(recipe):
    """With SMALL_MODELS in place of the defaults, but not of what an example sets."""
    if (model := recipe.model) is None:
        return recipe
    small = {
        k: v for k, v in SMALL_MODELS.get(model.name, {}).items() if k not in model.model_fields_set
    }
    return recipe.model_copy(update={"model": model.model_copy(update=small)})


def run_first_point_only(source, points, out, **_):
    settings = points[0] | {"link.symbols": 12288}
    result = hwnleq.run(source, out / "first", until="train", settings=settings)
    return [Point(point, result.folder, result.report) for point in points]


@contextmanager
def use_small_models():
    build_recipe = loader._build_recipe
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loader, "_build_recipe", lambda *args: shrink_model(build_recipe(*args)))
        patch.setattr("hwnleq.studies.reproduce.command.run_points", run_first_point_only)
        yield


def run_command(arguments, capsys):
    if arguments[0] in LAST_STEPS and "--until" not in arguments:
        arguments = [*arguments, "--until", LAST_STEPS[arguments[0]]]
    capsys.readouterr()
    with use_small_models():
        app(arguments, standalone_mode=False)
    check_command(arguments, capsys.readouterr().out)


def run_python(source, namespace, capsys):
    """Every result, array and printed value of the example must be valid."""
    capsys.readouterr()
    exec(source, namespace)
    assert not re.search(r"\b(nan|fail)\b", capsys.readouterr().out)
    for value in namespace.values():
        if isinstance(value, np.ndarray):
            assert value.size and np.isfinite(value).all()
        for item in value.points if isinstance(value, Sweep) else [value]:
            if isinstance(item, hwnleq.Result | Point):
                check_report(item.report)
    if applied := [value for value in namespace.values() if isinstance(value, Applied)]:
        assert np.isclose(applied[0].symbols, namespace["capture"].tx, atol=1e-3).mean() > 0.9


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.stem)
def test_page_examples_give_correct_results(page, capsys):
    namespace = {}
    for language, text in blocks(page):
        if language == "python":
            run_python(compile(text, page.name, "exec"), namespace, capsys)
        for arguments in commands(text) if language == "bash" else ():
            run_command(arguments, capsys)


def test_an_invalid_example_fails(capsys):
    with pytest.raises(hwnleq.InputError, match="widths"):
        run_command(
            ["sweep", "thz-reference", "--grid", "seed=1,2", "--set", "model.widths=4"], capsys
        )


def test_a_wrong_result_fails(tmp_path, capsys):
    arguments = ["run", "thz-reference", "--out", str(tmp_path), "--until"]
    run_command([*arguments, "receive"], capsys)
    for unmet in (["export"], ["receive", "--set", "seed=1"], ["receive", "--model", "cnn"]):
        with pytest.raises((AssertionError, KeyError)):
            check_command([*arguments, *unmet], "")


def test_docstring_examples_give_the_stated_results(tmp_path, monkeypatch):
    """The slow steps csim and synth are checked as commands, on the commands page."""
    monkeypatch.chdir(tmp_path)
    for name in ("run", "hls", "report", "compare", "apply", "evaluate", "simulate", "inspect"):
        (example,) = doctest.DocTestFinder().find(getattr(hwnleq, name), globs={"hwnleq": hwnleq})
        with use_small_models():
            failed_count, attempted_count = doctest.DocTestRunner().run(example)
        assert attempted_count and not failed_count


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [each for each in targets if not (page.parent / each).exists()] == []


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_the_notebook_runs():
    matplotlib.use("agg")
    namespace = {}
    for cell in json.loads((ROOT / "examples/tour.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert namespace["result"].report.gain["fixed"].significant


def test_the_example_of_a_custom_module_runs(monkeypatch):
    monkeypatch.setattr(hwnleq, "run", partial(hwnleq.run, until="export"))
    report = runpy.run_path(ROOT / "examples/own_module.py")["result"].report
    assert report.checks["qonnx"].status == report.checks["brevitas"].status == "pass"


def test_the_example_recipes_load():
    loaded = {path.stem: loader.load_recipe(path) for path in (ROOT / "examples").glob("*.toml")}
    assert {name: each.model.name for name, each in loaded.items()} == {
        "cnn": "cnn",
        "dnn": "dnn",
        "cnn-line-rate": "cnn",
        "dnn-line-rate": "dnn",
        "line-rate": "split-step",
        "pam4-line-rate": "trellis",
    }
    assert loaded["line-rate"].model == type(loaded["line-rate"].model)(**LINE_RATE)
