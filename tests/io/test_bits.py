from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hwnleq.errors import InputError
from hwnleq.io.capture_files import read_capture
from hwnleq.link.devices import power_amplifier
from hwnleq.signals.settings import CaptureSettings

SYMBOL_COUNT = 2000
GRAY_LEVELS = {1: [-1, 1], 2: [-3, -1, 3, 1], 3: [-7, -5, -1, -3, 7, 5, 1, 3]}


def map_gray_rail(bits):
    return np.take(GRAY_LEVELS[bits.shape[1]], bits @ 2 ** np.arange(bits.shape[1])[::-1])


def map_gray_qam(bits):
    in_phase, quadrature = np.hsplit(bits, 2)
    return map_gray_rail(in_phase) + 1j * map_gray_rail(quadrature)


def map_3gpp_16qam(bits):
    signs = 1 - 2 * bits
    return signs[:, 0] * (2 - signs[:, 2]) + 1j * signs[:, 1] * (2 - signs[:, 3])


MAPPINGS = {
    "PAM4": (2, map_gray_rail),
    "PAM8": (3, map_gray_rail),
    "binary PAM4": (2, lambda bits: bits @ [4, 2] - 3),
    "PAM4, LSB first": (2, lambda bits: map_gray_rail(bits[:, ::-1])),
    "PAM4, inverted": (2, lambda bits: map_gray_rail(1 - bits)),
    "QPSK": (2, map_gray_qam),
    "16-QAM": (4, map_gray_qam),
    "64-QAM": (6, map_gray_qam),
    "3GPP": (4, map_3gpp_16qam),
}


def generate_link(name, seed=0, samples_per_symbol=1):
    bit_count, map_bits = MAPPINGS[name]
    random = np.random.default_rng(seed)
    bits = random.integers(2, size=(SYMBOL_COUNT, bit_count))
    points = map_bits(bits)
    rx = np.repeat(points, samples_per_symbol)
    rx = rx + random.normal(0, 0.4, len(rx))
    if np.iscomplexobj(rx):
        rx *= np.exp(0.05j * np.arange(len(rx)))  # a carrier offset
    return rx, bits, points


def read_arrays(directory, settings=None, **arrays):
    np.savez(directory / "capture.npz", **arrays)
    return read_capture(directory / "capture.npz", CaptureSettings(**settings or {}))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MAPPINGS)
def test_bits_give_the_sent_points(tmp_path, name, seed):
    rx, bits, points = generate_link(name, seed, samples_per_symbol=1 + seed)
    stored = [bits.ravel(), bits.astype(bool), bits.ravel().astype(float)][seed]
    assert_array_equal(read_arrays(tmp_path, rx=rx, tx_bits=stored).tx[:, 0], points)


def test_the_record_may_cover_part_of_the_pattern(tmp_path):
    rx, bits, points = generate_link("PAM4", samples_per_symbol=2)
    assert_array_equal(read_arrays(tmp_path, rx=rx[500:3000], bits=bits.ravel()).tx[:, 0], points)


def test_each_polarization_has_its_own_bit_column(tmp_path):
    rx, bits, points = zip(*(generate_link("16-QAM", seed) for seed in (0, 1)), strict=True)
    streams = [each.ravel() for each in bits]
    assert_array_equal(read_arrays(tmp_path, rx=rx[::-1], tx_bits=streams).tx.T, points)


def test_nrz_bits_stay_two_levels(tmp_path):
    bits = generate_link("PAM4")[1].ravel()
    rx = np.repeat(bits, 2) + np.random.default_rng(1).normal(0, 0.1, 2 * len(bits))
    assert_array_equal(read_arrays(tmp_path, rx=rx, tx_bits=bits).tx[:, 0], bits)


def test_unrelated_bits_are_refused_unless_the_mapping_is_set(tmp_path):
    rx, (_, bits, points) = generate_link("16-QAM", 1)[0], generate_link("16-QAM")
    arrays = {"rx": rx, "tx_bits": bits.ravel(), "symbol_rate": 1e9, "sample_rate": 1e9}
    with pytest.raises(InputError, match=r"no standard mapping.*capture\.bits_per_symbol"):
        read_arrays(tmp_path, **arrays)
    settings = {"bits_per_symbol": 4, "numbering": "qam-gray"}
    assert_array_equal(read_arrays(tmp_path, settings, **arrays).tx[:, 0], points)
    with pytest.raises(InputError, match="give no constellation"):
        read_arrays(tmp_path, settings | {"bits_per_symbol": 3}, **arrays)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "swapped_labels"),
    [("PAM8", [2, 6]), ("16-QAM", [0, 10]), ("16-QAM", [5, 7]), ("64-QAM", [8, 24])],
)
def test_a_partly_matching_mapping_is_refused(tmp_path, name, swapped_labels, seed):
    bit_count, map_bits = MAPPINGS[name]
    random = np.random.default_rng(seed)
    label_bits = np.arange(2**bit_count)[:, None] >> np.arange(bit_count)[::-1] & 1
    points = map_bits(label_bits)
    points[swapped_labels] = points[swapped_labels[::-1]]
    labels = random.integers(len(points), size=8000)
    rx = np.roll(points[labels], 100 * seed) + random.normal(0, 0.4, len(labels))
    if np.iscomplexobj(rx):
        rx *= np.exp(0.05j * seed * np.arange(len(rx)))
    with pytest.raises(InputError, match="only partly"):
        read_arrays(tmp_path, rx=rx, tx_bits=label_bits[labels].ravel())


@pytest.mark.parametrize(("name", "am_pm_rad"), [("16-QAM", 1.15), ("64-QAM", 0.6)])
def test_nonlinear_distortion_is_not_taken_for_another_mapping(tmp_path, name, am_pm_rad):
    bit_count, map_bits = MAPPINGS[name]
    bits = np.random.default_rng(0).integers(2, size=(8000, bit_count))
    points = map_bits(bits)
    rx = power_amplifier(points / points.std(), saturation=1, phase_rad=am_pm_rad)
    rx = (rx + 0.2 * np.roll(rx, 1)).conj()
    assert_array_equal(read_arrays(tmp_path, rx=rx, tx_bits=bits).tx[:, 0], points)


@pytest.mark.parametrize("levels", list(permutations([-3, -1, 1, 3]))[:12])
def test_every_pam4_mapping_is_recovered_or_refused(tmp_path, levels):
    rx, bits, _ = generate_link("PAM4")
    points = np.take(levels, bits @ [2, 1])
    rx = rx - map_gray_rail(bits) + points
    try:
        tx = read_arrays(tmp_path, rx=rx, tx_bits=bits).tx[:, 0]
    except InputError as error:
        assert "only partly" in str(error)
    else:
        assert np.array_equal(tx, points) or np.array_equal(tx, -points)
