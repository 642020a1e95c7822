"""The command line. A command imports its dependencies when it runs, so --help is fast."""

import os
import signal
from typing import Annotated

import typer
from typer import Option

from hwnleq.cli import runs, studies, tools
from hwnleq.cli.common import StrictCommand, exit_with_error
from hwnleq.error_messages import format_error
from hwnleq.errors import HwnleqError
from hwnleq.toolchain.process import stop_tools

app = typer.Typer(
    help="From a capture of an optical or terahertz link to a verified FPGA nonlinear equalizer.",
    epilog="Start with: hwnleq run thz-reference --out runs/first",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for _command in (
    *(
        runs.run,
        runs.hls,
        runs.csim,
        runs.synth,
        runs.report,
        runs.retune,
        runs.apply,
        runs.evaluate,
    ),
    *(studies.sweep, studies.search, studies.reproduce),
    *(tools.compare, tools.simulate, tools.inspect, tools.settings, tools.doctor),
):
    app.command(cls=StrictCommand)(_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"hwnleq {version('hwnleq')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


class _StopSignal(BaseException):
    """Unwinds like KeyboardInterrupt, ending child processes and removing temporary files."""


def _handle_stop_signal(signal_number: int, _frame: object) -> None:
    for stop_signal in _STOP_SIGNALS:  # a second signal must not interrupt the cleanup
        signal.signal(stop_signal, signal.SIG_IGN)
    stop_tools()
    raise _StopSignal(signal_number)


_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> None:
    for stop_signal in _STOP_SIGNALS:
        if signal.getsignal(stop_signal) is not signal.SIG_IGN:  # as nohup leaves it
            signal.signal(stop_signal, _handle_stop_signal)
    try:
        app(prog_name="hwnleq")
    except _StopSignal as stop:
        exit_with_error(
            "Stopped. Finished steps are kept; the same command resumes.", 128 + stop.args[0]
        )
    except Exception as error:
        if os.environ.get("HWNLEQ_TRACEBACK"):
            raise
        exit_with_error(
            format_error(error), error.exit_status if isinstance(error, HwnleqError) else 2
        )
