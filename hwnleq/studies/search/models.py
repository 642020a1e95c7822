"""The models that are searched: their initial points and the ranges of their structure.

`model.fit_to_part` chooses the pruning, the bit widths and the signed digits within each trial.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Hyperparameter:
    """A setting's range."""

    setting: str
    low: int
    high: int
    step: int = 1
    index: int | None = None  # in a setting that is a list; an entry of 0 is omitted

    @property
    def name(self) -> str:
        return f"{self.setting} {self.index or ''}".strip()


@dataclass(frozen=True)
class ModelFamily:
    initial_points: list[dict[str, Any]]  # each is applied on top of the first
    parameters: list[Hyperparameter]


_INPUT_BITS = Hyperparameter("input_bits", 7, 11)


def get_model_families(rails: int) -> dict[str, ModelFamily]:
    """`rails` is the total over all channels. Volterra terms grow with its square and cube."""
    return {
        "split-step": ModelFamily(
            [
                {"steps": 2, "first_taps": 23, "step_taps": 7, "last_taps": 23, "input_bits": 9},
                {"steps": 3},
                {"steps": 1, "first_taps": 15, "last_taps": 15},
            ],
            [
                Hyperparameter("steps", 1, 4),
                Hyperparameter("first_taps", 9, 35, 2),
                Hyperparameter("step_taps", 3, 11, 2),
                Hyperparameter("last_taps", 9, 35, 2),
                _INPUT_BITS,
            ],
        ),
        "mlp": ModelFamily(
            [
                {"window_symbols": 7, "hidden": [24], "share_channels": True, "input_bits": 9},
                {"window_symbols": 11, "cross_symbols": 3, "hidden": [32, 16]},
                {"hidden": [32, 12], "share_channels": False},
                {"window_symbols": 3, "hidden": [8], "input_bits": 8},
            ],
            [
                Hyperparameter("window_symbols", 1, 15, 2),
                Hyperparameter("cross_symbols", 1, 3, 2),
                Hyperparameter("hidden", 4, 40, 2, index=0),
                Hyperparameter("hidden", 0, 16, 4, index=1),
                Hyperparameter("share_channels", 0, 1),
                _INPUT_BITS,
            ],
        ),
        "perturbation": ModelFamily(
            [{"map_size": 11, "epochs": 3, "input_bits": 9}, {"map_size": 5}],
            [Hyperparameter("map_size", 3, 15, 2), _INPUT_BITS],
        ),
        "volterra": ModelFamily(
            [
                {"first_order_symbols": 5, "second_order_symbols": 1, "third_order_symbols": 1}
                | {"input_bits": 9},
                {"second_order_symbols": 3, "third_order_symbols": 3},
            ],
            [
                Hyperparameter("first_order_symbols", 1, 15, 2),
                Hyperparameter("second_order_symbols", 1, max(14 // rails | 1, 3), 2),
                Hyperparameter("third_order_symbols", 1, max(7 // rails | 1, 3), 2),
                _INPUT_BITS,
            ],
        ),
        "trellis": ModelFamily(
            [
                {"passes": 7, "metric_bits": 4, "activation_bits": 7},
                {"memory": 1, "tail_symbols": 0},
                {"passes": 12, "metric_bits": 5},
            ],
            [Hyperparameter("passes", 2, 16), Hyperparameter("metric_bits", 4, 6)],
        ),
        "cnn": ModelFamily(
            [{"input_bits": 9}], [Hyperparameter("map_size", 5, 21, 2), _INPUT_BITS]
        ),
        "dnn": ModelFamily(
            [{"input_bits": 9}],
            [
                Hyperparameter("inputs", 6, 62, 4),
                Hyperparameter("hidden", 16, 96, 16, index=0),
                Hyperparameter("hidden", 0, 48, 16, index=1),
                _INPUT_BITS,
            ],
        ),
    }
