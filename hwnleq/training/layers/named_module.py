"""Serialization names of submodules, independent of their Python attribute names."""

from collections import ChainMap
from typing import Any, ClassVar

from torch import nn


def map_names(*unchanged: str, **renamed: str) -> dict[str, str]:
    """Map attribute names to stored names. A positional name is stored as it is."""
    return {name: name for name in unchanged} | renamed


class NamedModule(nn.Module):
    """Registers each submodule under its entry in `stored_names`, which subclasses extend.

    Stored names are the keys of weights.npz and the scopes of ONNX nodes, from which Verilog and
    HLS identifiers derive. An attribute without an entry is an error, so renaming one cannot
    change a file.
    """

    stored_names: ClassVar[dict[str, str]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, nn.Module) or isinstance(vars(self).get(name), nn.Module):
            names = ChainMap(*(vars(base).get("stored_names", {}) for base in type(self).__mro__))
            if name not in names:
                raise TypeError(f"{type(self).__name__}.stored_names has no entry for {name!r}")
            self._modules[names[name]] = vars(self)[name] = value
        else:
            super().__setattr__(name, value)
