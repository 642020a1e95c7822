"""Noise loading: white Gaussian noise added to a record, so that it has errors to count."""

import zlib
from dataclasses import replace

import numpy as np

from hwnleq.signals.capture import Capture
from hwnleq.signals.constellation import to_rails
from hwnleq.signals.sample_format import CODE_WIDTHS, get_code_range

_FINGERPRINT_ROWS = 4096


def load_noise(capture: Capture, snr_db: float, samples_per_symbol: float, seed: int) -> Capture:
    """Add noise that alone would give `snr_db` per symbol after a matched filter.

    The signal power is that of the record without its mean, averaged over the channels.
    """
    rx = capture.rx
    variance = float(np.var(rx, axis=0).mean()) * samples_per_symbol * 10 ** (-snr_db / 10)
    if np.iscomplexobj(rx) or (capture.tx is not None and np.iscomplexobj(capture.tx)):
        variance /= 2  # per rail; a real passband record has two samples per complex one
    # Each record gets its own noise, so a test record never repeats that of the training.
    random = np.random.default_rng([seed, zlib.crc32(rx[:_FINGERPRINT_ROWS].tobytes())])
    noise = random.standard_normal((*rx.shape, 1 + np.iscomplexobj(rx)), np.float32)
    noise *= np.float32(variance**0.5)
    noisy = rx + (noise.view(np.complex64) if np.iscomplexobj(rx) else noise)[..., 0]
    note = f"White noise was added to the record, at an SNR of {snr_db:g} dB per symbol."
    return replace(capture, rx=noisy, notes=(*capture.notes, note))


def restore_codes(noisy: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Round and saturate `noisy` as the ADC would, if `original` holds integer codes."""
    rails = to_rails(original)
    low, high = int(rails.min()), int(rails.max())
    ranges = (get_code_range(bits, low < 0) for bits in CODE_WIDTHS)
    codes = next((each for each in ranges if low in each and high in each), None)
    if codes is None or (rails != np.rint(rails)).any():
        return noisy
    real, imaginary = (np.rint(part).clip(codes[0], codes[-1]) for part in (noisy.real, noisy.imag))
    return real + 1j * imaginary if np.iscomplexobj(noisy) else real
