"""The expected result of each command in the manual, derived from its arguments."""

import csv
import json
import math
from pathlib import Path

import numpy as np
from typer.main import get_group

from hwnleq.cli import app
from hwnleq.config.loader import flatten_tables, load_recipe, parse_assignments
from hwnleq.reporting.schema import Report
from hwnleq.studies.sweep import parse_grid

REQUIRED_CHECKS = {
    "export": ["brevitas", "qonnx"],
    "hls": ["brevitas", "qonnx"],
    "csim": ["brevitas", "qonnx", "csim"],
    "synth": ["brevitas", "qonnx", "rtl"],
}


def read_report(directory):
    return Report.model_validate_json(Path(directory, "report.json").read_bytes())


def check_report(report, step=None):
    assert report.failure is None
    assert report.quality["linear"].ber < 0.2  # an unaligned signal has 0.5
    assert "fail" not in [check.status for check in report.checks.values()]
    for name in REQUIRED_CHECKS.get(step, []):
        assert report.checks[name].status == "pass" and report.checks[name].symbols >= 1000


def check_run(directory, step, options):
    report = read_report(directory)
    check_report(report, step)
    assert options.get("model") in (None, report.model)
    stored = flatten_tables(load_recipe(directory).to_tables())
    for key, value in parse_assignments(options.get("settings") or []).items():
        assert stored[key] in (value, str(value).split(","))  # hardware.outputs becomes a list
    if step in ("hls", "synth"):
        assert ("hls" if step == "hls" else "rtl") in [row.design for row in report.resources]
    if step == "csim" and options.get("symbols"):
        assert report.checks["csim"].symbols == options["symbols"]


def check_command(arguments, output):
    """Check the files and the `output` of a command that has run."""
    name, *rest = arguments
    options = get_group(app).commands[name].make_context(name, rest).params
    out = Path(options.get("out") or ".")
    match name:
        case "run" | "retune":
            check_run(out, options["until"], options)
        case "hls" | "csim" | "synth" | "report":
            check_run(options["folder"], name, options)
        case "simulate":
            link = load_recipe(options["preset"], parse_assignments(options["settings"] or [])).link
            with np.load(out) as capture:
                assert len(capture["tx"]) == link.symbols <= len(capture["rx"])
        case "apply":
            with np.load(out) as applied, np.load(options["data"][0]) as capture:
                assert np.isclose(applied["symbols"], capture["tx"], atol=1e-3).mean() > 0.5
        case "evaluate":
            (record,) = json.loads(output)
            assert record["quality"]["fixed"]["ber"] < 0.2
        case "inspect":
            assert "QAM" in output or "PAM" in output
            assert not options["out"] or out.read_bytes().startswith(b"\x89PNG")
        case "compare":
            text = out.read_text() if options["out"] else output
            dsp_count = read_report(options["paths"][0]).resources[0].dsp
            assert "hls" in text and str(dsp_count) in text.replace(",", "")
        case "sweep":
            rows = list(csv.DictReader((out / "sweep.csv").read_text("utf-8-sig").splitlines()))
            assert len(rows) == math.prod(map(len, parse_grid(options["grid"]).values()))
            for path in out.glob("**/report.html"):
                check_report(read_report(path.parent), options["until"])
        case "search":
            (path,) = out.glob("*/report.html")
            check_report(read_report(path.parent), "synth")
        case "reproduce":
            assert "Paper:" in output or options["paper"] in ("hardware", "word-length")
            assert Path(output.rpartition("Report: ")[2].strip()).stat().st_size
        case "settings":
            assert options["name"] in output.splitlines()[0] and "| Default |" in output
        case "doctor":
            assert "pyosys" in output and "MISSING" not in output
        case _:
            raise AssertionError(f"no result check for the command {name}")
