import errno
import tomllib

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hwnleq import InputError
from hwnleq.config.loader import load_recipe, parse_assignments, to_toml
from hwnleq.config.validation import get_setting_fields
from hwnleq.link.settings import PRESETS
from hwnleq.studies.sweep import parse_grid
from hwnleq.training.settings import MODELS
from tests.pipeline import write_recipes


def test_the_manual_is_current():
    current = write_recipes.PAGE.read_text() == write_recipes.render_page()
    assert current, "run `python -m tests.pipeline.write_recipes`"


@pytest.mark.parametrize(("preset", "model"), list(zip([*PRESETS] * 3, MODELS, strict=False)))
def test_a_written_recipe_reads_back_the_same(tmp_path, preset, model):
    recipe = load_recipe(preset, {"model": model, "model.bits.fc1": 4, "hardware.lanes": "auto"})
    (tmp_path / "r.toml").write_text(text := to_toml(recipe, tmp_path))
    assert load_recipe(tmp_path / "r.toml") == recipe
    unset = {"linear_fallback", "fit_limits"}  # TOML has no null, and empty tables are omitted
    assert tomllib.loads(text)["model"].keys() == MODELS[model].model_fields.keys() - unset


def test_paths_are_relative_to_the_recipe_and_overrides_to_the_working_directory(
    tmp_path, monkeypatch
):
    (tmp_path / "lab").mkdir()
    (path := tmp_path / "lab/r.toml").write_text('source = "c.mat"\ncapture.tx = "t.mat"')
    monkeypatch.chdir(tmp_path)
    assert load_recipe(path).source == str(tmp_path / "lab/c.mat")
    recipe = load_recipe(path, {"source": "d.mat"})
    assert (recipe.source, recipe.capture.tx) == (str(tmp_path / "d.mat"), f"{path.parent}/t.mat")


def test_another_source_or_model_drops_the_settings_of_the_old_one(tmp_path):
    old = load_recipe("fiber-375km", {"link.power_dbm": 2.5, "model.steps": 2})
    (path := tmp_path / "r.toml").write_text(to_toml(old, tmp_path))
    assert load_recipe(path, {"source": "c.mat"}).model.steps == 2
    assert load_recipe(path, {"model": "cnn"}).model == MODELS["cnn"]()
    link = load_recipe(path, {"source": "fiber-1200km"}).link
    assert (link.spans, link.power_dbm) == (15, 2.5)


@pytest.mark.parametrize(("metadata", "model"), [({}, "mlp"), ({"fiber_km": 80}, "split-step")])
def test_the_default_model_follows_the_capture(tmp_path, metadata, model):
    np.savez(tmp_path / "c.npz", rx=np.ones(200), **metadata)
    assert load_recipe(tmp_path / "c.npz").model.name == model


def test_values_on_the_command_line():
    texts = ["seed=3", "link.power_dbm=-1.5", "capture.rx_key=1", "hardware.lanes=auto"]
    texts += ["model.hidden=8,4", "source=a=b.mat", "capture.tx=", "receiver.blind=true"]
    expected = [3, -1.5, "1", "auto", [8, 4], "a=b.mat", None, True]
    assert list(parse_assignments(texts).values()) == expected
    grid = parse_grid(["model.hidden=[8,4],[2]", "model=cnn,dnn", "seed=1, 2", "seed=3"])
    assert grid == {"model.hidden": [[8, 4], [2]], "model": ["cnn", "dnn"], "seed": [1, 2, 3]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[hardware]\nseed = 1", "Did you mean seed"),
        ("[hardwear]\nlanes = 1", "Did you mean hardware.lanes"),
        ("hardware.lanes = 1000", "hardware.lanes = 1000 is not allowed.*512.*auto"),
        ("link.power_dbm = 1,5", "line 2.*a point in decimals"),
        ("link.snr_db = nan", "finite"),
        ("link.spans = 2", "has no setting link.spans"),
        ('model = "CNN"', "Did you mean cnn"),
        ("model.steps = 2", "mlp has no setting model.steps"),
        ("hardware.lanes = true", "hardware.lanes = True is not allowed"),
        ("x = " + "[" * 5000, "not valid TOML"),
        ("#" * 2**20, "limit"),
    ],
    ids=range(11),
)
def test_a_bad_recipe_is_explained(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(f'source = "thz-reference"\n{text}\n')
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.toml")


KEYS = st.sampled_from(
    [*get_setting_fields(None), "model", "link", "model.bits.a", "model.bits.a.b", "."]
)
VALUES = ["1", "-1", "1e400", "nan", "true", "[]", "[[1]]", "{}", "{a=1}", "auto", "cnn", "~x", "/"]
VALUES += ["2020-01-01", "a.onnx", "", "9" * 5000, "a\0b", "\udcff", "x" * 300 + ".npz"]


@settings(max_examples=400)
@given(st.lists(st.tuples(KEYS, st.sampled_from(VALUES) | st.text(max_size=8)), max_size=3))
@example([("model.bits", "1"), ("model.bits.a", "4")])
@example([("source", "~x")])
@example([("source", "x" * 300 + ".npz")])
@example([("seed", "9" * 5000)])
@example([("capture.rx_key", "\udcff"), ("source", "a.mat")])
def test_any_assignment_gives_a_recipe_or_a_message(tmp_path, pairs):
    try:
        overrides = parse_assignments(f"{key}={text}" for key, text in pairs)
        recipe = load_recipe("fiber-375km", overrides)
    except InputError:
        return
    except OSError as error:  # the system's own message, which the command prints as one line
        assert error.errno == errno.ENAMETOOLONG
        return
    (tmp_path / "r.toml").write_text(to_toml(recipe, tmp_path), encoding="utf-8")
    assert load_recipe(tmp_path / "r.toml") == recipe
