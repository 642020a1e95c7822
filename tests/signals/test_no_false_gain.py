"""Over a linear channel, whatever a network gains it has learned from the pattern."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwnleq
from hwnleq.errors import InputError
from hwnleq.signals.metrics import compute_gain
from tests.dsp.generators import build_drifting_captures
from tests.io.capture_fixtures import generate_prbs_qam16, generate_qam

SYMBOLS = 2**15
SHORT = {"quantized_epochs": 1}
MODELS = {
    "mlp": SHORT | {"epochs": 2},
    "dnn": SHORT | {"epochs": 4, "inputs": 41, "hidden": [64], "prune_rounds": 1, "tune_epochs": 1},
    "cnn": SHORT | {"epochs": 3, "map_size": 5, "channels": 32, "tune_epochs": 1},
    "split-step": SHORT | {"epochs": 1, "steps": 1},
}


def train_model(directory, tx, model, **overrides):
    noise = np.random.default_rng(1).normal(0, 0.47, (*tx.shape, 2)) @ [1, 1j]
    rx = tx + 0.15 * np.roll(tx, 1, axis=0) + noise
    settings = {"model": MODELS[model] | overrides, "train": {"threads": 1}}
    return hwnleq.run((rx, tx), directory, model=model, until="train", settings=settings).report


def test_prbs7_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="pattern repeats"):
        train_model(tmp_path, generate_prbs_qam16(7, SYMBOLS), "mlp")


@pytest.mark.parametrize("model", MODELS)
def test_prbs15_gives_a_refusal_or_a_note_and_no_gain(tmp_path, model):
    # In its two epochs the mlp only begins to learn the pattern, which is the hardest to see.
    symbols = 2 * SYMBOLS if model == "mlp" else SYMBOLS
    try:
        report = train_model(tmp_path, generate_prbs_qam16(15, symbols), model)
    except InputError as error:
        assert "learned the sent pattern" in str(error)
    else:
        assert not any(each.significant for each in report.gain.values())
        assert any("PRBS of order 15" in note for note in report.notes)


def test_a_repeating_pattern_gives_no_gain(tmp_path):
    report = train_model(tmp_path, np.tile(generate_qam(SYMBOLS // 4)[1], (4, 1)), "dnn")
    assert not any(each.significant for each in report.gain.values())
    assert any("repeats" in note for note in report.notes)


def test_a_rail_that_copies_the_other_within_the_window_is_refused(tmp_path):
    rail = generate_qam(SYMBOLS)[1].real
    with pytest.raises(InputError, match="learned the sent pattern"):
        train_model(tmp_path, rail + 1j * np.roll(rail, 9), "mlp", window_symbols=21, epochs=4)


def test_sent_waveform_of_filtered_symbols_is_refused(tmp_path):
    tx = np.convolve(generate_qam(SYMBOLS)[1].ravel(), [0.07, 1, -0.11], "same")
    with pytest.raises(InputError, match="learned the structure of the sent waveform"):
        train_model(tmp_path, tx[:, None] * 1.6, "mlp", epochs=10)


@settings(max_examples=2, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**16), fade=st.floats(0.25, 0.3), offset=st.floats(0, 0.2))
def test_random_linear_channel_gives_no_gain(tmp_path_factory, seed, fade, offset):
    capture = build_drifting_captures(seed, fade=fade, phase_rad=0.1, offset=offset, margin_db=9)[1]
    options = {"model": MODELS["mlp"] | {"epochs": 8}, "train": {"threads": 1}}
    directory = tmp_path_factory.mktemp("run")
    report = hwnleq.run(capture, directory, model="mlp", until="train", settings=options).report
    assert not any(each.significant for each in report.gain.values())
    assert not compute_gain(report.quality["linear"], report.quality["float"]).significant
    assert report.quality["float"].snr_db <= report.baseline_quality.snr_db
