"""Formatting any exception as one message that names the cause and the fix."""

import errno

from hwnleq.errors import HwnleqError


def format_error(error: Exception) -> str:
    if isinstance(error, HwnleqError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer symbols, a smaller model or a larger machine."
    if not isinstance(error, OSError) or not error.strerror:
        return (
            f"Internal error ({type(error).__name__}: {error}). Please report it, with the output "
            "of the same command after `export HWNLEQ_TRACEBACK=1`."
        )
    cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{cause}. Free some space and repeat the command; finished steps are kept."
    return f"{cause}. Check the path and its permissions."
