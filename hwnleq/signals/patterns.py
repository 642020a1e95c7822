"""Structure in the sent symbols that a network could learn in place of the channel."""

import numpy as np
from numpy.typing import NDArray

from hwnleq.signals.constellation import Constellation, encode_gray

RUN_SYMBOLS = 64  # a run this long that occurs twice is a repeat, not chance
HASH_CHUNK_SYMBOLS = 2**13  # small enough for the CPU cache
MAX_PRBS_ORDER = 64
PRBS_PROBE_SYMBOLS = 4 * MAX_PRBS_ORDER  # random bits need a register of half this length
MIN_PRBS_CHANGES = 16  # shaping leaves some bits almost constant, which a short register gives too


def describe_patterns(constellation: Constellation | None, target: NDArray) -> list[str]:
    """Return notes on repeats and PRBS data in the sent rails."""
    notes = []
    if (origins := find_first_occurrences(target)) is not None:
        share = np.count_nonzero(origins == np.arange(len(origins))[:, None]) / origins.size
        notes.append(
            f"The sent pattern repeats, in time or between rails: {share:.1%} of it is unique. "
            "Copies of training symbols are kept out of validation and test."
        )
    if constellation and (order := detect_prbs_order(constellation, target)):
        notes.append(
            f"The sent bits are a PRBS of order {order}, which a network with a long window can "
            "learn. A run stops if its model does."
        )
    return notes


def detect_prbs_order(constellation: Constellation, target: NDArray) -> int | None:
    """The length of the shortest shift register that gives one bit of the labels or levels.

    Every n-th bit of a PRBS comes from a register of the same length, so it does not matter how
    bits were assigned to symbols. None for random data.
    """
    orders = []
    if constellation.pilots:
        target = target[~constellation.find_pilots(target)]
    for start in range(0, len(target) - PRBS_PROBE_SYMBOLS, len(target) // 3 + 1):
        probe = target[start : start + PRBS_PROBE_SYMBOLS + 1]
        codes = [constellation.point_labels[constellation.decide_indices(probe)]]
        if constellation.levels:
            codes.append(constellation.slice_levels(probe))
            if constellation.labels:
                codes.append(encode_gray(codes[-1]))
        columns = np.hstack(codes)
        for changes in (columns[1:] ^ columns[:-1]).T:  # the same for an inverted sequence
            for bit in range(int(changes.max()).bit_length()):
                bits = changes >> bit & 1
                if bits.sum() >= MIN_PRBS_CHANGES:
                    orders.append(_compute_linear_complexity(bits.tolist()))
    # A preamble that is constant or alternates needs fewer than three stages.
    return min((order for order in orders if 3 <= order <= MAX_PRBS_ORDER), default=None)


def _compute_linear_complexity(bits: list[int]) -> int:
    """Berlekamp-Massey over GF(2), with polynomials and the history as integers."""
    taps, previous_taps, length, history = 1, 1, 0, 0
    for count, bit in enumerate(bits):
        history, previous_taps = history << 1 | bit, previous_taps << 1
        if (taps & history).bit_count() & 1:
            old_taps, taps = taps, taps ^ previous_taps
            if 2 * length <= count:
                previous_taps, length = old_taps, count + 1 - length
    return length


def find_first_occurrences(target: NDArray) -> NDArray[np.int64] | None:
    """Return, per value, the symbol index at which its run first occurred on any rail.

    Inverted runs count too. This finds a repeating pattern, and a rail or channel that is a
    delayed copy of another. None if nothing repeats.
    """
    if len(target) <= RUN_SYMBOLS:
        return None
    ordered = _hash_unsigned_runs(target).ravel()
    ordered.sort()
    if (ordered[1:] != ordered[:-1]).all():
        return None
    del ordered
    runs = _hash_unsigned_runs(
        target
    )  # again, so that a record without repeats needs only one copy
    _, first, inverse = np.unique(runs.ravel(), return_index=True, return_inverse=True)
    origins = (first // runs.shape[1])[inverse].reshape(runs.shape)
    return np.concatenate([origins, origins[-1] + np.arange(1, RUN_SYMBOLS)[:, None]])


def _hash_unsigned_runs(target: NDArray) -> NDArray[np.uint64]:
    """Return a sign-invariant hash of the run that starts at each value."""
    runs = np.empty((len(target) - RUN_SYMBOLS + 1, target.shape[1]), np.uint64)
    for start in range(0, len(runs), HASH_CHUNK_SYMBOLS):
        part = target[start : start + HASH_CHUNK_SYMBOLS + RUN_SYMBOLS - 1]
        runs[start : start + HASH_CHUNK_SYMBOLS] = np.minimum(_hash_runs(part), _hash_runs(-part))
    return runs


def _hash_runs(target: NDArray) -> NDArray[np.uint64]:
    hashes = (target.astype(np.float32) + 0).view(np.uint32).astype(np.uint64)  # -0 + 0 is 0
    for doubling in range(RUN_SYMBOLS.bit_length() - 1):
        mixed = hashes * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
        hashes = mixed[: -(1 << doubling)] * np.uint64(0xBF58476D1CE4E5B9) + mixed[1 << doubling :]
    return hashes
