"""Reading rates from a capture file, under the names that labs and oscilloscopes use."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hwnleq.errors import InputError
from hwnleq.io.names import RATE_UNIT, parse_name
from hwnleq.io.source import CaptureFile
from hwnleq.signals.settings import MAX_GIGA_RATE, CaptureSettings, convert_rate_to_hz

ALIASES = {
    "symbol_rate": r"symbolrate|symrate|baud|baudrate|rs|fsym",
    "sample_rate": r"samplerate|samplingrate|samplingfrequency|fs|fsample|fsamp",
    "fiber_km": r"(?:fiber|fibre)(?:length)?km",
}
SAMPLE_INTERVAL = r"xinc|sampleinterval|dt"
TIME = re.compile(r"(?:t|time)(?:[ _\[(/]+([mµunp]?)s[\])]?)?|\d+", re.I)
PREFIXES = {"": 1.0, "m": 1e-3, "µ": 1e-6, "u": 1e-6, "n": 1e-9, "p": 1e-12}
RATE_PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9}
MIN_RATE_HZ = 1e5  # under an alias, a lower value is not in Hz
RATE_TOLERANCE = 1e-4  # between the files of one capture, whose time columns are rounded


def read_rates(
    rx_sources: Sequence[CaptureFile],
    tx_sources: Sequence[CaptureFile],
    sample_count: int,
    settings: CaptureSettings,
) -> tuple[dict[str, float | None], list[str]]:
    """Return the value of each setting in ALIASES, and a note for each assumed unit."""
    rates: dict[str, float | None] = {}
    notes = []
    for setting, unit in (("fiber_km", None), ("sample_rate", "GSa/s"), ("symbol_rate", "GBd")):
        value = getattr(settings, setting)
        if value is None:
            value = _read_common_value(rx_sources, setting, sample_count)
        if value is None and setting == "symbol_rate":
            value = _read_common_value(tx_sources, setting, 0) or _read_gigabaud_alias(
                [*rx_sources, *tx_sources], rates["sample_rate"]
            )
        if unit and value and value < MAX_GIGA_RATE:
            notes.append(f"The {setting} {value:g} has no unit, and is read as {value:g} {unit}.")
            value = convert_rate_to_hz(value)
        rates[setting] = value
    symbol_rate, sample_rate = rates["symbol_rate"], rates["sample_rate"]
    if notes and symbol_rate and sample_rate and sample_rate < symbol_rate:
        raise InputError(
            f"{' '.join(notes)} The sample rate, {sample_rate:g} Hz, is then below the symbol "
            "rate. Set capture.symbol_rate and capture.sample_rate in Hz."
        )
    return rates, notes


def _read_common_value(
    sources: Sequence[CaptureFile], setting: str, sample_count: int
) -> float | None:
    values = [
        (source.path.name, read_file_setting(source, setting, sample_count)) for source in sources
    ]
    found = [(name, value) for name, value in values if value is not None]
    if any(abs(value - found[0][1]) > RATE_TOLERANCE * value for _, value in found):
        listed = ", ".join(f"{value:g} in {name}" for name, value in found)
        raise InputError(
            f"The files differ in {setting}: {listed}. Give the files of one acquisition, or set "
            f"capture.{setting}."
        )
    return found[0][1] if found else None


def _read_gigabaud_alias(sources: Sequence[CaptureFile], sample_rate: float | None) -> float | None:
    """Read a value such as `Rs = 32` as GBd. `Rs = 1` is a normalized rate, and is ignored."""
    limit = min(MAX_GIGA_RATE, (sample_rate or np.inf) / 1e9)
    values = {
        v for source in sources for v in _find_scalars(source, ALIASES["symbol_rate"]).values()
    }
    return values.pop() if len(values) == 1 and 1 < max(values) <= limit else None


def read_file_setting(source: CaptureFile, setting: str, sample_count: int) -> float | None:
    """Return the file's value for `setting`. The received record has `sample_count` samples."""
    if setting in source.variables and source.variables[setting].size == 1:
        value = float(source.load_variable(setting).real.item())
        if not (0 < value < np.inf or (value == 0 and setting == "fiber_km")):
            raise InputError(f"{source.path.name}: {setting} is {value}. Set capture.{setting}.")
        return value
    found = _find_scalars(source, ALIASES[setting])
    if setting == "sample_rate":
        # The transmitter's own rate is that of its waveform generator.
        found = {name: value for name, value in found.items() if parse_name(name).role != "tx"}
        steps = _find_scalars(source, SAMPLE_INTERVAL) or _measure_sample_intervals(
            source, sample_count
        )
        found = found or {name: float(f"{1 / step:.6g}") for name, step in steps.items()}
    if setting != "fiber_km":
        found = {name: value for name, value in found.items() if value >= MIN_RATE_HZ}
    if len(set(found.values())) > 1:
        listed = ", ".join(f"{name} = {value:g}" for name, value in found.items())
        raise InputError(f"{source.path.name} gives {listed}. Choose with capture.{setting}.")
    return next(iter(found.values()), None)


def require_no_time_gap(source: CaptureFile, sample_count: int) -> None:
    """Refuse a record whose time or index column is uniform except for skipped samples."""
    for name, (time, _) in _find_time_axes(source, sample_count).items():
        steps = np.diff(time)
        step = np.median(steps)
        # A rounded time column is not uniform elsewhere, so it cannot reveal a gap.
        outliers = np.flatnonzero(np.abs(steps - step) > 0.1 * step)
        if 0 < len(outliers) < 0.1 * len(steps) and steps[outliers].min() > 1.9 * step > 0:
            raise InputError(
                f"{source.path.name}: samples are missing after sample {outliers[0] + 1:,}, where "
                f"column {name} steps by {steps[outliers[0]]:g} and not by {step:g}. "
                "Trim the capture to a range without gaps."
            )


def _find_scalars(source: CaptureFile, pattern: str) -> dict[str, float]:
    """Return the scalars and constant columns that match `pattern`, scaled by their unit."""
    found = {}
    for name in source.variables:
        letters = re.sub(r"[^\w/]|_", "", name.rpartition(".")[2]).lower()
        if match := re.fullmatch(f"(?:{pattern})/?({RATE_UNIT})?", letters):
            values = np.unique(source.load_variable(name).real)
            if len(values) == 1 and 0 < values[0] < np.inf:
                found[name] = float(values[0]) * RATE_PREFIXES.get((match[1] or "")[:1], 1.0)
    return found


def _measure_sample_intervals(source: CaptureFile, sample_count: int) -> dict[str, float]:
    return {
        name: unit_s * (time[-1] - time[0]) / (sample_count - 1)
        for name, (time, unit_s) in _find_time_axes(source, sample_count).items()
    }


def _find_time_axes(source: CaptureFile, sample_count: int) -> dict[str, tuple[NDArray, float]]:
    """Return the values of each increasing time column, and its unit in seconds."""
    found = {}
    for name, variable in source.variables.items():
        match = TIME.fullmatch(name.rpartition(".")[2])
        if match and variable.size == sample_count > 1:
            time = source.load_variable(name).real.ravel().astype(np.float64, copy=False)
            if (time[1:] >= time[:-1]).all() and time[-1] > time[0]:
                found[name] = time, PREFIXES[(match[1] or "").lower()]
    return found
