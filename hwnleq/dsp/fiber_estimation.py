"""Estimation of a fiber's dispersion and Kerr phase from recovered symbols.

Frequencies are in cycles per symbol, and dispersion is beta2 x length x symbol rate squared.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from hwnleq.link.fiber import dispersion_response
from hwnleq.link.waveform import root_raised_cosine

ASSUMED_ROLLOFF = 0.1
MAX_DISPERSION = 20.0
_SEARCH_SYMBOLS = 8192
# Below this fraction of the error energy, an estimate is no better than chance.
_MIN_EXPLAINED_FRACTION = 0.005
_SECTION_RANGE = (0.03, 0.125)  # of the dispersion of one section of the search
_SECTION_FRACTION = 0.08  # of the dispersion before a section


@dataclass(frozen=True)
class FiberEstimate:
    dispersion: float
    phase_per_power: float  # the link's Kerr phase in rad per unit of summed power
    explained_fraction: float  # of the linear equalizer's error energy

    @property
    def is_significant(self) -> bool:
        return self.explained_fraction >= _MIN_EXPLAINED_FRACTION


def estimate_fiber(
    symbols: NDArray[np.float32], target: NDArray[np.float32], index: NDArray, limit: float
) -> FiberEstimate:
    """Return the dispersion within +-`limit` whose first-order Kerr term best fits the error.

    `target` holds the sent rails of the rows `index` of `symbols`.
    """
    fits = (fit_sections(symbols, target, index, sign * limit) for sign in (-1, 1))
    return max((fit for each in fits for fit in each), key=lambda fit: fit.explained_fraction)


def fit_sections(
    symbols: NDArray[np.float32], target: NDArray[np.float32], index: NDArray, dispersion: float
) -> list[FiberEstimate]:
    """Fit fibers that grow section by section up to `dispersion`, and so share their terms."""
    count = min(_SEARCH_SYMBOLS, index[-1] + 1 - index[0])
    known = index[index < index[0] + count] - index[0]
    record, sent = (
        np.ascontiguousarray(rails).view(np.complex64).T
        for rails in (symbols[index[0] : index[0] + count], target[: len(known)])
    )
    frequency = fft.fftfreq(2 * count, 0.5)
    pulse = root_raised_cosine(frequency, ASSUMED_ROLLOFF, np.float32)
    spectrum, received = 2 * np.tile(fft.fft(record), 2) * pulse, record[:, known].ravel()
    error, total, end, fits = sent.ravel() - received, np.zeros_like(received), 0.0, []
    while end < (length := abs(dispersion) or 1e-9):
        start, end = (
            end,
            min(end + float(np.clip(_SECTION_FRACTION * end, *_SECTION_RANGE)), length),
        )
        response = dispersion_response(frequency, np.copysign((start + end) / 2, dispersion))
        field = fft.ifft(spectrum * response)
        kerr = fft.fft(np.square(abs(field)).sum(0) * field) * (response.conj() * pulse)
        term = -0.5j * fft.ifft(kerr[:, :count] + kerr[:, count:])[:, known].ravel()
        # The linear equalizer has already removed the projection onto the symbols.
        term -= received * np.vdot(received, term) / np.vdot(received, received)
        total += (end - start) * term
        overlap, energy = np.vdot(total, error).real / end, np.vdot(total, total).real / end**2
        explained = overlap**2 / energy / max(np.vdot(error, error).real, 1e-30)
        signed_end = float(np.copysign(end, dispersion))
        fits.append(FiberEstimate(signed_end, float(overlap / energy), float(explained)))
    return fits
