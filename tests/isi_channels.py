"""Real-valued links with intersymbol interference, at one sample per symbol."""

import numpy as np
from scipy import signal

from hwnleq.signals.capture import Capture


def simulate_isi(
    taps, snr_db, *, levels=2, symbols=2**15, square=0.0, noise_pole=0.0, channels=1, seed=0
):
    """PAM through `taps`, then y + `square` y^2 at unit power, then first-order colored noise."""
    rng = np.random.default_rng(seed)
    sent = 2.0 * rng.integers(levels, size=(symbols, channels)) + 1 - levels
    clean = signal.lfilter(taps, [1], sent, axis=0)
    clean /= clean.std()
    noise = signal.lfilter([1], [1, -noise_pole], rng.normal(size=sent.shape), axis=0)
    noise *= 10 ** (-snr_db / 20) / noise.std()
    return Capture(clean + square * clean**2 + noise, sent)
