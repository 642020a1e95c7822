"""The errors that users see. Each message names the cause and the fix.

A message names an API parameter in backticks, as `rx_key`, `force=True` or `model="mlp"`. The
command line rewrites these to its flags: see `cli.common.translate_parameters`.
"""


class HwnleqError(Exception):
    """A failure that the command line prints without a traceback."""

    exit_status = 2


class InputError(HwnleqError):
    """Invalid input or usage, or an operation that would lose data."""


class ToolError(HwnleqError):
    """An external program is missing, crashed or timed out."""


class CheckError(HwnleqError):
    """A bit-exact check failed, or the design does not fit."""

    exit_status = 1


class FitError(CheckError):
    """`model.fit_to_part` found no design within its limits."""
