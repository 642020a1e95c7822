"""Calling the API from a command, and printing results and errors."""

import re
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from typer.core import TyperCommand
from typer.main import get_group

from hwnleq.errors import CheckError, InputError

if TYPE_CHECKING:
    from hwnleq.pipeline.runner import Result


class StrictCommand(TyperCommand):
    """Rejects a repeated option that takes one value. Typer alone would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, parameters = self.make_parser(ctx).parse_args(args=list(args))
        for parameter in parameters:
            is_repeatable = parameter.multiple or getattr(parameter, "is_flag", False)
            if not is_repeatable and (count := parameters.count(parameter)) > 1:
                raise InputError(f"{parameter.opts[0]} takes one value, not {count}. Give it once.")
        return super().parse_args(ctx, args)


def call_api[Returned](function: Callable[..., Returned], arguments: dict[str, Any]) -> Returned:
    """Call `function` with a command's parameters, which have the same names, showing progress."""
    from hwnleq import progress
    from hwnleq.config.loader import parse_assignments

    for name in arguments.keys() & {"settings", "limits"}:
        arguments[name] = parse_assignments(arguments[name] or [])
    try:
        with progress.shown():
            return function(**arguments)
    except CheckError as error:
        if result := getattr(error, "result", None):
            print_result(result)
        raise


def print_table(rows: Iterable[Iterable[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*row)
    # Redirected output keeps one line per row.
    console = Console(width=None if sys.stdout.isatty() else 10_000, markup=False, emoji=False)
    for line in console.render_lines(table, pad=False):
        print("".join(segment.text for segment in line).rstrip())


def print_result(result: Result) -> None:
    from hwnleq.reporting.terminal import print_summary

    print_summary(result.report)
    print(f"Report: {result.folder / 'report.html'}")


def translate_parameters(message: str) -> str:
    """Rewrite the API parameters in `message` as flags: `model="mlp"` becomes --model mlp."""
    from hwnleq.cli import app

    options = {
        parameter.name: parameter
        for command in get_group(app).commands.values()
        for parameter in command.params
        if parameter.param_type_name == "option"
    }

    def format_flag(match: re.Match[str]) -> str:
        if (option := options.get(match[1])) is None:
            return match[0]
        if match[2] in (None, "True"):
            return option.opts[0]
        if match[2] == "False" and option.secondary_opts:
            return option.secondary_opts[0]
        return f"{option.opts[0]} {match[2].strip('"')}"

    return re.sub(r"`(\w+)(?:=([^`]*))?`", format_flag, message)


def exit_with_error(message: str, status: int) -> NoReturn:
    sys.stdout.flush()
    print(f"hwnleq: {translate_parameters(message)}", file=sys.stderr)
    raise SystemExit(status)
