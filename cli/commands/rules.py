"""`rewrite rules`: list rules with their docs."""

import sys
from importlib.resources import files
from typing import Annotated

import typer

from rewrite.cli import options
from rewrite.cli.output import print_json, print_table, say
from rewrite.grammar.errors import RewriteError, did_you_mean


def command(
    rules: Annotated[
        list[str] | None,
        typer.Argument(help="Built-in sets, rule files or folders; by default every built-in set."),
    ] = None,
    rule: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print this rule as it is written.")
    ] = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of rule files, for editors.")
    ] = False,
    params: options.Set = None,
    functions: options.Functions = None,
    json: options.Json = False,
) -> None:
    """List rules with their docs, or print one."""
    if schema:
        sys.stdout.write(files("rewrite.grammar").joinpath("rules.schema.json").read_text("utf-8"))
        return
    from rewrite.engine.language.load import BUILT_IN_SETS, load_rules
    from rewrite.engine.workbench.catalogue import contract_of, source_of

    loaded = load_rules(rules or BUILT_IN_SETS, **options.for_rules(params, functions)).rules
    chosen = [each for each in loaded if rule in (None, each.name)]
    if rule is not None and not chosen:
        hint = did_you_mean(rule, (each.name for each in loaded))
        raise RewriteError(f"no loaded rule is named '{rule}'{hint}")
    headers = ("name", "phase", "equivalence", "doc")
    rows = [(r.name, str(r.phase), contract_of(r), " ".join(r.doc.split())) for r in chosen]
    if json:
        print_json({"rules": [dict(zip(headers, row, strict=True)) for row in rows]})
    elif rule is not None:
        say(f"# {chosen[0].span}\n{source_of(chosen[0].written.span)}")
    else:
        print_table(headers, rows, left=len(headers))
