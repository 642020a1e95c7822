"""Trained and exported models on constellations that a slicer cannot decide."""

import numpy as np
import pytest

import hwnleq
from tests.pipeline import tiny
from tests.point_sets import add_noise, decide_points, draw_symbols


def run_white_noise(name, directory, until, **overrides):
    tx = draw_symbols(name)
    settings = tiny.SETTINGS | {"model.linear_fallback": False} | overrides
    return hwnleq.run((add_noise(name, tx), tx), directory, until=until, settings=settings).report


@pytest.mark.parametrize("name", ["pam6", "shaped-64"])
def test_the_hardware_makes_the_optimal_decisions_and_shows_no_gain(tmp_path, name):
    # Squared error is the loss that would apply the priors twice.
    report = run_white_noise(name, tmp_path, "export", **{"model.sharpness": 0})
    assert report.checks["brevitas"].status == report.checks["qonnx"].status == "pass"
    assert not any(gain.significant or gain.worse for gain in report.gain.values())
    tx = draw_symbols(name, 40_000, seed=1)
    rx = add_noise(name, tx, seed=1)
    applied = hwnleq.apply(tmp_path, rx)
    errors, expected = (
        np.sum(np.abs(x - tx) > 0.1) for x in (applied.symbols, decide_points(name, rx))
    )
    assert errors == pytest.approx(expected, rel=0.07)
    assert np.mean(np.abs(applied.soft - rx) ** 2) < 0.02


def test_c_simulation_is_exact_and_the_report_states_the_labels(tmp_path):
    report = run_white_noise("8psk", tmp_path, "csim")
    assert report.checks["csim"].status == "pass"
    link = tiny.read_report(tmp_path)["link"]
    assert (link["points"], link["modulation"]) == (8, "8-PSK")
    assert any(link["labeling"] in note for note in report.notes)
    by_angle = sorted(link["labeled_points"].items(), key=lambda item: np.arctan2(*item[1]))
    labels = np.array([int(label, 2) for label, _ in by_angle])
    assert (np.bitwise_count(labels ^ np.roll(labels, 1)) == 1).all()
