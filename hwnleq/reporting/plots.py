"""The plot style, and the plots of the report page as SVG data URLs."""

import base64
import io
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from hwnleq.reporting.schema import ConstellationDiagram
from hwnleq.training.results import Training

INK, MUTED, LINE = "#17212b", "#5b6875", "#dde3e9"
BLUE, ORANGE, RED = "#1f5fbf", "#c96a11", "#d6302b"
COLORS = (BLUE, ORANGE, "#1c7c54", "#7a4fb5", MUTED)
DENSITY = LinearSegmentedColormap.from_list("density", ["#ffffff", "#9cc3f0", BLUE, "#0a1f44"])
STYLE = {
    "font.size": 9.5,
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "axes.edgecolor": LINE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLORS),
    "grid.color": LINE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "hwnleq",
}
AXIS_LABELS = {
    "plane": ("I", "Q"),
    "levels": ("previous symbol", "symbol"),
    "transfer": ("sent amplitude", "amplitude error"),
}


def use_plot_style(*overrides: dict[str, Any]) -> AbstractContextManager[None]:
    """Apply STYLE and `overrides`, regardless of the caller's matplotlibrc."""
    return matplotlib.style.context(["default", STYLE, *overrides])


def plot_constellation(diagram: ConstellationDiagram) -> str:
    figure = Figure((3.9, 3.7))
    axes = figure.add_axes((0.17, 0.13, 0.8, 0.84))
    shades = np.array([[int(digit, 36) for digit in row] for row in diagram.rows])
    geometry: dict[str, Any] = {"extent": diagram.extent, "origin": "lower", "aspect": "auto"}
    axes.imshow(shades, DENSITY, vmin=0, interpolation="none", **geometry)
    if diagram.levels:
        thresholds = np.linspace(-1, 1, diagram.levels + 1)[1:-1]
        axes.hlines(thresholds, *diagram.extent[:2], MUTED, linewidth=0.4, alpha=0.5)
        if diagram.kind == "plane":
            axes.vlines(thresholds, *diagram.extent[2:], MUTED, linewidth=0.4, alpha=0.5)
    if diagram.wrong:
        axes.plot(*np.array(diagram.wrong).T, ".", color=RED, markersize=4, markeredgewidth=0)
    x_label, y_label = AXIS_LABELS[diagram.kind]
    axes.set(xlim=diagram.extent[:2], ylim=diagram.extent[2:], xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=5)
    return to_data_url(figure)


def plot_training_curves(training: Training, linear_ber: float | None) -> list[tuple[str, str]]:
    """Titles and images: loss, validation BER and pruning, where the history has them."""
    curves = []
    epochs = training.epochs
    if epochs:
        axes = _create_epoch_axes(training)
        numbers = np.arange(len(epochs)) + 1
        axes.plot(numbers, [e.train_loss for e in epochs], ".-", label="training", color=MUTED)
        axes.plot(numbers, [e.validation_loss for e in epochs], ".-", label="validation")
        axes.legend()
        curves.append(("Loss", _render_curve(axes)))
    if any(epoch.validation_ber for epoch in epochs):
        axes = _create_epoch_axes(training)
        axes.plot(numbers, np.array([epoch.validation_ber for epoch in epochs]), ".-")
        _mark_linear(axes, linear_ber)
        curves.append(("Validation BER", _render_curve(axes)))
    if len(training.rounds) > 1:
        rounds = training.rounds
        by_ber = any(each.validation_ber for each in rounds)
        axes = _create_axes("remaining weights")
        scores = [each.validation_ber if by_ber else each.validation_loss for each in rounds]
        axes.plot([each.weights_left for each in rounds], np.array(scores), "o-", markersize=4)
        axes.invert_xaxis()
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params("x", nbins=5)
        _mark_linear(axes, linear_ber if by_ber else None)
        title = f"Validation {'BER' if by_ber else 'loss'} during pruning"
        curves.append((title, _render_curve(axes)))
    return curves


def _create_axes(label: str) -> Axes:
    axes = Figure((3.9, 2.9)).add_axes((0.18, 0.16, 0.79, 0.74))
    axes.set_xlabel(label)
    axes.grid(axis="y")
    return axes


def _create_epoch_axes(training: Training) -> Axes:
    axes, start = _create_axes("epoch"), 0.5
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_xlim(start, start + len(training.epochs))
    for index, (stage, group) in enumerate(groupby(epoch.stage for epoch in training.epochs)):
        end = start + len(list(group))
        if index % 2:
            axes.axvspan(start, end, color="#eef2f6", linewidth=0)
        at_edge = start > 0.8 * len(training.epochs) and end > len(training.epochs)
        position = (end if at_edge else (start + end) / 2, 1.015 + 0.06 * (index % 2))
        side = "right" if at_edge else "center"
        axes.text(*position, stage, transform=axes.get_xaxis_transform(), ha=side, size=8, c=MUTED)
        start = end
    return axes


def _mark_linear(axes: Axes, ber: float | None) -> None:
    if ber:
        axes.axhline(ber, color=ORANGE, linestyle="--", linewidth=1, label="linear")
        axes.legend()


def _render_curve(axes: Axes) -> str:
    """Return a data URL. The y axis is logarithmic if the values span a factor above 30."""
    low, high = axes.dataLim.intervaly
    if low > 0 and high > 30 * low:
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.locator_params("y", nbins=5)
    axes.yaxis.set_major_formatter(FuncFormatter(_format_tick))
    assert isinstance(axes.figure, Figure)
    return to_data_url(axes.figure)


def _format_tick(value: float, _position: int) -> str:
    if value == 0 or abs(value) >= 0.01:
        return f"{value:.4g}"
    return np.format_float_scientific(value, 2, trim="-", exp_digits=1).replace(".e", "e")


def to_data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
