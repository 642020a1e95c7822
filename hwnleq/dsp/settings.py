"""The `[receiver]` table of a recipe."""

from typing import Annotated, Literal

from pydantic import Field

from hwnleq.settings import Settings


class ReceiverSettings(Settings):
    max_taps: int = Field(default=129, ge=1, le=513)
    """The longest linear filter that is tried, in symbols. Validation symbols pick the length."""
    carrier_recovery: Literal["auto", "always", "never"] = "auto"
    """With "auto", the carrier is recovered only if its phase moves over the training symbols."""
    pilot_spacing: int = Field(default=32, ge=4, le=1024)
    """In carrier recovery, the interval between pilots in symbols; pilots are never scored."""
    blind: bool = False
    """Recover the symbols as the papers do: CMA, frequency offset and blind phase search, with
    no training and no pilots. It needs a cleaner signal than the default."""
    phase_window: Literal["auto"] | Annotated[int, Field(ge=3, le=65_535)] = "auto"
    """Symbols in one phase estimate. "auto" selects the longest with a near-minimal validation
    error, because a short one also removes a part of the nonlinear distortion."""
    span_km: float = Field(default=80, ge=1, le=300)
    """The approximate amplifier spacing, for the back-propagation bound."""
