"""Declarative charts, shared by the pages of sweeps, searches and reproductions."""

import io
import math
import textwrap
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import CARETDOWNBASE, CARETUPBASE
from matplotlib.ticker import FuncFormatter, NullFormatter, StrMethodFormatter

from hwnleq.files import replacing
from hwnleq.reporting import plots
from hwnleq.reporting.tables import to_single_line

MARKERS = "os^Dv*X"
LINE_STYLES = ("-", "--", ":")  # advances each time the color cycle repeats
BASELINE_COLORS = ("black", "0.45", "0.65")
MAX_LEGEND_ENTRIES = 24
COLUMN_WIDTH_IN = 3.5  # of IEEE journals
PLOT_HEIGHT_IN = 2.5  # without the legend
MAX_LABEL_CHARACTERS = 44  # in one line of a column
PAPER_STYLE = {
    "font.size": 8,
    "legend.fontsize": 7.5,
    "lines.linewidth": 1.1,
    "grid.linewidth": 0.5,
    "axes.spines.top": True,
    "axes.spines.right": True,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "savefig.dpi": 600,
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor"), "black"),
    **dict.fromkeys(("xtick.color", "ytick.color"), "black"),
}
# Without a date, equal results give equal files.
_METADATA_KEYS = {"pdf": ["CreationDate"], "svg": ["Date", "Creator"], "png": ["Software"]}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

type Points = Sequence[tuple[float | None, float | None]]  # a point with a None is omitted
type Intervals = Sequence[tuple[float, float | None, float | None]]  # x, low and high


@dataclass(frozen=True)
class LinePlot:
    """Series by label. The y axis is logarithmic if `y_label` contains "BER"."""

    x_label: str
    y_label: str
    series: Mapping[str, Points]
    horizontal_line: tuple[str, float | None] = ("", None)  # label and position
    vertical_line: tuple[str, float | None] = ("", None)
    log_x: bool = False
    x_categories: Sequence[str] = ()  # tick labels for x = 0, 1, ...
    pareto_front: bool = False  # a scatter plot, with the best y up to each x as a step line
    highlight: tuple[str, float, float] | None = None  # label, x and y of a circled point
    baselines: Collection[str] = ()  # labels of the series that are gray and dashed
    intervals: Mapping[str, Intervals] = field(default_factory=dict)  # by series label
    thresholds: Mapping[str, float] = field(default_factory=dict)  # y by label

    @property
    def has_data(self) -> bool:
        bounds = (ends for rows in self.intervals.values() for _, *ends in rows)
        return any(map(_drop_missing, self.series.values())) or any(map(any, bounds))

    def draw(self, axes: Axes) -> None:
        for labels in (
            self.baselines,
            [each for each in self.series if each not in self.baselines],
        ):
            for index, label in enumerate(labels):
                self._draw_series(axes, index, label)
        for threshold in self.thresholds.values():
            axes.axhline(threshold, color=plots.RED, linestyle=":", lw=0.9, zorder=1.8)
        points = sorted(point for each in self.series.values() for point in _drop_missing(each))
        if self.pareto_front and points:
            x, y = zip(*points, strict=True)
            axes.step(x, list(accumulate(y, max)), where="post", color=plots.MUTED, lw=1, zorder=1)
        if self.highlight:
            label, *position = self.highlight
            axes.plot(*position, "o", ms=11, mfc="none", color=plots.INK, label=label)
        for line, draw in (self.horizontal_line, axes.axhline), (self.vertical_line, axes.axvline):
            if line[1] is not None:
                draw(line[1], color=plots.RED, linestyle="--", lw=1, label=line[0])
        axes.set(xlabel=_wrap_label(self.x_label), ylabel=self.y_label, axisbelow=True)
        axes.grid()
        if "BER" in self.y_label:
            axes.set_yscale("log", nonpositive="mask")
            _label_log_axis(axes)
        else:
            axes.locator_params("y", integer=all(type(y) is int for _, y in points))
        if self.thresholds:  # labeled outside the axes, where they cover no data
            right_axis = axes.secondary_yaxis("right")
            right_axis.set_yticks(list(self.thresholds.values()), list(self.thresholds))
            right_axis.tick_params(which="both", length=0, labelcolor=plots.RED, labelsize="small")
            right_axis.yaxis.set_minor_formatter(NullFormatter())
        if count := len(self.x_categories):
            ticks = map(to_single_line, self.x_categories)
            axes.set_xticks(range(count), list(ticks), rotation=20, ha="right")
            axes.set_xlim(-0.5, count - 0.5)
            return
        if self.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.locator_params(
                "x", nbins=self._count_x_bins(), integer=all(type(x) is int for x, _ in points)
            )
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))

    def _count_x_bins(self) -> int:
        magnitudes = (abs(x) for points in self.series.values() for x, _ in points if x)
        return 8 if 1 <= max(magnitudes, default=0) < 100 else 5

    def _draw_series(self, axes: Axes, index: int, label: str) -> None:
        points = _drop_missing(self.series[label])
        cycle, color_index = divmod(index, len(plots.COLORS))
        color, line = f"C{color_index}", LINE_STYLES[cycle % len(LINE_STYLES)]
        if is_baseline := label in self.baselines:
            color, line = BASELINE_COLORS[index % len(BASELINE_COLORS)], "--"
        count = len(self.series[label])
        connected = not (self.pareto_front or self.x_categories) and count > 1
        size = 6 if count == 1 else 2 if connected and count >= 12 else 4
        style: dict[str, Any] = {
            "color": color,
            "ms": size,
            "mfc": "white" if is_baseline else color,
        }
        bounds = self._draw_intervals(axes, label, color)
        if points or bounds:
            marker, line = MARKERS[index % len(MARKERS)], line if connected else ""
            x, y = [x for x, _ in points], [y for _, y in points]
            axes.plot(x, y, marker + line, label=_wrap_label(label), **style)

    def _draw_intervals(self, axes: Axes, label: str, color: str) -> bool:
        """Draw error bars, and an arrowhead at the only end of an interval that has no value."""
        values, has_bound = dict(self.series[label]), False
        style: dict[str, Any] = {"color": color, "lw": 0.7, "ms": 4, "mew": 0.7}
        for x, low, high in self.intervals.get(label, ()):
            if low is not None and high is not None:
                axes.plot([x, x], [low, high], "_-", **style)
            elif (bound := high if low is None else low) is not None and values[x] is None:
                axes.plot(x, bound, marker=CARETDOWNBASE if low is None else CARETUPBASE, **style)
                has_bound = True
        return has_bound


@dataclass(frozen=True)
class BarPlot:
    y_label: str
    values: Mapping[str, float | None]

    def draw(self, axes: Axes) -> None:
        values = {label: value for label, value in self.values.items() if value is not None}
        axes.bar_label(axes.bar(list(values), list(values.values())), fmt="{:,.0f}")
        axes.set(ylabel=self.y_label, yticks=[])


def render_chart(chart: LinePlot, formats: Sequence[str] = ("svg",)) -> dict[str, bytes]:
    """The chart by file format, one journal column wide, with its legend above the axes."""
    images = {}
    with plots.use_plot_style(PAPER_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # drawn as a box
        figure = Figure((COLUMN_WIDTH_IN, PLOT_HEIGHT_IN), layout="constrained")
        chart.draw(axes := figure.add_subplot())
        _add_legend(figure, *axes.get_legend_handles_labels())
        figure.draw_without_rendering()
        figure.set_layout_engine(None)  # every format reuses this layout
        for name in formats:
            stream = io.BytesIO()
            figure.savefig(stream, format=name, metadata=dict.fromkeys(_METADATA_KEYS[name]))
            images[name] = stream.getvalue()
    return images


def _add_legend(figure: Figure, handles: list[Artist], labels: list[str]) -> None:
    """Use as many columns as fit, and make the figure taller by the legend's height."""
    if not 0 < len(labels) <= MAX_LEGEND_ENTRIES:
        return
    for column_count in range(min(len(labels), 4), 0, -1):
        legend = figure.legend(
            handles, labels, loc="outside upper center", ncols=column_count, columnspacing=1.2
        )
        extent = legend.get_window_extent()
        if column_count == 1 or extent.width < 0.97 * figure.bbox.width:
            figure.set_figheight(PLOT_HEIGHT_IN + extent.height / figure.dpi)
            return
        legend.remove()


def _wrap_label(label: str) -> str:
    return textwrap.fill(to_single_line(label), MAX_LABEL_CHARACTERS, max_lines=3)


def _label_log_axis(axes: Axes) -> None:
    """The default formatters emit mathtext, which the style disables for users' labels."""
    low, high = axes.get_ylim()
    digits = "1" if high > 100 * low else "125" if high > 4 * low else "123456789"

    def format_tick(value: float, _position: int) -> str:
        digit, exponent = f"{value:.0e}".split("e")
        power = "10" + str(int(exponent)).translate(_SUPERSCRIPTS)
        if not math.isclose(value, float(f"{digit}e{exponent}")):  # of a very narrow range
            return f"{value:.3g}"
        if digit not in digits:
            return ""
        return power if digit == "1" else f"{digit}\N{MULTIPLICATION SIGN}{power}"

    axes.yaxis.set_major_formatter(FuncFormatter(format_tick))
    axes.yaxis.set_minor_formatter(FuncFormatter(format_tick))


def write_png(path: Path, charts: Sequence[LinePlot | BarPlot]) -> None:
    """Write the charts side by side, with one legend."""
    with plots.use_plot_style(), replacing(path) as temporary_path:
        figure = Figure((4.4 * len(charts) + 1.8, 3.8), layout="constrained")
        legend: dict[str, Artist] = {}
        for number, chart in enumerate(charts, 1):
            chart.draw(axes := figure.add_subplot(1, len(charts), number))
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        if legend:
            figure.legend(legend.values(), legend, loc="outside right center")
        figure.savefig(temporary_path, dpi=110, metadata={"Software": None})


def _drop_missing(points: Points) -> list[tuple[float, float]]:
    return [(x, y) for x, y in points if x is not None and y is not None]
