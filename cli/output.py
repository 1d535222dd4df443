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
    cells = [[plain(str(cell).replace("\n", "\\n")) for cell in row] for row in (headers, *rows)]
    if out.is_terminal:
        table = Table(box=None, pad_edge=False, header_style="bold")
        for index, header in enumerate(cells[0]):
            table.add_column(header, justify="left" if index < left else "right", overflow="fold")
        for row in cells[1:]:
            table.add_row(*row)
        out.print(table, soft_wrap=False)
        return
    # For grep and its like, each row is one line, however long.
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    for row in cells:
        for index, cell in enumerate(row):
            cell.align("left" if index < left else "right", widths[index])
        sys.stdout.write("  ".join(cell.plain for cell in row).rstrip() + "\n")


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
