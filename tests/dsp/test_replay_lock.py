"""A record that differs from the run's gives the right symbols or a LockError."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import signal
from scipy.interpolate import CubicSpline

from hwnleq.dsp.arrays import as_complex
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receive import receive
from hwnleq.dsp.replay import replay
from hwnleq.errors import InputError
from hwnleq.signals.capture import Capture
from tests.dsp import generators

SEEDS = pytest.mark.parametrize("seed", [1, 2, 3])
CHANGES = {
    "double gain": lambda rx: 2 * rx,
    "half gain": lambda rx: rx / 2,
    "rotation": lambda rx: rx * np.exp(0.35j),
    "offset": lambda rx: rx + 0.3 - 0.2j,
    "unequal gains": lambda rx: rx * [1.35, 0.7],
    "all at once": lambda rx: (rx * [2, 1.4] + 0.5) * np.exp([0.3j, -0.2j]),
}
OVERSAMPLERS = {
    "hold": lambda rx: np.repeat(rx, 2, axis=0),
    "interpolate": lambda rx: signal.resample_poly(rx, 2, 1, axis=0),
}


def simulate_symbols(seed, symbol_count=8000, snr_db=21.0):
    """Two polarizations at one sample per symbol, with crosstalk and an echo."""
    rng = np.random.default_rng(seed)
    tx = rng.choice([-3, -1, 1, 3], (symbol_count, 4)) / np.sqrt(10)
    noisy = tx + rng.normal(0, 10 ** (-snr_db / 20) / np.sqrt(2), tx.shape)
    mixed = generators.rotate_polarization(noisy.view(complex), 0.4)
    return Capture(mixed + 0.15j * np.roll(mixed, 1, axis=0), tx.view(complex))


def simulate_waveform(seed, sample_count=8000):
    rng = np.random.default_rng(seed)
    tx = signal.resample_poly(rng.normal(size=(sample_count // 4, 2)).view(complex), 4, 1)
    return Capture(tx - 0.02 * tx * np.abs(tx) ** 2 + 0.01 * rng.normal(size=tx.shape), tx)


@cache
def receive_run(simulate=simulate_symbols):
    return receive(simulate(0))


def measure_symbol_errors(received, rails, tx, edge=3):
    """Return the symbol error rate of each channel."""
    constellation = received.constellation
    expected = constellation.decide_indices(constellation.from_tx(tx[: len(rails)]))
    return np.mean((constellation.decide_indices(rails) != expected)[edge:-edge], axis=0)


@SEEDS
@pytest.mark.parametrize("symbol_count", [300, 6000])
@pytest.mark.parametrize("change", CHANGES)
def test_gain_phase_and_offset_are_estimated_blindly(change, symbol_count, seed):
    new = simulate_symbols(seed, symbol_count)
    rails, notes = replay(receive_run(), Capture(CHANGES[change](new.rx)))
    assert measure_symbol_errors(receive_run(), rails, new.tx).max() < 5e-3
    assert notes


@SEEDS
@pytest.mark.parametrize("symbol_count", [12, 40, 100])
@pytest.mark.parametrize("change", CHANGES)
def test_short_changed_record_is_corrected_or_rejected(change, symbol_count, seed):
    new = simulate_symbols(seed, symbol_count)
    try:
        rails, _ = replay(receive_run(), Capture(CHANGES[change](new.rx)))
    except LockError:
        return
    assert measure_symbol_errors(receive_run(), rails, new.tx).max() < 0.03


@SEEDS
@pytest.mark.parametrize("snr_db", [15, 21, 30])
@pytest.mark.parametrize("symbol_count", [2, 10, 50, 500, 6000])
def test_an_unchanged_link_keeps_the_stored_filter(symbol_count, snr_db, seed):
    new = simulate_symbols(seed, symbol_count, snr_db)
    _, notes = replay(receive_run(), Capture(new.rx))
    assert not any("Re-estimated" in note for note in notes)


@SEEDS
@pytest.mark.parametrize("has_tx", [False, True])
@pytest.mark.parametrize("symbol_count", [100, 6000])
@pytest.mark.parametrize("oversampler", OVERSAMPLERS)
def test_two_samples_per_symbol_are_refused(oversampler, symbol_count, has_tx, seed):
    new = simulate_symbols(seed, symbol_count)
    with pytest.raises(LockError, match="samples per symbol"):
        replay(
            receive_run(), Capture(OVERSAMPLERS[oversampler](new.rx), new.tx if has_tx else None)
        )


@SEEDS
@pytest.mark.parametrize("sps", [1, 4])
def test_a_raw_record_at_another_rate_is_refused(sps, seed):
    new = generators.simulate_pam4_record(seed, 6000)
    with pytest.raises(LockError):
        replay(
            receive_run(generators.simulate_pam4_record),
            Capture(signal.resample_poly(new.rx, sps, 2)),
        )


@SEEDS
def test_a_rotation_with_an_unknown_quadrant_needs_sent_symbols(seed):
    new = simulate_symbols(seed, 200)
    rx = np.roll(new.rx, 3, axis=0) * np.exp(0.9j)
    with pytest.raises(LockError, match="quadrant is unknown"):
        replay(receive_run(), Capture(rx))
    rails, _ = replay(receive_run(), Capture(rx, new.tx))
    assert not measure_symbol_errors(receive_run(), rails, new.tx, edge=6).any()


@SEEDS
@pytest.mark.parametrize("sent_count", [0, 3000])
def test_a_loss_of_lock_within_the_record_is_refused_with_its_index(sent_count, seed):
    new = simulate_symbols(seed, 12_000)
    new.rx[9000:9600] += np.random.default_rng(seed).normal(0, 0.3, (600, 2))
    with pytest.raises(LockError, match=r"not locked from about symbol (8,[89]|9,[0-2])"):
        replay(receive_run(), Capture(new.rx, new.tx[:sent_count] if sent_count else None))


@SEEDS
def test_a_drift_that_the_run_did_not_have_is_tracked(seed):
    new = simulate_symbols(seed, 12_000)
    ramp = np.linspace(-1, 1, len(new.rx))[:, None]
    rails, _ = replay(receive_run(), Capture(new.rx * (1 + 0.2 * ramp) * np.exp(0.3j * ramp)))
    assert measure_symbol_errors(receive_run(), rails, new.tx).max() < 2e-3


@SEEDS
def test_a_changed_echo_is_equalized(seed):
    new = simulate_symbols(seed)
    rails, _ = replay(receive_run(), Capture(new.rx + 0.17 * np.roll(new.rx, 2, axis=0)))
    assert measure_symbol_errors(receive_run(), rails, new.tx).max() < 2e-3


@SEEDS
def test_noise_is_refused(seed):
    noise = np.random.default_rng(seed).normal(size=(4000, 4)).view(complex)
    with pytest.raises(LockError, match="does not match the constellation"):
        replay(receive_run(), Capture(noise))


def test_idle_tail_is_reported():
    new = simulate_symbols(1)
    idle = np.random.default_rng(0).normal(0, 0.05, (3000, 4)).view(complex)
    rails, notes = replay(receive_run(), Capture(np.vstack([new.rx, idle])))
    assert measure_symbol_errors(receive_run(), rails[:8000], new.tx).max() < 1e-3
    assert any("Only symbols 0 to 7,9" in note for note in notes)


@SEEDS
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (CHANGES["double gain"], "times the run's amplitude"),
        (lambda rx: 0.75 * rx, "times the run's amplitude"),
        (lambda rx: rx + 1, "offset"),
        (OVERSAMPLERS["interpolate"], "samples per symbol"),
    ],
)
def test_a_changed_waveform_is_refused(change, message, seed):
    received, new = receive_run(simulate_waveform), simulate_waveform(seed, 2000)
    rails, _ = replay(received, Capture(new.rx))
    assert np.var(received.receiver.to_waveform(rails) - new.tx) < 0.01 * np.var(new.tx)
    with pytest.raises(LockError, match=message):
        replay(received, Capture(change(new.rx)))


def test_the_runs_record_gives_the_runs_tracked_symbols():
    capture = simulate_symbols(0, 16_000)
    capture.rx[:] *= 1 + 0.2 * np.sin(np.arange(16_000) / 1500)[:, None]
    received = receive(capture)
    assert received.receiver.tracking
    for tx in (None, capture.tx):
        rails, _ = replay(received, Capture(capture.rx, tx))
        np.testing.assert_allclose(rails, received.symbols, atol=1e-4)


def simulate_compressed(seed, offset=0.0, snr_db=27.0):
    """An amplifier that moves the corners of 16-QAM next to their neighbors, then the lasers."""
    rng = np.random.default_rng(seed)
    tx = generators.generate_qam(rng, 12_000)
    power = np.abs(tx) ** 2
    phase = np.cumsum(rng.normal(2 * np.pi * offset, offset, len(tx)))[:, None]
    noise = rng.normal(0, 10 ** (-snr_db / 20) / np.sqrt(2), (len(tx), 4)).view(complex)
    return Capture(tx / np.sqrt(1 + 0.6 * power) * np.exp(1j * (0.35 * power + phase)) + noise, tx)


@SEEDS
@pytest.mark.parametrize("offset", [0.0, 0.01])
def test_a_nonlinear_link_is_restored_to_the_runs_gain_and_phase(offset, seed):
    received, new = receive(simulate_compressed(0, offset)), simulate_compressed(seed, offset)
    rails, _ = replay(received, Capture(1.5 * np.exp(0.25j) * new.rx))
    # The fourth moment does not depend on the quadrant, the delay or the channel order.
    found, expected = (np.mean(as_complex(each) ** 4) for each in (rails, received.symbols))
    assert abs(found / expected - 1) < 0.12  # gain within 3%, phase within 0.03 rad


def test_a_carrier_that_decisions_cannot_follow_needs_sent_symbols():
    first, new = (simulate_compressed(seed, 0.01, snr_db=13) for seed in (0, 1))
    received = receive(first)
    with pytest.raises(InputError, match=r"symbol errors.*`tx`"):
        replay(received, Capture(new.rx))


def simulate_coherent(seed, ppm, rolloff, symbol_count=40_000):
    """DP-16QAM at 50 GBd and 80 GSa/s, with narrow electronics and an imbalanced transmitter."""
    rng = np.random.default_rng(seed)
    tx = generators.generate_qam(rng, symbol_count)

    def apply_link(frequency, spectrum):
        spectrum = generators.rotate_polarization(spectrum, rng.uniform(0, np.pi))
        spectrum = spectrum * np.exp(1j * np.pi * frequency * 0.45 * np.array([1, -1]))  # DGD
        return spectrum * np.exp(-((frequency / 0.45) ** 4) + 20j * frequency**2)

    x = generators.shape_waveform(
        generators.add_iq_imbalance(tx, 0.5, 3), 4, rolloff, rng.uniform(0, 1), apply_link
    )
    times = np.arange(int(1.6 * (symbol_count - 50))) * 2.5 * (1 + ppm * 1e-6)
    x = CubicSpline(np.arange(len(x)), x)(times)
    x = generators.rotate_polarization(x, rng.uniform(0, np.pi) + np.linspace(0, 0.02, len(x)))
    phase = np.cumsum(rng.normal(2 * np.pi * 0.5e9 / 80e9, np.sqrt(2 * np.pi * 2e5 / 80e9), len(x)))
    noise = rng.normal(0, np.sqrt(0.8 / 10**2.05), (len(x), 4)).view(complex)
    return Capture(x * np.exp(1j * phase)[:, None] + noise, tx, 50e9, 80e9)


def measure_blind_errors(received, rails, tx, edge=200):
    """Return each sent channel's symbol error rate at the best delay, quadrant and output."""
    constellation, row_count = received.constellation, min(len(rails), len(tx))
    rows = slice(edge, row_count - edge)
    decided = constellation.decide_indices(rails[rows])
    rates = [
        np.mean(decided[:, order] != np.roll(expected, delay, axis=0)[rows], axis=0)
        for expected in (
            constellation.decide_indices(constellation.from_tx(tx * 1j**q)) for q in range(4)
        )
        for order in ([0, 1], [1, 0])
        for delay in range(-8, 9)
    ]
    return np.min(rates, axis=0)


@SEEDS
def test_both_polarizations_of_a_raw_record_with_a_clock_offset(seed):
    rolloff = 0.02  # leaves the run without a clock tone
    new = simulate_coherent(seed, 12, rolloff)
    expected = receive(new)
    run_errors = measure_blind_errors(expected, expected.symbols, new.tx)
    received = receive(simulate_coherent(0, 0, rolloff, 16_000))
    rails, _ = replay(received, replace(new, tx=None))
    assert (measure_blind_errors(received, rails, new.tx) < 1.5 * run_errors).all()
