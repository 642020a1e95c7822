"""A capture's own bit labels: its variable `constellation`, or its sent bits beside the symbols."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io.bits import is_binary, split_bit_streams
from hwnleq.io.names import parse_name
from hwnleq.io.source import CaptureFile
from hwnleq.signals.alphabet import find_alphabet
from hwnleq.signals.constellation import MAX_POINTS, compute_min_distance

VARIABLE_NAME = "constellation"
_MIN_RELATIVE_DISTANCE = 1e-3
_LABELED_SYMBOLS = 2**17


def pop_constellation(sources: Sequence[CaptureFile]) -> NDArray | None:
    """Return the points of the first file that has them, and hide them from signal detection.

    A scalar or a long record of that name is something else, and is left in place.
    """
    found = []
    for source in sources:
        for name, variable in list(source.variables.items()):
            is_named = name.lower().rpartition(".")[2] == VARIABLE_NAME
            if is_named and 2 <= variable.length <= MAX_POINTS:
                found.append(_validate_points(source.load_variable(name).squeeze(), source))
                del source.variables[name]
    return next(iter(found), None)


def _validate_points(array: NDArray, source: CaptureFile) -> NDArray:
    points = array.astype(np.result_type(array, np.float64))
    if points.ndim == 2 and 2 in points.shape and np.isrealobj(points):  # an I and a Q column
        points = (points if points.shape[1] == 2 else points.T) @ np.array([1, 1j])
    if points.ndim > 1 or not np.isfinite(points).all():
        cause = f"has the shape {array.shape}" if points.ndim > 1 else "contains NaN or infinity"
    elif compute_min_distance(points) <= _MIN_RELATIVE_DISTANCE * np.abs(points).max():
        cause = "contains a point twice"
    else:
        return points if points.imag.any() else points.real
    raise InputError(
        f"`{VARIABLE_NAME}` in {source.path.name} {cause}. Save a vector of distinct points in "
        "the order of their bit labels, or remove the variable."
    )


def look_up_indices(tx: NDArray, points: NDArray) -> tuple[NDArray, str | None]:
    """Return `tx` as points, with a note if it held indices into `points` from 0 or from 1."""
    if np.iscomplexobj(tx) or (tx != np.rint(tx)).any() or np.isin(tx, points).all():
        return tx, None
    bases = [base for base in (0, 1) if base <= tx.min() and tx.max() < len(points) + base]
    if not bases:
        return tx, None
    # Only shaping lets the first and the last point be absent, and it favors a low energy.
    indices = tx.astype(np.int64)
    base = min(bases, key=lambda each: np.linalg.norm(points[indices - each] - points.mean()))
    note = f"The sent data are indices into `{VARIABLE_NAME}`, counted from {base}."
    return points[indices - base], note


def infer_labeled_points(tx: NDArray, sources: Sequence[CaptureFile]) -> NDArray | None:
    """Return the points of `tx` in the order of their labels, if a file also has the sent bits.

    None unless the bits of each symbol determine its point, and every label occurs.
    """
    symbols = tx[:_LABELED_SYMBOLS, 0]
    for source in sources:
        for name in source.signal_names:
            bit_count, remainder = divmod(source.variables[name].size, tx.size)
            parsed = parse_name(name)
            if not parsed.is_bits or parsed.role == "rx" or remainder or not 2 <= bit_count <= 10:
                continue
            columns = [column.values for column in source.load_columns(name)]
            alphabet = find_alphabet(symbols)
            if not (
                alphabet and len(alphabet.points) == 2**bit_count and all(map(is_binary, columns))
            ):
                continue
            bits = split_bit_streams(columns, tx.shape[1])[0][: len(symbols) * bit_count]
            labels = bits.reshape(-1, bit_count) @ 2 ** np.arange(bit_count)[::-1]
            indices = np.zeros(2**bit_count, np.intp)
            indices[labels] = alphabet.indices
            if (indices[labels] == alphabet.indices).all():
                return alphabet.points[indices]
    return None
