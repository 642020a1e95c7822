import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hwnleq
from hwnleq.errors import InputError
from hwnleq.io.capture_files import make_capture
from hwnleq.signals.constellation_detection import detect_constellation
from hwnleq.signals.settings import CaptureSettings
from tests.io.capture_fixtures import generate_qam

RANDOM = np.random.default_rng(0)
INDICES = RANDOM.integers(16, size=4000)
NOISE = RANDOM.normal(0, 0.2, (4000, 2)) @ [1, 1j]
# qammod(0:15, 16) and qammod(0:15, 16, "bin"): column by column, from the top left.
GRAY_16 = (np.array([-3, -1, 3, 1])[:, None] + 1j * np.array([3, 1, -3, -1])).ravel()
BINARY_16 = (np.array([-3, -1, 1, 3])[:, None] + 1j * np.array([3, 1, -1, -3])).ravel()


@pytest.mark.parametrize("first_index", [0, 1])
@pytest.mark.parametrize("points", [GRAY_16, BINARY_16], ids=["Gray", "binary"])
def test_symbol_indices_take_the_order_that_the_record_shows(points, first_index):
    carrier = np.exp(0.01j * np.arange(4000))
    rx = np.repeat(np.roll(points[INDICES] + NOISE, -321) * carrier, 2)
    capture = make_capture(rx, (INDICES + first_index).astype(np.uint8))
    assert_array_equal(capture.tx[:, 0], points[INDICES])
    assert "symbol indices" in capture.notes[0]


def test_i_and_q_columns_are_paired_for_qam_indices():
    rx = GRAY_16[INDICES] + NOISE
    assert_allclose(make_capture(np.c_[rx.real, rx.imag], INDICES).rx[:, 0], rx)


@pytest.mark.parametrize("levels", [[-3, -1, 1, 3], [-3, -1, 3, 1]], ids=["binary", "Gray"])
def test_pam_indices_with_inverted_polarity(levels):
    sent = np.array(levels)[INDICES % 4]
    tx = make_capture(-sent + NOISE.real, INDICES % 4).tx
    assert_array_equal(detect_constellation(tx).from_tx(tx)[:, 0], sent / 4)


def test_gray_pam_indices_in_a_record_shorter_than_the_pattern():
    sent = np.array([-3, -1, 3, 1])[INDICES % 4]
    rx = np.repeat(sent + NOISE.real, 2)[777:6000]
    assert_array_equal(make_capture(rx, INDICES % 4).tx[:, 0], sent)


def test_indices_that_match_in_no_order_need_the_setting():
    with pytest.raises(InputError, match=r"capture\.numbering"):
        make_capture(NOISE, INDICES)
    capture = make_capture(NOISE, INDICES, CaptureSettings(numbering="qam-gray"))
    assert_array_equal(capture.tx[:, 0], GRAY_16[INDICES])


def test_a_generator_file_that_holds_each_symbol():
    rx, tx = generate_qam()
    capture = make_capture(rx, np.repeat(tx, 4, axis=0)[1:])
    assert_array_equal(capture.tx, tx)
    assert "held for 4 rows" in capture.notes[0]


@pytest.mark.parametrize(
    ("points", "numbering"), [(GRAY_16, "qam-gray"), (np.array([-3, -1, 3, 1]), "pam-gray")]
)
def test_run_reads_its_stored_points_with_an_explicit_numbering(tmp_path, points, numbering):
    random = np.random.default_rng(0)
    indices = random.integers(len(points), size=8000)
    rx = points[indices] + random.normal(0, 0.1, 8000)
    settings = {"capture.numbering": numbering}
    result = hwnleq.run((rx, indices), tmp_path, until="receive", settings=settings)
    assert result.report.quality["linear"].errors == 0


@pytest.mark.parametrize(
    "tx", [NOISE.real, GRAY_16[INDICES], INDICES % 4 + 2], ids=["waveform", "QAM", "offset"]
)
def test_numbering_is_refused_for_data_that_it_cannot_describe(tx):
    with pytest.raises(InputError, match=r"capture\.numbering"):
        make_capture(NOISE, tx, CaptureSettings(numbering="pam-gray"))


def test_indices_in_psk_order_are_refused():
    indices = INDICES % 4
    with pytest.raises(InputError, match="only partly"):
        make_capture((1 + 1j) * 1j**indices + NOISE, indices)
