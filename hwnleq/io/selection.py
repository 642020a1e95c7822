"""Selecting the columns of a file that hold the received samples and the sent symbols."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io.names import parse_name
from hwnleq.io.source import CaptureFile, Column
from hwnleq.signals.alphabet import has_discrete_levels

ROLE_LABELS = {"rx": "received samples", "tx": "sent symbols"}
MAX_MAGNITUDE = np.float32(1e18)  # oscilloscopes write 9.9e37 for an invalid sample
Channel = tuple[Column, ...]  # one real or complex column, or an I and a Q column


def select_channels(source: CaptureFile, role: str, key: str) -> list[Channel]:
    """Return the channels for `key`: `a,b` lists channels, and `i+q` pairs two rails."""
    is_variable = source.find_variable(key) is not None
    terms = [[key]] if is_variable else [term.split("+") for term in key.split(",")]
    groups = [[c for part in term for c in _find_columns(source, role, part)] for term in terms]
    if all(len(term) == 1 for term in terms):
        return _pair_by_name([column for group in groups for column in group])
    if any(len(group) != 2 or any(np.iscomplexobj(c.values) for c in group) for group in groups):
        raise InputError(f'In `{role}_key="{key}"`, each + must join two real columns, I and Q.')
    return [tuple(group) for group in groups]


def _find_columns(source: CaptureFile, role: str, key: str) -> list[Column]:
    if (name := source.find_variable(key)) is not None:
        columns = source.load_columns(name)
        return [column for column in columns if not _is_axis(column.values)] or columns
    stem, _, index = key.strip().rpartition(":")
    default_name = source.signal_names[0] if len(source.signal_names) == 1 else None
    name = source.find_variable(stem) if stem else default_name
    if name is None or not index.isdecimal():
        raise source.create_error(f"`{role}_key` names {key!r}, which was not found.")
    columns = source.load_columns(name)
    if int(index) >= len(columns):
        raise InputError(f"`{role}_key` is {key!r}; {name} has columns 0 to {len(columns) - 1}.")
    return [columns[int(index)]]


def detect_channels(
    source: CaptureFile, role: str, used_keys: Collection[str], is_required: bool = True
) -> list[Channel]:
    """Detect the channels for `role` by name, else by content. Empty if there are none.

    An ambiguous file is an error if `is_required`, and otherwise gives no channels.
    """
    names = [role] if role in source.variables else source.signal_names
    names = _exclude_bit_variables(names, role)
    named = [name for name in names if parse_name(name).role == role]
    named = [name for name in named if name.lower().rpartition(".")[2] == role] or named
    unnamed = [name for name in names if parse_name(name).role is None]
    columns = [column for name in named or unnamed for column in source.load_columns(name)]
    columns = [column for column in columns if column.key not in used_keys]
    if role not in source.variables:
        columns = [column for column in columns if not _is_axis(column.values)]
    if not named:
        discrete = [column for column in columns if has_discrete_levels(column.values)]
        by_content = discrete if role == "tx" else [c for c in columns if c not in discrete]
        by_port = _select_port(columns, role) if _has_port_names(names, discrete) else []
        columns = by_port or by_content or columns * is_required
    if len({column.name.signal_words for column in columns}) > 1:
        if not is_required:
            return []
        keys = " or ".join(column.key for column in columns[:20])
        raise source.create_error(f"The {ROLE_LABELS[role]} could be {keys}. Set `{role}_key`.")
    if not any(column.key.isdecimal() for column in columns):
        columns.sort(key=lambda column: [word.zfill(2) for word in column.name.channel_words])
    return _pair_by_name(columns)


def _has_port_names(names: list[str], discrete: list[Column]) -> bool:
    """Whether `names` are the input and output of a device, and no other signal was sent."""
    parsed = [parse_name(name) for name in names]
    return (
        {"rx", "tx"} <= {name.port_role for name in parsed}
        and not any(name.role for name in parsed)
        and _select_port(discrete, "tx") == discrete
    )


def _select_port(columns: list[Column], role: str) -> list[Column]:
    return [column for column in columns if column.name.port_role == role]


def _exclude_bit_variables(names: list[str], role: str) -> list[str]:
    """Drop bit variables if the file also has symbols with `role`."""
    others = [n for n in names if not {"bit", "bits", "prbs"} & {*parse_name(n).words}]
    return others if any(parse_name(name).role == role for name in others) else names


def _is_axis(values: NDArray) -> bool:
    """Whether `values` are monotonic: a time axis, an index or a constant."""
    if np.iscomplexobj(values) or len(values) < 8:
        return False
    return bool((values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all())


def _pair_by_name(columns: Sequence[Column]) -> list[Channel]:
    channels: dict[tuple[str, ...], list[Column]] = {}
    for column in columns:
        channels.setdefault(column.name.channel_words, []).append(column)
    paired: list[Channel] = []
    for group in channels.values():
        by_rail = {c.name.rail: c for c in group if not np.iscomplexobj(c.values)}
        if len(group) == 2 and by_rail.keys() == {"i", "q"}:
            paired.append((by_rail["i"], by_rail["q"]))
        else:
            paired += [(column,) for column in group]
    return paired


def pair_by_position(channels: list[Channel], other: list[Channel], is_text: bool) -> list[Channel]:
    """Pair real columns as I, Q, I, Q where the `other` signal rules out real channels."""
    if is_complex(channels) or len(channels) not in (2, 4):
        return channels
    if len(channels) == 2:
        unnamed = is_text and all(column.key.isdecimal() for (column,) in channels)
        if not (len(other) == 1 if is_complex(other) else unnamed and len(other) in (0, 2)):
            return channels
    return pair_rails(channels)


def pair_rails(rails: list[Channel]) -> list[Channel]:
    return [i + q for i, q in zip(rails[0::2], rails[1::2], strict=True)]


def list_columns(channels: Sequence[Channel]) -> list[Column]:
    return [column for channel in channels for column in channel]


def is_complex(channels: Sequence[Channel]) -> bool:
    return any(len(channel) == 2 or np.iscomplexobj(channel[0].values) for channel in channels)


def format_key(channels: Sequence[Channel]) -> str:
    return ",".join("+".join(column.key for column in channel) for channel in channels)


def stack_channels(channels: Sequence[Channel], role: str) -> NDArray:
    """Return the channels as one floating-point array [samples, channels]."""
    columns = list_columns(channels)
    if len(channels) > 2:
        raise InputError(
            f"The {ROLE_LABELS[role]} ({format_key(channels)}) have {len(channels)} channels; "
            f'the limit is 2. Select channels with `{role}_key="{format_key(channels[:2])}"`, '
            f'or pair I and Q with `{role}_key="{columns[0].key}+{columns[1].key}"`.'
        )
    if len({len(column.values) for column in columns}) > 1:
        lengths = ", ".join(f"{column.label} has {len(column.values):,}" for column in columns)
        raise InputError(
            f"The columns of the {ROLE_LABELS[role]} differ in length: {lengths}. "
            f"Truncate them to one length, or select others with `{role}_key`."
        )
    for column in columns:
        _require_signal(column, role)
    min_dtype = np.complex64 if is_complex(channels) else np.float32
    dtype = np.result_type(min_dtype, *(column.values.dtype for column in columns))
    array = np.empty((len(columns[0].values), len(channels)), dtype)
    for index, channel in enumerate(channels):
        array[:, index] = channel[0].values
        if len(channel) == 2:
            array[:, index].imag = channel[1].values
    return array if np.iscomplexobj(array) and array.imag.any() else array.real


def _require_signal(column: Column, role: str) -> None:
    is_invalid = ~(np.abs(column.values) < MAX_MAGNITUDE)
    if is_invalid.any():
        raise InputError(
            f"The {ROLE_LABELS[role]} ({column.label}) contain NaN, infinity or overflow in "
            f"{is_invalid.sum():,} of {len(is_invalid):,} values, first at index "
            f"{is_invalid.argmax():,}. Trim the capture to a range without them."
        )
    if len(column.values) > 1 and (column.values == column.values[0]).all():
        raise InputError(
            f"The {ROLE_LABELS[role]} ({column.label}) are all {column.values[0]}. "
            f"Select channels that carry a signal with `{role}_key`."
        )
