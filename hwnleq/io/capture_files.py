"""Reading and writing captures."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.files import replacing
from hwnleq.io import selection
from hwnleq.io.bits import find_given_mapping, find_standard_mapping, is_binary, split_bit_streams
from hwnleq.io.given_constellation import (
    VARIABLE_NAME,
    infer_labeled_points,
    look_up_indices,
    pop_constellation,
)
from hwnleq.io.rails import MAX_RAIL_COUNT, find_signals, open_sources
from hwnleq.io.rates import ALIASES, read_rates, require_no_time_gap
from hwnleq.io.selection import Channel, format_key, is_complex, stack_channels
from hwnleq.io.source import CaptureFile, Column
from hwnleq.io.symbol_indices import map_symbol_indices, remove_oversampling
from hwnleq.io.variables import wrap_array
from hwnleq.signals.capture import Capture
from hwnleq.signals.settings import CaptureSettings, list_paths

DEFAULTS = CaptureSettings()


def read_capture(
    paths: Path | str | Sequence[Path | str],
    settings: CaptureSettings = DEFAULTS,
    *,
    need_tx: bool = True,
) -> Capture:
    """Read a capture from one file or one file per rail. `settings` override the files."""
    with ExitStack() as stack:
        sources = open_sources([paths] if isinstance(paths, Path | str) else paths, stack)
        return _build_capture(sources, settings, need_tx, stack)


def make_capture(
    rx: NDArray,
    tx: NDArray | None = None,
    settings: CaptureSettings = DEFAULTS,
    constellation: NDArray | None = None,
) -> Capture:
    """Create a capture from arrays, with the same validation and detection as for a file."""
    given = {"rx": rx, "tx": tx, VARIABLE_NAME: constellation}
    arrays = {name: np.asarray(array) for name, array in given.items() if array is not None}
    for name, array in arrays.items():
        if array.dtype.kind not in "biufc":
            raise InputError(f"{name} must be an array of numbers, got dtype {array.dtype}.")
    source = CaptureFile(Path("the input"), {name: wrap_array(a) for name, a in arrays.items()})
    with ExitStack() as stack:
        keyless = settings.model_copy(update={"rx_key": None, "tx_key": None})
        return _build_capture([source], settings if settings.tx else keyless, False, stack)


def write_capture(path: Path, capture: Capture) -> None:
    """Write `.npz` with the plain arrays `rx`, `tx` and `constellation`, and the known rates."""
    names = ("rx", "tx", VARIABLE_NAME, *ALIASES)
    values: dict[str, Any] = {name: getattr(capture, name) for name in names}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **{name: value for name, value in values.items() if value is not None})


def _build_capture(
    rx_sources: list[CaptureFile], settings: CaptureSettings, need_tx: bool, stack: ExitStack
) -> Capture:
    tx_paths = [Path(path).resolve() for path in list_paths(settings.tx or None)]
    is_separate = tx_paths not in ([], [source.path.resolve() for source in rx_sources])
    tx_sources = open_sources(list_paths(settings.tx), stack) if is_separate else rx_sources
    constellation = pop_constellation([*tx_sources, *rx_sources])
    rx_channels, tx_channels = find_signals(rx_sources, tx_sources, settings, need_tx)
    rx = stack_channels(rx_channels, "rx")
    for source in rx_sources:
        require_no_time_gap(source, len(rx))
    rates, notes = read_rates(rx_sources, tx_sources, len(rx), settings)
    tx = None
    if tx_channels:
        symbol_rate, sample_rate = rates["symbol_rate"], rates["sample_rate"]
        samples_per_symbol = sample_rate / symbol_rate if sample_rate and symbol_rate else None
        tx, constellation, tx_notes = _build_tx_points(
            tx_channels, rx, samples_per_symbol, settings, constellation
        )
        notes += filter(None, tx_notes)
        if constellation is None:
            constellation = infer_labeled_points(tx, tx_sources)
        if np.iscomplexobj(tx) and not is_complex(tx_channels):  # indices or bits of QAM points
            points: list[Channel] = [(Column("", channel),) for channel in tx.T]
            rx_channels = selection.pair_by_position(rx_channels, points, is_text=False)
            rx = stack_channels(rx_channels, "rx")
    rx_key, tx_key = format_key(rx_channels), format_key(tx_channels)
    if tx is not None and tx.shape[1] == 2 and np.isrealobj(tx) and not is_complex(rx_channels):
        pairs = f"--rx-key {rx_key} --tx-key {tx_key}".replace(",", "+")
        notes.append(f"Two real columns are read as two channels. For I and Q, give {pairs}.")
    return Capture(
        rx,
        tx,
        **rates,
        notes=tuple(notes),
        rx_key=rx_key,
        tx_key=tx_key,
        constellation=constellation,
    )


def _build_tx_points(
    channels: list[Channel],
    rx: NDArray,
    samples_per_symbol: float | None,
    settings: CaptureSettings,
    constellation: NDArray | None,
) -> tuple[NDArray, NDArray | None, list[str | None]]:
    """Return the sent points or waveform [symbols, channels], any labeled points, and notes."""
    columns = selection.list_columns(channels)
    is_bits = settings.bits_per_symbol or any(c.name.is_bits for c in columns)
    may_be_bits = is_bits or len(columns) not in (2, MAX_RAIL_COUNT)
    if may_be_bits and all(is_binary(column.values) for column in columns):
        streams = split_bit_streams([column.values for column in columns], rx.shape[1])
        if constellation is not None and len(constellation) > 2:
            mapping, note = find_given_mapping(streams, rx, samples_per_symbol, constellation)
            return mapping.map_streams(streams), mapping.stream_points, [note]
        if found := find_standard_mapping(streams, rx, samples_per_symbol, settings):
            mapping, note = found
            # With one bit per symbol and channel, the levels stay on the scale of the file.
            if (tx := mapping.map_streams(streams)).size < sum(len(c.values) for c in columns):
                return tx, mapping.stream_points, [note]
        elif settings.bits_per_symbol or len(columns) > 2 or (is_bits and np.iscomplexobj(rx)):
            raise InputError(
                f"The sent data ({format_key(channels)}) are bits, and no standard mapping of them "
                "correlates with the record. Check that they belong together, then set "
                'capture.bits_per_symbol and capture.numbering, for 16-QAM to 4 and "qam-gray". '
                "For any other format, save its points as the variable `constellation`."
            )
    tx, hold_note = remove_oversampling(stack_channels(channels, "tx"))
    if constellation is not None:
        tx, index_note = look_up_indices(tx, constellation)
        return tx, constellation, [hold_note, index_note]
    rate = samples_per_symbol or max(len(rx) / len(tx), 1)
    tx, numbering_note = map_symbol_indices(tx, rx, rate, settings.numbering)
    return tx, None, [hold_note, numbering_note]
