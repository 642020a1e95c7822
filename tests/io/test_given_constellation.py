"""A capture's own points and bit labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

from hwnleq.errors import InputError
from hwnleq.io.capture_files import read_capture, write_capture
from tests.point_sets import POINT_SETS, QAM64, add_noise, compute_priors

RNG = np.random.default_rng(0)
POINTS = RNG.permutation(POINT_SETS["cross"][0])
LABELS = RNG.integers(32, size=(3000, 1))
BITS = LABELS >> np.arange(5)[::-1] & 1
TX = POINTS[LABELS]


def read_variables(directory, **variables):
    savemat(directory / "capture.mat", {"rx": add_noise("cross", TX)} | variables)
    return read_capture(directory / "capture.mat")


@pytest.mark.parametrize(
    "variables",
    [
        {"tx": TX, "constellation": POINTS},
        {"tx": TX, "Constellation": np.c_[POINTS.real, POINTS.imag]},
        {"tx": LABELS, "constellation": POINTS},
        {"tx": LABELS + 1, "constellation": POINTS},
        {"tx_bits": BITS.ravel(), "constellation": POINTS},
        {"tx_bits": BITS, "constellation": POINTS},
        {"tx": TX, "tx_bits": BITS.ravel()},
        {"tx": TX, "bits": BITS},
    ],
    ids=lambda variables: ",".join(variables),
)
def test_every_form_gives_the_same_points_and_labels(tmp_path, variables):
    write_capture(tmp_path / "stored.npz", capture := read_variables(tmp_path, **variables))
    for each in (capture, read_capture(tmp_path / "stored.npz")):
        assert_allclose(each.tx, TX)
        assert_allclose(each.constellation, POINTS)


def test_bits_that_do_not_determine_the_symbols_give_no_labels(tmp_path):
    assert read_variables(tmp_path, tx=TX, tx_bits=RNG.permutation(BITS)).constellation is None


@pytest.mark.parametrize("base", [0, 1])
def test_shaped_indices_without_the_first_and_last_point(tmp_path, base):
    indices = RNG.choice(64, (3000, 1), p=compute_priors("shaped-64")).clip(1, 62)
    capture = read_variables(tmp_path, tx=indices + base, constellation=QAM64)
    assert_allclose(capture.tx, QAM64[indices])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"tx": TX, "constellation": np.r_[POINTS, POINTS[0]]}, "a point twice"),
        ({"tx": TX, "constellation": np.r_[POINTS, np.nan]}, "NaN"),
        ({"tx": TX, "constellation": POINTS.reshape(4, 8)}, "shape"),
        ({"tx_bits": BITS, "constellation": POINTS[:30]}, "label 31"),
    ],
)
def test_invalid_points_are_refused(tmp_path, variables, message):
    with pytest.raises(InputError, match=message):
        read_variables(tmp_path, **variables)
