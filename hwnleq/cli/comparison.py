"""The output of the `compare` command, and its resource limits."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

from hwnleq.api.comparison import compare
from hwnleq.errors import CheckError, InputError
from hwnleq.pipeline.outputs import write_output
from hwnleq.pipeline.run_directory import MANIFEST
from hwnleq.reporting.compare_data import ComparedPath, Comparison, OutputFormat, format_row_source
from hwnleq.reporting.compare_output import render_comparison
from hwnleq.targets.resources import FIGURES, TIMING_CHECKS

_FORMAT_BY_SUFFIX: dict[str, OutputFormat] = {
    ".txt": "table",
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
}
_LIMITABLE_FIGURES = [name for name in FIGURES if name not in TIMING_CHECKS]  # more slack is better


def print_comparison(
    paths: Sequence[Path],
    output_format: OutputFormat | None,
    out: Path | None,
    limits: Sequence[str],
    *,
    force: bool = False,
) -> None:
    """Print the comparison or write it to `out`, then check limits such as `dsp=100`."""
    bounds = [_parse_limit(text) for text in limits]
    output_format = output_format or (_infer_format(out) if out else "table")
    comparison = compare(paths)
    text = render_comparison(comparison, output_format)
    if out:
        _write_comparison(out, text, comparison, force=force)
    else:
        sys.stdout.write(text)
    violations = [
        violation
        for subject in comparison.subjects
        for name, limit in bounds
        for violation in _list_violations(subject, name, limit)
    ]
    if violations:
        raise CheckError(f"{'; '.join(violations)}. Change the design or --max.")


def _infer_format(out: Path) -> OutputFormat:
    if out.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise InputError(
            f"Cannot infer a format from {out}. Use {', '.join(_FORMAT_BY_SUFFIX)} or --format."
        )
    return _FORMAT_BY_SUFFIX[out.suffix.lower()]


def _write_comparison(out: Path, text: str, comparison: Comparison, *, force: bool) -> None:
    inputs = {
        Path(format_row_source(subject, row)).resolve() for subject, row in comparison.entries
    }
    is_run_report = out.name in ("report.json", "report.html") and (out.parent / MANIFEST).exists()
    if is_run_report or out.resolve() in inputs:
        raise InputError(f"Writing {out} would overwrite a report. Give --out another name.")
    try:
        with write_output(out, force=force) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Give another --out.") from error


def _parse_limit(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        limit = float(value)
    except ValueError:
        limit = math.nan
    if name.strip().lower() not in _LIMITABLE_FIGURES or not math.isfinite(limit):
        raise InputError(
            f"--max {text} is not FIGURE=NUMBER. Figures: {', '.join(_LIMITABLE_FIGURES)}."
        )
    return name.strip().lower(), limit


def _list_violations(subject: ComparedPath, name: str, limit: float) -> list[str]:
    """The limit applies to every report, and to a prediction if no report has the figure."""
    rows = [row for row in subject.rows if getattr(row, name) is not None]
    if not rows:
        return [f"{subject.name} gives no {name}, so its limit cannot be checked"]
    reported = {row.design for row in rows if row.stage != "prediction"}
    return [
        f"{format_row_source(subject, row)} has {name} {getattr(row, name):,} "
        f"({row.design}, {row.stage}), over the limit of {limit:,.10g}"
        for row in rows
        if getattr(row, name) > limit and (row.stage != "prediction" or row.design not in reported)
    ]
