"""The architecture that split-step derives from the dispersion."""

from dataclasses import replace

import numpy as np
import pytest

from hwnleq.dsp.fiber_estimation import MAX_DISPERSION, estimate_fiber
from hwnleq.dsp.receive import receive
from hwnleq.link.settings import LinkSettings
from hwnleq.link.simulate import simulate
from hwnleq.pipeline.training_stages import MIN_GUARD_SYMBOLS
from hwnleq.signals.capture import Capture
from hwnleq.training import checkpoint
from hwnleq.training.models.split_step import MAX_TRACKER_SYMBOLS
from hwnleq.training.settings import MODELS
from hwnleq.training.stages import create_trainer
from tests.training.test_models import ONE_THREAD, export_and_verify, train_model

LEAF_DISPERSION = -5.357e-24 * 1190 * 34e9**2
SplitStep = MODELS["split-step"]


@pytest.fixture(scope="module")
def long_haul():
    return receive(simulate("fiber-1190km", LinkSettings(symbols=2**15)))


def test_back_propagation_finds_a_fiber_of_another_type(long_haul):
    assert long_haul.baselines["back-propagation"].q_db == pytest.approx(9.9, abs=0.25)
    recovered = (rails.view(np.complex64) for rails in (long_haul.symbols, long_haul.target))
    baselines = receive(Capture(*recovered, symbol_rate=34e9, fiber_km=1190)).baselines
    assert baselines["back-propagation"].q_db > baselines["linear"].q_db + 2


@pytest.mark.parametrize("sign", [1, -1])
def test_the_estimate_is_the_dispersion_of_the_link(long_haul, sign):
    flip, index = np.float32([1, sign, 1, sign]), long_haul.split.train
    symbols, target = long_haul.symbols * flip, long_haul.target[index] * flip
    fiber = estimate_fiber(symbols, target, index, MAX_DISPERSION)
    assert fiber.dispersion == pytest.approx(sign * LEAF_DISPERSION, rel=0.04)


def test_a_short_link_and_a_linear_one_get_the_smallest_architecture(fiber, long_haul):
    error = np.roll(long_haul.symbols - long_haul.target, 5000, axis=0)
    for received in (fiber, replace(long_haul, symbols=long_haul.target + error)):
        assert SplitStep().resolve_auto(received).derive_architecture() == (3, 27, 7, 23, 0)


def test_given_sizes_are_kept(long_haul):
    resolved = SplitStep(steps=5, last_taps=19, tracker_symbols=0).resolve_auto(long_haul)
    assert (resolved.steps, resolved.last_taps, resolved.tracker_symbols) == (5, 19, 0)
    assert resolved.first_taps > 4 * np.pi * abs(LEAF_DISPERSION)


def test_the_tracked_phase_improves_the_initial_model(long_haul):
    def measure_snr_db(**settings):
        settings = SplitStep(step_taps=15, **settings).resolve_auto(long_haul)
        model = checkpoint.build_model(settings, long_haul.signal_format)
        trainer = create_trainer(model, long_haul, settings, ONE_THREAD)
        model.initialize_weights(trainer.train)
        return trainer.evaluate_split(trainer.train)[1].snr_db

    untracked_db = measure_snr_db(tracker_symbols=0)
    assert measure_snr_db() > untracked_db + 0.15 > long_haul.baselines["linear"].snr_db + 2.3


def test_the_largest_derived_model_reaches_no_further_than_the_guard(fiber):
    sizes = SplitStep(dispersion=MAX_DISPERSION).derive_architecture(MAX_TRACKER_SYMBOLS)
    settings = SplitStep(**sizes._asdict())
    model = checkpoint.build_model(settings, fiber.signal_format)
    assert model.memory < settings.span_symbols
    assert max(model.delay, model.memory - model.delay) <= MIN_GUARD_SYMBOLS


def test_the_tracked_phase_exports_exactly(fiber, tmp_path, monkeypatch):
    monkeypatch.setattr("hwnleq.training.stages.check_pattern_leakage", lambda *_, **__: None)
    settings = {"steps": 1, "tracker_symbols": 12, "epochs": 1, "quantized_epochs": 0}
    train_model(fiber, "split-step", tmp_path, **settings)
    names = [node.name for node in export_and_verify(fiber, tmp_path).graph.nodes]
    assert any("tracker" in name for name in names)
