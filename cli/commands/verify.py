"""`rewrite verify`: whether two models compute the same."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rewrite.cli import options, verdicts
from rewrite.cli.output import print_json, say, working
from rewrite.grammar.errors import RewriteError


class Level(StrEnum):
    EXACT = "exact"
    ROUNDING = "rounding"
    QUANTIZED = "quantized"


def command(
    a: Annotated[Path, typer.Argument(metavar="A", help="The original model.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="The model that should replace it.")],
    rules: Annotated[
        list[str] | None,
        typer.Option("--rules", "-r", metavar="RULES", help="A rule file that defines their ops."),
    ] = None,
    params: options.Set = None,
    functions: options.Functions = None,
    inputs: options.Inputs = None,
    equivalence: Annotated[
        Level, typer.Option(help="How closely the two must agree.")
    ] = Level.ROUNDING,
    rtol: Annotated[float, typer.Option(help="Also allow outputs this relative error.")] = 0.0,
    atol: Annotated[float, typer.Option(help="Also allow outputs this absolute error.")] = 0.0,
    json: options.Json = False,
) -> None:
    """Compare two models: each output's error, and the first inner value that diverges."""
    if not (0 <= rtol < 1e30 and 0 <= atol < 1e30):
        raise RewriteError("--rtol and --atol are finite numbers, 0 or more")
    with working("loading") as step:
        from rewrite.engine.inputs.npz import load_inputs
        from rewrite.engine.io.files import load_model
        from rewrite.engine.language.load import load_rules
        from rewrite.engine.language.rule import Tolerance
        from rewrite.engine.rewriting.meanings import attach
        from rewrite.engine.verify.models import Verifier
        from rewrite.engine.verify.promise import Promise

        original, candidate = load_model(a), load_model(b)
        attach(candidate, load_rules(rules or (), **options.for_rules(params, functions)).defined)
        feed = None if inputs is None else load_inputs(inputs, original)
        extra = Tolerance(rtol, atol) if rtol or atol else None
        promise = Promise(equivalence.value, extra=extra)
        verdict = Verifier(original, promise, feed).verify(candidate, step)
    if json:
        print_json(verdicts.verdict_json(verdict))
    else:
        verdicts.print_verdict(verdict, generated=feed is None)
        say(*(("the models match", "green") if verdict.matches else ("the models differ", "red")))
    if not verdict.matches:
        raise typer.Exit(options.CHECK_FAILED)
