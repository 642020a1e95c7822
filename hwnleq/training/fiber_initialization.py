"""The initial filters of digital back-propagation.

Frequencies are in cycles per symbol, and dispersion is beta2 x length x symbol rate squared.
"""

import numpy as np
from numpy.typing import NDArray

from hwnleq.dsp.fiber_estimation import ASSUMED_ROLLOFF
from hwnleq.link.fiber import dispersion_rad
from hwnleq.link.waveform import root_raised_cosine


def compute_step_dispersions(dispersion: float, steps: int) -> NDArray[np.floating]:
    """Return the dispersion at each nonlinear step, from the receiver to the transmitter."""
    return dispersion * (np.arange(steps)[::-1] + 0.5) / steps


def design_symmetric_fir(
    taps: int, dispersion: float, *, shaped: bool
) -> NDArray[np.complexfloating]:
    """Return least-squares taps at two samples per symbol, from the center outward.

    A `shaped` filter includes the pulse shape; otherwise it is an all-pass weighted in band.
    """
    frequency = np.linspace(0, 1, 4 * taps + 256)
    pulse = root_raised_cosine(frequency, ASSUMED_ROLLOFF, np.float64)
    target = np.exp(1j * dispersion_rad(frequency, dispersion)) * (pulse if shaped else 1)
    weight = np.ones_like(frequency) if shaped else pulse + 0.05
    basis = 2 * np.cos(np.pi * np.outer(frequency, np.arange(taps // 2 + 1)))
    basis[:, 0] = 1
    return np.linalg.lstsq(basis * weight[:, None], target * weight)[0]
