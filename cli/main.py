"""The `rewrite` program: finds the commands and turns errors into exit codes."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from rewrite.cli import commands
from rewrite.cli.output import complain, say
from rewrite.grammar.errors import RewriteError

BAD_INPUT = 2

app = typer.Typer(name="rewrite", no_args_is_help=True, pretty_exceptions_enable=False)
for _module in pkgutil.iter_modules(commands.__path__):
    app.command(_module.name)(
        importlib.import_module(f"{commands.__name__}.{_module.name}").command
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"rewrite {version('onnx-rewrite')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Rewrite ONNX models with declarative rules, test the rules, and run the result."""


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="rewrite")
    except RewriteError as error:
        complain(error)
        sys.exit(BAD_INPUT)
