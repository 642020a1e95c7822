import numpy as np
import pytest
from scipy import stats
from scipy.special import erfc, erfcinv

from hwnleq.signals.constellation import Constellation
from hwnleq.signals.metrics import (
    Quality,
    ber_to_q_db,
    compute_ber_interval,
    compute_gain,
    compute_snr_db,
    measure_quality,
)

QAM16 = Constellation(4, 2)


def simulate_awgn(constellation, input_snr_db, symbols=200_000):
    random = np.random.default_rng(0)
    sent = constellation.grid_points[random.integers(constellation.size, size=symbols)]
    sigma = constellation.grid_levels.std() * 10 ** (-input_snr_db / 20)
    return sent, sent + random.normal(0, sigma, sent.shape), sigma


def create_quality(errors, bits=100_000):
    return Quality(
        errors / bits,
        errors,
        bits,
        ber_to_q_db(errors / bits),
        0,
        *compute_ber_interval(errors, bits),
    )


@pytest.mark.parametrize("input_snr_db", [6, 12, 17.1])
def test_ber_and_snr_of_gray_16qam_in_gaussian_noise(input_snr_db):
    sent, soft, _ = simulate_awgn(QAM16, input_snr_db)
    a = np.sqrt(10 ** (input_snr_db / 10) / 10)
    exact = (3 * erfc(a) + 2 * erfc(3 * a) - erfc(5 * a)) / 8
    quality = measure_quality(QAM16, sent, soft=soft)
    assert quality.bits == 800_000
    assert quality.ber_low < exact < quality.ber_high
    assert quality.snr_db == pytest.approx(input_snr_db, abs=0.03)


@pytest.mark.parametrize(("levels", "rails", "input_snr_db"), [(2, 2, 3), (4, 1, 9), (8, 2, 18)])
def test_gmi_against_numerical_integration(levels, rails, input_snr_db):
    constellation = Constellation(levels, rails)
    sent, soft, sigma = simulate_awgn(constellation, input_snr_db)
    y, step = np.linspace(-5, 5, 4001, retstep=True)
    density = stats.norm.pdf(y, constellation.grid_levels[:, None], sigma) / levels + 1e-300
    labels = np.arange(levels) ^ np.arange(levels) >> 1
    halves = [
        density[labels >> bit & 1 == value].sum(0)
        for bit in range(levels.bit_length() - 1)
        for value in (0, 1)
    ]
    exact = rails * step * sum((half * np.log2(2 * half / density.sum(0))).sum() for half in halves)
    assert measure_quality(constellation, sent, soft=soft).gmi_bits == pytest.approx(
        exact, abs=0.01
    )


def test_pulling_symbols_onto_the_grid_raises_snr_but_not_gmi_or_ber():
    sent, soft, _ = simulate_awgn(QAM16, 17.1)
    unsliced = measure_quality(QAM16, sent, soft=soft)
    sliced = measure_quality(QAM16, sent, soft=QAM16.grid_levels[QAM16.slice_levels(soft)])
    assert sliced.snr_db > unsliced.snr_db + 7
    assert sliced.errors == unsliced.errors
    assert sliced.gmi_bits < unsliced.gmi_bits
    assert not compute_gain(unsliced, sliced).significant


def test_errors_are_gray_bit_errors():
    sent = QAM16.grid_points[[0, 0, 0, 0]]
    quality = measure_quality(QAM16, sent, decisions=np.array([1, 2, 3, 10]))
    assert (quality.errors, quality.bits, quality.snr_db) == (1 + 2 + 1 + 4, 16, None)


def test_snr_does_not_depend_on_scale():
    sent, soft, _ = simulate_awgn(QAM16, 10, 2000)
    assert compute_snr_db(sent, 0.3 * soft) == pytest.approx(compute_snr_db(sent, soft))


def test_a_diverged_network_scores_badly():
    sent = simulate_awgn(QAM16, 10, 2000)[0]
    quality = measure_quality(QAM16, sent, soft=np.full_like(sent, np.nan))
    assert quality.ber > 0.4
    assert quality.snr_db is None


def test_q_factor_matches_the_closed_form():
    assert ber_to_q_db(3.8e-3) == pytest.approx(20 * np.log10(2**0.5 * erfcinv(7.6e-3)))
    assert ber_to_q_db(1e-3) == pytest.approx(9.80, abs=0.005)
    assert ber_to_q_db(0) is None and ber_to_q_db(0.5) is None


@pytest.mark.parametrize("errors", [0, 1, 37, 1000])
def test_the_interval_is_clopper_pearson(errors):
    exact = stats.binomtest(errors, 1000).proportion_ci(0.95, "exact")
    assert compute_ber_interval(errors, 1000) == pytest.approx((exact.low, exact.high))


@pytest.mark.parametrize(
    ("linear", "other", "better", "worse"),
    [(400, 130, True, False), (400, 380, False, False), (3, 0, False, False), (9, 90, False, True)],
)
def test_a_gain_needs_intervals_that_do_not_overlap(linear, other, better, worse):
    gain = compute_gain(create_quality(linear), create_quality(other))
    assert (gain.significant, gain.worse) == (better, worse)


def test_without_errors_the_gain_has_a_lower_bound():
    gain = compute_gain(create_quality(400), create_quality(0))
    upper_bound = 1 - 0.025 ** (1 / 100_000)
    assert gain.q_db is None
    assert gain.least_q_db == pytest.approx(
        ber_to_q_db(upper_bound) - ber_to_q_db(create_quality(400).ber_low)
    )


def test_a_waveform_gains_in_snr():
    linear, close, clear = (Quality(snr_db=snr, symbols=7000) for snr in (20, 20.1, 23))
    assert not compute_gain(linear, close).significant
    assert compute_gain(linear, clear).significant and compute_gain(linear, clear).snr_db == 3
