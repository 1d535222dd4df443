"""The options of `rewrite apply` that change a model's inputs and outputs."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from rewrite.grammar.errors import RewriteError


def _option(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Inputs and outputs")


CutInput = Annotated[
    list[str] | None, _option("--cut-input", "VALUE", "Make these values all the inputs.")
]
CutOutput = Annotated[
    list[str] | None, _option("--cut-output", "VALUE", "Make these values all the outputs.")
]
Rename = Annotated[
    list[str] | None, _option("--rename", "OLD=NEW", "Rename an input, output or other value.")
]
Freeze = Annotated[
    bool, _option("--freeze", None, "Make constants of the initializers that are also inputs.")
]


def parse_renames(texts: Sequence[str] | None) -> dict[str, str]:
    renames: dict[str, str] = {}
    for text in texts or ():
        old, _, new = text.rpartition("=")  # exporters' names may hold one themselves
        if not old or not new:
            raise RewriteError(f"--rename takes OLD=NEW, not '{text}'")
        if renames.setdefault(old, new) != new:
            raise RewriteError(f"--rename gives '{old}' two names")
    return renames
