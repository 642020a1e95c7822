"""Assembling rx and tx channels from one file, or one file per rail in the order I, Q, I, Q."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from hwnleq.errors import InputError
from hwnleq.io import selection
from hwnleq.io.selection import ROLE_LABELS, Channel, is_complex, list_columns, pair_by_position
from hwnleq.io.sigmf_recording import list_recording_files
from hwnleq.io.source import CaptureFile, open_source
from hwnleq.signals.alphabet import detect_alphabet_size
from hwnleq.signals.settings import CaptureSettings

MAX_RAIL_COUNT = 4


def open_sources(paths: Sequence[Path | str], stack: ExitStack) -> list[CaptureFile]:
    if not 1 <= len(paths) <= MAX_RAIL_COUNT:
        raise InputError(
            f"{len(paths)} files were given for one signal. Give one file, one per channel, or "
            "one per rail in the order I, Q, I, Q."
        )
    resolved = [list_recording_files(Path(path))[0].resolve() for path in paths]
    if repeated := [path for path in resolved if resolved.count(path) > 1]:
        raise InputError(f"{repeated[0]} is given twice. Give each rail's file once.")
    return [open_source(Path(path), stack) for path in paths]


def find_signals(
    rx_files: list[CaptureFile], tx_files: list[CaptureFile], keys: CaptureSettings, need_tx: bool
) -> tuple[list[Channel], list[Channel]]:
    """Return the rx and tx channels. `tx_files` is `rx_files` if both signals share the files."""
    is_separate = tx_files is not rx_files
    tx_found = _select_by_key(tx_files, "tx", keys.tx_key)
    rx_found = _select_by_key(rx_files, "rx", keys.rx_key)
    for index, source in enumerate(rx_files):
        used_keys = set() if is_separate else _collect_keys(tx_found[index])
        rx_found[index] = rx_found[index] or selection.detect_channels(source, "rx", used_keys)
        if not rx_found[index]:
            raise source.create_error("Found no received samples. Set `rx_key`.")
        if shared_keys := _collect_keys(rx_found[index]) & used_keys:
            raise source.create_error(f"`rx_key` and `tx_key` both name {min(shared_keys)}.")
    rx = _join_files(rx_files, rx_found, "rx", _lists_channels(keys.rx_key))

    is_required = need_tx or is_separate
    for index, source in enumerate(tx_files):
        used_keys = set() if is_separate else _collect_keys(rx_found[index])
        if not tx_found[index]:
            tx_found[index] = selection.detect_channels(source, "tx", used_keys, is_required)
        is_exhausted = need_tx and not any(tx_found) and source is tx_files[-1]
        if not tx_found[index] and (is_separate or is_exhausted):
            raise source.create_error(
                "Found no sent symbols. Pass their file as `tx`, or name both signals with "
                "`rx_key` and `tx_key` (name:0 selects a column)."
            )
    tx = _join_tx_files(tx_files, tx_found, rx, keys.tx_key, is_separate)
    if is_complex(rx) and not keys.tx_key:
        _require_both_rails(tx, "tx", tx_files[0])
    if any(len(channel) == 2 for channel in tx) and not keys.rx_key:
        _require_both_rails(rx, "rx", rx_files[0])
    tx = pair_by_position(tx, rx, tx_files[0].is_text and not keys.tx_key)
    return pair_by_position(rx, tx, rx_files[0].is_text and not keys.rx_key), tx


def _require_both_rails(channels: list[Channel], role: str, source: CaptureFile) -> None:
    keys = [channel[0].key for channel in channels if channel[0].name.rail]
    if keys and not is_complex(channels):
        raise source.create_error(
            f"{keys[0]} is one rail of the {ROLE_LABELS[role]}, and the other is missing. "
            f'Save both rails, or for a real signal set `{role}_key="{keys[0]}"`.'
        )


def _select_by_key(sources: list[CaptureFile], role: str, key: str | None) -> list[list[Channel]]:
    """Return each file's channels. `a+b` has one term per file, unless every file has all terms."""
    if not key:
        return [[] for _ in sources]
    terms = re.split(r"[+,]", key)
    is_shared = len(set(terms)) == len(terms) and all(
        source.find_variable(term) for source in sources for term in terms
    )
    if is_shared or not len(terms) == len(sources) > 1:
        terms = [key] * len(sources)
    pairs = zip(sources, terms, strict=True)
    return [selection.select_channels(source, role, term) if term else [] for source, term in pairs]


def _join_files(
    sources: Sequence[CaptureFile], found: Sequence[list[Channel]], role: str, is_per_channel: bool
) -> list[Channel]:
    """Merge the channels `found` in each of `sources` into one signal."""
    if len(sources) == 1:
        return found[0]
    channels = [
        tuple(replace(column, file_name=source.path.name) for column in channel)
        for source, file_channels in zip(sources, found, strict=True)
        for channel in file_channels
    ]
    layouts = {(len(each), is_complex(each)) for each in found}
    if len(layouts) > 1 or len(channels) not in (2, MAX_RAIL_COUNT):
        labels = ", ".join(column.label for column in list_columns(channels))
        raise InputError(
            f"The files of the {ROLE_LABELS[role]} contain {labels}. Give 2 or 4 real rails in the "
            f"order I, Q, I, Q, or two complex channels; `{role}_key` selects the column."
        )
    return channels if is_complex(channels) or is_per_channel else selection.pair_rails(channels)


def _join_tx_files(
    sources: list[CaptureFile],
    found: list[list[Channel]],
    rx: list[Channel],
    key: str | None,
    is_separate: bool,
) -> list[Channel]:
    present = [channels for channels in found if channels]
    values = [[column.values for column in list_columns(channels)] for channels in present]
    # One file of the record may hold all the sent data, or each may hold a copy.
    if not is_separate and all(np.array_equal(each, values[0]) for each in values[1:]):
        return present[0] if present else []
    # Two files of symbol indices for two complex channels are not an I and a Q rail.
    is_per_channel = _lists_channels(key) or (
        len(sources) == len(rx) == 2 and detect_alphabet_size(values[0][0]) is not None
    )
    return _join_files(sources, found, "tx", is_per_channel)


def _collect_keys(channels: list[Channel]) -> set[str]:
    return {column.key for column in list_columns(channels)}


def _lists_channels(key: str | None) -> bool:
    return key is not None and "," in key and "+" not in key
