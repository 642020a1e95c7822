"""The RFNN with principal component analysis (PCA) of its inputs."""

from typing import Literal

from pydantic import Field

from hwnleq.training.models.rfnn import RfnnSettings, build_model

__all__ = ["PRfnnSettings", "build_model"]


class PRfnnSettings(RfnnSettings):
    """The real network behind a PCA of the real and imaginary parts together."""

    name: Literal["p-rfnn"] = "p-rfnn"  # type: ignore[assignment]
    components: int = Field(1890, ge=0)
