"""Bit-exact comparison of another implementation with the interpreter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hwnleq.ir.graph import Graph
from hwnleq.ir.ops import Ints


@dataclass(frozen=True)
class Check:
    """The field names are the keys under `checks` in report.json, a documented format."""

    status: Literal["pass", "fail", "not run"]
    symbols: int = 0
    mismatches: int = 0  # symbols at which any value differs
    detail: str = ""  # the first difference, why it did not run, or how it ran
    float32_differences: int = 0  # symbols shown to differ only through the other's rounding

    @classmethod
    def from_counts(cls, symbols: int, mismatches: int, detail: str = "") -> Check:
        if symbols == 0:
            return cls("fail", detail="no symbols were compared")
        return cls("fail" if mismatches else "pass", symbols, mismatches, detail)


def compare_outputs(
    expected: Mapping[str, Ints], actual: Mapping[str, NDArray], first_symbol: int = 0
) -> Check:
    """Compare [symbols, elements] arrays by name; `expected` is in the order of evaluation."""
    symbols = len(next(iter(expected.values())))
    differs = np.zeros(symbols, bool)
    detail = ""
    for name, values in expected.items():
        shape = actual[name].shape if name in actual else None
        if shape != values.shape:
            return Check("fail", symbols, symbols, f"{name} has shape {shape}, not {values.shape}")
        is_mismatch = actual[name] != values
        if is_mismatch.any() and not detail:
            symbol, element = np.argwhere(is_mismatch)[0]
            detail = (
                f"{name} first differs at symbol {first_symbol + symbol}, element {element}: "
                f"{actual[name][symbol, element]}, reference {values[symbol, element]}"
            )
        differs |= is_mismatch.any(axis=1)
    return Check.from_counts(symbols, int(differs.sum()), detail)


def make_stress_inputs(graph: Graph, symbols: int, seed: int = 0) -> Ints:
    """Full-scale inputs that saturate: random codes, random extremes, then each extreme held."""
    random = np.random.default_rng(seed)
    word = graph.input.word
    codes = random.integers(word.low, word.high, (symbols, graph.input.size), endpoint=True)
    extremes = codes[symbols // 2 :]
    extremes[:] = random.choice([word.low, word.high], extremes.shape)
    held = symbols // 16
    codes[symbols - 2 * held : symbols - held] = word.low
    codes[symbols - held :] = word.high
    return codes
