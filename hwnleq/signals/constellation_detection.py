"""The constellation of sent symbols: inferred from them, or matched to the capture's points."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.signals.alphabet import HEAD_SYMBOLS, Alphabet, find_alphabet, find_levels
from hwnleq.signals.constellation import (
    MAX_LEVELS,
    MAX_POINTS,
    Constellation,
    compute_min_distance,
    view_as_rails,
)
from hwnleq.signals.labeling import assign_labels

LEVEL_TOLERANCE = 0.15  # how far a sent level may lie from its nominal value, in level spacings
_GIVEN_LEVEL_TOLERANCE = 0.02  # given points further from a square grid are geometrically shaped
# Mean points further from a square grid, in RMS level spacings, would give a false gain on it.
_MAX_GRID_ERROR = 0.03
_POINT_TOLERANCE = 0.08  # in minimum distances
_MAX_ABSENT_COUNT = 20  # a point that was expected this often and never occurred does not exist
_MIN_ABSENT_FRACTION = 0.03
_MAX_PILOT_FRACTION = 0.25
_MAX_UNSHARED_FRACTION = 0.02  # of a channel's symbols, on points that the first channel lacks
_MAX_NEIGHBOR_CORRELATION = 0.05


def detect_constellation(tx: NDArray, points: NDArray | None = None) -> Constellation | None:
    """Return the constellation of sent symbols [symbols, channels], or None for a waveform.

    `points` are the capture's own, in the order of their labels. The result has no priors, because
    those must not come from test symbols: see `Constellation.fit_priors`.
    """
    if points is not None:
        return _match_points(tx, points)
    tables = [find_levels(column, LEVEL_TOLERANCE) for column in view_as_rails(tx).T]
    head = find_alphabet(tx[: HEAD_SYMBOLS // 2, 0])
    square = _detect_square(tx, tables)
    if square and not (head and (head.find_pilot_points().any() or _is_off_grid(square, tx))):
        return square
    alphabets = [alphabet for column in tx.T if (alphabet := head and find_alphabet(column))]
    if len(alphabets) == tx.shape[1] and (constellation := _infer_points(tx, alphabets)):
        return constellation
    if square or any(levels is None for levels in tables):
        return square
    counts = " and ".join(str(len(levels)) for levels in tables if levels is not None)
    raise InputError(
        f"The sent symbols form no constellation: their rails have {counts} levels, and they are "
        "filtered, noisy or differ between the channels. Check that `tx_key` names the symbols "
        "from before any filter, or save their points as the variable `constellation`."
    )


def describe_constellation(constellation: Constellation, target: NDArray) -> list[str]:
    """Return notes on labels other than the default, on shaping, and on pilots in `target`."""
    notes = []
    if constellation.points or constellation.labels:
        notes.append(f"BER and GMI of {constellation.name} use {constellation.labeling}.")
    if constellation.priors:
        notes.append(
            f"The symbols are probabilistically shaped, with an entropy of "
            f"{constellation.entropy_bits:.2f} bits. Every decision uses the priors."
        )
    if count := np.count_nonzero(constellation.find_pilots(target)):
        notes.append(
            f"{count:,} of {len(target):,} sent symbols are pilots or padding from another "
            "alphabet, and are left out of the BER."
        )
    return notes


def _infer_points(tx: NDArray, alphabets: list[Alphabet]) -> Constellation | None:
    """Return the constellation of the points that carry data, with the others as its pilots."""
    masks = [alphabet.find_pilot_points() for alphabet in alphabets]
    pairs = list(zip(alphabets, masks, strict=True))
    data = tx[~np.any([mask[alphabet.indices] for alphabet, mask in pairs], axis=0)]
    if len(data) < len(tx) / 2:
        return None
    tables = [find_levels(column, LEVEL_TOLERANCE) for column in view_as_rails(data).T]
    constellation = _detect_square(data, tables)
    if constellation is None or _is_off_grid(constellation, data):
        points = alphabets[0].points[~masks[0]]
        if len(points) < 2 or _is_filtered(data):
            return None
        scales = [1.0]
        for column, (alphabet, mask) in zip(data.T[1:], pairs[1:], strict=True):
            scale, is_matched = _fit_scale(column[:HEAD_SYMBOLS], points)
            if is_matched.mean() < 1 - _MAX_UNSHARED_FRACTION:
                return None
            scales.append(scale)
            points = _merge_points(points, alphabet.points[~mask] / scale)
        if len(points) > MAX_POINTS:
            return None
        labels, labeling = assign_labels(points)
        constellation = Constellation.from_points(points, labels)
        constellation = _scale_channels(replace(constellation, labeling=labeling), scales)
    return _add_pilots(constellation, [alphabet.points[mask] for alphabet, mask in pairs])


def _is_filtered(tx: NDArray) -> bool:
    """Whether adjacent symbols correlate. A short filter leaves few distinct values too."""
    centered = tx[:HEAD_SYMBOLS] - tx[:HEAD_SYMBOLS].mean(axis=0)
    correlation = abs(np.vdot(centered[1:], centered[:-1]) / np.vdot(centered, centered))
    return bool(correlation > _MAX_NEIGHBOR_CORRELATION + 4 / centered.size**0.5)


def _detect_square(tx: NDArray, found: list[NDArray | None]) -> Constellation | None:
    """Return square QAM or PAM with a power-of-two level count, from the levels of each rail."""
    tables = [levels for levels in found if levels is not None and len(levels) > 1]
    if len(tables) < len(found):
        return None
    if not all(len(each) == len(tables[0]) and _is_pam(each, LEVEL_TOLERANCE) for each in tables):
        tables = _extend_levels(view_as_rails(tx), tables)
        if not tables:
            return None
    rail_count = 2 if np.iscomplexobj(tx) else 1
    square = Constellation(len(tables[0]), rail_count, tuple(map(tuple, tables)))
    if rail_count == 1:
        return square
    indices = square.decide_indices(square.from_tx(tx[: HEAD_SYMBOLS // 2]))
    counts = np.bincount(indices.ravel(), minlength=square.size).reshape(square.levels, -1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / indices.size
    absent = expected[(counts == 0) & (expected > _MAX_ABSENT_COUNT)].sum()
    return square if absent < _MIN_ABSENT_FRACTION * indices.size else None


def _is_off_grid(square: Constellation, tx: NDArray) -> bool:
    """Whether the points of `tx` are slightly rotated or geometrically shaped."""
    head = tx[: HEAD_SYMBOLS // 8]
    target = square.from_tx(head)
    indices, errors = square.decide_indices(target)[:, 0], square.from_tx_scale(head) - target
    counts = np.bincount(indices).clip(min=1)
    powers = [np.bincount(indices, rail) ** 2 / counts for rail in errors.T[: square.rails]]
    error = np.sqrt(np.sum(powers) / len(head) / square.rails)
    return bool(error > _MAX_GRID_ERROR * square.min_distance)


def _is_pam(levels: NDArray[np.float64], tolerance: float) -> bool:
    count = len(levels)
    if count < 2 or count > MAX_LEVELS or count & (count - 1):
        return False
    uniform, spacing = np.linspace(levels[0], levels[-1], count, retstep=True)
    return bool(np.abs(levels - uniform).max() <= tolerance * spacing)


def _extend_levels(rails: NDArray, tables: list[NDArray]) -> list[NDArray]:
    """Add the outer levels that shaping makes too rare to occur. Empty if that is not the cause."""
    grids = []
    for column, levels in zip(rails.T, tables, strict=True):
        steps = np.rint(np.diff(levels) / np.diff(levels).min())
        positions, spacing = np.r_[0, np.cumsum(steps)], np.ptp(levels) / steps.sum()
        if np.abs(levels - levels[0] - positions * spacing).max() > LEVEL_TOLERANCE * spacing:
            return []
        middle = np.floor((column.mean(dtype=np.float64) - levels[0]) / spacing) + 0.5
        grids.append((positions - middle, spacing, levels[0] + middle * spacing))
    count = 1 << int(2 * max(np.abs(positions).max() for positions, _, _ in grids)).bit_length()
    nominal = np.arange(count) - (count - 1) / 2
    for column, (positions, spacing, _) in zip(rails.T, grids, strict=True):
        density = np.exp(-np.square(nominal * spacing) / (2 * column.var(dtype=np.float64)))
        absent = density[~np.isin(nominal, positions)].sum() / density.sum()
        if count > MAX_LEVELS or absent * min(len(column), HEAD_SYMBOLS) > _MAX_ABSENT_COUNT:
            return []
    return [center + nominal * spacing for _, spacing, center in grids]


def _match_points(tx: NDArray, points: NDArray) -> Constellation:
    """Return the constellation of the given `points`. Other sent symbols are its pilots."""
    if np.iscomplexobj(tx) != np.iscomplexobj(points):
        kinds = ("complex", "real") if np.iscomplexobj(points) else ("real", "complex")
        raise InputError(
            "`constellation` is {}, but the sent symbols are {}. Check `tx_key`, or remove the "
            "variable.".format(*kinds)
        )
    scales, pilots = [], []
    for column in tx.T:
        scale, is_matched = _fit_scale(column, points)
        others = column[~is_matched]
        alphabet = find_alphabet(np.tile(others, 3)) if len(others) else None
        if len(others) > _MAX_PILOT_FRACTION * len(column) or (len(others) and not alphabet):
            raise InputError(
                f"{1 - is_matched.mean():.0%} of the sent symbols are not among the {len(points)} "
                "points of `constellation`, at any scale. Save the points that were sent, or "
                "remove the variable."
            )
        scales.append(scale)
        pilots.append(alphabet.points if alphabet else others)
    constellation = _convert_to_square(points) or Constellation.from_points(points)
    constellation = replace(constellation, labeling="the capture's own labels")
    return _add_pilots(_scale_channels(constellation, scales), pilots)


def _convert_to_square(points: NDArray) -> Constellation | None:
    """Return the square constellation with the labels of `points`, if they form one."""
    found = [find_levels(column, _GIVEN_LEVEL_TOLERANCE) for column in view_as_rails(points).T]
    tables = [each for each in found if each is not None and _is_pam(each, _GIVEN_LEVEL_TOLERANCE)]
    if len(tables) < len(found) or any(len(each) ** len(found) != len(points) for each in tables):
        return None
    square = Constellation(len(tables[0]), len(tables), tuple(map(tuple, tables)))
    labels = np.argsort(square.decide_indices(square.from_tx(points[:, None]))[:, 0])
    return (
        square if (labels == square.point_labels).all() else replace(square, labels=tuple(labels))
    )


def _fit_scale(values: NDArray, points: NDArray) -> tuple[float, NDArray[np.bool_]]:
    """Return the scale of `values` over `points`, and the mask of the values that are on one."""
    from scipy.spatial import KDTree

    tree, min_distance = KDTree(view_as_rails(points)), compute_min_distance(points)
    head = values[: HEAD_SYMBOLS // 8].astype(points.dtype)

    def match_values(scale: float, values: NDArray) -> tuple[NDArray, NDArray]:
        distances, indices = tree.query(view_as_rails(values / scale))
        return distances < _POINT_TOLERANCE * min_distance, points[indices]

    candidates = [1.0, head.std() / points.std(), np.abs(head).max() / np.abs(points).max()]
    if (alphabet := find_alphabet(head)) and len(alphabet.points) > 1:
        common = alphabet.points[np.argsort(-alphabet.counts)[: len(alphabet.points) // 2 + 1]]
        candidates += [compute_min_distance(x) / min_distance for x in (alphabet.points, common)]
    scale = max(filter(None, candidates), key=lambda each: match_values(each, head)[0].sum())
    is_matched, nearest = match_values(scale, head)
    if power := np.vdot(nearest[is_matched], nearest[is_matched]).real:
        scale = np.vdot(nearest[is_matched], head[is_matched]).real / power
    return float(scale), match_values(scale, values)[0]


def _merge_points(points: NDArray, others: NDArray) -> NDArray:
    distances = np.abs(others[:, None] - points).min(axis=1)
    return np.r_[points, others[distances > _POINT_TOLERANCE * compute_min_distance(points)]]


def _scale_channels(constellation: Constellation, scales: list[float]) -> Constellation:
    tables = np.vstack([scale * np.array(constellation.tx_levels) for scale in scales])
    return replace(constellation, tx_levels=tuple(map(tuple, tables)))


def _add_pilots(constellation: Constellation, channel_pilots: list[NDArray]) -> Constellation:
    """`channel_pilots` has the pilot points of each channel, on the transmitter's scale."""
    pilots = []
    for channel, points in enumerate(channel_pilots):
        if len(points):
            rails = constellation.from_tx_scale(np.tile(points[:, None], len(channel_pilots)))
            pilots.append(np.hsplit(rails, len(channel_pilots))[channel].round(6))
    if not pilots:
        return constellation
    return replace(constellation, pilots=tuple(map(tuple, np.unique(np.vstack(pilots), axis=0))))
