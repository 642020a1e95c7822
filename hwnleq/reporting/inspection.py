"""The result of `inspect`: how a capture was parsed, before any receiver processing."""

from dataclasses import dataclass, field

import numpy as np

from hwnleq.errors import InputError
from hwnleq.reporting.escape import replace_control_characters
from hwnleq.reporting.formatting import format_si
from hwnleq.reporting.text_plots import render_text_plots
from hwnleq.signals.capture import Capture
from hwnleq.signals.constellation import to_rails
from hwnleq.signals.constellation_detection import describe_constellation, detect_constellation
from hwnleq.signals.patterns import describe_patterns

CLIPPING_THRESHOLD = 0.002  # Gaussian noise puts one sample on each extreme


@dataclass(frozen=True)
class Inspection:
    """`str()` gives the text that `hwnleq inspect` prints."""

    rx_key: str
    samples: int
    rx_channels: int
    rx_is_complex: bool
    rx_rms: tuple[float, ...]  # per channel, without the mean
    tx_key: str | None
    symbols: int | None
    tx_channels: int | None
    modulation: str | None  # "16-QAM", "PAM4", ... or "waveform"
    symbol_rate: float | None
    sample_rate: float | None
    samples_per_symbol: float | None
    fiber_km: float | None
    notes: tuple[str, ...]
    sketch: str = field(repr=False)

    def __str__(self) -> str:
        kind = "complex" if self.rx_is_complex else "real"
        rms = " and ".join(f"{value:.3g}" for value in self.rx_rms)
        lines = {
            "Received": f"{self.samples:,} {kind} samples x {self.rx_channels}, RMS {rms} "
            f"(`rx_key` {self.rx_key})",
            "Sent": "not found; give `tx` or `tx_key`",
            "Symbol rate": format_si(self.symbol_rate, "Bd") if self.symbol_rate else "not given",
            "Sample rate": format_si(self.sample_rate, "Sa/s") if self.sample_rate else "not given",
        }
        if self.symbols is not None:
            shape = f"{self.symbols:,} x {self.tx_channels}"
            lines["Sent"] = f"{shape}, {self.modulation} (`tx_key` {self.tx_key})"
        if self.samples_per_symbol:
            origin = "rates" if self.symbol_rate and self.sample_rate else "lengths"
            lines["Samples per symbol"] = f"{self.samples_per_symbol:.6g}, from the {origin}"
        if self.fiber_km is not None:
            lines["Fiber"] = f"{self.fiber_km:g} km"
        text = [f"{label:<20}{value}" for label, value in lines.items()]
        notes = [f"Note: {note}" for note in self.notes]
        return replace_control_characters("\n".join([*text, *notes, "", self.sketch]))


def inspect_capture(capture: Capture) -> Inspection:
    rx, tx = capture.rx, capture.tx
    modulation, notes = _describe_sent(tx, capture.constellation) if tx is not None else (None, [])
    ratio = None if tx is None else len(rx) / len(tx)
    if capture.symbol_rate and capture.sample_rate:
        ratio = capture.sample_rate / capture.symbol_rate
    return Inspection(
        rx_key=capture.rx_key,
        samples=len(rx),
        rx_channels=rx.shape[1],
        rx_is_complex=np.iscomplexobj(rx),
        rx_rms=tuple(float(np.std(channel[: 2**20].astype(complex))) for channel in rx.T),
        tx_key=None if tx is None else capture.tx_key,
        symbols=None if tx is None else len(tx),
        tx_channels=None if tx is None else tx.shape[1],
        modulation=modulation,
        symbol_rate=capture.symbol_rate,
        sample_rate=capture.sample_rate,
        samples_per_symbol=ratio,
        fiber_km=capture.fiber_km,
        notes=(*capture.notes, *_detect_clipping(rx), *notes),
        sketch=render_text_plots(rx[:, 0], capture.sample_rate),
    )


def _describe_sent(tx: np.ndarray, points: np.ndarray | None) -> tuple[str, list[str]]:
    try:
        constellation = detect_constellation(tx, points)
    except InputError as error:
        return "not supported", [str(error)]
    if constellation is None:
        return "waveform", describe_patterns(None, to_rails(tx))
    target = constellation.from_tx(tx)
    constellation = constellation.fit_priors(target)
    notes = describe_constellation(constellation, target) + describe_patterns(constellation, target)
    return constellation.name, notes


def _detect_clipping(rx: np.ndarray) -> list[str]:
    rails = rx[: 2**20].real
    fraction = float(((rails == rails.min(axis=0)) | (rails == rails.max(axis=0))).mean())
    if fraction < max(CLIPPING_THRESHOLD, 10 / len(rails)):
        return []
    return [f"{fraction:.1%} of the samples are at the minimum or maximum: the ADC may clip."]
