"""Lost and inserted samples: steps in a delay track, and their removal from the record."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, stats

from hwnleq.link.waveform import interpolate

MAX_SLIP_COUNT = 32
_WINDOWS = (1, 4, 16)  # blocks on each side of a step; a longer window finds a smaller step
_SIZE_WINDOW = 12  # blocks
_THRESHOLD_SIGMAS = 7
_MIN_SINGLE_BLOCK_STEP = 0.4  # symbols


@dataclass(frozen=True)
class DelayStep:
    """The delay changes by `size` symbols between the blocks `before` and `after`."""

    before: int
    after: int
    size: float


@dataclass(frozen=True)
class Slip:
    """Indices and counts are in samples of the record as it was given."""

    index: int
    lost_count: float  # negative if samples were inserted
    uncertain: range  # the samples around `index` that may belong to either side


def find_steps(
    rows: np.ndarray, advance: np.ndarray, min_size: float, can_drift: bool, min_distance: int
) -> list[DelayStep]:
    """Steps of at least `min_size` in `advance`, on top of any drift, wander and noise.

    Steps less than `min_distance` rows apart are merged. The search stops above MAX_SLIP_COUNT.
    """
    if len(rows) < 4:
        return []
    if can_drift:
        span = int(np.clip(len(rows) // 10, 1, 32))
        slopes = (advance[span:] - advance[:-span]) / (rows[span:] - rows[:-span])
        advance = advance - np.median(slopes) * rows
    groups: list[list[int]] = []
    for block in sorted(_detect_step_blocks(rows, advance, min_size, can_drift)):
        if groups and (
            block - groups[-1][1] < 3 or rows[block] - rows[groups[-1][1]] < min_distance
        ):
            groups[-1][1] = block
        else:
            groups.append([block, block])
    bounds = [-1, *np.ravel(groups).tolist(), len(rows)]
    segments = [advance[a + 1 : b] for a, b in zip(bounds[::2], bounds[1::2], strict=True)]
    steps = []
    for (first, last), left, right in zip(groups, segments, segments[1:], strict=False):
        size = float(np.median(right[:_SIZE_WINDOW]) - np.median(left[-_SIZE_WINDOW:]))
        # A block at the record's end may be incomplete, so alone it proves only a large step.
        is_proven = min(len(left), len(right)) > 1 or abs(size) > _MIN_SINGLE_BLOCK_STEP
        if abs(size) >= min_size and is_proven:
            steps.append(DelayStep(first - 1, last + 1, size))
    return steps


def _detect_step_blocks(
    rows: np.ndarray, advance: np.ndarray, min_size: float, can_drift: bool
) -> set[int]:
    """Detect and subtract the largest significant step, until none remains."""
    blocks: set[int] = set()
    filtered = ndimage.median_filter(advance, 3, mode="nearest")
    noisy = advance.copy()
    for window in (w for w in _WINDOWS if w == 1 or len(rows) >= 8 * w):
        distance = _difference_windows(rows, window)
        for _ in range(MAX_SLIP_COUNT + 1):
            sigma = stats.median_abs_deviation(_difference_windows(noisy, window), scale="normal")
            # The drift is uncertain, which matters across blocks that did not match.
            noise_bound = _THRESHOLD_SIGMAS * sigma * np.sqrt(distance / np.median(distance))
            sizes = _difference_windows(filtered, window)
            ratios = np.abs(sizes) / np.maximum(noise_bound * can_drift, min_size)
            if ratios[best := int(np.argmax(ratios))] < 1:
                break
            blocks.add(block := best + window)
            for series in (filtered, noisy):
                series[block + 1 :] -= sizes[best]
                series[block] = series[block - 1]
    return blocks


def _difference_windows(series: np.ndarray, window: int) -> np.ndarray:
    """Entry i is the mean of `window` values after series[i + window], less that before it."""
    means = np.convolve(series, np.ones(window) / window, "valid")
    return means[window + 1 :] - means[: -window - 1]


def repair_slips(rx: np.ndarray, slips: Sequence[Slip]) -> tuple[np.ndarray, list[range]]:
    """Delete inserted samples, and fill lost ones with the mean. `slips` are in order of time.

    Also returns the ranges of the new record that hold filler or may be misaligned.
    """
    pieces, gaps = [], []
    start, total = 0, 0.0
    for slip in slips:
        previous_shift = round(total)
        pieces.append(_read_samples(rx, start, slip.index, previous_shift - total))
        total += slip.lost_count
        count = round(total) - previous_shift
        if count > 0:
            pieces.append(np.broadcast_to(rx.mean(axis=0), (count, rx.shape[1])))
        start = slip.index - min(count, 0)
        stop = max(slip.uncertain.stop + count, slip.index)
        gaps.append(range(slip.uncertain.start + previous_shift, stop + previous_shift))
    pieces.append(_read_samples(rx, start, len(rx), round(total) - total))
    return np.concatenate(pieces), gaps


def _read_samples(rx: np.ndarray, start: int, stop: int, fraction: float) -> np.ndarray:
    return interpolate(rx, np.arange(start, stop) + fraction) if fraction else rx[start:stop]
