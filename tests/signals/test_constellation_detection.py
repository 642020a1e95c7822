"""Points, labels, priors and pilots, as they are inferred from sent symbols."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hwnleq.errors import InputError
from hwnleq.signals.constellation_detection import detect_constellation
from hwnleq.signals.labeling import assign_labels
from hwnleq.signals.patterns import detect_prbs_order
from tests.point_sets import POINT_SETS, QAM16, QAM64, build_grid, compute_priors, draw_symbols

RNG = np.random.default_rng(0)


def compute_neighbor_bits(points, labels):
    """The mean number of bits in which nearest neighbors differ."""
    distances = np.abs(points[:, None] - points) + np.diag(np.full(len(points), np.inf))
    first, second = np.nonzero(distances < 1.01 * distances.min())
    return np.bitwise_count(labels[first] ^ labels[second]).mean()


@given(
    name=st.sampled_from(list(POINT_SETS)),
    scale=st.floats(1e-6, 1e6),
    channel_gain=st.sampled_from([1, 0.8]),
    is_single_precision=st.booleans(),
)
def test_points_and_priors_are_recovered(name, scale, channel_gain, is_single_precision):
    tx = scale * draw_symbols(name, channel_count=2) * [1, channel_gain]
    if is_single_precision:
        tx = tx.astype(np.complex64 if np.iscomplexobj(tx) else np.float32)
    constellation, priors = detect_constellation(tx), compute_priors(name)
    assert (constellation.size, constellation.pilots) == (len(priors), ())
    target = constellation.from_tx(tx)
    assert_allclose(constellation.to_tx(constellation.decide_indices(target)), tx, rtol=1e-5)
    entropy_bits = constellation.fit_priors(target).entropy_bits
    assert entropy_bits == pytest.approx(-priors @ np.log2(priors), abs=0.03)
    assert detect_prbs_order(constellation, target) is None


@pytest.mark.parametrize(
    ("name", "max_bits"),
    # Smith's Gray penalty of 32-point cross QAM is 7/6 per point, and 60/52 per pair of neighbors.
    [("8psk", 1), ("pam6", 1), ("rotated", 1), ("geometric", 1), ("cross", 60 / 52)],
)
def test_assumed_labels_are_the_best_known(name, max_bits):
    points = RNG.permutation(POINT_SETS[name][0])
    labels, _ = assign_labels(points)
    assert len(set(labels)) == len(points)
    assert compute_neighbor_bits(points, labels) <= max_bits + 1e-9


def test_mild_geometric_shaping_is_not_rounded_to_a_square_grid():
    tx = RNG.choice(QAM64 * np.abs(QAM64) ** 0.06, (8000, 1))
    constellation = detect_constellation(tx)
    decided = constellation.decide_indices(constellation.from_tx(tx))
    assert_allclose(constellation.to_tx(decided), tx, rtol=1e-5)


@pytest.mark.parametrize("name", ["square", "shaped-64"])
@pytest.mark.parametrize(
    ("rows", "points"),
    [
        (np.s_[5::32], 5**0.5 * build_grid(2)),
        (np.s_[::8], [2, -2]),
        (np.s_[:256], 2.4 * build_grid(2)),
        (np.s_[-20:], [0]),
    ],
    ids=["QPSK pilots", "BPSK pilots", "QPSK preamble", "zero padding"],
)
def test_symbols_from_another_alphabet_are_pilots(name, rows, points):
    tx = RNG.choice(QAM16, (12_000, 2)) if name == "square" else draw_symbols(name, 12_000, 2)
    expected, size = np.zeros(len(tx), bool), len(POINT_SETS.get(name, [QAM16])[0])
    expected[rows], tx[rows] = True, RNG.choice(points, tx[rows].shape)
    constellation = detect_constellation(tx)
    assert constellation.size == size
    assert_array_equal(constellation.find_pilots(constellation.from_tx(tx)), expected)


def test_a_chirp_preamble_is_left_out():
    tx = RNG.choice(QAM16, (12_000, 1))
    tx[:127, 0] = 2.5 * np.exp(1j * np.pi * np.arange(127) * np.arange(1, 128) / 127)
    constellation = detect_constellation(tx)
    assert constellation.name == "16-QAM"
    assert constellation.find_pilots(constellation.from_tx(tx)).sum() == 127


def test_rare_shaped_points_are_not_pilots():
    weights = np.exp(-0.45 * np.abs(QAM16) ** 2)
    constellation = detect_constellation(RNG.choice(QAM16, (12_000, 1), p=weights / weights.sum()))
    assert (constellation.size, constellation.pilots) == (16, ())


def test_given_points_keep_their_labels_at_another_scale():
    points = RNG.permutation(QAM16)
    labels = RNG.integers(16, size=(4000, 1))
    constellation = detect_constellation(0.3 * points[labels], points)
    indices = constellation.decide_indices(constellation.from_tx(0.3 * points[labels]))
    assert constellation.has_slicer
    assert_array_equal(constellation.point_labels[indices], labels)


def test_given_points_that_were_not_sent_are_refused():
    with pytest.raises(InputError, match="not among the 16 points"):
        detect_constellation(draw_symbols("cross"), QAM16)
