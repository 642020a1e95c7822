"""The commands that need no run."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import hwnleq
from hwnleq.cli import options
from hwnleq.cli.common import call_api, exit_with_error, print_table, translate_parameters


def compare(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Runs, hls4ml projects or vendor reports.")
    ],
    as_json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
    form: Annotated[
        Literal["table", "json", "csv", "markdown", "latex", "html"] | None,
        Option("--format", help="Default: by the suffix of --out, else a table."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Output file. Default: standard output.")
    ] = None,
    limits: Annotated[
        list[str] | None,
        Option("--max", metavar="KEY=N", help="Exit 1 above a limit such as dsp=500; repeatable."),
    ] = None,
    force: options.Overwrite = False,
) -> None:
    """Compare the resource utilization of runs, projects and vendor reports."""
    from hwnleq.cli.comparison import print_comparison

    print_comparison(paths, "json" if as_json else form, out, limits or [], force=force)


def simulate(
    preset: Annotated[
        str, Argument(metavar="PRESET", help=f"{options.PRESETS}, or a recipe for one.")
    ],
    out: options.OutFile,
    settings: options.Overrides = None,
    force: options.Overwrite = False,
) -> None:
    """Write a capture of a simulated link."""
    capture = call_api(hwnleq.simulate, locals())
    samples, channels = capture.rx.shape
    print(f"Wrote {samples:,} samples of {channels} channels to {out}")


def inspect(
    source: Annotated[list[Path], Argument(metavar="FILE", help=f"{options.CAPTURE_FILES}.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.png", help="Also plot spectrum and constellation.")
    ] = None,
    tx: options.Tx = None,
    rx_key: options.RxKey = None,
    tx_key: options.TxKey = None,
    settings: options.Overrides = None,
    force: options.Overwrite = False,
) -> None:
    """Show the detected signals, rates and modulation of a capture."""
    inspection = call_api(hwnleq.inspect, locals())
    print(translate_parameters(str(inspection)))


def settings(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A table or a model.")] = None,
) -> None:
    """List the settings of a recipe, with their defaults."""
    from hwnleq.config.documentation import format_settings

    print(format_settings(name), end="")


def doctor() -> None:
    """Check which required and optional tools are installed."""
    tools = hwnleq.doctor()
    missing_status = {True: "MISSING", False: "not found (optional)"}
    print_table(
        (tool.name, "found" if tool.found else missing_status[tool.required], tool.detail)
        for tool in tools
    )
    if missing := [tool.name for tool in tools if tool.required and not tool.found]:
        exit_with_error(f"Missing: {', '.join(missing)}. See the installation steps above.", 2)
