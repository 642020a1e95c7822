"""A model of transmitter impairments: I/Q imbalance, I/Q skew and carrier leak.

These rotate with the carrier, so no filter before phase recovery removes them, and they disturb the
decisions that phase recovery uses. Symbols are complex [symbols, channels].
"""

from dataclasses import dataclass

import numpy as np

from hwnleq.dsp.arrays import as_complex, as_rails, slice_head
from hwnleq.dsp.mimo import Filter, fit_filter
from hwnleq.link.waveform import mean_power

_TAPS = 15
_FITTED_SYMBOLS = 2**13
_MIN_ERROR_FRACTION = 0.15  # of the error


@dataclass(frozen=True, eq=False)
class TransmitterModel:
    forward: Filter
    backward: Filter
    is_significant: bool

    @classmethod
    def fit(cls, sent: np.ndarray, recovered: np.ndarray, train: np.ndarray) -> TransmitterModel:
        """From symbols whose carrier phase has been removed."""
        rows = slice_head(train, _FITTED_SYMBOLS)
        x, y, train = as_rails(sent[rows]), as_rails(recovered[rows]), train[rows]
        forward = fit_filter(x, y, train, None, [_TAPS])
        # The part of each 2 x 2 block of taps that is not a complex multiplication.
        from_i, from_q = forward.taps[:, ::2], forward.taps[:, 1::2]
        image = np.hypot(from_i[..., ::2] - from_q[..., 1::2], from_i[..., 1::2] + from_q[..., ::2])
        image_power = np.sum(image**2) / 4 / sent.shape[1] * mean_power(x[train])
        power = image_power + mean_power(forward.bias)
        is_significant = power > _MIN_ERROR_FRACTION * mean_power((forward(x) - y)[train])
        return cls(forward, fit_filter(y, x, train, None, [_TAPS]), bool(is_significant))

    def apply_distortion(self, sent: np.ndarray) -> np.ndarray:
        return as_complex(self.forward(as_rails(sent)))

    def remove_distortion(self, recovered: np.ndarray) -> np.ndarray:
        return as_complex(self.backward(as_rails(recovered)))
