"""Consoles, tables and progress bars on which users' text stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from rich.progress import Progress

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def plain(text: object, style: str = "") -> Text:
    """`text` with its control characters spelt out, so that a name cannot drive the terminal."""
    chars = (c if c == "\n" or c.isprintable() else ascii(c)[1:-1] for c in str(text))
    return Text("".join(chars), style=style)


def say(text: object = "", style: str = "") -> None:
    out.print(plain(text, style))


def complain(text: object, style: str = "") -> None:
    err.print(plain(text, style))


def print_json(document: object) -> None:
    sys.stdout.write(json.dumps(document, allow_nan=False) + "\n")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print a table whose first `left` columns are text and whose others are figures."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, header in enumerate(headers):
        table.add_column(
            plain(header), justify="left" if index < left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(plain, row))
    out.print(table, soft_wrap=False, width=None if out.is_terminal else 10_000, crop=False)


@contextmanager
def working(first: str) -> Iterator[Callable[[str], None]]:
    """Show on a terminal what is going on, and for how long. Yields a way to change the text."""
    if not err.is_terminal:
        yield lambda _: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=err, transient=True, refresh_per_second=5) as display:
        task = display.add_task(first, total=None)
        yield lambda text: display.update(task, description=plain(text).plain)


def progress() -> "Progress":
    """A progress display on standard error; silent when that is no terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    return Progress(
        *columns, TimeElapsedColumn(), console=err, transient=True, disable=not err.is_terminal
    )
