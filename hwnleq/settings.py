"""The base class of every table in a recipe."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Frozen, with unknown keys rejected. An attribute's docstring is its entry in the manual."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )
