"""The CFNN with principal component analysis (PCA) of its inputs."""

from typing import ClassVar, Literal

from pydantic import Field

from hwnleq.training.models.cfnn import CfnnSettings, build_model

__all__ = ["PCfnnSettings", "build_model"]


class PCfnnSettings(CfnnSettings):
    """The complex network behind a PCA that is fitted to the real parts and applied to both."""

    paper_defaults: ClassVar = CfnnSettings.paper_defaults | {"epochs": 8}

    name: Literal["p-cfnn"] = "p-cfnn"  # type: ignore[assignment]
    k: int = Field(80, ge=1, le=160)
    components: int = Field(453, ge=0)
