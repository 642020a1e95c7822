"""One file per rail through the commands, the recipe and resuming; and repeated options."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import hwnleq
from hwnleq.cli import app
from hwnleq.config.loader import load_recipe, parse_assignments
from hwnleq.errors import InputError
from tests.io.capture_fixtures import save_rails, save_sigmf
from tests.pipeline import tiny

RX, TX = tiny.create_link()


def invoke_command(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)


@pytest.fixture
def rail_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tx_i, tx_q = save_rails("tx", TX)
    return [*save_rails("rx", RX, sample_rate=1e9), "--tx", tx_i, "--tx", tx_q]


def test_rail_files_resume_until_any_one_changes(rail_arguments, executed_stages):
    arguments = ["run", *rail_arguments, "--out", "run", "--until", "receive"]
    invoke_command(*arguments)
    report = tiny.read_report(Path("run"))
    assert report["source"] == "rx1.csv, rx2.csv"
    assert (
        report["quality"]
        == tiny.read_report(hwnleq.run((RX, TX), "one", until="receive").folder)["quality"]
    )
    recipe = tomllib.loads(Path("run/recipe.toml").read_text())
    assert [Path(path).name for path in recipe["capture"]["tx"]] == ["tx1.csv", "tx2.csv"]
    executed_stages.clear()
    invoke_command(*arguments)
    hwnleq.run("run/recipe.toml", "run", until="receive")
    assert executed_stages == []
    for name in ("rx2.csv", "tx2.csv"):
        Path(name).write_text(Path(name).read_text() + "\n")
        invoke_command(*arguments)
    hwnleq.run(("rx2.csv", "rx1.csv"), "run", tx=["tx1.csv", "tx2.csv"], until="receive")
    assert executed_stages == ["receive"] * 3
    Path("rx2.csv").unlink()
    with pytest.raises(InputError, match=r"There is no file .*rx2\.csv"):
        invoke_command(*arguments)


def test_inspect_and_apply_read_rail_files(rail_arguments, exported, capsys):
    invoke_command("inspect", *rail_arguments)
    assert "8,000 x 1, 16-QAM" in capsys.readouterr().out
    invoke_command("apply", exported, *rail_arguments, "--out", "applied.npz")
    expected = hwnleq.apply(exported, (RX, TX))
    assert np.array_equal(np.load("applied.npz")["soft"], expected.soft)


@pytest.mark.parametrize("command", [["sweep", "--grid", "seed=1", "model.epochs=2"], ["search"]])
def test_studies_get_every_rail_file(rail_arguments, monkeypatch, command):
    def check_recipe(source, *_, tx, **__):
        recipe = load_recipe(source, {"capture.tx": tx})
        names = [Path(path).name for path in (*recipe.source, *recipe.capture.tx)]
        raise InputError(" ".join(names))

    monkeypatch.setattr(hwnleq, command[0], check_recipe)
    with pytest.raises(InputError, match=r"^rx1\.csv rx2\.csv tx1\.csv tx2\.csv$"):
        invoke_command(command[0], *rail_arguments, *command[1:])


def test_rail_paths_in_a_recipe_are_relative_to_it(tmp_path):
    (tmp_path / "lab.toml").write_text('source = ["i.csv", "q.csv"]\ncapture.tx = ["sent.mat"]')
    recipe = load_recipe(tmp_path / "lab.toml")
    assert recipe.source == (str(tmp_path / "i.csv"), str(tmp_path / "q.csv"))
    assert recipe.capture.tx == str(tmp_path / "sent.mat")
    overrides = parse_assignments(['source=["/a.csv", "/b.csv"]'])
    assert load_recipe(tmp_path / "lab.toml", overrides).source == ("/a.csv", "/b.csv")


def test_a_changed_sigmf_dataset_is_received_again(tmp_path, executed_stages):
    path = save_sigmf(tmp_path / "rx", RX.astype("<c8"), "cf32_le")
    np.save(tmp_path / "tx.npy", TX)
    for gain in (1, 1, 2):
        (gain * RX).astype("<c8").tofile(tmp_path / "rx.sigmf-data")
        hwnleq.run(path, tmp_path / "run", tx=tmp_path / "tx.npy", until="receive")
    assert executed_stages == ["receive"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rx-key", "a", "--rx-key=b"], "--rx-key takes one value, not 2"),
        (["--out", "other"], "--out takes one value"),
        (["--set", "seed=1", "--set", "seed=2"], "seed has two values, 1 and 2"),
        (["--set", "model=mlp", "--set", "model.name=cnn"], "model.name has two values"),
        (["--set", "capture.tx=i.csv", "--set", "capture.tx=q.csv"], "Give one list"),
    ],
)
def test_a_repeated_option_drops_no_value(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        invoke_command("run", "absent.npz", "--out", tmp_path / "run", *arguments)
