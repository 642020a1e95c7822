"""Single-mode fiber: the Manakov equation, solved by the split-step Fourier method.

    dA/dz = -alpha/2 A - j beta2/2 d^2A/dt^2 + j 8/9 gamma (|Ax|^2 + |Ay|^2) A

Fields are complex [samples, polarizations] in sqrt(W), and periodic in time.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from hwnleq.link.waveform import block_frequencies, by_blocks, phasor

LOSS_DB_KM = 0.2
BETA2_S2_KM = -21.6676e-24
GAMMA_PER_W_KM = 1.3
MANAKOV_FACTOR = 8 / 9
NOISE_FIGURE_DB = 5.0
PHOTON_J = 6.62607015e-34 * 193.4145e12

_MAX_STEP_COUNT = 256


@dataclass(frozen=True)
class Span:
    """A length of fiber and the amplifier that compensates its loss."""

    km: float
    beta2_s2_km: float = BETA2_S2_KM
    gamma_per_w_km: float = GAMMA_PER_W_KM
    loss_db_km: float = LOSS_DB_KM
    noise_figure_db: float = NOISE_FIGURE_DB

    @property
    def alpha_per_km(self) -> float:
        return float(self.loss_db_km * np.log(10) / 10)

    @property
    def effective_km(self) -> float:
        return float(-np.expm1(-self.alpha_per_km * self.km) / self.alpha_per_km)

    @property
    def kerr_rad_per_w(self) -> float:
        return MANAKOV_FACTOR * self.gamma_per_w_km * self.effective_km

    @property
    def noise_w_hz(self) -> float:
        """The amplifier's noise density in each polarization: (F G - 1) h nu / 2."""
        return (10 ** ((self.noise_figure_db + self.loss_db_km * self.km) / 10) - 1) * PHOTON_J / 2

    def steps_for(self, power_w: float, symbol_rate: float) -> int:
        """Return the step count for an error of about -47 dB or less, 20 dB below the noise.

        The error grows with the Kerr phase times the phase mismatch at the band's edge.
        """
        kerr_rad = abs(self.kerr_rad_per_w) * power_w
        mismatch_rad = abs(self.beta2_s2_km) * (np.pi * symbol_rate) ** 2 * self.effective_km
        return min(3 + int(50 * kerr_rad * mismatch_rad), _MAX_STEP_COUNT)


def create_leaf_span(km: float) -> Span:
    """A span of large effective area fiber (LEAF), with a 4.5 dB noise figure."""
    return Span(km, -5.357e-24, 2.0, loss_db_km=0.225, noise_figure_db=4.5)


def dispersion_rad(frequency_hz: np.ndarray, beta2_s2: float) -> np.ndarray:
    """beta2 L w^2 / 2 for the accumulated dispersion `beta2_s2` = beta2 L."""
    return beta2_s2 / 2 * (2 * np.pi * frequency_hz) ** 2


def dispersion_response(frequency_hz: np.ndarray, beta2_s2: float) -> np.ndarray:
    """exp(j `dispersion_rad`), in single precision."""
    return phasor(dispersion_rad(frequency_hz, beta2_s2))


def propagate(
    field: np.ndarray, span: Span, sample_rate: float, steps: int, *, backward: bool = False
) -> np.ndarray:
    """Propagate `field` through one noiseless span, or invert the span if `backward`.

    Every step has the same Kerr phase, applied at the step's center of power. The record is cut
    into overlapping blocks, and each goes through all steps while it is in the CPU cache.
    """
    spread = 2 * np.pi * abs(span.beta2_s2_km) * span.km * sample_rate**2
    margin = int(spread / 2)
    sign = -1 if backward else 1
    frequency_hz = block_frequencies(margin) * sample_rate
    responses = [
        dispersion_response(frequency_hz, sign * span.beta2_s2_km * km)
        for km in _compute_step_distances_km(span, steps)[::sign]
    ]
    kerr_rad_per_w = np.float32(sign * span.kerr_rad_per_w / steps)
    return by_blocks(
        field, margin, lambda blocks: _run_split_steps(blocks, responses, kerr_rad_per_w)
    )


def _compute_step_distances_km(span: Span, steps: int) -> np.ndarray:
    """Return the distances between the span's start, each Kerr rotation and the span's end."""
    power = np.linspace(1, np.exp(-span.alpha_per_km * span.km), steps + 1)
    centers_km = np.diff(power * (1 - np.log(power))) / np.diff(power) / span.alpha_per_km
    return np.diff(centers_km, prepend=0, append=span.km)


def _run_split_steps(
    blocks: np.ndarray, responses: list[np.ndarray], kerr_rad_per_w: np.float32
) -> np.ndarray:
    rotation = np.empty(blocks.shape[1:], np.complex64)
    for step, response in enumerate(responses):
        if step:
            squares = np.square(blocks.view(np.float32)).sum(axis=0)
            phase = squares[:, ::2] + squares[:, 1::2]
            phase *= kerr_rad_per_w
            rotation.real, rotation.imag = np.cos(phase), np.sin(phase)
            blocks *= rotation
        blocks = fft.fft(blocks, overwrite_x=True)
        blocks *= response
        blocks = fft.ifft(blocks, overwrite_x=True)
    return blocks
