"""The complex-valued fully connected network on perturbation triplets."""

from typing import Literal

from pydantic import Field

from hwnleq.training import schema
from hwnleq.training.models.rfnn import RfnnSettings, build_model

__all__ = ["CfnnSettings", "build_model"]


class CfnnSettings(RfnnSettings):
    """A complex network on the same triplets. The paper's decides for the greatest magnitude."""

    is_complex = True

    name: Literal["cfnn"] = "cfnn"  # type: ignore[assignment]
    k: int = Field(50, ge=1, le=160)
    hidden: schema.Hidden = Field([32, 64])
    output_bits: schema.Bits = 10
