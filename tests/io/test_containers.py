import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from hwnleq.errors import InputError
from hwnleq.io.capture_files import make_capture, read_capture, write_capture
from hwnleq.signals.capture import Capture
from hwnleq.signals.constellation_detection import detect_constellation
from hwnleq.signals.settings import CaptureSettings
from tests.io.capture_fixtures import (
    generate_qam,
    pack_array_element,
    pack_compressed,
    pack_element,
    save_matlab_73,
)

RX, TX = generate_qam(channels=2)
TIME = np.arange(len(RX)) / 40e9
LAYOUTS = {
    "matrices": {"rx": RX, "tx": TX},
    "rows": {"rx": RX.T, "tx": TX.T},
    "camel case": {"rxSigY": RX[:, 1], "rxSigX": RX[:, 0], "txSymX": TX[:, 0], "txSymY": TX[:, 1]},
    "uninformative names": {"a": TX, "b": RX, "t": TIME},
    "structs": {"lab": {"rx": {"samples": RX}, "tx": {"symbols": TX}, "operator": "someone"}},
    "cells": {"received": [RX[:, 0], RX[:, 1]], "sent": [TX[:, 0], TX[:, 1]]},
    "rails by name": {
        "ref": TX,
        **{f"{c}Q": RX[:, n].imag for n, c in enumerate("XY")},
        **{f"{c}I": RX[:, n].real for n, c in enumerate("XY")},
    },
    "four scope channels": {
        "tx": TX,
        **{f"Channel_{n + 1}": {"Data": rail} for n, rail in enumerate(RX.view(float).T)},
    },
    "bits beside symbols": {"rxSig": RX, "txSym": TX, "txBits": np.arange(4800) * 7 % 5 % 2},
}


def save_matlab_5(path, variables, **options):
    def convert_to_cell(value):
        if not isinstance(value, list):
            return value
        cell = np.empty(len(value), object)
        cell[:] = value
        return cell

    savemat(path, {name: convert_to_cell(value) for name, value in variables.items()}, **options)


def read_file(path, need_tx=True, **settings):
    return read_capture(path, CaptureSettings(**settings), need_tx=need_tx)


def assert_capture_equal(capture, rx=RX, tx=TX):
    assert_allclose(capture.rx, rx, rtol=1e-6)
    assert_array_equal(capture.tx, tx)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("version", ["6", "7", "7.3"])
def test_matlab_layouts_give_the_same_capture(tmp_path, layout, version):
    path = tmp_path / "lab.mat"
    if version == "7.3":
        save_matlab_73(path, LAYOUTS[layout])
    else:
        save_matlab_5(path, LAYOUTS[layout], do_compression=version == "7")
    assert_capture_equal(read_file(path))


def test_matlab_4(tmp_path):
    savemat(tmp_path / "old.mat", {"rx": RX, "tx": TX}, format="4")
    assert_capture_equal(read_file(tmp_path / "old.mat"))


def test_a_workspace_with_a_string_object(tmp_path):
    path = tmp_path / "workspace.mat"
    savemat(path, {"rx": RX, "tx": TX})
    handle = pack_array_element(13, (6, 1), b"", pack_element(6, bytes(24)))
    label = pack_array_element(
        17, (), b"label", pack_element(1, b"MCOS") + pack_element(1, b"string") + handle
    )
    saved = path.read_bytes()
    path.write_bytes(saved[:128] + pack_compressed(label) + saved[128:])
    assert_capture_equal(read_file(path))


def test_an_oscilloscope_hdf5_file_of_adc_codes(tmp_path):
    codes = np.round(RX.view(float) * 80_000).astype(np.int16)
    with h5py.File(tmp_path / "scope.h5", "w") as file:
        for n, rail in enumerate(codes.T, 1):
            group = file.create_group(f"Waveforms/Channel {n}")
            group.attrs["XInc"] = 1.25e-11
            group[f"Channel {n}Data"] = rail
    np.save(tmp_path / "sent.npy", TX)
    capture = read_file(tmp_path / "scope.h5", tx=str(tmp_path / "sent.npy"))
    assert_capture_equal(capture, codes.astype(float).view(complex))
    assert capture.sample_rate == 80e9


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_arrays_of_records(tmp_path, suffix):
    records = np.rec.fromarrays([RX[:, 0].imag, RX[:, 0].real, TX[:, 0]], names="Q,I,tx")
    path = tmp_path / f"records{suffix}"
    if suffix == ".npy":
        np.save(path, records)
    else:
        with h5py.File(path, "w") as file:
            file["table"] = records
    assert_capture_equal(read_file(path), RX[:, :1], TX[:, :1])


def test_a_written_capture_reads_back(tmp_path):
    write_capture(tmp_path / "c.npz", Capture(RX, TX, 10e9, 20e9, 375.0))
    capture = read_file(tmp_path / "c.npz")
    assert_capture_equal(capture)
    assert (capture.symbol_rate, capture.sample_rate, capture.fiber_km) == (10e9, 20e9, 375)
    assert read_file(tmp_path / "c.npz", symbol_rate=5e9).symbol_rate == 5e9


def test_rates_under_lab_names(tmp_path):
    variables = {"rx": {"y": RX, "Fs": 80e9}, "tx": {"x": TX, "Fs": 64e9}, "Baud": 10e9}
    savemat(tmp_path / "lab.mat", variables)
    capture = read_file(tmp_path / "lab.mat")
    assert (capture.symbol_rate, capture.sample_rate) == (10e9, 80e9)


def test_rates_that_disagree_are_refused(tmp_path):
    np.savez(tmp_path / "c.npz", rx=RX, tx=TX, fs=80e9, SampleRate=40e9)
    with pytest.raises(InputError, match=r"fs = 8e\+10.*capture\.sample_rate"):
        read_file(tmp_path / "c.npz")


def test_ambiguous_variables_are_listed_and_selected_by_key(tmp_path):
    path = tmp_path / "c.npz"
    np.savez(path, before=RX, after=2 * RX, pattern=TX)
    with pytest.raises(InputError, match=r"could be before:0 .* after:1.*`rx_key`"):
        read_file(path)
    assert_capture_equal(read_file(path, rx_key="After"), 2 * RX)
    assert_capture_equal(
        read_file(path, rx_key="before:1", tx_key="pattern:1"), RX[:, 1:], TX[:, 1:]
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rx_key": "rz"}, r"'rz', which was not found. c.npz contains rx \(600 x 2\)"),
        ({"rx_key": "rx:2"}, "columns 0 to 1"),
        ({"rx_key": "rx:0+rx:1"}, "two real columns"),
        ({"rx_key": "rx", "tx_key": "rx"}, "both name"),
        ({"tx": "absent.npy"}, "no file absent.npy"),
    ],
)
def test_wrong_keys(tmp_path, keys, message):
    np.savez(tmp_path / "c.npz", rx=RX, tx=TX)
    with pytest.raises(InputError, match=message):
        read_file(tmp_path / "c.npz", **keys)


def test_other_scope_channels_are_not_detected_as_sent_symbols(tmp_path):
    np.savez(tmp_path / "c.npz", **{f"ch{n}": rail for n, rail in enumerate(RX.view(float).T)})
    assert read_file(tmp_path / "c.npz", need_tx=False, rx_key="ch0").tx is None


@pytest.mark.parametrize(
    ("rx", "message"),
    [
        (np.where(np.arange(600)[:, None] == 7, np.nan, RX), "NaN, .* index 7"),
        (np.r_[RX[:, 0], 9.9e37], "overflow .* index 600"),
        (np.zeros(600), "are all 0"),
        (np.tile(RX, 3), "6 channels"),
        (np.ones((600, 2, 2)), "has the shape"),
        (np.zeros(0), r"has the shape \(0,\)"),
        (np.array(["a", "b"]), "array of numbers"),
    ],
)
def test_unusable_arrays(rx, message):
    with pytest.raises(InputError, match=message):
        make_capture(rx, TX)


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "dict.npy", {"rx": PicklePayload(tmp_path / "ran")})
    np.savez(tmp_path / "objects.npz", rx=np.array([PicklePayload(tmp_path / "ran")] * 600), tx=TX)
    for name in ("dict.npy", "objects.npz"):
        with pytest.raises(InputError, match="pickled"):
            read_file(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_hdf5_links_to_other_files_are_not_followed(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["rx"] = RX
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["rx"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "rx")
    with pytest.raises(InputError, match="no numeric arrays"):
        read_file(tmp_path / "link.h5")


def test_the_radio_over_fiber_capture_needs_no_keys(outside):
    capture = read_file(outside / "captures/arof/10km_16QAM_28_3.mat")
    assert (capture.rx_key, capture.tx_key) == ("dataToSave:0", "dataToSave:1")
    assert capture.rx.shape == (99_990, 1)
    assert detect_constellation(capture.tx).name == "16-QAM"


def test_the_amplifier_capture_is_a_waveform(outside):
    directory = outside / "captures/opendpd_DPA_200MHz"
    capture = read_file(directory / "train_output.csv", tx=str(directory / "train_input.csv"))
    assert capture.rx.shape == capture.tx.shape == (23_040, 1)
    assert np.abs(capture.tx).max() == pytest.approx(1, abs=1e-3)
    assert detect_constellation(capture.tx) is None
