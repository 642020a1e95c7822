"""A capture's spectrum and constellation as ASCII plots, for a terminal."""

import numpy as np
from numpy.typing import NDArray

MAX_PLOT_SAMPLES = 2**18
ROWS, COLUMNS = 16, 32  # characters are twice as high as wide
RANGE_DB = 48
SHADES = np.array(list(" .:+*#@"))


def estimate_spectrum(values: NDArray, bins: int) -> tuple[NDArray, NDArray]:
    """Welch's estimate: cycles per sample (from 0 if real), and dB relative to the peak."""
    from scipy.signal import welch

    values = np.nan_to_num(values[:MAX_PLOT_SAMPLES]).astype(np.result_type(values, np.float64))
    frequency, power = welch(
        values - values.mean(),
        nperseg=min(bins, len(values)),
        detrend=False,
        return_onesided=np.isrealobj(values),
    )
    order = np.argsort(frequency)
    return frequency[order], 10 * np.log10(power[order] / (power.max() or 1) + 1e-12)


def render_text_plots(values: NDArray, sample_rate: float | None) -> str:
    """The spectrum of one channel beside its constellation, or its histogram if it is real."""
    values = values[:MAX_PLOT_SAMPLES].astype(np.result_type(values, np.float64))
    is_complex = np.iscomplexobj(values)
    level_db = estimate_spectrum(values, 8 * COLUMNS)[1]
    peaks = [part.max(initial=-RANGE_DB) for part in np.array_split(level_db, COLUMNS)]
    left = _render_bars(1 + np.array(peaks) / RANGE_DB)
    centered = values - values.mean()
    limit = 1.05 * np.quantile(np.maximum(abs(centered.real), abs(centered.imag)), 0.999) or 1
    if is_complex:
        counts = np.histogram2d(
            -centered.imag, centered.real, (ROWS, COLUMNS), [(-limit, limit)] * 2
        )[0]
        right = SHADES[np.rint(counts / max(counts.max(), 1) * (len(SHADES) - 1)).astype(int)]
    else:
        histogram = np.histogram(centered, COLUMNS, (-limit, limit))[0]
        right = _render_bars(histogram / histogram.max(initial=1))

    edge, unit = (sample_rate / 2e9, "GHz") if sample_rate else (0.5, "of the sample rate")
    band = f"{-edge if is_complex else 0:g} to {edge:g} {unit}"
    lines = [f"{'':8}{'Spectrum':<{COLUMNS + 4}}{'Constellation' if is_complex else 'Values'}"]
    for row in range(ROWS):
        label = "" if row % 4 else f"{-row * RANGE_DB // ROWS} dB"
        lines.append(f"{label:>6} |{''.join(left[row])}|  |{''.join(right[row])}|")
    return "\n".join([*lines, f"{'':8}{band:<{COLUMNS + 4}}first channel, as recorded"])


def _render_bars(heights: NDArray) -> NDArray:
    """Heights from 0 to 1 as columns of characters, the top row first."""
    depth = heights * ROWS - 0.5 - np.arange(ROWS)[::-1, None]
    return np.select([depth > 1, depth > 0], [".", "#"], " ")
