"""Synchronization over the whole record: clocks, slips, foreign ends and delay-line copies."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import fft, signal

from hwnleq.dsp import clock, synchronize
from hwnleq.dsp.lock_error import LockError
from hwnleq.dsp.receive import receive
from hwnleq.errors import InputError
from hwnleq.signals.capture import Capture
from tests.dsp import generators

LASERS = {"offset": 0.015, "linewidth": 4e-6}
SEEDS = range(3)


def build_waveform_capture(seed, ppm=0.0, sample_count=20_000, snr_db=30):
    """Low-pass noise, sampled `ppm` too fast by linear interpolation at 64 times the rate."""
    rng = np.random.default_rng(seed)
    tx = signal.lfilter(*signal.butter(6, 0.5), rng.normal(size=2 * sample_count).view(complex))
    tx /= tx.std()
    oversampled = signal.resample(tx, 64 * sample_count)
    positions = 64 * np.arange(sample_count) / (1 + ppm * 1e-6)
    rx = np.interp(positions, np.arange(len(oversampled)), oversampled, period=len(oversampled))
    noise = rng.normal(0, 10 ** (-snr_db / 20) / np.sqrt(2), 2 * sample_count).view(complex)
    return Capture(rx + noise, tx)


def build_band_limited_pam4_capture(seed):
    """The band edges, and so the clock tone, are about 20 dB below the passband."""
    rng = np.random.default_rng(seed)
    tx = generators.generate_qam(rng, 2**16, channels=1, real=True)
    rx = generators.shape_waveform(tx, 2, response=lambda f, x: x / (1 + (f / 0.455) ** 20)).real
    rx += rng.normal(0, 0.05, rx.shape)
    matched = generators.compute_rrc_response(fft.rfftfreq(len(rx), 0.5), 0.1)[:, None]
    return Capture(fft.irfft(fft.rfft(rx, axis=0) * matched, axis=0), tx)


CAPTURE_BUILDERS = {
    "symbols": lambda seed: generators.simulate_symbols(seed, 12_000),
    "pam4": lambda seed: generators.simulate_pam4_record(seed, 12_000),
    "coherent": lambda seed: generators.simulate_record(
        seed, 12_000, sps=2.5, spread=100, ppm=30, **LASERS
    ),
    "waveform": lambda seed: build_waveform_capture(seed, ppm=25),
}


def get_snr_db(result):
    return result.baselines["linear"].snr_db


def apply_slip(rx, index, lost_count):
    """A negative `lost_count` inserts samples that are not the sent data."""
    return np.r_[rx[:index], rx[::-1][: max(-lost_count, 0)], rx[index + max(lost_count, 0) :]]


def parse_integers(pattern, text):
    return [int(match.replace(",", "")) for match in re.findall(pattern, text)]


@pytest.mark.parametrize("seed", SEEDS)
def test_weak_clock_tone_gives_no_drift(seed):
    capture = build_band_limited_pam4_capture(seed)
    samples = capture.rx.astype(np.float32)
    timing = clock.track_timing(samples, clock.ClockTone(rate=1, dispersion=0, strength=1e-3))
    assert np.ptp(timing) < 0.1
    assert receive(capture).receiver.front.clock_offset_ppm == 0


@pytest.mark.parametrize("false_ppm", [3, 200])
def test_training_data_overrules_a_false_tone(monkeypatch, false_ppm):
    capture = generators.simulate_record(snr_db=25)
    monkeypatch.setattr(
        "hwnleq.dsp.clock.track_timing",
        lambda samples, tone: np.arange(len(samples)) * false_ppm / 2e6,
    )
    result = receive(capture)
    assert result.receiver.front.clock_offset_ppm == 0
    assert get_snr_db(result) > 24.7


@pytest.mark.parametrize(("seed", "ppm"), list(enumerate([0, 25, -25, 3, 800])))
def test_clock_offset_of_a_waveform_is_tracked(seed, ppm):
    result = receive(build_waveform_capture(seed, ppm))
    assert result.receiver.front.clock_offset_ppm == pytest.approx(ppm, abs=1.5 * bool(ppm))
    assert get_snr_db(result) > 30


def test_untracked_timing_wander_is_refused():
    capture = build_waveform_capture(0)
    times = np.arange(len(capture.rx))
    rx = np.interp(times + np.sin(np.pi * times / len(times)), times, capture.rx.ravel())
    with pytest.raises(LockError, match=r"timing is off .* near sample \d"):
        receive(replace(capture, rx=rx))


def test_timing_wander_that_the_tone_follows_is_no_slip():
    capture = generators.simulate_record(0, 60_000, channels=1, sps=8, rolloff=0.5)
    times = np.arange(len(capture.rx))
    rx = np.interp(times + 6 * np.tanh((times - 380_000) / 40_000), times, capture.rx.ravel())
    result = receive(replace(capture, rx=rx))
    assert "slip" not in " ".join(result.notes)
    assert get_snr_db(result) > 19.7


@pytest.mark.parametrize("kind", CAPTURE_BUILDERS)
@pytest.mark.parametrize(
    ("seed", "slips"),
    [(0, [(0.8, 1)]), (1, [(0.05, -1), (0.4, 3), (0.95, 1)]), (2, [(0.3, -777), (0.75, 150)])],
)
def test_slips_are_realigned_and_reported(kind, seed, slips):
    capture = CAPTURE_BUILDERS[kind](seed)
    rx, expected_indices, removed_count = capture.rx, [], 0
    for fraction, lost_count in slips:
        expected_indices.append(int(fraction * len(capture.rx)) - removed_count)
        rx = apply_slip(rx, expected_indices[-1], lost_count)
        removed_count += lost_count
    result = receive(replace(capture, rx=rx))
    assert get_snr_db(result) == pytest.approx(get_snr_db(receive(capture)), abs=0.3)
    indices = parse_integers(r"near index ([\d,]+\d)", " ".join(result.notes))
    assert indices == pytest.approx(expected_indices, abs=0.01 * len(rx))


@pytest.mark.parametrize("kind", ["symbols", "coherent", "waveform"])
def test_slip_of_one_rail_is_refused_with_its_index(kind):
    capture = CAPTURE_BUILDERS[kind](0)
    index = int(0.8 * len(capture.rx))
    rail = capture.rx.reshape(len(capture.rx), -1)[:, 0].real
    rail[index:-1] = rail[index + 1 :].copy()
    with pytest.raises(LockError, match="cannot be realigned") as caught:
        receive(capture)
    reported = parse_integers(r"near index ([\d,]+\d)", str(caught.value))
    assert reported == pytest.approx([index], rel=0.03)


def test_too_many_slips_are_refused(monkeypatch):
    monkeypatch.setattr(synchronize, "MAX_SLIP_COUNT", 2)
    capture = generators.simulate_symbols(0, 12_000)
    with pytest.raises(LockError, match="cannot be realigned: 1 sample lost"):
        receive(replace(capture, rx=np.delete(capture.rx, [4000, 6000, 9000], axis=0)))


@pytest.mark.parametrize("kind", CAPTURE_BUILDERS)
@pytest.mark.parametrize(
    ("seed", "head", "tail"), [(0, 0, 0.03), (1, 0.25, 0), (2, 0.05, 0.2)], ids=str
)
def test_mismatched_head_and_tail_are_excluded(kind, seed, head, tail):
    capture = CAPTURE_BUILDERS[kind](seed)
    position = np.linspace(0, 1, len(capture.rx))
    is_foreign = (position < head) | (position > 1 - tail)
    rx = capture.rx.copy()
    rx[is_foreign] = capture.rx[::-1][is_foreign]
    result = receive(replace(capture, rx=rx))
    assert get_snr_db(result) == pytest.approx(get_snr_db(receive(capture)), abs=0.4)
    notes = " ".join(result.notes)
    counts = parse_integers(r"(?:first|last) ([\d,]+) symbols .*? not the sent data", notes)
    assert counts == pytest.approx([f * len(capture.tx) for f in (head, tail) if f], abs=100)


def test_decision_errors_at_the_ends_change_no_row():
    capture = generators.simulate_symbols(0, 12_000, levels=8, snr_db=25)
    expected = receive(capture)
    capture.rx[:1000:9] *= -1
    capture.rx[-1000::9] *= -1
    np.testing.assert_array_equal(receive(capture).split.test, expected.split.test)


def test_outage_inside_the_record_counts_as_errors():
    capture = generators.simulate_symbols(0, 12_000)
    capture.rx[9000:10_000] = capture.rx[999::-1]
    result = receive(capture)
    assert result.baselines["linear"].ber > 0.1
    assert "count as errors" in " ".join(result.notes)


def build_delay_line_capture(seed, delay, independent=False):
    """The second polarization is 3 dB weaker, and the sent file does not state its delay."""
    rng = np.random.default_rng(seed)
    tx = (
        generators.generate_qam(rng, 20_000, 8)
        if independent
        else np.tile(generators.generate_qam(rng, 20_000, 8, 1), 2)
    )
    launched = np.c_[tx[:, 0], np.roll(tx[:, 1], delay) / np.sqrt(2)]
    return replace(
        generators.simulate_record(seed, tx=launched, snr_db=23, sps=2.5, **LASERS), tx=tx
    )


@pytest.mark.parametrize(("seed", "delay"), list(enumerate([7, 40, -200, 5000])))
def test_delay_line_gives_the_figures_of_independent_data(seed, delay):
    result = receive(build_delay_line_capture(seed, delay))
    control = receive(build_delay_line_capture(seed, delay, independent=True))
    assert abs(np.diff(result.receiver.starts)[0]) == abs(delay)
    assert get_snr_db(result) == pytest.approx(get_snr_db(control), abs=0.3)


def test_delay_line_with_one_sent_channel_gives_no_diversity_gain():
    capture = build_delay_line_capture(0, 30)
    assert 22.5 < get_snr_db(receive(replace(capture, tx=capture.tx[:, :1]))) < 23.1


def test_delay_within_the_pulse_length_is_refused():
    with pytest.raises(InputError, match="after only 2 symbol"):
        receive(build_delay_line_capture(0, 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_copied_channel_is_refused(seed):
    capture = (
        generators.simulate_record(seed, 8000, channels=1, **LASERS)
        if seed
        else generators.simulate_symbols(channels=1)
    )
    with pytest.raises(InputError, match="one channel given twice"):
        receive(replace(capture, rx=np.tile(capture.rx, 2), tx=np.tile(capture.tx, 2)))
