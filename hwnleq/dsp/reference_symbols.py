"""The sent pattern, and the subset of it that the receiver may use for fits and selections."""

from dataclasses import dataclass

import numpy as np

from hwnleq.dsp.arrays import as_complex
from hwnleq.dsp.receiver_state import FrontEnd
from hwnleq.signals.constellation import Constellation


@dataclass(frozen=True, eq=False)
class SentPattern:
    """The sent pattern as rails: on the grid scale, or a waveform on its own scale."""

    pattern: np.ndarray
    rails: int
    constellation: Constellation | None
    is_seen: np.ndarray | None = None  # like `pattern`: the values that trained a stored model

    def can_drift(self, front: FrontEnd) -> bool:
        """Whether the record has a sampling clock. Recovered symbols have none."""
        return front.sps == 2 or self.constellation is None


@dataclass(frozen=True, eq=False)
class Reference:
    """Masks are over the rows of the record."""

    target: np.ndarray  # rails, zero in every row that is in none of the masks
    train: np.ndarray
    validation: np.ndarray
    pilots: np.ndarray
    skews: np.ndarray  # as in `Alignment`
    rails: int
    constellation: Constellation | None

    @property
    def symbols(self) -> np.ndarray:
        return as_complex(self.target, self.rails)

    @property
    def fit_mask(self) -> np.ndarray:
        return self.train | self.validation

    def __getitem__(self, rows: slice) -> Reference:
        masks = self.train[rows], self.validation[rows], self.pilots[rows]
        return Reference(self.target[rows], *masks, self.skews, self.rails, self.constellation)

    def compute_validation_error(self, rails: np.ndarray) -> float:
        """Return the mean squared error of `rails` on the validation rows."""
        return float(np.mean(np.square(rails[self.validation] - self.target[self.validation])))
