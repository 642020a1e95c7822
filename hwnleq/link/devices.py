"""Transmitter and receiver device models. Arrays are [samples, channels]."""

import numpy as np
from scipy import fft

from hwnleq.link import waveform
from hwnleq.link.waveform import block_frequencies, mean_power, phasor

_ADC_RANGE_SIGMAS = 4


def random_qam(symbols: int, levels: int, rng: np.random.Generator) -> np.ndarray:
    """Two channels of square QAM with `levels` on each rail, at unit power."""
    rails = 2.0 * rng.integers(levels, size=(symbols, 4)) + 1 - levels
    return rails.view(np.complex128) / np.sqrt(2 * (levels**2 - 1) / 3)


def unit_power(samples: np.ndarray) -> np.ndarray:
    return samples / np.float32(np.sqrt(mean_power(samples)))


def noise(like: np.ndarray, power: float, rng: np.random.Generator) -> np.ndarray:
    """Return white Gaussian noise with `power` per channel, real or complex as `like` is."""
    rails = 2 if np.iscomplexobj(like) else 1
    draws = rng.standard_normal((like.shape[1], len(like) * rails), np.float32)
    draws *= np.float32(np.sqrt(power / rails))
    return (draws.view(np.complex64) if rails == 2 else draws).T


def laser(
    length: int, sample_rate: float, linewidth_hz: float, offset_hz: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a carrier [length, 1] with Wiener phase noise of 2 pi linewidth rad^2 per second."""
    walk = np.sqrt(2 * np.pi * linewidth_hz / sample_rate) * rng.standard_normal(length)
    start = rng.uniform(0, 2 * np.pi) if linewidth_hz else 0.0
    phase_rad = start + np.cumsum(walk + 2 * np.pi * offset_hz / sample_rate)
    return phasor(phase_rad)[:, None]


def modulator(
    signal: np.ndarray, drive_i_rad: float, drive_q_rad: float, gain_q: float = 1.0
) -> np.ndarray:
    """sin(drive_i I) + j gain_q sin(drive_q Q), scaled back to unit power."""
    if drive_i_rad == 0:
        return signal
    in_phase, quadrature = np.sin(drive_i_rad * signal.real), np.sin(drive_q_rad * signal.imag)
    return unit_power(in_phase + 1j * gain_q * quadrature)


def power_amplifier(signal: np.ndarray, saturation: float, phase_rad: float) -> np.ndarray:
    """Gain (1 + (P / saturation)^2)^-1/4 and phase `phase_rad` P / (1 + 0.2 P) at power P."""
    power = np.abs(signal) ** 2
    gain = (1 + (power / saturation) ** 2) ** -0.25
    return signal * gain * phasor(phase_rad * power / (1 + 0.2 * power))


def rotate(field: np.ndarray, angle_rad: float) -> np.ndarray:
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    return (np.array([[cos, -sin], [sin, cos]], np.complex64) @ field.T).T


def birefringence(field: np.ndarray, delay_samples: float, rng: np.random.Generator) -> np.ndarray:
    """Delay one of two random orthogonal polarizations against the other."""
    axes = np.linalg.qr(rng.standard_normal((2, 4)).view(np.complex128))[0].astype(np.complex64)
    memory = int(delay_samples)
    frequencies = np.outer([1, -1], block_frequencies(memory))
    delays = phasor(np.pi * delay_samples * frequencies)
    jones = np.einsum("ki,kf,kj->ijf", axes.conj(), delays, axes)[:, :, None]

    def apply_jones_matrix(blocks: np.ndarray) -> np.ndarray:
        x, y = fft.fft(blocks, overwrite_x=True)
        return fft.ifft(jones[:, 0] * x + jones[:, 1] * y, overwrite_x=True)

    return waveform.by_blocks(field, memory, apply_jones_matrix)


def iq_imbalance(signal: np.ndarray, gain_db: float, phase_deg: float) -> np.ndarray:
    """Keep I, and replace Q by gain (Q cos(phase) + I sin(phase))."""
    gain, phase = 10 ** (gain_db / 20), np.radians(phase_deg)
    result = signal.copy(order="K")
    result.imag = gain * (np.cos(phase) * signal.imag + np.sin(phase) * signal.real)
    return result


def quantize(signal: np.ndarray, bits: int) -> np.ndarray:
    """Quantize each rail to 2^bits levels over +-4 standard deviations. `bits=0` disables it."""
    if bits == 0:
        return signal
    codes, step = convert_to_codes(np.ascontiguousarray(signal).view(signal.real.dtype), bits)
    return ((codes + 0.5) * step).view(signal.dtype)


def convert_to_codes(rails: np.ndarray, bits: int) -> tuple[np.ndarray, np.float32]:
    """Return the signed codes of an ADC with a range of +-4 standard deviations, and its step."""
    half_range = 2 ** (bits - 1)
    step = np.float32(_ADC_RANGE_SIGMAS * np.sqrt(mean_power(rails)) / half_range)
    return np.clip(np.floor(rails / step), -half_range, half_range - 1), step
