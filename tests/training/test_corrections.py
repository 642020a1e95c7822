"""The correction variants, their least-squares start, and the fallback to the linear receiver."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hwnleq
from hwnleq.dsp.receive import receive
from hwnleq.signals.capture import Capture
from hwnleq.training import checkpoint, stages
from hwnleq.training.least_squares import accumulate_moments, rank_terms, solve_ridge
from hwnleq.training.settings import MODELS
from tests.training.test_models import ONE_THREAD, train_model

QAM16_LEVELS = [-3.0, -1, 1, 3]


def create_capture(distort_symbols, noise_std=0.2):
    rng = np.random.default_rng(0)
    sent = rng.choice(QAM16_LEVELS, (12_000, 2)).view(complex)
    noise = rng.normal(0, noise_std, (len(sent), 2)).view(complex)
    return Capture(distort_symbols(sent + noise), sent)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    terms=st.lists(st.integers(1, 19), unique=True, max_size=5),
    dtype=st.sampled_from([torch.float32, torch.complex64]),
)
def test_ranking_finds_the_planted_terms_and_their_weights(terms, dtype):
    generator = torch.Generator().manual_seed(0)
    inputs, noise = torch.randn(4000, 21, dtype=dtype, generator=generator).split(20, 1)
    weights = torch.zeros(20, 1, dtype=dtype)
    weights[[0, *terms], 0] = 0.5 ** torch.arange(len(terms) + 1).to(dtype)
    moments = accumulate_moments(torch.hstack([inputs, inputs @ weights + 0.1 * noise]).split(512))
    ranking, significant_count = rank_terms(moments, 10, len(inputs))
    assert ranking[:significant_count] == [0, *terms]
    np.testing.assert_allclose(solve_ridge(moments, 20), weights, atol=0.01)


def test_pruning_leaves_a_linear_function_of_fewer_triplets_on_a_fiber(fiber, tmp_path):
    record = train_model(fiber, "cnn", tmp_path, epochs=1, tune_epochs=0, quantized_epochs=0)
    assert record.quality["pruned"].errors < 0.5 * fiber.baselines["linear"].errors
    model, _ = checkpoint.load_checkpoint(tmp_path / checkpoint.WEIGHTS_FILE)
    assert model.network is None
    count = len(model.triplet_indices)
    assert record.paper_multiplications == 4 * (count + 1)  # one complex product per term
    assert f"a linear function of {count} of the 121 triplets" in record.notes[0]


def test_hidden_layers_remain_where_triplets_cannot_model_the_distortion(tmp_path):
    # Triplets are odd functions of the symbols, and this distortion is even.
    received = receive(create_capture(lambda x: x + 0.09 * abs(x) ** 2))
    options = {"map_size": 1, "epochs": 6, "learning_rate": 0.03, "quantized_epochs": 0}
    record = train_model(received, "cnn", tmp_path, **options)
    assert "Pruning left 16 hidden units" in record.notes[0]
    assert record.quality["pruned"].errors < 0.5 * received.baselines["linear"].errors


@pytest.mark.parametrize(
    ("distort_symbols", "expected"),
    [
        (lambda x: x * np.exp(0.05j * abs(x) ** 2), "negation, rotation by 90 degrees."),
        (lambda x: x - 0.12 * x.real**3 * 1j, "negation."),
        (lambda x: x + 0.2j * x.real**2, None),
    ],
)
def test_dnn_starts_from_least_squares_and_finds_the_symmetries(
    distort_symbols, expected, tmp_path
):
    received = receive(create_capture(distort_symbols))
    options = MODELS["dnn"](inputs=2, epochs=0, prune_rounds=0)
    record = stages.train_float(received, options, ONE_THREAD, 0, tmp_path)
    assert record.quality["float"].errors < 0.7 * received.baselines["linear"].errors
    actual = [note.partition("augmented by ")[2] for note in record.notes if "augmented" in note]
    assert actual == ([expected] if expected else [])


def test_pattern_probe_does_not_depend_on_test_symbols(fiber, tmp_path, monkeypatch):
    actual = []
    monkeypatch.setattr(
        stages, "check_pattern_leakage", lambda *_, has_gain: actual.append(has_gain)
    )
    target = fiber.target.copy()
    target[fiber.split.test] *= -1
    stages.train_float(
        replace(fiber, target=target), MODELS["cnn"](epochs=0), ONE_THREAD, 0, tmp_path
    )
    assert actual == [True]


@pytest.mark.parametrize("name", ["cnn", "mlp", "custom"])
def test_linear_fallback_applies_to_default_networks_unless_it_is_set(name):
    kind = MODELS[name]
    assert kind().uses_linear_fallback == (name != "custom")
    assert kind(fit_to_part=True, fit_limits={"dsp": 9}).uses_linear_fallback == (name != "custom")
    assert not kind(weight_bits=3).uses_linear_fallback
    assert kind(weight_bits=3, linear_fallback=True).uses_linear_fallback
    assert not kind(linear_fallback=False).uses_linear_fallback


def test_model_worse_than_linear_is_exported_as_a_passthrough(tmp_path):
    capture = create_capture(lambda x: x, noise_std=0.4)

    def run_untrained_classifier(until, linear_fallback):
        model = {"variant": "paper", "map_size": 1, "channels": 4, "prune_channels": 0}
        model |= {"epochs": 0, "quantized_epochs": 0, "linear_fallback": linear_fallback}
        options = {"model": "cnn", "until": until, "settings": {"model": model}}
        return hwnleq.run(capture, tmp_path, **options).report

    assert run_untrained_classifier("export", linear_fallback=False).gain["fixed"].worse
    report = run_untrained_classifier("hls", linear_fallback=True)
    assert report.quality["fixed"].errors == report.quality["linear"].errors > 50
    assert report.multiplications.total == 0
    assert any("contains no network" in note for note in report.training.notes)
