"""Progress: bars on a terminal, one line per task elsewhere."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Show the progress of everything inside the block. Outside one, the library is silent."""
    if not (console := Console(stderr=True)).is_terminal:
        console = Console()  # in scripts, standard error carries only errors
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


def print_status(message: str) -> None:
    if display := _display.get():
        display.console.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def show_task(description: str, total: int | None = None) -> Iterator[None]:
    """Show a progress bar while the block runs."""
    display = _display.get()
    if display is None:
        yield
        return
    if display.disable:
        print_status(f"  {description}")
    task = display.add_task(description, total=total)
    try:
        yield
    finally:
        display.remove_task(task)


def track_items[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield `items` under a progress bar."""
    with show_task(description, len(items)):
        display = _display.get()
        task = display.task_ids[-1] if display else None
        for item in items:
            yield item
            if display and task is not None:
                display.advance(task)
