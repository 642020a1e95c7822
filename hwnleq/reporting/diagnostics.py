"""Diagnostic plots of a capture, and of the input of a receiver block that failed to lock."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hwnleq.dsp.lock_error import LockError
from hwnleq.errors import InputError
from hwnleq.files import replacing
from hwnleq.reporting.plots import DENSITY, use_plot_style
from hwnleq.reporting.text_plots import MAX_PLOT_SAMPLES, estimate_spectrum
from hwnleq.signals.capture import Capture
from hwnleq.signals.constellation import MAX_LEVELS

IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
SEGMENT_LENGTH = 1024


def write_capture_plot(path: Path, capture: Capture) -> None:
    """The spectrum, each received channel and the sent symbols."""
    signals = {f"Received, channel {n}": each for n, each in enumerate(capture.rx.T)}
    if capture.tx is not None:
        signals["Transmitted, channel 0"] = capture.tx[:, 0]
    with use_plot_style():
        figure, (spectrum_axes, *density_axes) = _create_figure(1, len(signals))
        _draw_spectrum(spectrum_axes, capture.rx, capture.sample_rate)
        for axes, (title, values) in zip(density_axes, signals.items(), strict=True):
            _draw_density(axes, values, title)
        _save_figure(figure, path)


def write_lock_plot(path: Path, error: LockError) -> None:
    """The input of the block that failed, and the metric in which it searched for a peak."""
    samples = error.samples.reshape(len(error.samples), -1)[:, :4]
    with use_plot_style():
        figure, panels = _create_figure(1 if error.curve is None else 2, samples.shape[1])
        figure.suptitle(textwrap.fill(str(error), 130), x=0.01, ha="left")
        _draw_spectrum(panels.pop(0), samples, None)
        if error.curve is not None:
            axes = panels.pop(0)
            axes.plot(error.curve, linewidth=0.8)
            axes.set_title(textwrap.fill(error.curve_label, 55))
        for channel, (axes, values) in enumerate(zip(panels, samples.T, strict=True)):
            _draw_density(axes, values, f"Channel {channel} at this block")
        _save_figure(figure, path)


def _create_figure(top_count: int, bottom_count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((10.5, 7), layout="constrained")
    rows = figure.add_gridspec(2, 1, height_ratios=(4, 5))
    cells = [*rows[0].subgridspec(1, top_count), *rows[1].subgridspec(1, bottom_count)]  # type: ignore[misc]
    return figure, [figure.add_subplot(place) for place in cells]


def _draw_spectrum(axes: Axes, samples: NDArray, sample_rate: float | None) -> None:
    scale = sample_rate / 1e9 if sample_rate else 1
    for channel, values in enumerate(samples.T):
        frequency, level_db = estimate_spectrum(values, SEGMENT_LENGTH)
        axes.plot(frequency * scale, level_db, linewidth=0.9, label=f"channel {channel}")
    unit = "GHz" if sample_rate else "cycles per sample"
    axes.set(title="Spectrum", xlabel=f"frequency ({unit})", ylabel="dB relative to peak")
    axes.grid()
    axes.legend()


def _draw_density(axes: Axes, values: NDArray, title: str) -> None:
    values = np.nan_to_num(values[:MAX_PLOT_SAMPLES]).astype(np.result_type(values, np.float64))
    axes.set_title(title)
    if not np.iscomplexobj(values):
        axes.hist(values, _compute_bin_edges(values).tolist())
        axes.set(xlabel="value", ylabel="samples")
        return
    if len(points := np.unique(values)) <= MAX_LEVELS**2:
        axes.plot(points.real, points.imag, ".")
    else:
        edges = [_compute_bin_edges(values.real), _compute_bin_edges(values.imag)]
        shading = PowerNorm(0.5)
        axes.hist2d(values.real, values.imag, edges, cmap=DENSITY, norm=shading, rasterized=True)
    axes.set(xlabel="I", ylabel="Q", box_aspect=1)
    axes.locator_params(nbins=5)


def _compute_bin_edges(values: NDArray) -> NDArray:
    """Bin widths are multiples of the ADC step; other widths would alias into stripes."""
    levels = np.unique(values)
    span = (levels[-1] - levels[0]) or abs(levels[0]) or 1.0
    width = span / (48 if len(levels) <= 32 else 120)
    step = np.diff(levels).min() if len(levels) > 32 else width
    width = step * np.ceil(width / step)
    return np.arange(levels[0] - step / 2 - 4 * width, levels[-1] + 5 * width, width)


def _save_figure(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(
            f"Cannot write a plot as {path.name}: expected a suffix in {IMAGE_SUFFIXES}."
        )
    with replacing(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)
