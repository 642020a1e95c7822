"""The demapper, BER and GMI on any point set, against definitions and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import norm

from hwnleq.signals.constellation import Constellation
from hwnleq.signals.demapper import Demapper
from hwnleq.signals.metrics import measure_quality
from hwnleq.signals.signature import EqualizerSignature, OutputRole, SignalFormat


def draw_constellation(kind, rng):
    if kind == "points":
        constellation = Constellation.from_points(rng.normal(size=(11, 2)) @ [1, 1j])
    elif kind == "labels":
        constellation = Constellation(4, 2, labels=rng.permutation(16))
    else:
        marginal = rng.dirichlet(np.full(4, 3))
        return Constellation(4, 2, priors=np.outer(marginal, marginal).ravel())
    return replace(constellation, priors=rng.dirichlet(np.full(constellation.size, 3)))


@given(kind=st.sampled_from(["points", "labels", "separable"]), seed=st.integers(0, 999))
def test_decisions_and_llrs_follow_from_the_posterior(kind, seed):
    rng = np.random.default_rng(seed)
    constellation, rails = draw_constellation(kind, rng), rng.normal(0, 0.6, (40, 4))
    assert constellation.is_separable == (kind == "separable")
    distances = np.abs(rails.view(complex)[..., None] - constellation.complex_points)
    log_posterior = np.log(constellation.priors) - distances**2 / (2 * 0.05)
    demapper = Demapper(constellation, 0.05)
    assert_array_equal(demapper.decide_indices(rails), log_posterior.argmax(axis=2))
    expected = [
        logsumexp(log_posterior[..., bits == 0], 2) - logsumexp(log_posterior[..., bits == 1], 2)
        for bits in constellation.label_bits.T
    ]
    assert_allclose(demapper.compute_llrs(rails), np.stack(expected, axis=2), atol=1e-9)


def test_square_labels_are_a_gray_code_per_rail_with_i_first():
    assert Constellation(4, 2).point_labels[:9].tolist() == [0, 1, 3, 2, 4, 5, 7, 6, 12]
    assert Constellation(4, 1).label_bits.tolist() == [[0, 0], [0, 1], [1, 1], [1, 0]]


def test_the_ber_of_unequal_priors_matches_the_closed_form():
    rng, sigma = np.random.default_rng(0), 0.4
    target = rng.choice([-0.5, 0.5], (200_000, 1), p=[0.9, 0.1])
    constellation = Constellation(2, 1).fit_priors(target)
    threshold = sigma**2 * np.log(9)
    expected = 0.9 * norm.sf(threshold, -0.5, sigma) + 0.1 * norm.cdf(threshold, 0.5, sigma)
    quality = measure_quality(constellation, target, soft=rng.normal(target, sigma))
    assert quality.ber == pytest.approx(expected, rel=0.03)


def test_a_rotated_square_has_the_ber_and_gmi_of_the_square():
    rng, square = np.random.default_rng(1), Constellation(4, 2)
    rotated = Constellation.from_points(square.complex_points * np.exp(0.3j), square.point_labels)
    sent = square.complex_points[rng.integers(16, size=(30_000, 1))]
    signals = sent, sent + rng.normal(0, 0.13, (len(sent), 2)).view(complex)
    target, soft = (each.view(float) for each in signals)
    expected = measure_quality(square, target, soft=soft)
    target, soft = (rotated.from_tx_scale(each * np.exp(0.3j)) for each in signals)
    quality = measure_quality(rotated, target, soft=soft)
    assert quality.errors == expected.errors > 1000
    assert quality.gmi_bits == pytest.approx(expected.gmi_bits, abs=0.003)


@pytest.mark.parametrize("levels", [2, 8, 32])
def test_uniform_symbols_get_no_priors(levels):
    constellation = Constellation(levels, 2)
    target = np.random.default_rng(2).choice(constellation.grid_levels, (1500, 2))
    assert constellation.fit_priors(target).has_slicer


@pytest.mark.parametrize("kind", ["points", "labels", "separable"])
def test_the_metadata_carries_the_demapper(kind):
    constellation = draw_constellation(kind, np.random.default_rng(3))
    signal = SignalFormat(2, 2, constellation, noise_variance=0.01)
    text = EqualizerSignature("mlp", signal, 3, (OutputRole.SOFT,)).to_metadata()
    restored = EqualizerSignature.from_metadata(text, ["soft"]).signal.demapper
    rails = np.random.default_rng(4).normal(0, 0.5, (20, 4))
    assert_array_equal(restored.compute_llrs(rails), signal.demapper.compute_llrs(rails))
