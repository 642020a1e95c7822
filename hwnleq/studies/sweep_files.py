"""The files of a sweep: its page and tables, and the figures and the table for a paper."""

import hashlib
from pathlib import Path

from hwnleq.files import write_text
from hwnleq.pipeline.outputs import check_replaceable, is_own_output, write_output
from hwnleq.progress import track_items
from hwnleq.reporting.curve_tables import build_curve_table, format_curves_csv
from hwnleq.reporting.curves import CurveSet
from hwnleq.reporting.overview import Overview
from hwnleq.reporting.sweep_table import COST_LABELS, SweepTable

PAGE_FILES = ("sweep.html", "sweep.csv", "sweep.json")
FIGURE_FORMATS = ("pdf", "svg", "png")
_FIGURE_NAMES = (
    *("ber", "q-factor", "gmi", "gain", "snr", "nmse", "acpr"),
    *(f"{prefix}{key}" for key in COST_LABELS for prefix in ("", "gain-vs-")),
)
_FIGURE_FILES = [f"figures/{name}.{suffix}" for name in _FIGURE_NAMES for suffix in FIGURE_FORMATS]


def check_paper_files(directory: Path, *, force: bool) -> None:
    """Raise InputError if the sweep could overwrite a figure or a table of the user."""
    for name in ("table.tex", "curves.csv", *_FIGURE_FILES):
        check_replaceable(directory / name, force=force)


def write_sweep_files(
    directory: Path, table: SweepTable, curves: CurveSet, overview: Overview, *, force: bool
) -> None:
    contents = {
        "table.tex": build_curve_table(curves).to_latex().encode(),
        "curves.csv": format_curves_csv(curves).encode(),
    }
    page = directory / "sweep.html"
    existing = [name for name in _FIGURE_FILES if (directory / name).is_file()]
    # Drawing takes seconds, so the page records the inputs and the outputs of the last drawing.
    results = (table.to_json(), overview.title, overview.to_text(), *contents.values())
    if force or not (
        page.is_file() and page.read_bytes().endswith(_format_stamp(results, existing))
    ):
        figures, images = _render_figures(curves)
        contents |= figures
        for name in existing:
            if name not in figures and is_own_output(directory / name):
                (directory / name).unlink()
        html = overview.to_html(images) + _format_stamp(results, list(figures)).decode()
    else:
        html = None
    for name, content in contents.items():
        with write_output(directory / name, force=force) as temporary_path:
            temporary_path.write_bytes(content)
    write_text(directory / "sweep.csv", table.to_csv())
    write_text(directory / "sweep.json", table.to_json())
    if html:
        write_text(page, html)


def _format_stamp(results: object, figure_names: list[str]) -> bytes:
    digest = hashlib.sha256(repr((results, sorted(figure_names))).encode()).hexdigest()
    return f"\n<!-- {digest} -->\n".encode()


def _render_figures(curves: CurveSet) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Return the files by name, and the SVG images by their title on the page."""
    from hwnleq.reporting.charts import render_chart
    from hwnleq.reporting.sweep_charts import build_sweep_charts

    files: dict[str, bytes] = {}
    images = {}
    for name, chart in track_items(list(build_sweep_charts(curves).items()), "Drawing"):
        rendered = render_chart(chart, FIGURE_FORMATS)
        files |= {f"figures/{name}.{suffix}": image for suffix, image in rendered.items()}
        images[f"{chart.y_label}: figures/{name}.pdf"] = rendered["svg"]
    return files, images
