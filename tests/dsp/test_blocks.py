"""Each block alone, against a closed form or a planted impairment."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwnleq.dsp import frontend
from hwnleq.dsp.adaptive import cma, dd_lms
from hwnleq.dsp.backprop import Fiber, back_propagate
from hwnleq.dsp.carrier import blind_phase_search, frequency_offset, nearest, sum_triangular
from hwnleq.dsp.clock import find_clock_tone, retime, track_timing
from hwnleq.dsp.dispersion import find_dispersion
from hwnleq.dsp.mimo import fit_filter
from hwnleq.signals.constellation import Constellation, to_rails
from tests.dsp import generators

QAM16 = Constellation(4, 2)
TO_GRID = np.sqrt(10) / 4


def generate_tone(frequency, count=4000):
    return np.exp(2j * np.pi * frequency * np.arange(count))[:, None]


def compute_error_db(signal, exact, edge=200):
    return 10 * np.log10(
        np.mean(np.abs(signal - exact)[edge:-edge] ** 2) / np.mean(np.abs(exact) ** 2) + 1e-30
    )


def generate_symbols(count=4000, channels=2):
    return generators.generate_qam(np.random.default_rng(0), count, 4, channels)


def test_down_conversion_of_a_real_if():
    baseband = generators.shape_waveform(generate_symbols(1000), 8)
    real = np.sqrt(2) * (baseband * generate_tone(12.8 / 80, 8000)).real
    assert frontend.find_carrier(real, 8) == pytest.approx(1.28, abs=0.02)
    assert compute_error_db(frontend.downconvert(real, 12.8e9, 80e9), baseband) < -60


def test_low_pass_attenuates_the_stopband_tone():
    assert (
        compute_error_db(
            frontend.low_pass(generate_tone(0.1) + generate_tone(0.3), 8e9, 40e9),
            generate_tone(0.1),
        )
        < -60
    )


def test_the_matched_filter_reaches_the_snr_of_the_record():
    capture = generators.simulate_record(channels=1, sps=4, rolloff=0.35, snr_db=15)
    matched = frontend.matched_filter(capture.rx, 4, 0.35)[::4]
    assert compute_error_db(matched, capture.tx) == pytest.approx(-15, abs=0.1)


@given(st.sampled_from([1.25, 1.5625, 2, 2.5, 3.2, 8]))
def test_resampling_by_any_ratio(sps):
    sent = generate_symbols(1600)
    assert (
        compute_error_db(
            frontend.resample(generators.shape_waveform(sent, sps), sps, 2),
            generators.shape_waveform(sent, 2),
        )
        < -55
    )


@given(st.floats(-3, 3), st.floats(-30, 30))
def test_gsop_undoes_iq_imbalance(gain_db, phase_deg):
    assert (
        compute_error_db(
            frontend.gsop(generators.add_iq_imbalance(generate_tone(0.01), gain_db, phase_deg)),
            generate_tone(0.01),
        )
        < -60
    )


@pytest.mark.parametrize("rolloff", [0.01, 0.5])
@pytest.mark.parametrize("spread", [-30, 6])
def test_dispersion_is_measured_and_compensated(spread, rolloff):
    settings = {"symbols": 8000, "rolloff": rolloff, "snr_db": 80}
    clean, impaired = (
        generators.simulate_record(**settings).rx,
        generators.simulate_record(**settings, spread=spread).rx,
    )
    assert 2 * np.pi * find_dispersion(impaired, [0]) == pytest.approx(spread, abs=0.3)
    assert (
        compute_error_db(frontend.compensate_dispersion(impaired, spread / 2 / np.pi, 2), clean)
        < -60
    )


def test_no_dispersion_or_clock_tone_is_detected_in_noise():
    noise = np.random.default_rng(0).normal(size=(30_000, 4)).view(complex)
    assert find_dispersion(noise, [0]) is None
    assert find_clock_tone(noise, 1e-3) is None


def test_clock_recovery_estimates_offset_and_delay():
    capture = generators.simulate_record(
        symbols=20_000, channels=1, rolloff=0.2, ppm=200, delay=0.3, snr_db=40
    )
    ahead = track_timing(capture.rx, find_clock_tone(capture.rx, 1e-3))
    assert ahead[0] == pytest.approx(-0.3, abs=0.02)
    matched = frontend.matched_filter(retime(capture.rx, ahead), 2, 0.2)[::2]
    assert compute_error_db(matched[:19_000], capture.tx[:19_000]) < -30


@pytest.mark.parametrize("angle", [0, 0.5, np.pi / 4])
def test_cma_demultiplexes_with_polarization_dependent_loss(angle):
    capture = generators.simulate_record(angle=angle, dgd=0.4, snr_db=25)
    output = cma(frontend.matched_filter(capture.rx * [1, 0.75], 2, 0.1), QAM16)
    correlation = np.max(
        [np.abs(np.roll(output, k, 0).T @ capture.tx.conj()) for k in range(-3, 4)], axis=0
    ) / (len(output) * TO_GRID)
    assert sorted(correlation.argmax(axis=1)) == [0, 1]
    assert correlation.max(axis=1).min() > 0.97


@given(st.floats(-0.12, 0.12))
def test_the_frequency_offset_is_found_blindly(offset):
    assert frequency_offset(generate_symbols() * generate_tone(offset)) == pytest.approx(
        offset, abs=2e-5
    )


def test_blind_phase_search_unwraps_across_quadrants():
    phase = 0.1 + 6 * np.sin(np.arange(8000) / 1500)[:, None]
    noisy = generators.simulate_symbols().rx * TO_GRID * np.exp(1j * phase)
    assert np.abs(blind_phase_search(noisy, QAM16, 33) - phase).max() < 0.12


def test_dd_lms_converges_without_training_symbols():
    sent = to_rails(generate_symbols(8000) * TO_GRID)
    impaired = sent + 0.15 * np.roll(sent, 1, axis=0) + 0.1 * sent[:, ::-1]
    assert compute_error_db(dd_lms(impaired, QAM16, 0.05)[6000:], sent[6000:]) < -35


def test_decisions_are_the_nearest_points():
    noisy = generators.simulate_symbols(snr_db=5).rx * TO_GRID
    points = QAM16.grid_points @ [1, 1j]
    exact = points[np.abs(noisy[..., None] - points).argmin(axis=2)]
    np.testing.assert_array_equal(nearest(noisy, QAM16), exact)


@given(st.integers(1, 20))
def test_smoothing_is_a_centered_triangle(half):
    impulse = np.eye(101, dtype=np.float32)[:, 50:51]
    triangle = np.maximum(half - np.abs(np.arange(101) - 50), 0)
    np.testing.assert_allclose(sum_triangular(impulse, 2 * half - 1)[:, 0], triangle)


@given(st.integers(0, 99), st.sampled_from([1, 3, 11]), st.booleans())
def test_fit_filter_matches_lstsq_on_any_mask(seed, length, is_complex):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2500, 4))
    x = x.view(complex) if is_complex else x
    target = np.roll(x, 1, axis=0)[:, :1] + x[:, 1:2] + 0.3 * rng.normal(size=(2500, 1))
    train = np.repeat(rng.random(50) < 0.6, 50) & (np.abs(np.arange(2500) - 1250) < 1200)
    centered, expected = x - x[train].mean(axis=0), target - target[train].mean(axis=0)
    windows = np.hstack([np.roll(centered, length // 2 - j, axis=0) for j in range(length)])
    exact = windows @ np.linalg.lstsq(windows[train], expected[train])[0]
    exact *= np.vdot(expected[train], expected[train]) / np.vdot(expected[train], exact[train])
    output = fit_filter(x, target, train, None, [length])(x)
    assert compute_error_db(output - target[train].mean(axis=0), exact) < -80


def test_back_propagation_with_zero_kerr_phase_is_the_identity():
    wave = generators.shape_waveform(generate_symbols(), 2).astype(np.complex64)
    assert compute_error_db(back_propagate(wave, Fiber(1200, 3, -100, 0)), wave, edge=1) < -35
