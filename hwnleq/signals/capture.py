"""A received record with the symbols that were sent."""

from dataclasses import dataclass

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Capture:
    rx: NDArray  # [samples, channels], complex or real
    tx: NDArray | None = None  # [symbols, channels]: points on any scale, or a waveform
    symbol_rate: float | None = None  # Hz
    sample_rate: float | None = None  # Hz
    fiber_km: float | None = None
    notes: tuple[str, ...] = ()  # assumptions made while reading the file
    rx_key: str = "rx"  # the variables that were read, in the syntax of `capture.rx_key`
    tx_key: str = "tx"
    constellation: NDArray | None = None  # the points in the order of their bit labels, if given
