"""The arguments that the commands which rewrite a model share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewrite.engine.io.paths import check_holds_no_weights, real_path
from rewrite.grammar.errors import RewriteError

if TYPE_CHECKING:
    from rewrite.engine.pipeline import Options

CHECK_FAILED, BAD_INPUT = 1, 2
DEFAULT_RULES = ("fold",)

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="The model: .onnx, or ONNX text as .onnxtxt.")
]
Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="OUT", help="Where to write the result.")
]
Rules = Annotated[
    list[str] | None,
    typer.Option(
        "--rules",
        "-r",
        metavar="RULES",
        help="A built-in set (fold, fuse, lower, place, unroll, drop-casts), a rule file or a "
        "folder. Repeat it for more. Naming any replaces the default, fold.",
    ),
]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change one of the rules' params."),
]
Functions = Annotated[
    Path | None,
    typer.Option(metavar="FILE.py", help="Run this Python file; rules may call its functions."),
]
Disable = Annotated[
    list[str] | None,
    typer.Option(
        metavar="RULE",
        help="Turn off a rule, or constant-folding, dead-code or common-subexpressions. "
        "An op's name leaves its nodes as they are.",
    ),
]
Opset = Annotated[
    int | None, typer.Option(metavar="N", help="Raise the model to this opset first.")
]
InputShape = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME:batch,3,_,224",
        help="Give an input this shape. A name is a dynamic size, and _ leaves one as it is.",
    ),
]
Inputs = Annotated[
    Path | None,
    typer.Option("--input", metavar="X.npz", help="An array for each input; generated if absent."),
]


def _a_bound(number: float | None) -> float | None:
    if number is not None and not number >= 0:
        raise typer.BadParameter("it is a number, 0 or more")
    return number


MaxError = Annotated[
    float | None,
    typer.Option(
        metavar="E",
        callback=_a_bound,
        help="The most that the check may allow an output, in relative L2. Where rules with "
        "tolerances of their own fire, the default is 0.05.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def pipeline_options(
    disable: Sequence[str] | None,
    opset: int | None,
    input_shape: Sequence[str] | None,
    stop_after: int | None = None,
    inline: bool = False,
) -> "Options":
    from rewrite.engine.interface.surgery import Surgery
    from rewrite.engine.pipeline import Options

    surgery = Surgery(input_shapes=parse_shapes(input_shape, "--input-shape", named=True))
    return Options(tuple(disable or ()), opset, surgery, stop_after, inline=inline)


def for_rules(settings: Sequence[str] | None, functions: Path | None) -> dict[str, Any]:
    """`--set` and `--functions`, as the arguments of `load_rules`."""
    from rewrite.engine.language.functions.callers import read_functions

    params: dict[str, str] = {}
    for text in settings or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not name or not equals:
            raise RewriteError(f"--set takes NAME=VALUE, not '{text}'")
        if params.setdefault(name, value) != value:
            raise RewriteError(f"--set gives '{name}' two values")
    return {"params": params, "functions": read_functions(functions) if functions else None}


def rule_flags(settings: Sequence[str] | None, functions: Path | None) -> list[str]:
    """The same two, for a command that is printed."""
    words = [word for text in settings or () for word in ("--set", text)]
    return [*words, "--functions", str(functions)] if functions else words


def parse_shapes(texts: Sequence[str] | None, flag: str, named: bool = False) -> dict[str, Any]:
    """With `named`, a size may be a word."""
    shapes: dict[str, list[int | str]] = {}
    for text in texts or ():
        name, _, listed = text.rpartition(":")  # names such as "input:0" hold colons themselves
        parts = [part.strip() for part in listed.split(",")] if listed.strip() else []
        sizes = [int(part) if part.isdecimal() and len(part) < 20 else part for part in parts]
        words = [size for size in sizes if isinstance(size, str)]
        if not name or not all(named and (word.isidentifier() or word == "?") for word in words):
            example = "1,3,224,224" + " or NAME:batch,3,_,224" * named
            raise RewriteError(f"{flag} takes NAME:{example}, not '{text}'")
        if shapes.setdefault(name, sizes) != sizes:
            raise RewriteError(f"{flag} gives '{name}' two shapes")
    return shapes


def check_writable(path: Path | None, *others: Path | None, replaces: Path | None = None) -> None:
    """Refuse, before any long work, a file that cannot be written or that something needs.

    `others` are the command's other files. It may overwrite the model `replaces`.
    """
    if path is None or path.is_char_device():
        return
    used = [other for other in others if other is not None]
    if path.is_dir():
        raise RewriteError(f"{path}: cannot write: it is a folder")
    if not path.parent.is_dir():
        raise RewriteError(f"{path}: cannot write: there is no folder '{path.parent}'")
    if real_path(path) in map(real_path, used):
        raise RewriteError(f"{path}: cannot write: this command already uses that file")
    if path.suffix != ".onnx":  # no need to search large models for the name of another
        check_holds_no_weights(path, [replaces, *used] if replaces else used)
