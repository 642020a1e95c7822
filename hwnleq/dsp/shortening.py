"""Channel shortening: a least-squares filter toward a short causal response to the sent symbols.

A decision-feedback equalizer subtracts that response, and a trellis detector searches over it.
A *branch* is a run of `memory` + 1 point indices, read as a number with the newest as top digit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hwnleq.dsp.mimo import Filter, list_lengths
from hwnleq.dsp.receiver_state import Received
from hwnleq.signals.constellation import Constellation

MAX_FIT_SYMBOLS = 2**16
FEEDBACK_TAPS = (1, 2, 3, 5, 8, 12, 16, 24, 32)
ERROR_TOLERANCE = 1.005  # a shorter filter or memory may add this factor to the error power
_CHUNK_ROWS = 2**12
_RIDGE = 1e-8
_MIN_GAIN = 1e-3
_MEAN_PRIOR_SYMBOLS = 8  # the weight of the linear response in the mean of a branch
_VARIANCE_PRIOR_SYMBOLS = 200  # the weight of the pooled variance in that of a branch


@dataclass(frozen=True, eq=False)
class Shortening:
    """filter(x)[k] = sum over i of response[i] sent[k - i] + error, with response[0] = 1."""

    filter: Filter  # with one output
    response: np.ndarray
    error_power: float  # on validation rows
    gain: float  # for sent[k]; below 1, because the error is correlated with that symbol

    @property
    def memory(self) -> int:
        return len(self.response) - 1

    def filter_rows(self, x: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Return filter(x)[start:stop], without filtering the rest of the record."""
        margin = len(self.filter.taps) + abs(int(self.filter.skews[0]))
        first = max(start - margin, 0)
        return self.filter(x[first : stop + margin])[start - first : stop - first, 0]


@dataclass(frozen=True, eq=False)
class Branches:
    """-log p(branch | y) = (y - mean)^2 / (2 variance) + log(variance) / 2 + cost + a constant.

    A mean per branch describes a nonlinear channel, and a variance signal-dependent noise.
    """

    means: np.ndarray
    variances: np.ndarray
    costs: np.ndarray  # by the branch's newest point
    error_power: float  # on validation rows


@dataclass(frozen=True, eq=False)
class ShorteningProblem:
    """Filters from the rails `x` to one real rail `sent`, up to an odd length and a memory."""

    x: np.ndarray
    sent: np.ndarray
    train: np.ndarray  # row indices
    validation: np.ndarray
    max_length: int
    max_memory: int
    skew: int = 0

    @cached_property
    def _row_sets(self) -> tuple[np.ndarray, np.ndarray]:
        return self.train[:MAX_FIT_SYMBOLS], self.validation[:MAX_FIT_SYMBOLS]

    @cached_property
    def _moments(self) -> list[np.ndarray]:
        """The second moments of [window of x, 1, sent[k], sent[k - 1], ...] on both row sets."""
        offsets = np.arange(self.max_length) - self.max_length // 2 + self.skew

        def sum_products(rows: np.ndarray) -> np.ndarray:
            window = self.x.take(rows + offsets, axis=0, mode="clip").reshape(len(rows), -1)
            history = self.sent.take(rows - np.arange(self.max_memory + 1), mode="clip")
            columns = np.hstack([window, np.ones(rows.shape), history])
            return columns.T @ columns

        chunks = (np.array_split(r[:, None], len(r) // _CHUNK_ROWS + 1) for r in self._row_sets)
        return [np.sum(list(map(sum_products, c)), 0) / sum(map(len, c)) for c in chunks]

    def solve_memory(self, memory: int) -> Shortening:
        """Return the solution with the shortest filter that is near the best on validation rows."""
        lengths = sorted({*list_lengths(self.max_length), self.max_length})
        solutions = [self.solve_length(length, memory) for length in lengths]
        return solutions[find_adequate([each.error_power for each in solutions])]

    def solve_length(self, length: int, memory: int) -> Shortening:
        train, validation = self._moments
        tap_count, ones = length * self.x.shape[1], self.max_length * self.x.shape[1]
        window, current = np.arange(tap_count) + (ones - tap_count) // 2, ones + 1
        columns = np.r_[window, ones, current + 1 : current + 1 + memory]
        gram = train[np.ix_(columns, columns)] * (1 + _RIDGE * np.eye(len(columns)))
        weights = np.linalg.solve(gram, train[columns, current])
        error = np.zeros(len(train))
        error[columns], error[current] = weights, -1
        taps, bias, feedback = np.split(weights, [tap_count, tap_count + 1])
        return Shortening(
            Filter(taps.reshape(length, -1, 1), bias, np.array([self.skew])),
            np.r_[1, -feedback],
            abs(error @ validation @ error),
            max(1 + error @ train[current] / train[current, current], _MIN_GAIN),
        )

    def fit_branches(self, solution: Shortening, constellation: Constellation) -> Branches:
        digits = list_branch_digits(constellation.size, solution.memory)

        def read_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            history = self.sent.take(rows - np.arange(solution.memory + 1)[:, None], mode="clip")
            labels = constellation.decide_indices(history)
            filtered = solution.filter_rows(self.x, rows[0], rows[-1] + 1)[rows - rows[0]]
            return np.ravel_multi_index(tuple(labels), digits[-1] + 1), filtered

        (branches, values), (held_out, held_out_values) = map(read_rows, self._row_sets)
        counts, sums = (np.bincount(branches, terms, len(digits)) for terms in (None, values))
        points, priors = constellation.grid_points[:, 0], constellation.probabilities
        basis = np.hstack([points[digits], np.ones((len(digits), 1))])
        linear = basis @ np.linalg.lstsq(basis.T * counts @ basis, basis.T @ sums)[0]
        means = (sums + _MEAN_PRIOR_SYMBOLS * linear) / (counts + _MEAN_PRIOR_SYMBOLS)
        squares = np.bincount(branches, np.square(values - means[branches]), len(digits))
        prior = _VARIANCE_PRIOR_SYMBOLS * squares.sum() / len(values)
        variances = (squares + prior) / (counts + _VARIANCE_PRIOR_SYMBOLS)
        error_power = np.square(held_out_values - means[held_out]).mean()
        # The minimum-MSE error gives the posterior of Gaussian symbols, about the full response.
        # Dividing by that prior gives the likelihood, which the conditional means alone do not.
        means += points[digits] @ solution.response - linear
        means += counts @ (linear - points[digits] @ solution.response) / len(values)
        squares = np.square(points - priors @ points)
        costs = -np.log(priors) - squares / (2 * priors @ squares)
        return Branches(means, variances / solution.gain + _RIDGE, costs, error_power)

    def select_trellis(
        self, constellation: Constellation, memories: Sequence[int], tolerance: float
    ) -> tuple[Shortening, Branches]:
        """Return the first of `memories` with an error power within `tolerance` of the best."""
        solutions = [self.solve_memory(memory) for memory in memories]
        branches = [self.fit_branches(each, constellation) for each in solutions]
        best = find_adequate([each.error_power for each in branches], tolerance)
        return solutions[best], branches[best]


def find_adequate(errors: Sequence[float], tolerance: float = ERROR_TOLERANCE) -> int:
    """Return the index of the first of `errors` that is within `tolerance` of their minimum."""
    return int(np.argmax(np.array(errors) <= min(errors) * tolerance))


def list_memories(point_count: int, max_branches: int) -> list[int]:
    """Return the memories with at most `max_branches` branches, and at least a memory of 1."""
    memories = range(2, max_branches.bit_length())
    return [1, *(memory for memory in memories if point_count ** (memory + 1) <= max_branches)]


def list_branch_digits(point_count: int, memory: int) -> np.ndarray:
    """Return the point indices [branches, memory + 1] of each branch, the newest first."""
    return np.indices((point_count,) * (memory + 1)).reshape(memory + 1, -1).T


def estimate_feedback_gain_db(received: Received) -> float:
    """Return the largest SNR gain of error-free decision feedback on any rail of `received`."""
    split, gains = received.split, []
    for sent in received.target.T:
        problem = ShorteningProblem(
            received.symbols, sent, split.train, split.validation, 31, FEEDBACK_TAPS[-1]
        )
        linear, *others = (problem.solve_memory(each).error_power for each in (0, *FEEDBACK_TAPS))
        gains.append((linear + _RIDGE) / (min(others) + _RIDGE))
    return float(10 * np.log10(max(gains)))
