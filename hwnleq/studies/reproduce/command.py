"""`reproduce`: run what a study needs, and write its page."""

import os
import platform
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from hwnleq.config.loader import StrPath, flatten_tables
from hwnleq.errors import InputError
from hwnleq.files import write_text
from hwnleq.reporting.study_page import PAGE
from hwnleq.reporting.sweep_table import SweepRow, SweepTable
from hwnleq.studies.points import Point, run_points
from hwnleq.studies.reproduce import cnn, dnn, hardware, p_cfnn, word_length
from hwnleq.studies.reproduce.registry import RunRegistry
from hwnleq.studies.sweep import lock_study_directory

Paper = Literal["cnn", "dnn", "p-cfnn", "hardware", "word-length"]
STUDIES = {
    "cnn": cnn.build_page,
    "dnn": dnn.build_page,
    "p-cfnn": p_cfnn.build_page,
    "hardware": hardware.build_page,
    "word-length": word_length.build_page,
}


@dataclass(frozen=True)
class Reproduction:
    page: Path
    claims: list[tuple[str, ...]]  # the claim, the paper's figure, ours and the verdict
    points: list[Point]  # one that failed has an `error`


def reproduce(
    paper: Paper,
    out: StrPath = "reports",
    *,
    full: bool = False,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> Reproduction:
    """Regenerate a paper's figures into `out`/`paper`. `settings` override those of every run."""
    if paper not in STUDIES:
        raise InputError(f"There is no study {paper!r}. Use one of {', '.join(STUDIES)}.")
    folder, lab, overrides = (
        Path(out).expanduser() / paper,
        RunRegistry(full),
        flatten_tables(settings or {}),
    )
    output_names = [PAGE, "points.csv", *STUDIES[paper](lab).figures]
    with lock_study_directory(folder, "reproduce", output_names, force=force):
        for until in ("synth", "export", "train"):
            asked = {key: own for key, (step, own) in lab.requests.items() if step == until}
            if not asked:
                continue
            points = [own | overrides for own in asked.values()]
            found = run_points(
                points[0]["source"],
                points,
                folder.parent / "points",  # of all studies, which share their trained networks
                until=until,
                workers=workers,
                scheduler=scheduler,
                force=force,
            )
            lab.points |= dict(zip(asked, found, strict=True))
        done = list(lab.points.values())
        study = STUDIES[paper](lab)
        study.preface.append(_describe_provenance(paper, full, overrides, done))
        study.write_files(folder)
        rows = [
            SweepRow.from_report(
                each.settings, each.report, each.error, f"../points/{each.folder.name}/report.html"
            )
            for each in done
        ]
        keys = list(dict.fromkeys(key for each in done for key in each.settings))
        write_text(folder / "points.csv", SweepTable(study.title, "", keys, rows, []).to_csv())
    return Reproduction(folder / PAGE, study.claims, done)


def _describe_provenance(
    paper: str, full: bool, overrides: Mapping[str, Any], points: list[Point]
) -> str:
    command = ["hwnleq", "reproduce", paper, *["--full"] * full]
    command += [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]
    sizes = {
        sum(each.report.link.symbols.values())
        for each in points
        if each.report and each.report.link
    }
    failed = sum(each.error is not None for each in points)
    return (
        f"Made by `{shlex.join(command)}` with hwnleq {version('hwnleq')} and PyTorch "
        f"{version('torch')}, on {platform.system()} {platform.machine()} with {os.cpu_count()} "
        f"cores. It took {len(points)} runs, each with one seed and up to "
        f"{max(sizes, default=0):,} usable symbols per channel; {failed or 'none'} failed. "
        "[points.csv](points.csv) lists them."
    )
