"""The link presets, from random symbols to the record that an oscilloscope would save."""

from types import SimpleNamespace

import numpy as np
from scipy import fft

from hwnleq.errors import InputError
from hwnleq.link import devices, waveform
from hwnleq.link.devices import laser, noise
from hwnleq.link.fiber import BETA2_S2_KM, Span, create_leaf_span, dispersion_response, propagate
from hwnleq.link.settings import LinkSettings, resolve_preset
from hwnleq.link.symbols import draw_symbols
from hwnleq.link.waveform import filtered, mean_power, root_raised_cosine, shape_pulses
from hwnleq.progress import show_task, track_items
from hwnleq.signals.capture import Capture
from hwnleq.threads import use_one_blas_thread

SAMPLES_PER_SYMBOL = 4  # room for third-order products, which are three times as wide
TERAHERTZ_IF_HZ = 12.8e9
_MAX_SAMPLES = 2**26
_BESSEL_POLYNOMIAL = (1, 10, 45, 105, 105)  # fourth order, with unit delay
_BESSEL_3DB_RAD = 2.1139


@use_one_blas_thread()
def simulate(preset: str, settings: LinkSettings | None = None, seed: int = 0) -> Capture:
    """Simulate a capture of the link `preset`. `seed` fixes symbols and noise."""
    link = SimpleNamespace(**resolve_preset(preset, settings or LinkSettings()).model_dump())
    rng = np.random.default_rng(seed)
    if preset.startswith("fiber"):
        span = (create_leaf_span if preset == "fiber-1190km" else Span)(link.span_km)
        return _simulate_fiber(link, span, rng)
    with show_task("Simulating the link"):
        if preset == "imdd-100g":
            return _simulate_direct_detection(link, rng)
        if preset == "thz-reference":
            return _simulate_terahertz_reference(link, rng)
        return _simulate_terahertz(link, rng)


def _simulate_fiber(link: SimpleNamespace, span: Span, rng: np.random.Generator) -> Capture:
    times = _compute_sampling_times(link, abs(link.offset_hz))
    rate = SAMPLES_PER_SYMBOL * link.symbol_rate
    power_w = 1e-3 * 10 ** (link.power_dbm / 10)
    sent, points = draw_symbols(link, 2, rng)
    field = shape_pulses(sent, SAMPLES_PER_SYMBOL, link.rolloff, link.delay_symbols)
    field = devices.modulator(field, link.drive_rad, link.drive_rad)
    amplitude = (power_w / 2) ** 0.5
    field *= laser(len(field), rate, link.linewidth_hz, 0, rng) * amplitude

    steps = span.steps_for(power_w, link.symbol_rate)
    for _ in track_items(range(link.spans), "Simulating the fiber"):
        field = propagate(field, span, rate, steps)
        field += noise(field, span.noise_w_hz * rate, rng)
        if link.pmd_ps_sqrt_km:
            delay_s = link.pmd_ps_sqrt_km * 1e-12 * np.sqrt(span.km)
            field = devices.birefringence(field, delay_s * rate, rng)
    field = devices.rotate(field, np.radians(link.rotation_deg)) / amplitude

    record = _sample_waveform(field, times, link)
    record *= laser(len(record), link.sample_rate, link.linewidth_hz, link.offset_hz, rng)
    record += noise(record, _compute_noise_power(link), rng)
    record = devices.iq_imbalance(record, link.iq_gain_db, link.iq_phase_deg)
    rx = devices.quantize(record, link.adc_bits)
    return Capture(
        rx,
        sent,
        link.symbol_rate,
        link.sample_rate,
        link.spans * link.span_km,
        constellation=points,
    )


def _simulate_direct_detection(link: SimpleNamespace, rng: np.random.Generator) -> Capture:
    """PAM on the intensity of one carrier, recorded as ADC codes at two samples per symbol."""
    sent, points = draw_symbols(link, 1, rng)
    if np.iscomplexobj(sent):
        raise InputError(
            "link.constellation is complex, but direct detection has one real rail. "
            'Use "pam4", "pam6", "pam8", or points whose Q is 0.'
        )
    wave = shape_pulses(sent, SAMPLES_PER_SYMBOL, link.rolloff)
    frequency = fft.fftfreq(len(wave), 1 / SAMPLES_PER_SYMBOL)
    laplace = 1j * _BESSEL_3DB_RAD * frequency / link.cutoff_ratio
    low_pass = _BESSEL_POLYNOMIAL[-1] / np.polyval(_BESSEL_POLYNOMIAL, laplace)
    drive = np.tanh(0.25 * devices.unit_power(filtered(wave, low_pass).real)) / 0.25
    dispersion = dispersion_response(frequency * link.symbol_rate, BETA2_S2_KM * link.length_km)
    power = np.abs(filtered(np.cos(np.pi / 4 - 0.325 * drive), dispersion)) ** 2
    record = filtered(power - power.mean(), low_pass).real[:: SAMPLES_PER_SYMBOL // 2]
    record = record + noise(record, 2 * 10 ** (-link.snr_db / 10) * mean_power(record), rng)
    rx = devices.convert_to_codes(record, link.adc_bits)[0] if link.adc_bits else record
    return Capture(rx, sent, link.symbol_rate, 2 * link.symbol_rate, constellation=points)


def _simulate_terahertz(link: SimpleNamespace, rng: np.random.Generator) -> Capture:
    carrier_hz = TERAHERTZ_IF_HZ + link.offset_hz
    times = _compute_sampling_times(link, abs(carrier_hz))
    sent, points = draw_symbols(link, 2, rng)
    wave = shape_pulses(sent, SAMPLES_PER_SYMBOL, link.rolloff, link.delay_symbols)
    wave = devices.modulator(wave, link.drive_rad, link.drive_rad)
    wave = devices.power_amplifier(wave, 10 ** (link.backoff_db / 10), link.am_pm_rad)
    frequency_hz = fft.fftfreq(len(wave), 1 / (SAMPLES_PER_SYMBOL * link.symbol_rate))
    band_edge = 2j * frequency_hz / link.bandwidth_hz
    wave = filtered(wave, 1 / (1 + np.sqrt(2) * band_edge + band_edge**2))  # Butterworth
    leakage = 10 ** (link.leakage_db / 20)
    wave = devices.unit_power(wave @ np.array([[1, leakage], [1j * leakage, 1]], np.complex64))

    # The photodiode mixes two free-running lasers, so the carrier has the linewidth of both.
    record = _sample_waveform(wave, times, link)
    record *= laser(len(record), link.sample_rate, 2 * link.linewidth_hz, carrier_hz, rng)
    record = 2**0.5 * record.real
    record += noise(record, _compute_noise_power(link) * mean_power(record) / 2, rng)
    rx = devices.quantize(record, link.adc_bits)
    return Capture(rx, sent, link.symbol_rate, link.sample_rate, constellation=points)


def _simulate_terahertz_reference(link: SimpleNamespace, rng: np.random.Generator) -> Capture:
    """A memoryless nonlinearity between two pulse filters, recovered at one sample per symbol."""
    rolloff = 0.1
    sent, points = draw_symbols(link, 2, rng)
    wave = shape_pulses(sent, SAMPLES_PER_SYMBOL, rolloff)
    wave = devices.power_amplifier(devices.modulator(wave, 0.85, 0.92, 0.96), 2, 0.2)
    wave = wave @ np.array([[1, 0.05], [0.06j, 1]], np.complex64)
    frequency = fft.fftfreq(len(wave), 1 / SAMPLES_PER_SYMBOL)
    symbols = filtered(wave, root_raised_cosine(frequency, rolloff))[::SAMPLES_PER_SYMBOL]
    return Capture(
        symbols + noise(symbols, 10 ** (-link.snr_db / 10), rng), sent, constellation=points
    )


def _compute_sampling_times(link: SimpleNamespace, carrier_hz: float) -> np.ndarray:
    """Return the oscilloscope's sampling instants, in symbol periods."""
    min_rate_hz = 2 * carrier_hz + (1 + link.rolloff) * link.symbol_rate
    if link.sample_rate < min_rate_hz:
        raise InputError(
            f"link.sample_rate={link.sample_rate:g} is below the Nyquist rate. "
            f"Set it to at least {min_rate_hz:g}."
        )
    samples = round(link.symbols * link.sample_rate / link.symbol_rate)
    if samples > _MAX_SAMPLES:
        raise InputError(
            f"The record would have {samples:,} samples, and the limit is {_MAX_SAMPLES:,}. "
            "Lower link.symbols or link.sample_rate."
        )
    period = link.symbol_rate / link.sample_rate / (1 + link.clock_offset_ppm * 1e-6)
    return np.arange(samples) * period


def _sample_waveform(wave: np.ndarray, times: np.ndarray, link: SimpleNamespace) -> np.ndarray:
    cutoff = min(1.0, link.sample_rate / (SAMPLES_PER_SYMBOL * link.symbol_rate))
    return waveform.interpolate(wave, times * SAMPLES_PER_SYMBOL % len(wave), cutoff)


def _compute_noise_power(link: SimpleNamespace) -> float:
    """Return the noise power over the full band of a complex record of unit signal power."""
    return float(10 ** (-link.snr_db / 10) * link.sample_rate / link.symbol_rate)
