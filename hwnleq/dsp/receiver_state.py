"""The result of the receive stage and its file, steps/received.npz.

Each `alias` is a key in the file and must not change. A new field needs a default, so that older
files load.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, InstanceOf, TypeAdapter

from hwnleq.errors import InputError
from hwnleq.files import replacing
from hwnleq.signals.constellation import Constellation, from_rails, to_rails
from hwnleq.signals.metrics import Quality
from hwnleq.signals.sample_format import SampleFormat
from hwnleq.signals.signature import SignalFormat
from hwnleq.signals.split import Split

FORMAT_VERSION = 1
EDGE_SYMBOLS = 64  # the filter transient at each end of a record

_Array = Annotated[InstanceOf[np.ndarray], Field(exclude=True)]  # stored outside the JSON text


def compute_spread(dispersion: float) -> float:
    """The delay between two frequencies that lie one symbol rate apart, in symbols."""
    return 2 * np.pi * abs(dispersion)


@dataclass(frozen=True)
class FrontEnd:
    """How a record becomes one or two samples per symbol at baseband. Rates are in symbol rates."""

    samples_per_symbol: Annotated[float, Field(alias="samples_per_symbol")] = 1.0
    carrier: Annotated[float, Field(alias="carrier")] = 0.0
    # beta2 L in symbols squared
    dispersion: Annotated[float, Field(alias="dispersion")] = 0.0
    # the clock tone's phase in symbols; None if there is no tone
    timing: Annotated[float | None, Field(alias="timing")] = None
    clock_offset_ppm: Annotated[float, Field(alias="clock_offset_ppm")] = 0.0
    # symbols by which each channel's Q is sampled ahead of its I
    iq_skews: Annotated[tuple[float, ...], Field(alias="iq_skews")] = ()

    @property
    def dispersed_symbols(self) -> int:
        """Symbols at each end of the record that dispersion compensation cannot restore."""
        return int(0.6 * compute_spread(self.dispersion))

    @property
    def edge_symbols(self) -> int:
        """Symbols at each end of a raw record that the front end's filters distort."""
        return EDGE_SYMBOLS + self.dispersed_symbols

    @property
    def sps(self) -> int:
        """Samples per symbol after the front end."""
        return 1 if self.samples_per_symbol == 1 else 2


@dataclass(frozen=True)
class CarrierState:
    """The estimates and selected parameters of carrier recovery."""

    offset: Annotated[float, Field(alias="offset")]  # in symbol rates, beyond `FrontEnd.carrier`
    # for each sent channel
    conjugated: Annotated[tuple[bool, ...], Field(alias="conjugated")]
    # symbols; 0 if the phase is constant except for cycle slips
    window: Annotated[int, Field(alias="window")]
    # whether the channels share one phase estimate
    joint: Annotated[bool, Field(alias="joint")]
    # in symbols, of the complex filter before it
    filter_taps: Annotated[int, Field(alias="filter_taps")]
    pilot_spacing: Annotated[int, Field(alias="pilot_spacing")]  # 0: blind
    tracks_polarization: Annotated[bool, Field(alias="follows_polarisation")] = False
    # that filter's [tap][input][output] as (real, imaginary); empty unless it is static and in use
    filter_weights: Annotated[list[list[list[list[float]]]], Field(alias="filter_weights")] = field(
        default_factory=list, compare=False
    )


@dataclass(frozen=True)
class TrackerConfig:
    """The parameters of `hwnleq.dsp.channel_tracking.track_channel`. 0 disables a part."""

    gain_window: Annotated[int, Field(alias="gain_window")] = 0  # symbols
    phase_window: Annotated[int, Field(alias="phase_window")] = 0
    offset_window: Annotated[int, Field(alias="offset_window")] = 0
    # of a symbol; the reference of the initial moment estimates
    signal_power: Annotated[float, Field(alias="signal_power")] = 0.0
    # of each rail, where the phase drifts after a transmitter skew
    skews: Annotated[tuple[int, ...], Field(alias="skews")] = ()
    lms_step: Annotated[float, Field(alias="lms_step")] = 0.0
    lms_taps: Annotated[int, Field(alias="lms_taps")] = 0
    # with `biases`, the final correction of each rail
    scales: Annotated[tuple[float, ...], Field(alias="scales")] = ()
    biases: Annotated[tuple[float, ...], Field(alias="biases")] = ()

    @property
    def windows(self) -> tuple[int, int, int]:
        return self.gain_window, self.phase_window, self.offset_window

    @property
    def has_window(self) -> bool:
        return any(self.windows)


@dataclass(frozen=True, eq=False)
class Receiver:
    """The stored receiver, which `hwnleq.dsp.replay.replay` runs on a new capture."""

    constellation: Annotated[Constellation | None, Field(alias="constellation")]
    rails: Annotated[int, Field(alias="rails")]
    # a waveform's rails times this are on the scale of the sent one
    tx_scale: Annotated[float, Field(alias="tx_scale")]
    input_channels: Annotated[int, Field(alias="input_channels")]
    input_is_complex: Annotated[bool, Field(alias="input_is_complex")]
    input_mean: Annotated[tuple[float, ...], Field(alias="input_mean")]  # of each rail
    input_deviation: Annotated[float, Field(alias="input_deviation")]
    # from the capture's rates, even if they proved wrong
    stated_samples_per_symbol: Annotated[float, Field(alias="stated_samples_per_symbol")]
    front: Annotated[FrontEnd, Field(alias="front")]
    carrier: Annotated[CarrierState | None, Field(alias="carrier")]
    # for each channel, the sent symbol that the record begins with
    starts: Annotated[tuple[int, ...], Field(alias="starts")]
    # with `bias` and `skews`, the widely linear `hwnleq.dsp.mimo.Filter`
    taps: Annotated[_Array, Field(alias="taps")]
    bias: Annotated[_Array, Field(alias="bias")]
    skews: Annotated[_Array, Field(alias="skews")]
    pattern_symbols: Annotated[int, Field(alias="pattern_symbols")]
    # at the record's start, before the pattern begins
    idle_symbols: Annotated[int, Field(alias="idle_symbols")]
    # of a rail, on validation symbols
    error_power: Annotated[float, Field(alias="error_power")]
    tracking: Annotated[TrackerConfig | None, Field(alias="tracking")] = None  # follows the filter
    # the mean of each rail of a sent waveform
    tx_offset: Annotated[tuple[float, ...], Field(alias="tx_offset")] = ()
    # set if the hardware takes ADC codes, each of which stands for `code_step` in the capture
    sample_format: Annotated[SampleFormat | None, Field(alias="sample_format")] = None
    code_step: Annotated[float, Field(alias="code_step")] = 1.0

    def to_waveform(self, rails: np.ndarray) -> np.ndarray:
        """Convert rails to a waveform [samples, channels] with the sent scale and offset."""
        return from_rails(rails * self.tx_scale + np.array(self.tx_offset or 0.0), self.rails)

    def from_waveform(self, tx: np.ndarray) -> np.ndarray:
        """Convert a sent waveform to rails: the inverse of `to_waveform`."""
        offset = from_rails(np.array([self.tx_offset]), self.rails) if self.tx_offset else 0
        return to_rails((tx - offset) / self.tx_scale)

    @property
    def channels(self) -> int:
        return len(self.starts)

    @property
    def multiplications(self) -> int:
        """Real ones per symbol of one channel, in the equalizing filters outside the hardware."""
        if self.sample_format:
            return 0
        inputs = self.input_channels * self.front.sps
        before = 4 * inputs * self.carrier.filter_taps if self.carrier else 0
        if self.tracking:
            before += self.tracking.lms_taps * len(self.bias) * self.rails
        return before + self.taps.size // self.channels


@dataclass(frozen=True, eq=False)
class Received:
    """Recovered symbols."""

    # rails after the widely linear filter, on the grid scale
    symbols: Annotated[_Array, Field(alias="symbols")]
    target: Annotated[_Array, Field(alias="target")]  # the sent rails, row for row
    split: Annotated[InstanceOf[Split], Field(exclude=True)]
    symbol_rate: Annotated[float | None, Field(alias="symbol_rate")]
    baselines: Annotated[dict[str, Quality], Field(alias="baselines")]  # on test symbols
    notes: Annotated[tuple[str, ...], Field(alias="notes")]
    receiver: Annotated[Receiver, Field(alias="receiver")]
    # the ADC codes, row for row, if the hardware takes them
    samples: Annotated[InstanceOf[np.ndarray] | None, Field(alias="samples", exclude=True)] = None

    @property
    def model_inputs(self) -> np.ndarray:
        return self.symbols if self.samples is None else self.samples

    @property
    def constellation(self) -> Constellation | None:
        return self.receiver.constellation

    @property
    def rails(self) -> int:
        return self.receiver.rails

    @property
    def channels(self) -> int:
        return self.receiver.channels

    @property
    def signal_format(self) -> SignalFormat:
        """The signal that a model is built for."""
        constellation = self.constellation
        variance = (
            self.receiver.error_power if constellation and not constellation.has_slicer else 0
        )
        return SignalFormat(
            self.channels,
            self.rails,
            constellation,
            noise_variance=variance,
            samples=self.receiver.sample_format,
        )

    def save(self, path: Path) -> None:
        """Write an .npz file of plain arrays, and one JSON text for all that is not an array."""
        metadata = {"version": FORMAT_VERSION} | _ADAPTER.dump_python(self, by_alias=True)
        split, receiver = self.split, self.receiver
        arrays = {"symbols": self.symbols, "target": self.target}
        arrays |= {"taps": receiver.taps, "bias": receiver.bias, "skews": receiver.skews}
        arrays |= {"train": split.train, "validation": split.validation, "test": split.test}
        if self.samples is not None:
            arrays["samples"] = self.samples
        with replacing(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, facts=json.dumps(metadata), **arrays)

    @classmethod
    def load(cls, path: Path) -> Received:
        with np.load(path) as file:
            arrays = dict(file)
        metadata = json.loads(arrays["facts"].item())
        if (version := metadata["version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version} of a later hwnleq; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade, or run again."
            )
        metadata["receiver"] |= {key: arrays[key] for key in ("taps", "bias", "skews")}
        split = Split(arrays["train"], arrays["validation"], arrays["test"])
        return _ADAPTER.validate_python(metadata | arrays | {"split": split})


_ADAPTER = TypeAdapter(Received)
