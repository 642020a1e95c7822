"""The interface of an equalizer, shared by training, the QONNX importer and the back ends."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from pydantic import BaseModel, Field, PositiveFloat, TypeAdapter

from hwnleq.signals.constellation import Constellation
from hwnleq.signals.demapper import Demapper
from hwnleq.signals.sample_format import SampleFormat

METADATA_KEY = "hwnleq"  # in the ONNX model's metadata_props
_SAMPLE_FORMAT = TypeAdapter(SampleFormat)


class OutputRole(StrEnum):
    """The meaning of an output port. The value is its stored name in ONNX, HLS and Verilog."""

    SOFT = "soft"  # equalized symbols, one value per rail
    SCORES = "scores"  # one value per channel and constellation point
    DECISIONS = "decisions"  # one point index per channel
    LLR = "llr"  # ln P(0) / P(1) for each bit of each channel's label, the first bit first


@dataclass(frozen=True)
class OutputPort:
    role: OutputRole
    size: int  # values per symbol


class _StoredDemapper(BaseModel):
    """What `levels` leaves open. These names are the stored keys."""

    points: tuple[tuple[float, ...], ...] = ()
    labels: tuple[int, ...] = ()
    priors: tuple[PositiveFloat, ...] = ()
    noise_variance: float = Field(0.0, ge=0)


@dataclass(frozen=True)
class SignalFormat:
    """The part of a signature that the link determines, and that a model is built for."""

    channel_count: int
    rail_count: int  # per channel: 2 for I and Q, 1 for a real signal
    constellation: Constellation | None  # None if the target is a waveform
    # Of one rail after the linear receiver. Decisions on shaped symbols need it; otherwise 0.
    noise_variance: float = 0.0
    samples: SampleFormat | None = None  # set if the input is ADC codes

    @classmethod
    def from_levels(
        cls,
        channels: int,
        rails: int,
        levels: int | None,
        demapper: object = None,
        samples: object = None,
    ) -> Self:
        """Create a format from its stored keys. Only square QAM and PAM need no `demapper`."""
        sample_format = None if samples is None else _SAMPLE_FORMAT.validate_python(samples)
        if demapper is None:
            constellation = Constellation(levels, rails) if levels else None
            return cls(channels, rails, constellation, samples=sample_format)
        stored = _StoredDemapper.model_validate(demapper)
        constellation = Constellation(
            levels or 0, rails, points=stored.points, labels=stored.labels, priors=stored.priors
        )
        return cls(channels, rails, constellation, stored.noise_variance, sample_format)

    def to_levels(self) -> dict[str, object]:
        """Return the arguments of `from_levels`, as ONNX metadata and checkpoints store them."""
        stored: dict[str, object] = {"channels": self.channel_count, "rails": self.rail_count}
        if self.samples:
            stored["samples"] = _SAMPLE_FORMAT.dump_python(self.samples, by_alias=True)
        if (constellation := self.constellation) is None:
            return stored | {"levels": None}
        demapper = _StoredDemapper(
            points=constellation.points,
            labels=constellation.labels,
            priors=constellation.priors,
            noise_variance=self.noise_variance,
        ).model_dump(exclude_defaults=True)
        stored["levels"] = constellation.levels or None
        return stored | {"demapper": demapper} if demapper else stored

    @property
    def demapper(self) -> Demapper:
        assert self.constellation
        return Demapper(self.constellation, self.noise_variance)

    @property
    def total_rails(self) -> int:
        return self.channel_count * self.rail_count

    @property
    def input_size(self) -> int:
        """Input values per symbol."""
        return self.samples.code_count if self.samples else self.total_rails

    @property
    def input_name(self) -> str:
        return "samples" if self.samples else "symbols"

    def get_output_size(self, role: OutputRole) -> int:
        """Return the values per symbol of a port with `role`."""
        match role:
            case OutputRole.SOFT:
                return self.total_rails
            case OutputRole.SCORES:
                return self.channel_count * (self.constellation.size if self.constellation else 0)
            case OutputRole.DECISIONS:
                return self.channel_count
            case OutputRole.LLR:
                bit_count = self.constellation.bits_per_symbol if self.constellation else 0
                return self.channel_count * bit_count


class _StoredMetadata(BaseModel):
    """Schema 1. These names are the stored keys."""

    schema_version: Literal[1] = Field(alias="schema")
    model: str
    delay_symbols: int = Field(ge=0)
    channels: int = Field(ge=1)
    rails: Literal[1, 2]
    levels: int | None
    demapper: _StoredDemapper | None = None
    samples: SampleFormat | None = None


@dataclass(frozen=True)
class EqualizerSignature:
    """The outputs for symbol t are produced with input t + `delay_symbols`."""

    model_name: str
    signal: SignalFormat
    delay_symbols: int
    output_roles: tuple[OutputRole, ...]

    @property
    def output_ports(self) -> tuple[OutputPort, ...]:
        return tuple(
            OutputPort(role, self.signal.get_output_size(role)) for role in self.output_roles
        )

    def to_metadata(self) -> str:
        """Return the JSON stored under METADATA_KEY. The roles are stored as output names."""
        header = {"schema": 1, "model": self.model_name, "delay_symbols": self.delay_symbols}
        return json.dumps(header | self.signal.to_levels())

    @classmethod
    def from_metadata(cls, text: str, output_names: Iterable[str]) -> Self:
        """Parse METADATA_KEY's JSON. Raises ValueError if it, or an output name, is invalid."""
        stored = _StoredMetadata.model_validate_json(text)
        signal = SignalFormat.from_levels(
            stored.channels, stored.rails, stored.levels, stored.demapper, stored.samples
        )
        return cls(stored.model, signal, stored.delay_symbols, tuple(map(OutputRole, output_names)))
