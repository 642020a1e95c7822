"""The linear baseline on linear channels that change slowly, against their known noise level."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hwnleq.dsp.channel_tracking import track_channel
from hwnleq.dsp.receive import receive
from hwnleq.dsp.receiver_state import Received, TrackerConfig
from hwnleq.dsp.settings import ReceiverSettings
from hwnleq.io.capture_files import read_capture
from hwnleq.link.settings import LinkSettings
from hwnleq.link.simulate import simulate
from hwnleq.signals.capture import Capture
from hwnleq.signals.constellation import Constellation
from hwnleq.signals.metrics import compute_gain, measure_quality
from hwnleq.signals.settings import CaptureSettings
from tests.dsp import generators

SYMBOL_COUNT = 24_000
TIME = np.arange(SYMBOL_COUNT)[:, None] / SYMBOL_COUNT


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**16),
    levels=st.sampled_from([2, 4, 8]),
    is_real=st.booleans(),
    fade=st.floats(0, 0.3),
    phase_rad=st.floats(0, 0.3),
    offset=st.floats(0, 0.2),
)
def test_linear_drift_leaves_no_gain_for_any_receiver(
    seed, levels, is_real, fade, phase_rad, offset
):
    static, drifting = generators.build_drifting_captures(
        seed, levels, is_real, fade, phase_rad, offset
    )
    baselines = receive(drifting).baselines
    bound = receive(static).baselines["linear"]  # a receiver that knows the drift
    assert baselines["linear"].snr_db == pytest.approx(bound.snr_db, abs=0.3)
    for other in (bound, *baselines.values()):
        assert not compute_gain(baselines["linear"], other).significant


def test_static_channel_enables_no_tracker():
    assert receive(generators.build_drifting_captures(0)[0]).receiver.tracking is None


def test_nonlinear_distortion_is_not_taken_for_a_drift():
    # Decisions are biased on this link. A tracker there doubles the BER of a nonlinear equalizer.
    assert receive(simulate("thz-10g", LinkSettings(), seed=0)).receiver.tracking is None


def test_drift_that_starts_in_the_test_symbols_is_tracked():
    capture = generators.simulate_symbols(0, SYMBOL_COUNT, channels=1, snr_db=17)
    rx = capture.rx * (1 - 0.2 * np.sin(np.pi * np.clip((TIME - 0.72) / 0.28, 0, 1)))
    assert receive(replace(capture, rx=rx)).baselines["linear"].snr_db > 16.8


def test_changing_echo_is_tracked_with_dd_lms():
    capture = generators.simulate_symbols(0, SYMBOL_COUNT, channels=1, snr_db=20)
    rx = capture.rx + 0.12 * TIME * np.roll(capture.tx, 2, axis=0)
    result = receive(replace(capture, rx=rx))
    assert result.receiver.tracking.lms_step
    assert result.baselines["linear"].snr_db > 19.6


@pytest.mark.parametrize("carrier_recovery", ["auto", "always"])
@pytest.mark.parametrize("skew_location", ["transmitter", "receiver"])
def test_phase_drift_with_iq_skew(skew_location, carrier_recovery):
    def add_skew(x):
        return np.roll(x.real, -1, axis=0) + 1j * x.imag

    capture = generators.simulate_symbols(1, SYMBOL_COUNT, channels=1, snr_db=17)
    rotation = np.exp(0.1j * np.sin(25 * TIME))
    rx = add_skew(capture.rx * rotation)
    if skew_location == "transmitter":
        rx = add_skew(capture.rx) * rotation
    receiver_settings = ReceiverSettings(carrier_recovery=carrier_recovery)
    linear = receive(replace(capture, rx=rx), None, receiver_settings).baselines["linear"]
    assert linear.snr_db == pytest.approx(17, abs=0.2)


def test_tracking_uses_no_sent_test_symbols():
    capture = generators.build_drifting_captures(3, fade=0.25, offset=0.1)[1]
    result = receive(capture)
    assert result.receiver.tracking.gain_window and result.receiver.tracking.offset_window
    tx, test = capture.tx.copy(), result.split.test
    tx[test] = np.random.default_rng(0).permutation(tx[test])
    shuffled = receive(replace(capture, tx=tx))
    row_count = len(shuffled.symbols)  # a mismatched tail may be trimmed
    assert shuffled.receiver.tracking == result.receiver.tracking
    np.testing.assert_array_equal(shuffled.symbols, result.symbols[:row_count])


def test_stored_tracker_corrects_a_new_record(tmp_path):
    path = tmp_path / "received.npz"
    receive(generators.build_drifting_captures(3, fade=0.25)[1]).save(path)
    receiver = Received.load(path).receiver
    capture = generators.simulate_symbols(4, SYMBOL_COUNT, channels=1, snr_db=18)
    sent = receiver.constellation.from_tx(capture.tx)
    rails = capture.rx.view(float) * np.std(sent) * 2**0.5 * (1 + 0.2 * np.cos(20 * TIME))
    rails = rails.astype(np.float32)
    track_channel(rails, receiver.constellation, receiver.tracking)
    assert measure_quality(None, sent, soft=rails).snr_db == pytest.approx(18, abs=0.15)

    arrays = dict(np.load(path))
    facts = json.loads(arrays["facts"].item())
    del facts["receiver"]["tracking"], facts["receiver"]["tx_offset"]  # as version 0.1.0 stores it
    np.savez(path, **arrays | {"facts": json.dumps(facts)})
    assert Received.load(path).receiver.tracking is None


@pytest.mark.parametrize("row_count", [20, 600])
def test_window_longer_than_the_record_adds_little_error(row_count):
    constellation, rng = Constellation(levels=4, rails=2), np.random.default_rng(0)
    noisy = rng.choice(constellation.grid_levels, (row_count, 2))
    noisy += rng.normal(0, 0.05, noisy.shape)
    rails = noisy.copy()
    track_channel(rails, constellation, TrackerConfig(16384, 16384, 16384))
    np.testing.assert_allclose(rails, noisy, atol=0.02)


def test_offset_of_a_sent_waveform_is_not_signal_power():
    rng = np.random.default_rng(0)
    tx = rng.normal(size=(20_000, 2)).view(complex)
    rx = tx + 0.1 * rng.normal(size=(20_000, 2)).view(complex)
    result = receive(Capture(rx, tx + 10 - 3j))
    test = result.split.test
    expected_db = 10 * np.log10(np.var(tx[test]) / np.var((rx - tx)[test]))
    assert result.baselines["linear"].snr_db == pytest.approx(expected_db, abs=0.03)
    np.testing.assert_allclose(result.receiver.to_waveform(result.target), tx + 10 - 3j, atol=1e-5)
    np.testing.assert_allclose(
        result.receiver.from_waveform(tx + 10 - 3j), result.target, atol=1e-6
    )


def test_noisy_radio_over_fiber_capture_needs_no_carrier_recovery(outside):
    keys = CaptureSettings(rx_key="dataToSave:0", tx_key="dataToSave:1")
    capture = read_capture(outside / "captures/arof/10km_16QAM_28_3.mat", keys)
    rx, tx = capture.rx[:49_152], capture.tx[:49_152]
    noise = np.random.default_rng(0).normal(0, np.std(rx) / 2**0.5 / 10**0.95, (len(rx), 2))
    noisy = Capture(rx + noise.view(complex), tx)
    baselines = receive(noisy).baselines
    forced = receive(noisy, None, ReceiverSettings(carrier_recovery="always")).baselines
    assert baselines["linear"].snr_db > baselines["dd-lms"].snr_db
    assert baselines["linear"].snr_db > forced["linear"].snr_db - 0.05


@pytest.mark.parametrize("kind", ["raw", "symbols"])
def test_peak_memory_is_at_most_three_times_the_capture(kind):
    if kind == "raw":
        capture = generators.simulate_record(
            symbols=2**17, offset=0.015, linewidth=4e-6, spread=20, sps=4
        )
    else:
        capture = generators.simulate_symbols(symbols=2**18)
    receive(replace(capture, rx=capture.rx[: 2**15]))  # compiles the loops
    tracemalloc.start()
    try:
        receive(capture)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    capture_bytes = capture.rx.nbytes + capture.tx.nbytes
    assert capture_bytes + peak_bytes <= 3 * capture_bytes
