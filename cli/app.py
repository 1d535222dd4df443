"""The command line: a command for each file in `commands`."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer
from typer.core import TyperGroup, TyperOption

from rewrite.cli import commands
from rewrite.cli.options import BAD_INPUT
from rewrite.cli.output import complain, print_json, say
from rewrite.grammar.errors import RewriteError


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"rewrite {version('onnx-rewrite')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Rewrite ONNX models with declarative rules, test the rules, and run the result."""


def run(arguments: list[str] | None) -> None:
    markup: typer.core.MarkupMode = "rich" if sys.stdout.isatty() else None
    app = typer.Typer(callback=_options, no_args_is_help=True, rich_markup_mode=markup)
    for module in pkgutil.iter_modules(commands.__path__):
        function = importlib.import_module(f"{commands.__name__}.{module.name}").command
        app.command(module.name, short_help=function.__doc__.partition("\n")[0])(function)
    program = typer.main.get_command(app)
    assert isinstance(program, TyperGroup)
    for command in program.commands.values():
        for option in command.params:
            if isinstance(option, TyperOption) and option.is_flag:
                option.metavar = ""  # or the help would ask for a <bool>
    try:
        program(arguments, prog_name="rewrite")
    except (RewriteError, MemoryError) as error:
        message = "out of memory" if isinstance(error, MemoryError) else str(error)
        complain(message)
        if "--json" in (sys.argv if arguments is None else arguments):
            print_json({"error": message})
        sys.exit(BAD_INPUT)
