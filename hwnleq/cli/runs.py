"""The commands that operate on one run."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import hwnleq
from hwnleq.cli import options
from hwnleq.cli.common import call_api, print_result, translate_parameters


def run(
    source: options.Source,
    out: options.OutDir,
    model: options.ModelName = None,
    until: options.Until = None,
    tx: options.Tx = None,
    rx_key: options.RxKey = None,
    tx_key: options.TxKey = None,
    device: options.Device = None,
    settings: options.Overrides = None,
    force: options.Force = False,
) -> None:
    """Train an equalizer, build its hardware, check it and report."""
    print_result(call_api(hwnleq.run, locals()))


def hls(
    folder: options.RunDir, settings: options.Overrides = None, force: options.Force = False
) -> None:
    """Regenerate the hls4ml project of a run."""
    print_result(call_api(hwnleq.hls, locals()))


def csim(
    folder: options.RunDir,
    symbols: Annotated[int | None, Option(metavar="N", help="Number of symbols to check.")] = None,
    force: options.Force = False,
) -> None:
    """Compile the current sources in hls/ and compare with the reference."""
    print_result(call_api(hwnleq.csim, locals()))


def synth(
    folder: options.RunDir,
    tool: Annotated[Literal["yosys", "vitis", "vivado"], Option(help="Synthesis tool.")] = "yosys",
    design: Annotated[
        Literal["rtl", "hls"] | None, Option(help="Design that Vivado builds. Default: rtl.")
    ] = None,
    timeout_s: Annotated[
        float | None, Option("--timeout", metavar="SECONDS", help="Timeout of the vendor tool.")
    ] = None,
    cosim: Annotated[bool, Option(help="With --tool vitis: run C/RTL co-simulation.")] = True,
    settings: options.Overrides = None,
    force: options.Force = False,
) -> None:
    """Simulate and synthesize the current sources in rtl/, or run a vendor tool."""
    print_result(call_api(hwnleq.synth, locals()))


def report(folder: options.RunDir, force: options.Force = False) -> None:
    """Regenerate the report, including any vendor reports in the directory."""
    print_result(call_api(hwnleq.report, locals()))


def retune(
    folder: options.RunDir,
    capture: Annotated[
        list[str], Argument(metavar="CAPTURE", help=f"{options.CAPTURE_FILES}, or a link preset.")
    ],
    out: options.OutDir,
    until: options.Until = None,
    simulate: Annotated[
        bool, Option("--simulate", help="Also simulate both designs with the new coefficients.")
    ] = False,
    tx: options.Tx = None,
    rx_key: options.RxKey = None,
    tx_key: options.TxKey = None,
    settings: options.Overrides = None,
    force: options.Force = False,
) -> None:
    """Train new coefficients for the loadable hardware of a run."""
    print_result(call_api(hwnleq.retune, locals()))


def apply(
    folder: options.RunDir,
    data: Annotated[
        list[Path],
        Argument(
            metavar="INPUT", help=f"{options.CAPTURE_FILES}, or a .npy of inputs for a QONNX model."
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="Output file: .npz or .mat.")],
    tx: options.Tx = None,
    rx_key: options.RxKey = None,
    tx_key: options.TxKey = None,
    integers: Annotated[
        bool, Option("--integers", help="Also write the hardware's input and output integers.")
    ] = False,
    force: options.Overwrite = False,
) -> None:
    """Equalize new data with the bit-accurate reference."""
    applied = call_api(hwnleq.apply, locals())
    shapes = (f"{name} {list(each.shape)}" for name, each in applied.arrays.items())
    print(
        f"Wrote {', '.join(shapes)} to {out}", *map(translate_parameters, applied.notes), sep="\n"
    )


def evaluate(
    folder: options.RunDir,
    captures: Annotated[
        list[Path], Argument(metavar="CAPTURE...", help="Capture files, or directories of them.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object per capture.")] = False,
    tx: options.Tx = None,
    rx_key: options.RxKey = None,
    tx_key: options.TxKey = None,
    settings: options.Overrides = None,
) -> None:
    """Score a run's equalizer on other captures, without training it again."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    with redirect_stdout(sys.stderr):  # progress must not corrupt the JSON
        reports = call_api(hwnleq.evaluate, arguments)
    from hwnleq.reporting.evaluation import format_evaluation_json, format_evaluation_text

    if as_json:
        print(format_evaluation_json(reports))
    else:
        print(translate_parameters(format_evaluation_text(reports)))
