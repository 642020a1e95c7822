"""The `[link]` table of a recipe, and the presets that give its defaults."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hwnleq.errors import InputError
from hwnleq.settings import Settings

ConstellationName = Literal[
    "qpsk", "8psk", "16psk", "8qam", "16qam", "32qam", "64qam", "128qam", "256qam", "512qam",
    "1024qam", "pam4", "pam6", "pam8",
]  # fmt: skip
_Point = Annotated[list[float], Field(min_length=2, max_length=2)]
Points = Annotated[list[_Point], Field(min_length=2, max_length=1024)]

_16_QAM = {"constellation": "16qam", "entropy_bits": 0.0}
_IDEAL_TRANSCEIVER = {
    "rolloff": 0.1,
    "drive_rad": 0.0,
    "iq_gain_db": 0.0,
    "iq_phase_deg": 0.0,
    "delay_symbols": 0.0,
    "clock_offset_ppm": 0.0,
    "adc_bits": 0,
}
_FIBER = _IDEAL_TRANSCEIVER | {
    "symbols": 2**18,
    "constellation": "64qam",
    "entropy_bits": 0.0,
    "snr_db": 25.0,
    "rotation_deg": 35.0,
    "pmd_ps_sqrt_km": 0.1,
}
# Fitted, so that the BER after DD-LMS and after Volterra is near that of the measured link.
_TERAHERTZ = _16_QAM | {
    "symbols": 98_304,
    "rolloff": 0.3,
    "sample_rate": 80e9,
    "linewidth_hz": 100e3,
    "snr_db": 30.0,
    "drive_rad": 0.7,
    "bandwidth_hz": 30e9,
    "leakage_db": -20.0,
    "delay_symbols": 0.0,
    "clock_offset_ppm": 0.0,
    "adc_bits": 8,
}

# A preset has exactly the settings that it lists.
PRESETS: dict[str, dict[str, Any]] = {
    "fiber-375km": _FIBER
    | {"symbol_rate": 10e9, "sample_rate": 40e9, "power_dbm": 1.0, "spans": 5, "span_km": 75.0}
    | {"linewidth_hz": 100e3, "offset_hz": 150e6},
    "fiber-1200km": _FIBER
    | {"symbol_rate": 64e9, "sample_rate": 160e9, "power_dbm": 3.0, "spans": 15, "span_km": 80.0}
    | {"linewidth_hz": 150e3, "offset_hz": 2e9},
    "fiber-1190km": _FIBER
    | {"symbol_rate": 34e9, "sample_rate": 80e9, "power_dbm": 0.0, "spans": 17, "span_km": 70.0}
    | {"snr_db": 19.0, "linewidth_hz": 0.0, "offset_hz": 150e6}
    | _16_QAM,
    "imdd-100g": {"symbols": 2**19, "symbol_rate": 100e9, "rolloff": 0.1, "snr_db": 19.0}
    | {"length_km": 0.8, "cutoff_ratio": 0.382, "adc_bits": 8}
    | {"constellation": "pam4", "entropy_bits": 0.0},
    "thz-reference": _16_QAM | {"symbols": 98_304, "snr_db": 20.5},
    "thz-10g": _TERAHERTZ
    | {"symbol_rate": 10e9, "offset_hz": 0.4e9, "backoff_db": 0.0, "am_pm_rad": 0.68},
    "thz-20g": _TERAHERTZ
    | {"symbol_rate": 20e9, "offset_hz": 0.8e9, "backoff_db": 0.0, "am_pm_rad": 0.82},
    "thz-30g": _TERAHERTZ
    | {"symbol_rate": 30e9, "offset_hz": 2.4e9, "backoff_db": 3.0, "am_pm_rad": 1.15}
    | {"drive_rad": 1.0, "rolloff": 0.1},  # a wider band would reach far below 0 Hz at this IF
}
_DISABLED_IN_IDEAL_LINK = ("offset_hz", "rotation_deg", "pmd_ps_sqrt_km")


class LinkSettings(Settings):
    """A setting that is left out takes the value of the preset."""

    symbols: int | None = Field(default=None, ge=1024, le=2**22)
    """Symbols per channel."""
    constellation: ConstellationName | Points | None = None
    """A name, or a list of [I, Q] points in the order of their bit labels. "8qam" is a star, and
    32, 128 and 512 points form a cross."""
    entropy_bits: float | None = Field(default=None, ge=0, le=10)
    """Probabilistic shaping: the entropy per symbol of a Maxwell-Boltzmann prior. 0 is off."""
    symbol_rate: float | None = Field(default=None, ge=1e9, le=200e9)
    """Symbols per second."""
    sample_rate: float | None = Field(default=None, ge=1e9, le=2e12)
    """Samples per second of the oscilloscope."""
    rolloff: float | None = Field(default=None, ge=0.01, le=1)
    """Roll-off of the root-raised-cosine pulse."""
    power_dbm: float | None = Field(default=None, ge=-30, le=15)
    """Launch power, summed over both polarizations."""
    spans: int | None = Field(default=None, ge=1, le=200)
    """Number of fiber spans, each followed by an amplifier."""
    span_km: float | None = Field(default=None, ge=1, le=150)
    """Length of one span."""
    length_km: float | None = Field(default=None, ge=0, le=100)
    """Length of the standard fiber in a direct-detection link."""
    cutoff_ratio: float | None = Field(default=None, ge=0.1, le=2)
    """3 dB bandwidth of a direct-detection transmitter and receiver, over the symbol rate."""
    snr_db: float | None = Field(default=None, ge=0, le=100)
    """SNR due to transceiver noise, in a bandwidth equal to the symbol rate."""
    linewidth_hz: float | None = Field(default=None, ge=0, le=100e6)
    """Linewidth of each laser. 0 gives the ideal link: no offset, rotation or PMD either."""
    offset_hz: float | None = Field(default=None, ge=-20e9, le=20e9)
    """Frequency of the carrier above that of the receiver's oscillator or nominal IF."""
    rotation_deg: float | None = Field(default=None, ge=-180, le=180)
    """Rotation of the polarizations."""
    pmd_ps_sqrt_km: float | None = Field(default=None, ge=0, le=5)
    """Differential group delay per square root of length, on random axes in each span."""
    drive_rad: float | None = Field(default=None, ge=0, le=1.5)
    """Transmitter nonlinearity: a rail x of a unit-power signal becomes sin(drive x). 0 is off."""
    iq_gain_db: float | None = Field(default=None, ge=-6, le=6)
    """Gain of the receiver's Q rail over its I rail."""
    iq_phase_deg: float | None = Field(default=None, ge=-45, le=45)
    """Quadrature phase error of the receiver."""
    delay_symbols: float | None = Field(default=None, ge=-(2**22), le=2**22)
    """Delay from the start of the record to the start of the periodic pattern, in symbols."""
    clock_offset_ppm: float | None = Field(default=None, ge=-500, le=500)
    """Offset of the oscilloscope's sample clock. Positive is faster than nominal."""
    adc_bits: int | None = Field(default=None, ge=0, le=16)
    """Resolution of the oscilloscope over +-4 standard deviations. 0 is off."""
    backoff_db: float | None = Field(default=None, ge=-10, le=60)
    """Mean power of the terahertz amplifier's input below saturation."""
    am_pm_rad: float | None = Field(default=None, ge=-2, le=2)
    """AM-PM: the amplifier's phase shift is this times P / (1 + 0.2 P), at mean power P = 1."""
    bandwidth_hz: float | None = Field(default=None, ge=1e9, le=1e12)
    """Two-sided 3 dB bandwidth of the terahertz path."""
    leakage_db: float | None = Field(default=None, ge=-100, le=0)
    """Cross-polar leakage between the antennas."""


def resolve_preset(preset: str, settings: LinkSettings) -> LinkSettings:
    """Fill in the preset's values. Settings that this link does not have stay None."""
    if preset not in PRESETS:
        raise InputError(f"Unknown link preset {preset!r}. Use one of {', '.join(PRESETS)}.")
    defaults = PRESETS[preset]
    overrides = settings.model_dump(exclude_none=True)
    if unsupported := [name for name in overrides if name not in defaults]:
        raise InputError(
            f"The link {preset} has no setting link.{unsupported[0]}. "
            f"Its settings are {', '.join(sorted(defaults))}."
        )
    values = defaults | overrides
    if values.get("linewidth_hz") == 0:
        for name in (name for name in _DISABLED_IN_IDEAL_LINK if name in values):
            if values[name] not in (0, defaults[name]):
                raise InputError(
                    f"link.linewidth_hz=0 gives the ideal link, which has no link.{name}. "
                    "Use link.linewidth_hz=1 to keep it without phase noise."
                )
            values[name] = 0.0
    return LinkSettings(**values)
