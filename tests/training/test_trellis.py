"""The trellis model, against exhaustive search and the classical detectors."""

from itertools import product

import numpy as np
import pytest
import torch

import hwnleq
from hwnleq.dsp.receive import receive
from hwnleq.errors import InputError
from hwnleq.signals.signature import SignalFormat
from hwnleq.training import checkpoint
from hwnleq.training.settings import MODELS
from hwnleq.training.stages import train_float
from tests.isi_channels import simulate_isi
from tests.training.test_models import ONE_THREAD, export_and_verify, load_weights, train_model

UNTRAINED = {"epochs": 0, "quantized_epochs": 0}
ECHO = [1, 0.3, *[0] * 7, 0.8]


@pytest.mark.parametrize(
    ("levels", "memory", "passes"), [(2, 1, 3), (2, 3, 2), (2, 4, 1), (4, 1, 2), (4, 2, 2)]
)
def test_scores_are_the_best_path_through_each_symbol(levels, memory, passes):
    torch.manual_seed(0)
    settings = MODELS["trellis"](memory=memory, passes=passes, shortening_taps=1)
    model = checkpoint.build_model(settings, SignalFormat.from_levels(1, 1, levels))
    model.metrics.means.data.normal_()
    symbols = torch.randn(model.memory + 1, 1)
    metrics = model.metrics(model.shortening(symbols)).detach().numpy()
    paths = np.array(list(product(range(levels), repeat=memory + len(symbols))))
    runs = np.lib.stride_tricks.sliding_window_view(paths, memory + 1, axis=1)
    totals = metrics[np.arange(len(symbols)), runs @ levels ** np.arange(memory + 1)].sum(axis=1)
    decided = paths[:, -1 - model.delay]
    expected = [totals[decided == level].max() for level in range(levels)]
    assert model.compute_estimate(symbols)[0].tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("taps", "snr_db", "options"),
    [
        ([0.407, 0.815, 0.407], 11, {}),
        ([0.3, 0.6, 0.9, 1, 0.2], 12, {}),
        (0.85 ** np.arange(40), 13, {}),
        ([0.4, 1, 0.7], 14, {"square": 0.2}),
        ([1, 0.8], 7, {"noise_pole": -0.7}),
        ([1, 1], 17, {"levels": 4, "symbols": 8000}),
        ([1, 0.8, 0.2], 24, {"levels": 8}),
    ],
    ids=["null", "precursors", "tail", "square", "colored", "short-pam4", "pam8"],
)
def test_initial_trellis_beats_the_dfe(taps, snr_db, options, tmp_path):
    received = receive(simulate_isi(taps, snr_db, **{"symbols": 2**14} | options))
    record = train_float(received, MODELS["trellis"](**UNTRAINED), ONE_THREAD, 0, tmp_path)
    assert record.quality["float"].errors < 0.8 * received.baselines["dfe"].errors


def test_soft_decisions_cancel_an_echo_beyond_the_memory(tmp_path, monkeypatch):
    # The probe takes seconds on a window this long.
    monkeypatch.setattr("hwnleq.training.stages.check_pattern_leakage", lambda *_, **__: None)
    received = receive(simulate_isi(ECHO, 10, symbols=2**15, channels=2))

    def count_errors(**settings):
        settings = MODELS["trellis"](memory=1, passes=3, **UNTRAINED, **settings)
        return train_float(received, settings, ONE_THREAD, 0, tmp_path).quality["float"].errors

    assert count_errors() < received.baselines["dfe"].errors < count_errors(tail_symbols=0) / 1.3


def test_two_channels_with_cancellation_and_llrs_export_exactly(tmp_path):
    received = receive(simulate_isi([1, 0.5, 0, 0.5], 18, levels=4, symbols=8000, channels=2))
    settings = {"memory": 1, "passes": 2, "tail_symbols": 3, "llr_bits": 5}
    train_model(received, "trellis", tmp_path, **UNTRAINED, **settings)
    assert list(export_and_verify(received, tmp_path).graph.outputs)[-1] == "llr"


def test_unsuitable_signals_and_sizes_are_refused():
    with pytest.raises(InputError, match="needs real-valued"):
        MODELS["trellis"]().build_model(SignalFormat.from_levels(1, 2, 4))
    with pytest.raises(InputError, match="4,096 branches"):
        MODELS["trellis"](memory=3).build_model(SignalFormat.from_levels(1, 1, 8))


@pytest.mark.parametrize(
    ("taps", "settings", "expected"),
    [
        ([1, 0.9], {}, "trellis"),
        ([1, 0.1], {}, "mlp"),
        ([1, 0.1], {"capture.fiber_km": 2}, "mlp"),
        ([1, 0.9], {"model.hidden": [4]}, "mlp"),
        ([1, 0.9], {"hardware.outputs": ["soft"]}, "mlp"),
        ([1, 0.9], {"model.name": "volterra"}, "volterra"),
    ],
)
def test_default_model_follows_the_interference(taps, settings, expected, tmp_path):
    capture = simulate_isi(taps, 10, symbols=8000)
    result = hwnleq.run(capture, tmp_path, until="receive", settings=settings)
    assert result.report.model == expected
    assert f'name = "{expected}"' in (tmp_path / "recipe.toml").read_text()


def test_default_trellis_resumes_without_training_again(tmp_path):
    capture, weights = simulate_isi([1, 0.9], 10, symbols=8000), "steps/quantized/weights.npz"
    first = hwnleq.run(capture, tmp_path, until="train")
    stored = (tmp_path / weights).stat().st_mtime_ns
    assert hwnleq.run(capture, tmp_path, until="train").recipe == first.recipe
    assert (tmp_path / weights).stat().st_mtime_ns == stored
    assert first.report.quality["float"].errors < first.report.quality["dfe"].errors


def test_retuning_keeps_the_metric_tables(tmp_path):
    settings = {"model.passes": 2, "model.memory": 1, "hardware.loadable": True}
    capture = simulate_isi([1, 0.9], 10, symbols=8000)
    hwnleq.run(capture, tmp_path / "base", model="trellis", until="export", settings=settings)
    other = simulate_isi([1, 0.7], 10, symbols=8000, seed=1)
    hwnleq.retune(tmp_path / "base", other, tmp_path / "retuned", until="export")
    base, retuned = (
        load_weights(tmp_path / run / "steps/quantized") for run in ("base", "retuned")
    )
    assert base["metrics.means"] == retuned["metrics.means"]
    assert base["shortening.weight"] != retuned["shortening.weight"]
