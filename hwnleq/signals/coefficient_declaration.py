"""The ONNX metadata that declares a model's loadable coefficients. Field names are stored keys."""

from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

DECLARATIONS_KEY = "hwnleq.coefficients"  # in the ONNX model's metadata_props
Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]


class CoefficientDeclaration(BaseModel):
    """The coefficients of one tensor. Its Quant node gives their format and their values."""

    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")
    tensors: list[str] = Field(min_length=1)  # equal outputs of Quant nodes, one per use
    # For each element in C order: k for coefficient k - 1, -k for its negative, 0 if it is pruned.
    layout: list[Int32]
    reset_values: list[Int32] = Field(min_length=1)


DECLARATIONS = TypeAdapter(list[CoefficientDeclaration])
