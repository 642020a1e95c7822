"""A whole search on a small capture in one file per rail, with real workers and Yosys."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hwnleq
from hwnleq.config.loader import load_recipe
from hwnleq.errors import InputError
from hwnleq.pipeline import training_stages
from hwnleq.studies.search.state import resume_state
from hwnleq.studies.search.trials import TrialStore
from hwnleq.studies.search.winner import SearchFailed
from hwnleq.targets.target import resolve_target
from tests.cluster import two_workers

MODEL = {"hidden": [3], "window_symbols": 1, "epochs": 2, "quantized_epochs": 1}
SETTINGS = {"capture.symbol_rate": 0.6e9, "model": MODEL}
FLOAT_WEIGHTS = "steps/trained/weights.npz"


@pytest.fixture(scope="module")
def run_search(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rails")
    capture = hwnleq.simulate("thz-reference", settings={"link.symbols": 8192})
    rx, tx = ([directory / f"{name}_{rail}.csv" for rail in "iq"] for name in ("rx", "tx"))
    for paths, values in (rx, capture.rx), (tx, capture.tx):
        np.savetxt(paths[0], values.real)
        np.savetxt(paths[1], values.imag)

    def call_search(out, **options):
        options = {"trials": 1, "workers": 1, "settings": SETTINGS, "part": "ZU3EG"} | options
        return hwnleq.search(rx, out, tx=tx, **options)

    return call_search


@pytest.fixture(scope="module")
def search(run_search, tmp_path_factory):
    """On a scheduler. The manual's example searches with local workers."""
    with two_workers(tmp_path_factory.mktemp("dask")) as (address, _):
        return run_search(tmp_path_factory.mktemp("search"), workers=None, scheduler=address)


@pytest.fixture
def released(tmp_path):
    """search/ (less its winner) and sweep/, written by commit c400527. Never regenerate them."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.tar.xz"), tmp_path)
    return tmp_path


def test_winner_reaches_the_line_rate_and_passes_every_check(search):
    report = search.report
    assert (report.throughput.lanes, report.throughput.ii) == (2, 1)
    assert {report.checks[name].status for name in ("qonnx", "csim", "rtl")} == {"pass"}
    assert search.winner.settings["fit_to_part"]
    assert report.mapping.row.lut == search.winner.usage.lut > 0


def test_winner_is_a_copy_of_its_trial(search):
    winner, trial = search.folder / "winner", search.folder / "trials/001-run"
    assert load_recipe(winner).model.model_dump() == search.winner.settings
    assert (winner / FLOAT_WEIGHTS).samefile(trial / FLOAT_WEIGHTS)
    assert (winner / "rtl/hwnleq_top.v").read_text() == (trial / "rtl/hwnleq_top.v").read_text()
    assert search.report.validation["fixed"] == search.winner.validation


def test_json_gives_test_figures_for_the_winner_alone(search):
    content = json.loads((search.folder / "search.json").read_text())
    assert content["winner"]["test"]["fixed"]["errors"] == search.report.quality["fixed"].errors
    assert content["front"] == [1]
    assert "test" not in json.dumps(content["trials"])


def test_a_trial_does_not_depend_on_the_test_set(search, tmp_path, monkeypatch):
    def load_with_inverted_test_set(run, load=training_stages.load_received):
        received = load(run)
        symbols, target = received.symbols.copy(), received.target.copy()
        symbols[received.split.test] *= -0.5
        target[received.split.test] = target[received.split.test][::-1]
        return replace(received, symbols=symbols, target=target)

    for module in ("training_stages", "reference_stages"):
        monkeypatch.setattr(f"hwnleq.pipeline.{module}.load_received", load_with_inverted_test_set)
    shutil.copytree(search.folder / "trials/link", tmp_path / "link")
    store = TrialStore(tmp_path, load_recipe(search.folder / "winner"), search.target)
    assert store.train_trial(search.winner) == search.winner.model_copy(update={"mapping": None})
    stored = json.loads((tmp_path / "001-run/steps/reference.json").read_text())
    assert stored["result"]["quality"]["fixed"]["ber"] > 0.3  # the fault reached the test set


def test_trials_that_differ_in_bit_widths_share_the_float_network(search, tmp_path):
    shutil.copytree(search.folder / "trials", tmp_path, dirs_exist_ok=True)
    store = TrialStore(tmp_path, load_recipe(search.folder / "winner"), search.target)
    settings = search.winner.settings | {"weight_bits": 3}
    trial = store.train_trial(search.winner.model_copy(update={"number": 2, "settings": settings}))
    assert trial.predicted != search.winner.predicted
    assert (tmp_path / "002-run" / FLOAT_WEIGHTS).samefile(tmp_path / "001-run" / FLOAT_WEIGHTS)


def test_same_search_again_starts_no_worker(run_search, search, monkeypatch):
    monkeypatch.delattr("hwnleq.studies.cluster.open_pool")
    assert run_search(search.folder) == search


def test_the_limits_are_a_share_of_every_resource(search):
    """A ZU3EG has 360 DSP slices, 70,560 LUTs, 8,820 CARRY8, 141,120 FFs and 432 block RAMs."""
    expected = {"dsp": 288, "lut": 56_448, "carry": 7056, "ff": 112_896, "bram_18k": 345}
    assert search.limits == expected


def test_a_design_above_max_utilization_in_carry_blocks_alone_does_not_win(
    run_search, search, tmp_path
):
    shutil.copytree(search.folder, directory := tmp_path / "search")
    usage = search.winner.usage
    settings = SETTINGS | {"hardware.max_utilization": (usage.carry - 0.5) / 8820}
    other_limits = {key: getattr(usage, key) for key in ("dsp", "lut", "ff", "bram_18k")}
    with pytest.raises(SearchFailed, match="No design fits"):
        run_search(directory, settings=settings, limits=other_limits)


def test_a_released_search_resumes_without_retraining(released):
    directory = released / "search/trials"
    settings = SETTINGS | {"link.symbols": 8192, "train.threads": 1}
    settings |= {"hardware": {"part": "ZU3EG", "lanes": "auto"}}
    recipe = load_recipe("thz-reference", settings)
    store = TrialStore(directory, recipe, resolve_target(recipe.hardware, 0.6e9))
    assert resume_state(store, MODEL, force=False).minutes > 0
    expected = store.load_trials()
    store.update_costs()
    trials = store.load_trials()
    assert [trial.validation for trial in trials] == [trial.validation for trial in expected]
    assert all(trial.predicted.carry and not trial.mapping for trial in trials)
    usage = store.synthesize_trial(trials[0]).usage
    assert usage.carry and usage.lut == pytest.approx(expected[0].usage.lut, rel=0.3)
    assert not (directory / "001-run" / FLOAT_WEIGHTS).exists()


def test_a_released_sweep_resumes_without_a_worker(released, monkeypatch):
    monkeypatch.delattr("hwnleq.studies.cluster.open_pool")
    expected = json.loads((released / "sweep/sweep.json").read_text())
    settings = SETTINGS | {"link.symbols": 8192, "model.name": "mlp"}
    grid = {"model.weight_bits": [4, 8]}
    result = hwnleq.sweep(
        "thz-reference", released / "sweep", grid, settings=settings, until="export"
    )
    errors = [point.report.quality["fixed"].errors for point in result.points]
    assert errors == [row["errors"] for row in expected]


def test_other_settings_are_refused_and_keep_the_trials(run_search, search):
    with pytest.raises(InputError, match=r"another hardware\.clock_mhz"):
        run_search(search.folder, clock_mhz=200)
    assert (search.folder / "trials/001.json").is_file()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "`minutes`"),
        ({"trials": 0}, "`trials`"),
        ({"part": "zu1"}, "zu1"),
        ({"limits": {"luts": 5}}, "got 'luts'"),
        ({"limits": {"dsp": 361}}, "0 to 360"),
        ({"model": "rfnn", "settings": {}}, "not rfnn"),
    ],
)
def test_bad_request_writes_nothing(run_search, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_search(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
