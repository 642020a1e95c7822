"""The `[capture]` table of a recipe."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from hwnleq.settings import Settings

MAX_GIGA_RATE = 1000.0  # a rate below this that has no unit is in GBd or GSa/s


def convert_rate_to_hz(rate: float) -> float:
    return rate * 1e9 if rate < MAX_GIGA_RATE else rate


def _unwrap_single_path(value: object) -> object:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


# One file, or one file per rail.
FilePaths = Annotated[str | tuple[str, ...], BeforeValidator(_unwrap_single_path)]


def list_paths(paths: FilePaths | None) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else tuple(paths or ())


class CaptureSettings(Settings):
    tx: FilePaths | None = None
    """The file with the sent data if they are not in the capture, or one file per rail."""
    rx_key: str | None = None
    """The variable or column with the received samples. `name:0` selects a column of a matrix,
    `a.b` a field of a struct, `i+q` pairs two real columns, and `x,y` lists channels."""
    tx_key: str | None = None
    """The variable or column with the sent symbols, written like `rx_key`."""
    numbering: Literal["auto", "pam", "pam-gray", "qam", "qam-gray"] = "auto"
    """The mapping to points, when the sent data are symbol indices or bits. "auto" takes the
    mapping that matches the record. MATLAB's `qammod` is "qam-gray"."""
    bits_per_symbol: int | None = Field(default=None, ge=1, le=10)
    """Bits per symbol and channel, when the sent data are bits. Default: from the record."""
    symbol_rate: float | None = Field(default=None, gt=0)
    """Symbols per second, or GBd if below 1000. It overrides a rate in the file."""
    sample_rate: float | None = Field(default=None, gt=0)
    """Samples per second, or GSa/s if below 1000. It overrides a rate in the file."""
    fiber_km: float | None = Field(default=None, ge=0, le=50_000)
    """The length of the fiber, whose dispersion the receiver removes from a raw record."""
    loading_snr_db: float | None = Field(default=None, ge=-10, le=100)
    """Noise loading: adds white Gaussian noise that alone would give this SNR per symbol. `seed`
    selects the noise."""

    @field_validator("symbol_rate", "sample_rate")
    @classmethod
    def _convert_rate(cls, rate: float | None) -> float | None:
        return rate and convert_rate_to_hz(rate)
