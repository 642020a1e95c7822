"""Links in double precision that share no code with `hwnleq.link`."""

import numpy as np
from scipy import fft, signal

from hwnleq.signals.capture import Capture

SYMBOL_RATE = 32e9


def generate_qam(rng, symbols, levels=4, channels=2, real=False):
    rails = 2.0 * rng.integers(levels, size=(symbols, channels, 2)) + 1 - levels
    points = rails[..., 0] if real else rails[..., 0] + 1j * rails[..., 1]
    return points / np.sqrt(np.mean(np.abs(points) ** 2))


def compute_rrc_response(frequency, rolloff):
    edge = np.clip((np.abs(frequency) - (1 - rolloff) / 2) / rolloff, 0, 1)
    return np.sqrt((1 + np.cos(np.pi * edge)) / 2)


def shape_waveform(tx, sps, rolloff=0.1, delay=0.0, response=None):
    """One period, with a whole number of samples. `response` maps frequency to a gain or matrix."""
    samples = round(len(tx) * sps)
    bins = np.rint(fft.fftfreq(samples) * samples).astype(int)
    frequency = bins / len(tx)
    spectrum = fft.fft(tx, axis=0)[bins % len(tx)] * sps
    spectrum *= (
        compute_rrc_response(frequency, rolloff) * np.exp(-2j * np.pi * frequency * delay)
    )[:, None]
    if response:
        spectrum = response(frequency[:, None], spectrum)
    return fft.ifft(spectrum, axis=0)


def rotate_polarization(x, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    x, y = x[:, 0], x[:, 1] * np.exp(0.9j)
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=1)


def simulate_record(
    seed=0,
    symbols=16_000,
    levels=4,
    channels=2,
    sps=2.0,
    rolloff=0.1,
    snr_db=20.0,
    delay=0.0,
    spread=0.0,  # symbols of dispersion across the band
    offset=0.0,  # symbol rates
    linewidth=0.0,  # symbol rates
    angle=0.6,
    spin=0.0,  # further radians of polarization rotation over the record
    dgd=0.0,  # symbols
    ppm=0.0,
    periods=1.0,
    conjugate=False,
    real=False,
    rates=True,
    tx=None,
):
    """A capture whose best linear receiver reaches `snr_db`."""
    rng = np.random.default_rng(seed)
    tx = generate_qam(rng, symbols, levels, channels) if tx is None else tx

    def apply_fiber(frequency, spectrum):
        if channels == 2:
            spectrum = rotate_polarization(spectrum, 0.785 * bool(dgd))
            spectrum = spectrum * np.exp(1j * np.pi * frequency * dgd * np.array([1, -1]))
        return spectrum * np.exp(1j * np.pi * spread * frequency**2)

    x = shape_waveform(tx, sps * (1 + ppm * 1e-6), rolloff, delay, apply_fiber)
    x = x[np.arange(int(len(x) * periods)) % len(x)]
    if channels == 2:
        x = rotate_polarization(x, angle + np.linspace(0, spin, len(x)))
    walk = rng.normal(0, np.sqrt(2 * np.pi * linewidth / sps), len(x))
    x = x * np.exp(1j * np.cumsum(walk + 2 * np.pi * offset / sps))[:, None]
    noise = rng.normal(0, np.sqrt(sps / 2 / 10 ** (snr_db / 10)), (2, *x.shape))
    x = np.sqrt(2) * x.real + noise[0] if real else x + noise[0] + 1j * noise[1]
    x = x.conj() if conjugate else x
    return Capture(x, tx, *((SYMBOL_RATE, SYMBOL_RATE * sps) if rates else ()))


def simulate_symbols(seed=0, symbols=8000, levels=4, channels=2, snr_db=20.0, real=False):
    """One sample per symbol with nothing but noise."""
    rng = np.random.default_rng(seed)
    tx = generate_qam(rng, symbols, levels, channels, real)
    noise = rng.normal(0, 10 ** (-snr_db / 20), (2, *tx.shape))
    return Capture(tx + (noise[0] if real else (noise[0] + 1j * noise[1]) / np.sqrt(2)), tx)


def design_rrc_taps(sps, rolloff, span):
    """Root-raised-cosine taps from the textbook formula in time, with unit energy."""
    t = np.arange(-span * sps // 2, span * sps // 2 + 1) / sps + 1e-7
    top = np.sin(np.pi * t * (1 - rolloff)) + 4 * rolloff * t * np.cos(np.pi * t * (1 + rolloff))
    taps = top / (np.pi * t * (1 - (4 * rolloff * t) ** 2))
    return taps / np.linalg.norm(taps)


def add_iq_imbalance(x, gain_db=0.8, phase_deg=6.0):
    phase = np.radians(phase_deg)
    return x.real + 1j * 10 ** (gain_db / 20) * (x.imag * np.cos(phase) + x.real * np.sin(phase))


def simulate_kerr_record(seed=0, symbols=2**15, power_dbm=1.0, steps=15, imbalance_at="receiver"):
    """DP-64QAM at 10 GBd over 5 x 75 km, at 40 GSa/s, with two 100 kHz lasers 150 MHz apart.

    The pulse is a causal FIR filter, the pattern is sent once after an idle time of unknown
    length, and the Fourier convention alternates with the seed.
    """
    rng = np.random.default_rng(seed)
    tx, rate, power_w = generate_qam(rng, symbols, 8), 40e9, 1e-3 * 10 ** (power_dbm / 10)
    x = signal.upfirdn(2 * design_rrc_taps(4, 0.1, 64), tx, 4, axis=0)
    idle = rng.integers(2000)
    x = np.pad(x, ((idle, fft.next_fast_len(len(x) + idle) - len(x) - idle), (0, 0)))
    omega = 2 * np.pi * fft.fftfreq(len(x), 1 / rate)[:, None]
    sign, step_km, alpha = (-1) ** seed, 75 / steps, 0.2 / 4.343

    def simulate_laser(frequency_hz):
        walk = rng.normal(0, np.sqrt(2 * np.pi * 100e3 / rate), len(x))
        return np.exp(1j * np.cumsum(walk + 2 * np.pi * frequency_hz / rate))[:, None]

    def generate_noise(power):
        return rng.normal(0, np.sqrt(power / 2), (len(x), 4)).view(complex)

    def apply_response(x, response):
        return fft.ifft(fft.fft(x, axis=0) * response, axis=0)

    x = add_iq_imbalance(x) if imbalance_at == "transmitter" else x
    x = apply_response(x * simulate_laser(0), np.exp(-1j * omega / rate * rng.random()))
    x *= np.sqrt(power_w / 2 / np.mean(np.abs(x) ** 2))
    half_step = np.exp(sign * 0.25j * -21.6676e-24 * step_km * omega**2 - alpha * step_km / 4)
    for _ in range(5):
        x = apply_response(x, half_step)
        for step in range(1, steps + 1):
            power = np.sum(np.abs(x) ** 2, axis=1, keepdims=True)
            x *= np.exp(sign * 1j * 8 / 9 * 1.3 * step_km * power)
            x = apply_response(x, half_step if step == steps else half_step**2)
        x = x * 10**0.75 + generate_noise((10**2 - 1) * 1.2816e-19 / 2 * rate)
    x = rotate_polarization(x, rng.uniform(0, np.pi)) * simulate_laser(150e6) / np.sqrt(
        power_w / 2
    ) + generate_noise(4 / 10**2.5)
    return Capture(add_iq_imbalance(x) if imbalance_at == "receiver" else x, tx, 10e9, rate)


def simulate_pam4_record(seed=0, symbols=20_000, snr_db=19.0, delay=37, quadratic_gain=0.06):
    """Direct detection at two samples per symbol: square pulses, band limits, inverted sign."""
    rng = np.random.default_rng(seed)
    tx = generate_qam(rng, symbols, 4, 1, real=True)
    drive = signal.lfilter(*signal.bessel(4, 0.35 / 4, norm="mag"), np.repeat(tx, 8, 0), axis=0)
    drive = signal.lfilter(
        *signal.bessel(4, 0.9 / 4, norm="mag"), drive + quadratic_gain * drive**2, axis=0
    )
    x = np.roll(drive, 4 * delay + seed, axis=0)[::4]
    return Capture(0.3 - 0.02 * (x + rng.normal(0, 10 ** (-snr_db / 20), x.shape)), tx)


def build_drifting_captures(
    seed, levels=4, is_real=False, fade=0.0, phase_rad=0.0, offset=0.0, margin_db=4
):
    """Return one capture with a random echo, and the same with drift applied after the noise."""
    rng = np.random.default_rng(seed)
    static = simulate_symbols(seed, 24_000, levels, 1, 6 * np.log2(levels) + margin_db, is_real)
    echo = rng.uniform(-0.15, 0.15, (2, 2)) @ [1, 0 if is_real else 1j]
    rx = static.rx + signal.lfilter([0, *echo], 1, static.tx, axis=0)
    time = np.linspace(0, 1, len(rx))[:, None]
    waves = np.sin(2 * np.pi * (time * rng.uniform(1, 6, 3) + rng.random(3)))[..., None]
    drifting = rx * (1 + fade * waves[:, 0]) + offset * waves[:, 1]
    if not is_real:
        drifting = drifting * np.exp(1j * phase_rad * waves[:, 2])
    return Capture(rx, static.tx), Capture(drifting, static.tx)
