"""Converting symbol indices and oversampled levels to one constellation point per symbol."""

import math

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io import correlation
from hwnleq.signals.alphabet import detect_alphabet_size, has_discrete_levels
from hwnleq.signals.constellation import MAX_LEVELS
from hwnleq.signals.labeling import build_gray_pam


def remove_oversampling(tx: NDArray) -> tuple[NDArray, str | None]:
    """Return one row per symbol, with a note if `tx` repeated each symbol for several rows."""
    head = tx[: correlation.PROBE_SYMBOLS]
    changes = np.flatnonzero((head[1:] != head[:-1]).any(axis=1))
    hold = int(np.gcd.reduce(np.diff(changes))) if len(changes) > 64 else 1
    if hold == 1 or not has_discrete_levels(tx[:, 0]):
        return tx, None
    return tx[changes[0] % hold :: hold], f"Each sent symbol is held for {hold} rows; one is used."


def map_symbol_indices(
    tx: NDArray, rx: NDArray, samples_per_symbol: float, numbering: str
) -> tuple[NDArray, str | None]:
    """Return `tx` as points, with a note if it held symbol indices.

    With `numbering` "auto", the numbering whose points correlate best with `rx` is used.
    """
    size = detect_alphabet_size(tx)
    if size is None:
        if numbering != "auto" and not _is_mapped(tx, numbering):
            raise InputError(
                f'capture.numbering is "{numbering}", but the sent data are not integers '
                "from 0 to M - 1 or from 1 to M. Remove the setting."
            )
        return tx, None
    indices = (tx - tx.min()).astype(np.int64)
    candidates = list_numberings(size, np.iscomplexobj(rx))
    if numbering == "auto":
        numbering = _detect_numbering(indices[:, 0], size, candidates, rx[:, 0], samples_per_symbol)
    elif numbering not in list_numberings(size, complex_rx=False) + candidates:
        raise InputError(f'capture.numbering "{numbering}" is undefined for {size} points.')
    if numbering == "pam":
        return tx, None
    note = f"The sent data are symbol indices, read as {describe_numbering(size, numbering)}"
    return build_points(size, numbering)[indices], f'{note} (capture.numbering = "{numbering}").'


def _is_mapped(tx: NDArray, numbering: str) -> bool:
    """Whether `tx` already holds zero-centered points of that format, as a stored capture does."""
    is_centered = np.isclose(tx.real.min(), -tx.real.max(), rtol=0.1, atol=0)
    is_same_format = np.iscomplexobj(tx) == numbering.startswith("qam")
    return bool(is_centered) and is_same_format and has_discrete_levels(tx)


def describe_numbering(size: int, numbering: str) -> str:
    name = f"{size}-QAM" if numbering.startswith("qam") else f"PAM{size}"
    return f"{name} in {'Gray' if numbering.endswith('gray') else 'binary'} order"


def list_numberings(size: int, complex_rx: bool) -> list[str]:
    square = math.isqrt(size) ** 2 == size
    qam = ["qam", "qam-gray"][: 1 + (size > 4)] if square else []
    pam = ["pam", "pam-gray"][: 1 + (size > 2)] if size <= MAX_LEVELS else []
    return (qam if complex_rx and qam else pam + qam) or ["pam"]


def build_points(size: int, numbering: str) -> NDArray:
    """Return the point of each index. QAM runs by column from the top left, as in `qammod`."""
    levels = math.isqrt(size) if numbering.startswith("qam") else size
    value = np.arange(1.0 - levels, levels, 2)
    if "gray" in numbering:
        value = build_gray_pam(levels.bit_length() - 1)
    return (value[:, None] - 1j * value).ravel() if numbering.startswith("qam") else value


def _detect_numbering(
    indices: NDArray, size: int, candidates: list[str], rx: NDArray, oversampling: float
) -> str:
    if size == 2:
        return candidates[0]
    tables = [build_points(size, numbering) for numbering in candidates]
    # The lengths give the wrong rate where the record is not one whole pattern.
    rates = [oversampling, round(oversampling) or 1, *correlation.COMMON_OVERSAMPLING]
    for rate in dict.fromkeys(rates):
        probes = correlation.extract_probes(rx, rate)
        matches = [correlation.match_points(indices, table, probes) for table in tables]
        index = int(np.argmax([match.sigmas for match in matches]))
        if matches[index].sigmas > correlation.MIN_PEAK_SIGMAS:
            matches[index].require_exact(describe_numbering(size, candidates[index]))
            return candidates[index]
    if len(candidates) == 1:
        return candidates[0]
    raise InputError(
        f"The sent data are symbol indices of {size} points, and the record matches them in no "
        "standard order. Check that they belong together, then give capture.symbol_rate and "
        f"capture.sample_rate, or set capture.numbering to {' or '.join(candidates)} (levels in "
        "ascending order are pam, and MATLAB's qammod is qam-gray)."
    )
