"""One file per rail, rates in GBd, port names and SigMF recordings."""

import json

import numpy as np
import pandas as pd
import pytest
import sigmf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from hwnleq.errors import InputError
from hwnleq.io.capture_files import read_capture
from hwnleq.signals.settings import CaptureSettings
from tests.io.capture_fixtures import generate_qam, save_rails, save_sigmf

RX, TX = generate_qam(channels=2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("channel_count", [1, 2])
def test_one_file_per_rail_gives_complex_channels(tmp_path, seed, channel_count):
    rx, tx = generate_qam(channels=channel_count, seed=seed)
    rx_paths = save_rails(tmp_path / "scope", rx, sample_rate=56e9)
    savemat(tmp_path / "sent.mat", {"tx": tx})
    for tx_paths in (str(tmp_path / "sent.mat"), save_rails(tmp_path / "sent", tx)):
        capture = read_capture(rx_paths, CaptureSettings(tx=tx_paths))
        assert_allclose(capture.rx, rx)
        assert_array_equal(capture.tx, tx)
        assert capture.sample_rate == 56e9
    keys = CaptureSettings(tx=tx_paths, rx_key=capture.rx_key, tx_key=capture.tx_key)
    assert_array_equal(read_capture(rx_paths, keys).rx, capture.rx)


def test_each_channel_file_may_hold_its_sent_symbols(tmp_path):
    paths = [tmp_path / "x.npz", tmp_path / "y.npz"]
    for path, rx, tx in zip(paths, RX.T, TX.T, strict=True):
        np.savez(path, rx=rx, tx=tx)
    capture = read_capture(paths)
    assert_array_equal(np.c_[capture.rx, capture.tx], np.c_[RX, TX])
    np.savez(paths[0], rx=RX[:, 0])
    np.savez(paths[1], rx=RX[:, 1], tx=TX)
    assert_array_equal(read_capture(paths).tx, TX)


def test_a_comma_in_the_key_keeps_two_files_as_real_channels(tmp_path):
    paths = save_rails(tmp_path / "scope", RX[:, :1])
    capture = read_capture(paths, CaptureSettings(rx_key="0,0"), need_tx=False)
    assert_allclose(capture.rx, RX.view(float)[:, :2])


def test_rail_files_that_do_not_belong_together_are_refused(tmp_path):
    paths = save_rails(tmp_path / "scope", RX, sample_rate=56e9)
    short = save_rails(tmp_path / "short", RX[:-1], sample_rate=56e9)
    slow = save_rails(tmp_path / "slow", RX, sample_rate=40e9)
    for files, message in [
        (paths[:3], "Give 2 or 4 real rails"),
        ([*paths, slow[0]], "5 files were given"),
        ([paths[0], paths[0]], "scope1.csv is given twice"),
        ([paths[0], short[1]], "short2.csv has 599"),
        ([paths[0], slow[1]], r"differ in sample_rate.*4e\+10 in slow2.csv"),
    ]:
        with pytest.raises(InputError, match=message):
            read_capture(files, need_tx=False)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"symbol_rate": 20, "Fs": 80e9}, (20e9, 80e9)),
        ({"symbol_rate": 32}, (32e9, None)),
        ({"symbol_rate": 53.125, "sample_rate": 160}, (53.125e9, 160e9)),
        ({"BaudRate": 32}, (32e9, None)),
        ({"Rs_MBd": 500, "fs_GHz": 2}, (500e6, 2e9)),
        ({"Rs": 1, "Fs": 2}, (None, None)),
        ({"Rs": 50, "Fs": 2e9}, (None, 2e9)),
    ],
)
def test_rates_in_gigabaud(tmp_path, variables, expected):
    savemat(tmp_path / "lab.mat", {"rx": RX, "tx": TX, **variables})
    capture = read_capture(tmp_path / "lab.mat")
    assert (capture.symbol_rate, capture.sample_rate) == expected


def test_a_rate_that_cannot_be_in_gigabaud_is_refused(tmp_path):
    np.savez(tmp_path / "lab.npz", rx=RX, tx=TX, symbol_rate=500, Fs=2e9)
    with pytest.raises(InputError, match=r"500 GBd.*capture\.symbol_rate"):
        read_capture(tmp_path / "lab.npz")
    assert read_capture(tmp_path / "lab.npz", CaptureSettings(symbol_rate=0.5)).symbol_rate == 5e8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "header",
    [
        "I_in,Q_in,I_out,Q_out",
        "Iin,Qin,Iout,Qout",
        "Input real,Input imag,Output real,Output imag",
        "tx_out_i,tx_out_q,rx_in_i,rx_in_q",
    ],
)
def test_the_output_is_received_and_the_input_was_sent(tmp_path, header, seed):
    random = np.random.default_rng(seed)
    tx = random.normal(size=(600, 2)) @ [[1], [1j]]
    rx = 3 * tx * (1 - 0.04 * np.abs(tx) ** 2)
    frame = pd.DataFrame(np.c_[tx, rx].view(float), columns=header.split(","))
    frame.iloc[:, random.permutation(4)].to_csv(tmp_path / "amplifier.csv", index=False)
    capture = read_capture(tmp_path / "amplifier.csv", need_tx=False)
    assert_allclose(np.c_[capture.rx, capture.tx], np.c_[rx, tx])


def test_port_names_do_not_override_sent_symbols(tmp_path):
    np.savez(tmp_path / "lab.npz", eq_in=RX, eq_out=2 * RX, pattern=TX)
    with pytest.raises(InputError, match="could be eq_in"):
        read_capture(tmp_path / "lab.npz")


@pytest.mark.parametrize("suffix", [".sigmf-meta", ".sigmf-data", ".sigmf"])
def test_sigmf_recordings_of_both_signals(tmp_path, suffix):
    codes = np.round(RX.view(float) * 2**15)
    path = save_sigmf(tmp_path / "rx", codes.astype(">i2"), "ci16_be", channel_count=2)
    sigmf.fromfile(path).archive(tmp_path / "rx.sigmf")
    tx_path = save_sigmf(tmp_path / "tx", TX.astype("<c8"), "cf32_le", channel_count=2)
    capture = read_capture(path.with_suffix(suffix), CaptureSettings(tx=str(tx_path)))
    assert_array_equal(capture.rx, codes.view(complex) / 2**15)
    assert_array_equal(capture.tx, TX)
    assert capture.sample_rate == 2e9


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"core:sha512": "0" * 128}, "hash does not match"),
        ({"core:datatype": "complex"}, "Invalid SigMF recording"),
        ({"core:num_channels": 7}, "integer number of samples"),
        ({"core:dataset": "absent.bin"}, "lacks .*absent.bin"),
        ({"core:dataset": "../rx.sigmf-data"}, "in the same directory"),
    ],
)
def test_invalid_sigmf_metadata_is_refused(tmp_path, fields, message):
    path = save_sigmf(tmp_path / "rx", RX.astype("<c8"), "cf32_le", fields=fields)
    with pytest.raises(InputError, match=message):
        read_capture(path, need_tx=False)


def test_a_sigmf_recording_with_dropped_samples_is_refused(tmp_path):
    path = save_sigmf(tmp_path / "rx", RX.astype("<c8"), "cf32_le")
    metadata = json.loads(path.read_text())
    metadata["captures"].append({"core:sample_start": 400, "core:global_index": 403})
    path.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="not contiguous at sample 400"):
        read_capture(path, need_tx=False)
