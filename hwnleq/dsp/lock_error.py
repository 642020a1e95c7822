"""The error that a receiver block raises when it does not lock."""

import numpy as np

from hwnleq.errors import InputError

_KEPT_SAMPLES = 2**16


class LockError(InputError):
    """A block of the receiver did not lock.

    For a diagnostic plot, `samples` [samples, channels] is the start of the signal at that block,
    and `curve` is the quantity in which it looked for a peak, described by `curve_label`.
    """

    def __init__(
        self,
        block: str,
        advice: str,
        samples: np.ndarray,
        curve: np.ndarray | None = None,
        curve_label: str = "",
    ) -> None:
        super().__init__(f"The receiver did not lock in {block}: {advice}")
        self.block = block
        self.advice = advice
        self.samples = samples[:_KEPT_SAMPLES].copy()
        self.curve = curve
        self.curve_label = curve_label

    def __reduce__(self) -> tuple:
        """Make the error picklable for worker processes."""
        return LockError, (self.block, self.advice, self.samples, self.curve, self.curve_label)
