"""The classical detectors of real-valued symbols, in floating point: DFE and MLSE."""

import numpy as np

from hwnleq.dsp.equalize import Equalized
from hwnleq.dsp.shortening import (
    ERROR_TOLERANCE,
    FEEDBACK_TAPS,
    MAX_FIT_SYMBOLS,
    Shortening,
    ShorteningProblem,
    find_adequate,
    list_memories,
)
from hwnleq.link.compiled import jit_compile
from hwnleq.signals.chunks import split_rows
from hwnleq.signals.metrics import Quality, measure_quality

MAX_MLSE_BRANCHES = 256
_FORWARD_SYMBOLS = (15, 129)  # the range of the longest feed-forward filter that is tried
_OVERLAP_SYMBOLS = 256  # for the decisions to settle and the survivor paths to merge


def score_detectors(result: Equalized) -> tuple[dict[str, Quality], str]:
    """Return the test quality of "dfe" and "mlse", and a note with their sizes.

    Both are fitted on training symbols and sized on validation symbols. They read the linear
    filter's input, or its output where the receiver tracks a drift.
    """
    known, max_taps = result.known, result.settings.max_taps
    constellation = known.constellation
    assert constellation is not None
    inputs = result.symbols if result.tracking else result.inputs
    skews = 0 * result.filter.skews if result.tracking else result.filter.skews
    length = min(int(np.clip(len(result.filter.taps), *_FORWARD_SYMBOLS)), (max_taps - 1) | 1)
    tap_counts = [count for count in FEEDBACK_TAPS if count <= max(max_taps // 2, 1)]
    train, validation = np.flatnonzero(known.train), np.flatnonzero(known.validation)
    test = result.split.test + result.alignment.rows.start
    start, stop = max(test[0] - _OVERLAP_SYMBOLS, 0), test[-1] + _OVERLAP_SYMBOLS
    levels = np.sort(constellation.grid_points[:, 0])
    memories = list_memories(constellation.size, MAX_MLSE_BRANCHES)
    soft, variances, decisions, sizes = [], [], [], []
    for sent, skew in zip(result.target.T, skews.tolist(), strict=True):
        problem = ShorteningProblem(
            inputs, sent, train, validation, length, FEEDBACK_TAPS[-1], skew
        )
        dfe = _select_dfe(problem, tap_counts, levels)
        soft.append(_apply_dfe(dfe, inputs, levels, test))
        variances.append(dfe.error_power / dfe.gain)
        mlse, branches = problem.select_trellis(constellation, memories, ERROR_TOLERANCE)
        costs = 2 * branches.variances.mean() * branches.costs
        decided = detect_sequence(mlse.filter_rows(inputs, start, stop), branches.means, costs)
        decisions.append(decided[test - start])
        sizes.append((len(dfe.filter.taps), dfe.memory, constellation.size**mlse.memory))

    target, variance = result.target[test], float(np.mean(variances))
    qualities = {
        "dfe": measure_quality(
            constellation, target, soft=np.stack(soft, 1), noise_variance=variance
        ),
        "mlse": measure_quality(constellation, target, decisions=np.stack(decisions, 1)),
    }
    forward_symbols, feedback_taps, state_count = np.max(sizes, axis=0)
    return qualities, (
        f"The DFE has a feed-forward filter of {forward_symbols} symbol(s) and {feedback_taps} "
        f"feedback tap(s), fed by its own decisions. The MLSE has {state_count} states."
    )


def _select_dfe(
    problem: ShorteningProblem, tap_counts: list[int], levels: np.ndarray
) -> Shortening:
    """Select by the error with the DFE's own decisions, which includes error propagation."""
    rows = problem.validation[problem.validation < problem.validation[0] + MAX_FIT_SYMBOLS]
    candidates, sent = [problem.solve_memory(count) for count in tap_counts], problem.sent[rows]
    candidates = candidates[: find_adequate([each.error_power for each in candidates]) + 1]
    errors = [np.var(_apply_dfe(each, problem.x, levels, rows) - sent) for each in candidates]
    return candidates[find_adequate(errors)]


def _apply_dfe(
    dfe: Shortening, inputs: np.ndarray, levels: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the slicer's input at `rows`, without the bias of a minimum-MSE filter."""
    start = max(rows[0] - _OVERLAP_SYMBOLS, 0)
    filtered = dfe.filter_rows(inputs, start, rows[-1] + 1) / np.float32(dfe.gain)
    feedback = (dfe.response[1:] / dfe.gain).astype(np.float32)
    return cancel_decisions(filtered, feedback, levels)[rows - start]


@jit_compile
def cancel_decisions(filtered: np.ndarray, feedback: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """soft[k] = filtered[k] - sum over i of feedback[i] x the level nearest to soft[k - 1 - i]."""
    soft = np.concatenate((filtered, np.zeros_like(feedback)))
    thresholds = (levels[1:] + levels[:-1]) / 2
    for k in range(len(filtered)):
        index = 0
        for threshold in thresholds:
            index += soft[k] >= threshold
        later = soft[k + 1 :]
        for i in range(len(feedback)):
            later[i] -= feedback[i] * levels[index]
    return soft[: len(filtered)]


def detect_sequence(filtered: np.ndarray, means: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the point indices with the least sum of (filtered - means[branch])^2 + costs[index].

    This is the Viterbi algorithm, on overlapping chunks so that the survivor memory is bounded.
    """
    means = means.astype(np.float32).reshape(len(costs), -1, len(costs)).transpose(2, 0, 1)
    state_costs = np.repeat(costs, means.shape[2]).astype(np.float32)
    means, decided = means.reshape(len(costs), -1).copy(), np.empty(len(filtered), np.int16)
    for rows in split_rows(len(filtered)):
        start = max(rows.start - _OVERLAP_SYMBOLS, 0)
        path = _find_best_path(filtered[start : rows.stop + _OVERLAP_SYMBOLS], means, state_costs)
        decided[rows] = path[rows.start - start : rows.stop - start]
    return decided


@jit_compile
def _find_best_path(filtered: np.ndarray, means: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """`means` is [oldest point, next state]. The newest point is the top digit of a state."""
    point_count, state_count = means.shape
    stride = state_count // point_count
    survivors = np.zeros((len(filtered), state_count), np.int16)
    metrics, previous = np.zeros(state_count, np.float32), np.zeros_like(means)
    for k in range(len(filtered)):
        lowest = metrics.min()
        for oldest in range(point_count):
            for top in range(0, state_count, stride):
                for rest in range(stride):
                    previous[oldest, top + rest] = metrics[rest * point_count + oldest] - lowest
        metrics[:] = np.float32(1e30)
        for oldest in range(point_count):
            for state in range(state_count):
                distance = filtered[k] - means[oldest, state]
                metric = previous[oldest, state] + distance * distance + costs[state]
                survivors[k, state] = oldest if metric < metrics[state] else survivors[k, state]
                metrics[state] = min(metric, metrics[state])
    path, state = np.empty(len(filtered), np.int16), int(np.argmin(metrics))
    for k in range(len(filtered) - 1, -1, -1):
        path[k] = state // stride
        state = state % stride * point_count + survivors[k, state]
    return path
