import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwnleq.link.devices import random_qam
from hwnleq.link.fiber import Span, propagate
from hwnleq.link.waveform import mean_power, shape_pulses

RATE = 40e9


def generate_field(power_dbm, symbols=2048, seed=0):
    wave = shape_pulses(random_qam(symbols, 8, np.random.default_rng(seed)), 4, 0.1)
    return wave * (1e-3 * 10 ** (power_dbm / 10) / 2) ** 0.5


def compute_error_db(field, expected):
    return 10 * np.log10(mean_power(field - expected) / mean_power(expected) + 1e-30)


def test_a_gaussian_pulse_disperses_as_in_the_closed_form():
    span, width_s = Span(150, gamma_per_w_km=0), 40e-12
    time_s = (np.arange(8192) - 4000)[:, None] / (4 * RATE)
    spread = width_s**2 - 1j * span.beta2_s2_km * span.km
    expected = width_s / np.sqrt(spread) * np.exp(-(time_s**2) / (2 * spread))
    field = propagate(np.exp(-(time_s**2) / (2 * width_s**2)), span, 4 * RATE, steps=3)
    assert compute_error_db(field, expected) < -100


@pytest.mark.parametrize("steps", [1, 7])
def test_a_constant_field_rotates_by_its_self_phase(steps):
    field = np.tile(np.sqrt([6e-3, 4e-3]), (3000, 1))
    alpha = 0.2 / 4.342945
    phase = 8 / 9 * 1.3 * 10e-3 * (1 - np.exp(-alpha * 75)) / alpha
    assert (
        compute_error_db(propagate(field, Span(75), RATE, steps), field * np.exp(1j * phase)) < -100
    )


def test_the_error_falls_with_the_square_of_the_step():
    field = generate_field(6)
    expected = propagate(field, Span(75), RATE, 200)
    errors = [compute_error_db(propagate(field, Span(75), RATE, n), expected) for n in (4, 8, 16)]
    assert np.diff(errors).max() < -9  # 12 dB in the limit


@pytest.mark.parametrize(("symbol_rate", "km", "spans"), [(10e9, 75, 5), (64e9, 80, 3)])
@pytest.mark.parametrize("power_dbm", [-4, 1, 5])
def test_the_default_steps_stay_far_below_the_noise(symbol_rate, km, spans, power_dbm):
    span, field = Span(km), generate_field(power_dbm, 1024)
    steps, expected = span.steps_for(2 * mean_power(field), symbol_rate), field
    for _ in range(spans):
        field = propagate(field, span, 4 * symbol_rate, steps)
        expected = propagate(expected, span, 4 * symbol_rate, 4 * steps)
    assert compute_error_db(field, expected) < -40


@given(st.integers(200, 3000), st.floats(-5, 8), st.integers(1, 5), st.integers(0, 9000))
def test_propagation_is_lossless_shift_invariant_and_invertible(symbols, dbm, steps, shift):
    field = generate_field(dbm, symbols)
    output = propagate(field, Span(80), RATE, steps)
    assert mean_power(output) == pytest.approx(mean_power(field), rel=1e-4)
    shifted = propagate(np.roll(field, shift, axis=0), Span(80), RATE, steps)
    assert compute_error_db(shifted, np.roll(output, shift, axis=0)) < -70
    assert compute_error_db(propagate(output, Span(80), RATE, steps, backward=True), field) < -70


def test_opticommpy_gives_the_same_field():
    from optic.models.channels import manakovSSF
    from optic.utils import parameters

    link = parameters()
    vars(link).update(Ltotal=150, Lspan=75, Fs=RATE, D=16.988, Fc=193.4145e12, amp="ideal")
    vars(link).update(nlprMethod=False, hz=1, prgsBar=False)
    start = generate_field(6, 512)
    expected = manakovSSF(start.astype(complex), link)
    for span, is_equal in [(Span(75), True), (Span(75, gamma_per_w_km=1.3 * 1.01), False)]:
        field = start
        for _ in range(2):
            field = propagate(field, span, RATE, 40)
        assert (compute_error_db(field, expected) < -60) == is_equal
