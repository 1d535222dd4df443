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
from rewrite.engine.io.paths import checked_path
from rewrite.engine.resources import reporting_memory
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
    words = sys.argv[1:] if arguments is None else arguments
    try:
        with reporting_memory():
            for word in words:
                checked_path(word)
            program(arguments, prog_name="rewrite")
    except SystemExit as stop:
        # Typer has printed the usage error that it exits with.
        usage = getattr(stop.__context__, "format_message", None)
        if usage is not None and stop.code == BAD_INPUT and "--json" in words:
            print_json({"error": usage()})
        raise
    except (RewriteError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        complain(message)
        if "--json" in words:
            print_json({"error": message})
        sys.exit(BAD_INPUT)
