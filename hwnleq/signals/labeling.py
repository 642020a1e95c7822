"""Standard point sets in the order of their bit labels, and labels for any other set."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hwnleq.signals.constellation import compute_min_distance, encode_gray

_NEIGHBOR_TOLERANCE = 1.05  # points within this multiple of the smallest distance are neighbors
_WEIGHT_DECAY = 3.0  # of the confusion probability, per squared minimum distance
_MIN_COST_REDUCTION = 1e-6


def build_gray_pam(bit_count: int) -> NDArray[np.float64]:
    """Return the odd integers, with a Gray code counted from the lowest."""
    return 2.0 * np.argsort(encode_gray(np.arange(2**bit_count))) + 1 - 2**bit_count


def build_gray_psk(bit_count: int) -> NDArray[np.complex128]:
    return np.exp(1j * np.pi * build_gray_pam(bit_count) / 2**bit_count)


def build_rectangular_qam(bit_count: int) -> NDArray[np.complex128]:
    """Return QAM with a Gray code per rail. The I rail has the first bits, and any odd one."""
    q_bits = bit_count // 2
    return (build_gray_pam(bit_count - q_bits)[:, None] + 1j * build_gray_pam(q_bits)).ravel()


def build_cross_qam(bit_count: int) -> NDArray[np.complex128]:
    """Return 32-, 128- or 512-QAM: a Gray-coded rectangle whose outer columns are folded."""
    points, unit = build_rectangular_qam(bit_count), 2 ** (bit_count // 2 - 1)
    x, y = np.abs(points.real), np.abs(points.imag)
    folded = np.where(
        y > unit, x - 2 * unit + 1j * (4 * unit - y), 4 * unit - x + 1j * (y + 2 * unit)
    )
    folded = np.sign(points.real) * folded.real + 1j * np.sign(points.imag) * folded.imag
    return np.where(x > 3 * unit, folded, points)


def assign_labels(points: NDArray) -> tuple[NDArray[np.int64], str]:
    """Return a label for each of the complex or real `points`, and a description of them.

    Neighboring points differ in as few bits as a local search achieves.
    """
    size = len(points)
    bit_count = (size - 1).bit_length()
    if not np.iscomplexobj(points):
        first = (2**bit_count - size) // 2
        labels = encode_gray(first + np.argsort(np.argsort(points)))
        codes = " ".join(f"{label:0{bit_count}b}" for label in labels[np.argsort(points)])
        return labels, f"a Gray code from the lowest level: {codes}"
    distances = np.abs(points[:, None] - points) + np.diag(np.full(size, np.inf))
    weights = np.exp(-_WEIGHT_DECAY * np.square(distances / distances.min()))
    labels = min(
        _iterate_initial_labels(points, bit_count),
        key=lambda each: (weights * _count_differing_bits(each)).sum(),
    )
    is_neighbor = distances <= _NEIGHBOR_TOLERANCE * distances.min(axis=1, keepdims=True)
    if _count_differing_bits(labels)[is_neighbor].max() == 1:
        return labels, "a Gray code, in which nearest neighbors differ in one bit"
    labels = _swap_labels(labels, weights)
    mean = _count_differing_bits(labels)[is_neighbor].mean()
    return (
        labels,
        f"a quasi-Gray code, in which nearest neighbors differ in {mean:.2f} bits on average",
    )


def _count_differing_bits(labels: NDArray) -> NDArray:
    return np.bitwise_count(labels[:, None] ^ labels)


def _iterate_initial_labels(points: NDArray, bit_count: int) -> Iterator[NDArray[np.int64]]:
    """Yield the labels of the matching points of each standard set, and those of a star."""
    from scipy.optimize import linear_sum_assignment

    upright = points * np.exp(-0.25j * np.angle(-np.sum(points**4)))  # E[x^4] < 0 for upright QAM
    templates = [build_rectangular_qam(bit_count)]
    if bit_count % 2 and bit_count >= 5:
        templates.append(build_cross_qam(bit_count))
    for template in templates:
        scale = template.std() / points.std()
        if len(points) < len(template):
            scale = 2 / compute_min_distance(points)
        for rotated in (upright, points, 1j * points):
            yield linear_sum_assignment(np.abs(scale * rotated[:, None] - template) ** 2)[1]
    # The small rotation keeps a point on the negative real axis from changing sides by rounding.
    angles, by_radius = np.angle(points * np.exp(1e-3j)), np.argsort(np.abs(points))
    for ring_bits in range(min(bit_count, 3)):
        labels = np.empty(len(points), np.int64)
        for ring, members in enumerate(np.array_split(by_radius, 2**ring_bits)):
            phase_labels = encode_gray(np.arange(len(members)))
            ring_label = (ring ^ ring >> 1) << bit_count - ring_bits
            labels[members[np.argsort(angles[members])]] = ring_label | phase_labels
        yield labels


def _swap_labels(labels: NDArray, weights: NDArray) -> NDArray[np.int64]:
    """The binary switching algorithm: swap two labels while that lowers the weighted bit errors."""
    labels, shifts = labels.copy(), np.arange(int(labels.max()).bit_length())
    for _ in range(len(labels)):
        signs = 1.0 - 2 * (labels[:, None] >> shifts & 1)
        agreement = weights @ signs @ signs.T  # [point, label of another point]
        gains = agreement - np.diag(agreement)[:, None]
        gains = gains + gains.T - 4 * weights * _count_differing_bits(labels)
        pair = np.array(np.unravel_index(gains.argmax(), gains.shape))
        if gains.max() < _MIN_COST_REDUCTION:
            break
        labels[pair] = labels[pair[::-1]]
    return labels
