import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, special

from hwnleq.link import devices
from hwnleq.link.waveform import (
    filtered,
    interpolate,
    mean_power,
    phasor,
    root_raised_cosine,
    shape_pulses,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@given(st.floats(0.01, 1), st.integers(2, 5), st.integers(-50, 50))
def test_two_pulse_filters_leave_no_interference(rolloff, sps, delay):
    symbols = devices.random_qam(500, 4, np.random.default_rng(0))
    wave = shape_pulses(symbols, sps, rolloff, delay)
    assert mean_power(wave) == pytest.approx(mean_power(symbols), rel=1e-4)
    matched = filtered(wave, root_raised_cosine(fft.fftfreq(len(wave), 1 / sps), rolloff))
    np.testing.assert_allclose(matched[::sps], np.roll(symbols, delay, axis=0), atol=1e-4)


@given(st.floats(-0.4, 0.4))
def test_a_tone_is_interpolated_at_any_position(frequency):
    positions = np.random.default_rng(0).uniform(50, 450, 200)
    tone = np.exp(2j * np.pi * frequency * np.arange(500))[:, None]
    expected = np.exp(2j * np.pi * frequency * positions)
    np.testing.assert_allclose(interpolate(tone, positions)[:, 0], expected, atol=2e-3)


def test_a_phasor_stays_accurate_at_the_end_of_a_long_record():
    phase = 1e8 + np.arange(100.0)
    np.testing.assert_allclose(phasor(phase), np.exp(1j * phase), atol=1e-6)


def test_a_laser_has_its_linewidth_and_frequency(rng):
    carrier = devices.laser(200_000, 40e9, 1e6, 150e6, rng)[:, 0]
    steps = np.angle(carrier[1:] * carrier[:-1].conj())
    assert np.var(steps) == pytest.approx(2 * np.pi * 1e6 / 40e9, rel=0.02)
    assert np.mean(steps) == pytest.approx(2 * np.pi * 150e6 / 40e9, rel=0.01)


def test_the_modulator_makes_the_third_harmonic_of_bessel_functions():
    tone = np.sin(2 * np.pi * np.arange(64) / 64)[:, None] + 0j
    lines = np.abs(fft.fft(devices.modulator(tone, 1.2, 1.2)[:, 0]))
    assert lines[3] / lines[1] == pytest.approx(special.jv(3, 1.2) / special.jv(1, 1.2))


def test_the_amplifier_at_saturation():
    output = devices.power_amplifier(np.array([[2**0.5 + 0j]]), saturation=2, phase_rad=0.2)
    assert output.item() == pytest.approx(2**0.25 * np.exp(0.4j / 1.4))


def test_birefringence_is_lossless_and_has_its_differential_delay(rng):
    def measure_jones_matrix(frequency):
        tone = np.exp(2j * np.pi * frequency * np.arange(4000))[:, None]
        outputs = [
            devices.birefringence(tone * e, 1.7, np.random.default_rng(3)) for e in np.eye(2)
        ]
        return np.array(outputs)[:, 2000] / tone[2000]

    low, high = measure_jones_matrix(0.02), measure_jones_matrix(0.07)
    np.testing.assert_allclose(low @ low.conj().T, np.eye(2), atol=1e-3)
    delays = np.angle(np.linalg.eigvals(high @ np.linalg.inv(low))) / (2 * np.pi * 0.05)
    assert np.ptp(delays) == pytest.approx(1.7, rel=0.01)


def test_iq_imbalance_has_the_textbook_image():
    tone = np.exp(2j * np.pi * np.arange(32) / 32)[:, None]
    lines = np.abs(fft.fft(devices.iq_imbalance(tone, 1, 5)[:, 0])) ** 2
    gain, cos = 10 ** (1 / 20), np.cos(np.radians(5))
    image = (1 + gain**2 - 2 * gain * cos) / (1 + gain**2 + 2 * gain * cos)
    assert lines[-1] / lines[1] == pytest.approx(image)


@pytest.mark.parametrize("bits", [4, 6])
def test_the_adc_adds_a_twelfth_of_its_step_squared(rng, bits):
    signal = devices.noise(np.zeros((50_000, 2), np.complex64), 2, rng)
    codes = devices.quantize(signal, bits)
    assert len(np.unique(codes.real)) <= 2**bits
    assert mean_power(codes - signal) / 2 == pytest.approx((8 / 2**bits) ** 2 / 12, rel=0.03)


def test_loops_compile_where_no_cache_can_be_written():
    """Numba has no cache directory for a function without a source file either."""
    code = "from hwnleq.link.compiled import jit_compile; print(jit_compile(lambda x: x + 1)(1))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2\n"
