"""The commands that create many runs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import hwnleq
from hwnleq.cli import options
from hwnleq.cli.common import call_api, exit_with_error, print_table


def sweep(
    source: Annotated[
        list[str], Argument(metavar="SOURCE", help="A directory of captures, or a source of run.")
    ],
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=V1,V2", help="Values of any setting; repeatable.")
    ] = None,
    values: Annotated[
        str | None,
        Option(
            metavar="PATTERN|CSV",
            help="Each capture's value on the x axis, as in 'link_{}dBm.mat' or a table of file "
            "names and values. Default: the number before dBm in its name.",
        ),
    ] = None,
    x_label: Annotated[str | None, Option(metavar="TEXT", help="Label of the x axis.")] = None,
    out: options.OutDir = Path("sweep"),
    model: options.ModelName = None,
    until: options.Until = None,
    tx: options.Tx = None,
    rx_key: options.RxKey = None,
    tx_key: options.TxKey = None,
    device: options.Device = None,
    settings: options.Overrides = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Run every combination of the given settings, and tabulate and plot the results."""
    arguments = locals()
    from hwnleq.studies.sweep import parse_grid

    # `--grid A=1,2 B=3,4` leaves its second assignment among the arguments.
    axes = [text for text in source[1:] if "=" in text and not Path(text).exists()]
    arguments["source"] = [text for text in source if text not in axes]
    arguments["grid"] = parse_grid([*(grid or ()), *axes])
    result = call_api(hwnleq.sweep, arguments)
    print(result.overview.to_text())
    print(f"For a paper: {result.folder / 'figures'} and {result.folder / 'table.tex'}")
    print(f"Report: {result.folder / 'sweep.html'}")
    if failed := len(result.overview.failures):
        exit_with_error(
            f"{failed} of {len(result.points)} points failed. The table gives each cause.", 1
        )


def search(
    source: Annotated[
        list[str],
        Argument(
            metavar="SOURCE",
            help=f"{options.CAPTURE_FILES}, a recipe or a link preset: {options.PRESETS}.",
        ),
    ],
    part: Annotated[str | None, Option(metavar="P", help="FPGA part. Default: xczu28dr.")] = None,
    clock_mhz: Annotated[
        float | None,
        Option(metavar="F", help="Clock frequency, which sets the lane count. Default: 312.5."),
    ] = None,
    out: options.OutDir = Path("search"),
    minutes: Annotated[
        float | None, Option(metavar="M", help="Time budget. Default: 20, without --trials.")
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="Number of trials.")] = None,
    limits: Annotated[
        list[str] | None,
        Option("--max", metavar="KEY=N", help="Resource limit, such as lut=300000; repeatable."),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="Search only split-step, mlp, perturbation or volterra."),
    ] = None,
    tx: options.Tx = None,
    rx_key: options.RxKey = None,
    tx_key: options.TxKey = None,
    device: options.Device = None,
    settings: options.Overrides = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Find the equalizer with the highest gain that fits a part."""
    arguments = locals()
    from hwnleq.studies.search.report import print_search
    from hwnleq.studies.search.winner import SearchFailed

    try:
        found = call_api(hwnleq.search, arguments)
    except SearchFailed as failure:
        print_search(failure.search)
        raise
    print_search(found)


def reproduce(
    paper: Annotated[
        Literal["cnn", "dnn", "p-cfnn", "hardware", "word-length"],
        Argument(help="A paper, or the DSP slice or word length study of all models."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Results go to DIR/PAPER.")] = Path("reports"),
    full: Annotated[
        bool, Option("--full", help="Use the papers' model sizes and full grids.")
    ] = False,
    settings: options.Overrides = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Regenerate a paper's figures on the simulated links."""
    result = call_api(hwnleq.reproduce, locals())
    print_table(
        (verdict.strip("*"), f"{claim}. Paper: {expected}. Here: {actual}.")
        for claim, expected, actual, verdict in result.claims
    )
    print(f"Report: {result.page}")
    if failed := [point for point in result.points if point.error]:
        exit_with_error(
            f"{len(failed)} of {len(result.points)} runs failed, first: {failed[0].error}", 1
        )
