"""`rewrite find`: where a pattern fits in a model."""

import math
from typing import Annotated, Any

import typer

from rewrite.cli import options
from rewrite.cli.output import print_json, say, working


def command(
    model: options.Model,
    pattern: Annotated[
        str, typer.Argument(metavar="PATTERN", help="As in a rule: 'Relu(Conv(x, w, b?, **_))'.")
    ],
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="Keep the matches for which this holds."),
    ] = None,
    rules: Annotated[
        list[str] | None,
        typer.Option(
            "--rules", "-r", metavar="RULES", help="A rule file whose names and ops it may use."
        ),
    ] = None,
    params: options.Set = None,
    functions: options.Functions = None,
    json: options.Json = False,
) -> None:
    """List the places where a pattern fits in a model."""
    with working("searching"):
        from rewrite.engine.io.files import load_model
        from rewrite.engine.workbench.find import Search

        search = Search(pattern, where or (), rules or (), **options.for_rules(params, functions))
        matches = search.matches(graph := load_model(model))
        nearest = "" if matches or json else search.nearest_miss(graph)
    if json:
        print_json({"matches": [_finite(vars(match)) for match in matches]})
        return
    for match in matches:
        say(", ".join(f"{op} '{name}'" for op, name in zip(match.ops, match.nodes, strict=True)))
        if bound := [f"{name} = {x}" for name, x in match.bindings.items() if x is not None]:
            say(f"  {', '.join(bound)}", "dim")
    say(f"{len(matches):,} match{'es' * (len(matches) != 1)}")
    if nearest:
        say(f"the nearest miss is {nearest}")


def _finite(data: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(data, dict):
        return {key: _finite(each) for key, each in data.items()}
    if isinstance(data, list):
        return [*map(_finite, data)]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data
