import numpy as np
import pytest

import hwnleq
from hwnleq.errors import InputError


def simulate_link(preset="thz-reference", **link):
    return hwnleq.simulate(preset, settings={"link": {"symbols": 20_000} | link})


@pytest.mark.parametrize(
    ("constellation", "name", "peak_to_mean_power"),
    [
        ("8psk", "8-PSK", 1),
        ("8qam", "8-QAM", (4 + 2 * 3**0.5) / (3 + 3**0.5)),
        ("32qam", "32-QAM", 34 / 20),
        ("128qam", "128-QAM", 170 / 82),
        ("pam6", "PAM6", 25 / (35 / 3)),
        ([[1, 0], [-0.5, 0.75**0.5], [-0.5, -(0.75**0.5)]], "3-PSK", 1),
    ],
)
def test_constellations_have_unit_power_and_their_textbook_peak(
    constellation, name, peak_to_mean_power
):
    capture = simulate_link(constellation=constellation)
    assert np.abs(capture.tx).max() ** 2 == pytest.approx(peak_to_mean_power)
    assert hwnleq.inspect(capture).modulation == name


def test_shaping_has_the_requested_entropy():
    tx = simulate_link(constellation="64qam", entropy_bits=4.8).tx
    shares = np.unique(tx, return_counts=True)[1] / tx.size
    assert -shares @ np.log2(shares) == pytest.approx(4.8, abs=0.03)
    assert np.mean(np.abs(tx) ** 2) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ({"entropy_bits": 4.5}, "outside the range"),
        ({"constellation": "8psk", "entropy_bits": 2}, "outside the range"),
        ({"constellation": [[1, 0], [1, 0]]}, "a point twice"),
        ({"constellation": "7qam"}, "link.constellation"),
        ({"preset": "imdd-100g", "constellation": "qpsk"}, "one real rail"),
    ],
)
def test_impossible_settings_are_refused(link, message):
    with pytest.raises(InputError, match=message):
        simulate_link(**link)
