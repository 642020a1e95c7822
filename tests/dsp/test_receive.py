"""The whole chain, on records from a generator that shares no code with the package."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receive import receive
from hwnleq.dsp.receiver_state import Received
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.errors import InputError
from hwnleq.io.capture_files import read_capture
from hwnleq.signals.capture import Capture
from hwnleq.signals.settings import CaptureSettings
from tests.dsp import generators

LASERS = {"offset": 0.015, "linewidth": 4e-6}
RECORDS = {
    "plain": {},
    "one channel": {"channels": 1, "sps": 4, "delay": 0.37},
    "fractional rate": {"sps": 1.5625, "delay": 2.5, **LASERS},
    "no rates": {"sps": 3.2, "rates": False, "periods": 0.7, "spread": 20},
    "no rates, wide pulse": {"rolloff": 1, "rates": False, "periods": 0.7, "dgd": 0.5},
    "late start": {"delay": -5000.4, "periods": 0.6, "symbols": 24_000, **LASERS},
    "repeats": {"periods": 2.3, "delay": 777.7, **LASERS},
    "conjugated": {"conjugate": True, "spread": -40, **LASERS},
    "equal mixing": {"angle": np.pi / 4, "dgd": 0.5, **LASERS},
    "swapped polarizations": {"angle": np.pi / 2},
    "moving polarization": {"spin": 1.5, **LASERS},
    "long fiber": {"spread": 900, "symbols": 30_000, "offset": 0.03},
    "large offset": {"offset": -0.3, "sps": 4},
    "fast clock": {"ppm": 150, "rolloff": 0.2, **LASERS},
    "weak clock tone": {
        "ppm": -150,
        "rolloff": 0.01,
        "spread": 30,
        "offset": 0.1,
        "symbols": 2**15,
    },
    "no clock tone": {"ppm": 40, "rolloff": 1e-4, "spread": 8, "symbols": 40_000},
    "real IF": {"real": True, "sps": 8, "offset": 1.3, "linewidth": 4e-6},
    "real IF, inverted": {"real": True, "sps": 4, "offset": -0.8, "channels": 1},
    "QPSK in much noise": {"levels": 2, "snr_db": 6, **LASERS},
    "256-QAM": {"levels": 16, "snr_db": 28, "offset": 0.002},
}


def measure_snr_db(capture, **settings):
    return receive(capture, None, ReceiverSettings(**settings)).baselines["linear"].snr_db


@pytest.mark.parametrize("name", RECORDS)
def test_snr_penalty_is_below_half_a_db(name):
    settings = {"snr_db": 18} | RECORDS[name]
    assert -0.5 < measure_snr_db(generators.simulate_record(**settings)) - settings["snr_db"] < 0.15


@pytest.mark.parametrize("imbalance_at", ["receiver", "transmitter"])
def test_a_nonlinear_fiber_with_lasers_and_iq_imbalance(imbalance_at):
    capture = generators.simulate_kerr_record(
        len(imbalance_at), 2**14, steps=6, imbalance_at=imbalance_at
    )
    baselines = receive(capture, CaptureSettings(fiber_km=375)).baselines
    assert baselines["linear"].q_db > 7.5
    assert baselines["back-propagation"].q_db > baselines["linear"].q_db + 2.2


def test_iq_skew_offset_and_integer_codes():
    capture = generators.simulate_record(sps=4, rolloff=0.3, **LASERS)
    rx = capture.rx.real + 1j * np.roll(capture.rx.imag, 1, axis=0)
    result = receive(
        replace(capture, rx=np.round(400 * generators.add_iq_imbalance(rx) + 2048 + 2000j))
    )
    assert result.receiver.front.iq_skews == pytest.approx((-0.25, -0.25), abs=0.02)
    assert result.baselines["linear"].snr_db > 19.5


def test_fiber_km_initializes_the_dispersion_search_without_a_clock_tone():
    km = 1000
    spread = 2 * np.pi * 21.0e-24 * km * generators.SYMBOL_RATE**2
    capture = generators.simulate_record(rolloff=1e-4, spread=spread, offset=0.01)
    assert measure_snr_db(replace(capture, fiber_km=km)) > 19.5


def test_rails_are_aligned_independently_in_delay_polarity_and_order():
    capture = generators.simulate_symbols()
    rx = -np.roll(capture.rx.real, 40, axis=0) + 1j * np.roll(capture.rx.imag, 43, axis=0)
    rx = np.stack([np.roll(rx[:, 1], 300), rx[:, 0]], axis=1)
    assert measure_snr_db(Capture(1e-3 * rx + 0.01, capture.tx)) == pytest.approx(20, abs=0.25)


@pytest.mark.parametrize("slip", [3000, 6800])
def test_a_cycle_slip_in_recovered_symbols_is_undone(slip):
    capture = generators.simulate_symbols()
    capture.rx[slip:, 0] *= 1j
    assert receive(capture).baselines["linear"].ber < 3e-3


@pytest.mark.parametrize("seed", range(4))
def test_pam4_snr_matches_a_41_tap_least_squares_filter(seed):
    capture = generators.simulate_pam4_record(seed, snr_db=15)
    result = receive(capture)
    samples, sent = capture.rx[:, 0], capture.tx[:, 0]
    delay = max(range(120), key=lambda d: abs(np.roll(samples - samples.mean(), -d)[::2] @ sent))
    windows = [np.roll(samples, -delay - j)[::2] for j in range(-20, 21)]
    windows = np.stack([*windows, np.ones(len(sent))], axis=1)
    train, test = result.split.train, result.split.test
    output = (windows @ np.linalg.lstsq(windows[train], sent[train])[0])[test]
    gain = output @ sent[test] / (sent[test] @ sent[test])
    assert (
        result.baselines["linear"].snr_db
        > -10 * np.log10(np.var(output / gain - sent[test])) - 0.02
    )
    assert result.baselines["linear"].errors > 50


def test_the_blind_chain_of_the_papers():
    capture = generators.simulate_record(angle=np.pi / 4, spread=10, conjugate=True, **LASERS)
    result = receive(capture, None, ReceiverSettings(blind=True))
    assert result.receiver.carrier.pilot_spacing == 0
    assert result.baselines["linear"].snr_db > 19.5


@pytest.mark.parametrize(
    "settings", [{}, LASERS, {"spin": 1.5, **LASERS}, {"rolloff": 1e-4, "ppm": 40}]
)
def test_output_is_independent_of_sent_test_symbols(settings):
    capture = generators.simulate_record(symbols=25_000, **settings)
    result = receive(capture)
    test = result.split.test + result.receiver.idle_symbols + result.receiver.starts[0]
    tx = capture.tx.copy()
    tx[test] = np.random.default_rng(0).permutation(tx[test])
    shuffled = receive(replace(capture, tx=tx))
    np.testing.assert_array_equal(shuffled.symbols, result.symbols)
    assert all(quality.ber > 0.4 for quality in shuffled.baselines.values())


def test_pilots_are_excluded_from_the_split_and_reported():
    result = receive(generators.simulate_record(**LASERS))
    assert all((part % 32).all() for part in vars(result.split).values())
    assert "One sent symbol in 32 is a pilot" in " ".join(result.notes)


def test_a_delayed_copy_on_the_other_polarization_gives_the_filter_no_gain():
    first = generators.generate_qam(np.random.default_rng(1), 30_000, channels=1)
    result = receive(
        generators.simulate_record(tx=np.hstack([first, np.roll(first, 9, axis=0)]), snr_db=15)
    )
    assert max(quality.snr_db for quality in result.baselines.values()) < 15.15


def test_the_radio_over_fiber_capture(outside):
    keys = CaptureSettings(rx_key="dataToSave:0", tx_key="dataToSave:1")
    result = receive(read_capture(outside / "captures/arof/10km_16QAM_28_3.mat", keys))
    assert result.baselines["linear"].snr_db >= 20.6


def test_the_amplifier_capture_is_a_waveform(outside):
    directory = outside / "captures/opendpd_DPA_200MHz"
    settings = CaptureSettings(tx=str(directory / "train_input.csv"))
    linear = receive(read_capture(directory / "train_output.csv", settings)).baselines["linear"]
    assert linear.ber is None
    assert linear.snr_db > 25


def replace_sent_symbols(capture):
    return replace(capture, tx=generators.generate_qam(np.random.default_rng(9), len(capture.tx)))


@pytest.mark.parametrize(
    ("capture", "settings", "block"),
    [
        (lambda: replace_sent_symbols(generators.simulate_symbols()), {}, "alignment"),
        (lambda: replace_sent_symbols(generators.simulate_record(symbols=8000)), {}, "alignment"),
        (lambda: generators.simulate_record(symbols=6000, snr_db=-40), {}, "clock recovery"),
        (lambda: generators.simulate_record(symbols=8000, linewidth=0.02), {}, "carrier recovery"),
        (lambda: generators.simulate_symbols(snr_db=-6), {}, "the linear filter"),
        (
            lambda: generators.simulate_record(symbols=8000, linewidth=0.02),
            {"blind": True},
            "frequency-offset estimation",
        ),
    ],
)
def test_a_failure_names_its_block(capture, settings, block):
    with pytest.raises(LockError) as caught:
        measure_snr_db(capture(), **settings)
    assert caught.value.block == block
    assert pickle.loads(pickle.dumps(caught.value)).samples.size


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda c: Capture(c.rx), "no sent symbols"),
        (
            lambda c: Capture(np.where(np.arange(8000)[:, None] == 7, np.nan, c.rx), c.tx),
            "NaN.*row 7",
        ),
        (lambda c: Capture(c.rx[:500], c.tx[:500]), "Too few symbols"),
        (lambda c: Capture(c.rx[:, :1], c.tx), "2 channels were sent but 1"),
        (lambda c: Capture(c.rx * [1, 0], c.tx), "Channel 1 .* is constant"),
        (lambda c: Capture(c.rx, c.tx, 10e9, 40), "below capture.symbol_rate"),
        (lambda c: Capture(np.tile(c.rx[:127], (99, 1)), np.tile(c.tx[:127], (99, 1))), "repeats"),
    ],
)
def test_invalid_capture_raises_input_error(corrupt, message):
    with pytest.raises(InputError, match=message):
        receive(corrupt(generators.simulate_symbols()))


def test_save_and_load_round_trip_and_check_the_version(tmp_path):
    result, path = (
        receive(generators.simulate_record(symbols=8000, **LASERS)),
        tmp_path / "received.npz",
    )
    result.save(path)
    loaded = Received.load(path)
    np.testing.assert_array_equal(loaded.symbols, result.symbols)
    np.testing.assert_array_equal(loaded.split.test, result.split.test)
    assert (loaded.baselines, loaded.notes) == (result.baselines, result.notes)
    assert loaded.constellation == result.constellation
    assert loaded.receiver.front == result.receiver.front
    assert loaded.receiver.carrier == result.receiver.carrier

    arrays = dict(np.load(path, allow_pickle=False))
    stored_carrier = json.loads(arrays["facts"].item())["receiver"]["carrier"]
    assert stored_carrier["follows_polarisation"] is loaded.receiver.carrier.tracks_polarization
    np.savez(
        path, **arrays | {"facts": json.dumps(json.loads(arrays["facts"].item()) | {"version": 99})}
    )
    with pytest.raises(InputError, match="later hwnleq"):
        Received.load(path)
