"""Which baseline a gain is stated against, and the SNR that is shown for a network."""

import numpy as np
import pytest

from hwnleq.reporting import formatting
from hwnleq.reporting.schema import Report
from hwnleq.reporting.sweep_table import SweepRow
from hwnleq.signals.constellation import Constellation
from hwnleq.signals.metrics import measure_quality

QAM16 = Constellation(levels=4, rails=2)


def measure_with_noise(sigma, pull=0.0):
    """`pull` is the fraction by which each symbol is moved toward its decision."""
    rng = np.random.default_rng(0)
    sent = rng.choice(QAM16.grid_levels, (20_000, 2))
    soft = sent + sigma * rng.normal(size=sent.shape)
    soft += pull * (QAM16.grid_levels[QAM16.slice_levels(soft)] - soft)
    return measure_quality(QAM16, sent, soft=soft)


def test_snr_of_a_network_shows_no_gain_without_fewer_errors():
    linear, pulled = measure_with_noise(0.08), measure_with_noise(0.08, pull=0.95)
    assert pulled.errors == linear.errors and pulled.snr_db > linear.snr_db + 5
    scores = {"linear": linear, "fixed": pulled}
    report = Report(model="mlp", quality=scores, validation=scores)
    for each in (report, Report.model_validate_json(report.to_json())):
        assert each.quality["fixed"].snr_db == each.validation["fixed"].snr_db == linear.snr_db
        assert SweepRow.from_report({}, each, None, "").to_record()["snr_db"] == linear.snr_db


def test_snr_of_a_network_shows_the_gain_that_errors_confirm():
    scores = {"linear": measure_with_noise(0.12), "fixed": measure_with_noise(0.09, pull=0.95)}
    expected_db = measure_with_noise(0.09).snr_db
    snr_db = Report(model="mlp", quality=scores).quality["fixed"].snr_db
    assert snr_db == pytest.approx(expected_db, abs=0.4)


def test_gain_is_stated_against_the_linear_baseline_with_the_fewest_errors():
    worse, better = measure_with_noise(0.12), measure_with_noise(0.09)
    report = Report(model="mlp", quality={"linear": worse, "dd-lms": better, "fixed": better})
    assert report.baseline == "dd-lms"
    assert not any(gain.significant for gain in report.gain.values())
    assert not SweepRow.from_report({}, report, None, "").gain.significant
    assert "no significant gain" in formatting.build_verdict(report).headline
