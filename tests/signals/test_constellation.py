import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hwnleq.errors import InputError
from hwnleq.signals.constellation import Constellation
from hwnleq.signals.constellation_detection import detect_constellation
from tests.io.capture_fixtures import generate_qam

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(0, 0.2, (4000, 2)) @ [1, 1j]


@given(
    levels=st.sampled_from([2, 4, 8, 16, 32]),
    scale=st.floats(1e-9, 1e9),
    offset=st.sampled_from([0, 40]),
    is_complex=st.booleans(),
)
def test_points_on_any_scale_go_to_the_grid_and_back(levels, scale, offset, is_complex):
    odd_levels = generate_qam(1500, 2, levels)[1]
    odd_levels = odd_levels if is_complex else odd_levels.real
    tx = scale * (odd_levels + offset)
    constellation = detect_constellation(tx)
    assert constellation.size == levels ** (1 + is_complex)
    rails = constellation.from_tx(tx)
    assert_array_equal(
        rails, odd_levels.view(float) / levels if is_complex else odd_levels / levels
    )
    assert_allclose(constellation.to_tx(constellation.decide_indices(rails)), tx)


@pytest.mark.parametrize(
    "perturb",
    [
        lambda tx: (tx / 42**0.5).round(2),
        lambda tx: np.round(tx * 127 / 7),
        lambda tx: tx.real + 0.96j * tx.imag,
        lambda tx: tx * (1 + 0.005 * np.cos(np.arange(len(tx)))[:, None]),
        lambda tx: np.concatenate([tx[:300], 1.01 * tx[300:]]).astype(np.complex64),
    ],
    ids=["two decimals", "8-bit codes", "unequal rails", "jitter", "frames scaled apart"],
)
def test_small_errors_in_sent_levels_change_nothing(perturb):
    tx = generate_qam(levels=8)[1]
    assert_array_equal(detect_constellation(perturb(tx)).from_tx(perturb(tx)), tx.view(float) / 8)


def test_a_waveform_has_no_constellation():
    assert detect_constellation(NOISE[:, None]) is None
    assert detect_constellation(np.round(NOISE[:, None] * 150)) is None


def test_noisy_levels_off_a_square_grid_are_refused():
    with pytest.raises(InputError, match="form no constellation"):
        detect_constellation(generate_qam(4000, levels=6)[1] + NOISE[:, None] / 10)


def test_a_tie_goes_to_the_upper_level():
    assert Constellation(4, 1).slice_levels(np.array([-9, -0.5, 0, 0.5, 9])).tolist() == [
        0,
        1,
        2,
        3,
        3,
    ]
