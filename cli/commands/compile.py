"""`rewrite compile`: an object file and a C header, for programs without Python."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from rewrite.cli import options, running
from rewrite.cli.output import complain, print_json, print_table, say, working


def command(
    model: options.Model,
    folder: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the four files.")
    ],
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Such as avx2 or aarch64-dotprod; by default this CPU's best."
        ),
    ] = None,
    threads: Annotated[
        int, typer.Option(metavar="N", help="How many threads to divide the work for.")
    ] = 1,
    prefix: Annotated[
        str, typer.Option(metavar="NAME", help="What the names in model.h start with.")
    ] = "model",
    input_shape: options.InputShape = None,
    rules: running.Rules = None,
    params: options.Set = None,
    functions: options.Functions = None,
    as_json: options.Json = False,
) -> None:
    """Compile a model to an object file with a C interface, which needs no Python."""
    from rewrite.backend.export.folder import compile_model
    from rewrite.backend.export.refusals import NotNative

    shapes = options.parse_shapes(input_shape, "--input-shape", named=True)
    given = options.for_rules(params, functions)
    try:
        with working("compiling"):
            made = compile_model(
                model, folder, target, threads, prefix, shapes, rules or (), **given
            )
    except NotNative as refusal:
        complain(f"{model}: {refusal}")
        if as_json:
            print_json({"error": str(refusal), "causes": refusal.causes})
        raise typer.Exit(options.CHECK_FAILED) from None
    sides = {"input": made.inputs, "output": made.outputs}
    if as_json:
        ports = {
            f"{side}s": [
                {"name": port.name, "type": port.type.numpy().name, "shape": port.shape}
                for port in listed
            ]
            for side, listed in sides.items()
        }
        print_json({"target": made.target, "features": made.features, **ports, "files": made.files})
        return
    rows = (
        (f"{side} {number}", port.name, port.type_and_shape)
        for side, listed in sides.items()
        for number, port in enumerate(listed)
    )
    print_table(("tensor", "name", "type"), rows, left=3)
    say()
    print_table(("file", "bytes"), ((folder / name, f"{n:,}") for name, n in made.files.items()))
    sources = shlex.join(str(folder / name) for name in ("run.c", "model.o"))
    say(f"\ncompiled for {made.target}; link with: cc {sources} -lm -lpthread -o run")
