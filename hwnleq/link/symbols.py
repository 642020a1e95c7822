"""The transmitter's constellation and its probabilistic shaping."""

import math
from types import SimpleNamespace

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from hwnleq.errors import InputError
from hwnleq.link.devices import random_qam
from hwnleq.link.settings import ConstellationName, Points
from hwnleq.signals import labeling
from hwnleq.signals.constellation import compute_min_distance
from hwnleq.signals.priors import compute_entropy_bits

_MAX_STEEPNESS = 1e4  # per unit of mean symbol energy


def draw_symbols(
    link: SimpleNamespace, channel_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the symbols [link.symbols, channel_count] at unit power, and `Capture.constellation`.

    That is None for uniform square QAM and for PAM, whose labels follow from the symbols.
    """
    points, name = build_points(link.constellation), str(link.constellation)
    priors = compute_shaping_priors(points, link.entropy_bits)
    points = points / np.sqrt(priors @ np.abs(points) ** 2)
    shape, levels = (link.symbols, channel_count), math.isqrt(len(points))
    if name.startswith("pam") and not link.entropy_bits:
        return rng.choice(np.sort(points), shape), None
    if name.endswith("qam") and levels**2 == len(points) and not link.entropy_bits:
        return random_qam(link.symbols, levels, rng)[:, :channel_count], None
    return rng.choice(points, shape, p=priors), None if name == "pam6" else points


def build_points(constellation: ConstellationName | Points) -> np.ndarray:
    """Return the points of `link.constellation`, in the order of their bit labels."""
    if not isinstance(constellation, str):
        points = np.array(constellation) @ np.array([1, 1j])
        if compute_min_distance(points) <= 1e-3 * np.abs(points).max():
            raise InputError("link.constellation contains a point twice. Give distinct points.")
        return points if points.imag.any() else points.real
    match constellation:
        case "qpsk":
            return labeling.build_rectangular_qam(2)
        case "pam6":
            return np.arange(-5.0, 6, 2)
        case "8qam":  # a star, with equal distances within the inner ring and to the outer one
            star = np.r_[labeling.build_rectangular_qam(2), (1 + 3**0.5) * 1j ** np.arange(4)]
            return star[np.argsort(labeling.assign_labels(star)[0])]
    bit_count = int(constellation.strip("qampsk")).bit_length() - 1
    if constellation.startswith("pam"):
        return labeling.build_gray_pam(bit_count)
    if constellation.endswith("psk"):
        return labeling.build_gray_psk(bit_count)
    return (labeling.build_cross_qam if bit_count % 2 else labeling.build_rectangular_qam)(
        bit_count
    )


def compute_shaping_priors(points: np.ndarray, entropy_bits: float) -> np.ndarray:
    """Return the Maxwell-Boltzmann distribution with `entropy_bits`. 0 gives the uniform one."""
    energies = np.abs(points) ** 2 / np.mean(np.abs(points) ** 2)

    def compute_entropy(steepness: float) -> float:
        return compute_entropy_bits(softmax(-steepness * energies))

    low, high = compute_entropy(_MAX_STEEPNESS), compute_entropy(0)
    if not entropy_bits or np.isclose(entropy_bits, high):
        return np.full(len(points), 1 / len(points))
    if not low < entropy_bits < high:
        raise InputError(
            f"link.entropy_bits={entropy_bits:g} is outside the range of this constellation, "
            f"{low:.3g} to {high:.3g}. Choose a value within it, or 0 for no shaping."
        )
    steepness = brentq(lambda each: compute_entropy(each) - entropy_bits, 0, _MAX_STEEPNESS)
    return softmax(-steepness * energies)
