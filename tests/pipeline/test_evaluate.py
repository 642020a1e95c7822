"""`evaluate` and noise loading, against `apply`, the run's own report and theory."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import erfc

import hwnleq
from hwnleq.api.evaluation import _list_captures
from hwnleq.cli import app
from hwnleq.config.loader import load_recipe
from hwnleq.dsp.noise_loading import restore_codes
from hwnleq.dsp.receive import receive
from hwnleq.link.waveform import shape_pulses
from hwnleq.pipeline.captures import add_noise
from hwnleq.pipeline.training_stages import RECEIVE
from tests.pipeline import tiny

GUARD_SYMBOLS = 256
GRAY_LABELS = np.array([0, 1, 3, 2])


def count_bit_errors(decided, sent):
    levels = (np.rint((x.astype(complex).view(float) + 3) / 2).astype(int) for x in (decided, sent))
    one, other = (GRAY_LABELS[each] for each in levels)
    return int(np.bitwise_count(one ^ other).sum())


def test_the_own_capture_gives_the_report_and_a_new_one_the_errors_of_apply(
    exported_once, capture, tmp_path, capsys, expect_unchanged
):
    rx, tx = tiny.create_link(seed=1)
    rx[1000:7000:200] += 0.04  # one level spacing, which causes errors
    np.savez(fresh := tmp_path / "fresh.npz", rx=rx, tx=tx)
    with expect_unchanged(exported_once):
        app(
            ["evaluate", *map(str, (exported_once, capture, fresh)), "--json"],
            standalone_mode=False,
        )
    own, new = json.loads(capsys.readouterr().out)
    expected = tiny.read_report(exported_once)["quality"]
    assert own["quality"].keys() == expected.keys() and new["source"] == str(fresh)
    for name in ("fixed", "linear", "dd-lms"):
        assert own["quality"][name] == pytest.approx(expected[name], abs=1e-5)
    rows = slice(GUARD_SYMBOLS, -GUARD_SYMBOLS)
    error_count = count_bit_errors(hwnleq.apply(exported_once, fresh).symbols[rows], tx[rows])
    fixed = new["quality"]["fixed"]
    assert (fixed["errors"], fixed["bits"]) == (error_count, 4 * len(tx[rows])) and error_count


def test_a_changed_channel_gets_a_new_linear_receiver_on_any_sent_scale(exported_once):
    rx, tx = tiny.create_link(seed=1)
    changed = 5j * (rx + 0.3 * np.roll(rx, 1))
    plain, report = hwnleq.evaluate(exported_once, [(rx, tx), (changed, tx / 10**0.5)])
    assert "trained anew" in report.notes[-1]
    assert report.quality["fixed"].symbols == report.quality["linear"].symbols < 0.3 * len(tx)
    assert report.quality["fixed"].snr_db == pytest.approx(plain.quality["fixed"].snr_db, abs=1)


@pytest.mark.parametrize("echo", [0, 0.3])
def test_symbols_that_trained_the_model_are_not_scored(exported_once, echo):
    """The run's pattern at another offset, where only the run's test symbols are received well."""
    rx, tx = tiny.create_link()
    test_start = 5300
    rx[:test_start] += np.random.default_rng(3).normal(0, 0.004, (test_start, 1))
    rx = np.roll(rx + echo * np.roll(rx, 1), 3000, axis=0)
    (report,) = hwnleq.evaluate(exported_once, (rx, tx))
    expected = tiny.read_report(exported_once)["quality"]["linear"]
    assert 1500 < report.quality["fixed"].symbols < len(tx) - test_start
    assert report.quality["linear"].snr_db > expected["snr_db"] - 0.6
    assert any("repeat the run's training" in note for note in report.notes)


def test_a_record_too_short_to_train_on_is_scored(exported_once):
    (report,) = hwnleq.evaluate(exported_once, tiny.create_link(1500, seed=1))
    assert report.quality["fixed"].symbols == 1500 - 2 * GUARD_SYMBOLS


def test_a_float_model_of_a_waveform_is_scored_with_nmse_and_acpr(tmp_path):
    def create_waveform(seed):
        tx = shape_pulses(tiny.create_link(1500, seed)[1] / 3, 6, 0.2)
        return tx * (1 - 0.03 * abs(tx) ** 2) + 1e-3 * tiny.create_link(9000, seed + 9)[1], tx

    own = create_waveform(0)
    expected = hwnleq.run(own, tmp_path, until="train", settings=tiny.SETTINGS).report.quality
    same, other = (each.quality for each in hwnleq.evaluate(tmp_path, [own, create_waveform(1)]))
    for name in ("linear", "pruned"):
        assert same[name].nmse_db == pytest.approx(expected[name].nmse_db, abs=0.01)
        assert same[name].acpr_db == pytest.approx(expected[name].acpr_db, abs=0.01)
        assert other[name].nmse_db == pytest.approx(expected[name].nmse_db, abs=2)


def test_unusable_input_is_refused_with_the_name_of_the_capture(exported_once, tmp_path):
    rx, tx = tiny.create_link(seed=1)
    qpsk = np.sign(tx.real) + 1j * np.sign(tx.imag)
    for data, options, message in (
        (rx, {}, "arrays: The capture has no sent symbols"),
        ((qpsk + rx, qpsk), {}, "not the 16-QAM"),
        ((rx, tiny.create_link(seed=2)[1]), {}, "do not match"),
        ((rx.real, tx.real), {}, "complex"),
        (tmp_path, {}, "no capture"),
        (tmp_path / "absent.npz", {}, r"absent\.npz"),
        ((rx, tx), {"settings": {"model.hidden": [9]}}, r"model\.hidden cannot"),
    ):
        with pytest.raises(hwnleq.InputError, match=message):
            hwnleq.evaluate(exported_once, data, **options)


def test_files_are_grouped_like_the_rails_of_the_run():
    recipe = load_recipe(["i.csv", "q.csv"])
    assert _list_captures(["1.csv", "2.csv", "3.csv", "4.csv"], recipe)[1] == ("3.csv", "4.csv")
    assert _list_captures(["1.npz", "2.npz"], recipe) == ["1.npz", "2.npz"]


@pytest.mark.parametrize("kind", ["symbols", "raw", "raw without rates", "real", "passband"])
def test_noise_loading_gives_the_ber_of_theory(kind):
    snr_db, tx = 10.0, tiny.create_link(16_000)[1]
    tx = tx.real if kind == "real" else tx
    rx = tx if kind == "symbols" else shape_pulses(tx.astype(complex), 4, 0.3)
    if kind == "passband":
        rx = rx * np.exp(2j * np.pi * 0.25 * np.arange(len(rx)))[:, None]
    capture = hwnleq.Capture(rx.real if kind in ("real", "passband") else rx, tx)
    if kind != "raw without rates":
        capture = replace(capture, symbol_rate=1e9, sample_rate=1e9 * len(rx) / len(tx))
    noisy = add_noise(capture, load_recipe("arrays", {"capture.loading_snr_db": snr_db}))
    linear = receive(noisy).baselines["linear"]
    assert linear.snr_db == pytest.approx(snr_db, abs=0.3)
    assert linear.ber == pytest.approx(3 / 8 * erfc((10 ** (snr_db / 10) / 10) ** 0.5), rel=0.12)


def test_noise_loading_follows_the_seed_and_applies_to_an_evaluation(exported_once):
    def load_settings(seed, snr_db):
        return RECEIVE.select_settings(
            load_recipe("a.npz", {"seed": seed, "capture.loading_snr_db": snr_db})
        )

    assert load_settings(0, None) == load_settings(1, None)
    assert load_settings(0, 12) != load_settings(1, 12)
    first, again, other = (
        hwnleq.evaluate(exported_once, tiny.create_link(seed=1), settings=settings)[0].quality[
            "fixed"
        ]
        for settings in ({"capture.loading_snr_db": 12, "seed": seed} for seed in (0, 0, 1))
    )
    assert first == again != other and first.ber > 0.02


def test_loaded_adc_codes_stay_codes_of_the_same_port():
    noisy = np.array([[-3.2], [17.6], [300.0]])
    assert restore_codes(noisy, np.array([[3.0], [20], [250]])).ravel().tolist() == [0, 18, 255]
    assert restore_codes(noisy, np.array([[3.5], [20], [250]])) is noisy
