"""The input of an equalizer that takes ADC codes and holds the linear filter."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

CODE_WIDTHS = (8, 16)  # whole bytes, so that the port takes every code of a wider ADC unchanged


@dataclass(frozen=True)
class SampleFormat:
    """Each `alias` is a key in the ONNX metadata, the checkpoint and the stored receiver."""

    samples_per_symbol: Annotated[Literal[1, 2], Field(alias="samples_per_symbol")]
    rail_count: Annotated[int, Field(alias="rails", ge=1)]  # of one sample, over all channels
    bits: Annotated[int, Field(alias="bits", ge=2, le=16)]
    signed: Annotated[bool, Field(alias="signed")]
    filter_symbols: Annotated[int, Field(alias="filter_symbols", ge=1)]
    # for each output rail, the symbols by which the center of its filter is later
    skews: Annotated[tuple[int, ...], Field(alias="skews")]

    @property
    def code_count(self) -> int:
        """Codes per symbol: all rails of the earlier sample, then those of the later."""
        return self.samples_per_symbol * self.rail_count

    @property
    def code_range(self) -> range:
        return get_code_range(self.bits, self.signed)


def get_code_range(bits: int, signed: bool) -> range:
    return range(-(1 << bits - 1), 1 << bits - 1) if signed else range(1 << bits)
