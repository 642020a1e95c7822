"""Mapping sent bits to constellation points, by correlation with the record."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io import correlation
from hwnleq.io.correlation import MappingMatch, match_points
from hwnleq.io.symbol_indices import build_points, describe_numbering, list_numberings
from hwnleq.signals.settings import CaptureSettings

BIT_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10)  # per symbol: PAM2 to PAM32, and QPSK to 1024-QAM
BIT_ORDERS = ("MSB first", "LSB first", "I and Q bits interleaved")
# Twice the bits at half the symbol rate match every second symbol almost as well, so more bits
# per symbol must raise the correlation coefficient by this factor.
MIN_CORRELATION_GAIN = 1.18


@dataclass(frozen=True)
class BitMapping:
    bit_count: int
    numbering: str
    bit_order: str
    is_inverted: bool = False  # with interleaved bits, the mapping of 3GPP
    given_points: tuple[complex, ...] = ()  # replaces `numbering`

    def format_name(self) -> str:
        points = "labels of `constellation`"
        if not self.given_points:
            points = describe_numbering(2**self.bit_count, self.numbering)
        return f"{points}, {self.bit_order}{', inverted' if self.is_inverted else ''}"

    @property
    def points(self) -> NDArray:
        """The point of each label. The conjugate counts both rails from the lowest level."""
        if self.given_points:
            return np.array(self.given_points)
        return build_points(2**self.bit_count, self.numbering).conj()

    @property
    def stream_points(self) -> NDArray:
        """The point of each group of bits in the stream's order, read as a binary number."""
        groups = np.arange(len(self.points))[:, None] >> np.arange(self.bit_count)[::-1] & 1
        return self.points[self.pack_labels(groups.ravel())]

    def map_streams(self, streams: list[NDArray]) -> NDArray:
        """Return the points [symbols, channels] of one bit stream per channel."""
        return self.points[np.stack(list(map(self.pack_labels, streams)), axis=1)]

    def pack_labels(self, bits: NDArray) -> NDArray:
        """Return the label of each symbol of a bit stream. An incomplete last one is dropped."""
        count = self.bit_count
        rows = bits[: len(bits) // count * count].reshape(-1, count)
        positions = np.arange(count)
        orders = (positions, positions[::-1], np.r_[positions[::2], positions[1::2]])
        labels = np.zeros(len(rows), np.int16)
        for position in orders[BIT_ORDERS.index(self.bit_order)]:
            labels = 2 * labels + (rows[:, position] ^ self.is_inverted)
        return labels


def is_binary(values: NDArray) -> bool:
    return not np.iscomplexobj(values) and bool(((values == 0) | (values == 1)).all())


def split_bit_streams(columns: Sequence[NDArray], channel_count: int) -> list[NDArray]:
    """Return one stream per channel. A column holds a stream, or one bit of every symbol."""
    if len({len(column) for column in columns}) > 1:
        lengths = " and ".join(f"{len(column):,}" for column in columns)
        raise InputError(f"The sent bit columns have {lengths} rows. Truncate them to one length.")
    matrix = np.stack([column.astype(np.uint8) for column in columns], axis=1)
    stream_count = channel_count if len(columns) % channel_count == 0 else 1
    return [part.ravel() for part in np.hsplit(matrix, stream_count)]


def find_standard_mapping(
    streams: list[NDArray], rx: NDArray, samples_per_symbol: float | None, settings: CaptureSettings
) -> tuple[BitMapping, str] | None:
    """Return the standard mapping that matches `rx` and a note, or None if there is none."""
    bit_counts = [settings.bits_per_symbol] if settings.bits_per_symbol else BIT_COUNTS
    candidates = [list(_list_mappings(count, settings.numbering)) for count in bit_counts]
    candidates = list(filter(None, candidates))
    if not candidates:
        raise InputError(
            f"capture.bits_per_symbol = {settings.bits_per_symbol} and capture.numbering = "
            f'"{settings.numbering}" give no constellation. PAM has 1 to 5 bits per symbol, and '
            "square QAM 2, 4, 6, 8 or 10."
        )
    # The polarizations may be swapped.
    matches = (_find_mapping(streams[0], each, candidates, samples_per_symbol) for each in rx.T)
    if best := next(filter(None, matches), None):
        mapping, match = best
        match.require_exact(mapping.format_name(), rx.shape[1] == 1 and np.isrealobj(rx))
    elif settings.bits_per_symbol and settings.numbering != "auto":
        mapping = candidates[0][0]
    else:
        return None
    note = (
        f"The sent data are bits, read as {mapping.format_name()} (capture.bits_per_symbol = "
        f'{mapping.bit_count}, capture.numbering = "{mapping.numbering}").'
    )
    return mapping, note


def find_given_mapping(
    streams: list[NDArray], rx: NDArray, samples_per_symbol: float | None, points: NDArray
) -> tuple[BitMapping, str]:
    """Return the mapping of bits to the capture's `points`, and a note.

    It is MSB first unless the other bit order matches `rx`.
    """
    bit_count = (len(points) - 1).bit_length()
    mappings = [
        BitMapping(bit_count, "", order, given_points=tuple(points)) for order in BIT_ORDERS
    ]
    mapping = mappings[0]
    if len(points) < 2**bit_count:
        if (label := max(mapping.pack_labels(bits).max() for bits in streams)) >= len(points):
            raise InputError(
                f"The sent bits contain the label {label}, but `constellation` has {len(points)} "
                "points. For a block code such as PAM6's, save the sent symbols instead of bits."
            )
    else:
        matches = (_find_mapping(streams[0], x, [mappings[:2]], samples_per_symbol) for x in rx.T)
        if best := next(filter(None, matches), None):
            mapping, match = best
            match.require_exact(mapping.format_name())
    return mapping, f"The sent data are bits, read as {mapping.format_name()}."


def _list_mappings(bit_count: int, numbering: str) -> Iterator[BitMapping]:
    if bit_count not in BIT_COUNTS:
        return
    numberings = list_numberings(2**bit_count, complex_rx=False)
    for name in numberings:
        # With one bit per rail, Gray order and binary order are the same.
        is_gray_alias = numbering == f"{name}-gray" and numbering not in numberings
        if numbering in ("auto", name) or is_gray_alias:
            rail_count = 2 if name.startswith("qam") else 1
            # Mappings that only swap or negate rails are equivalent to the receiver.
            orders = BIT_ORDERS[: 1 + rail_count] if bit_count > rail_count else BIT_ORDERS[:1]
            inversions = (False, True) if name.endswith("gray") else (False,)
            for order, is_inverted in product(orders, inversions):
                yield BitMapping(bit_count, name, order, is_inverted)


def _find_mapping(
    bits: NDArray, rx: NDArray, candidates: list[list[BitMapping]], oversampling: float | None
) -> tuple[BitMapping, MappingMatch] | None:
    if oversampling:
        return _find_best_mapping(bits, rx, [(each, oversampling) for each in candidates])
    # The lengths give the wrong rate where the record is not one whole pattern.
    by_length = [(each, each[0].bit_count * len(rx) / len(bits)) for each in candidates]
    by_common_rate = list(product(candidates, correlation.COMMON_OVERSAMPLING))
    return _find_best_mapping(bits, rx, by_length) or _find_best_mapping(bits, rx, by_common_rate)


def _find_best_mapping(
    bits: NDArray, rx: NDArray, hypotheses: Sequence[tuple[list[BitMapping], float]]
) -> tuple[BitMapping, MappingMatch] | None:
    """Each hypothesis has the mappings of one bit count, and the samples per symbol."""
    best, threshold = None, 0.0
    for mappings, samples_per_symbol in hypotheses:
        head = bits[: correlation.SEARCH_SYMBOLS * mappings[0].bit_count]
        symbol_count = len(head) // mappings[0].bit_count
        if samples_per_symbol < 0.99 or symbol_count <= correlation.MIN_PEAK_SIGMAS**2:
            continue
        probes = correlation.extract_probes(rx, samples_per_symbol)
        matches = {m: match_points(m.pack_labels(head), m.points, probes) for m in mappings}
        mapping, match = max(matches.items(), key=lambda item: item[1].sigmas)
        coefficient = match.sigmas / math.sqrt(min(symbol_count, len(probes[0])))
        if match.sigmas > correlation.MIN_PEAK_SIGMAS and coefficient > threshold:
            best, threshold = (mapping, match), MIN_CORRELATION_GAIN * coefficient
        if threshold > 1:
            break
    return best
