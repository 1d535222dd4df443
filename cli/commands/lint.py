"""`rewrite lint`: every mistake in some rule files, at once."""

from typing import TYPE_CHECKING, Annotated

import typer

from rewrite.cli import options
from rewrite.cli.output import complain, print_json, say, working
from rewrite.grammar.errors import RewriteError

if TYPE_CHECKING:
    from rewrite.engine.language.rule import RuleSet


def command(
    rules: Annotated[
        list[str],
        typer.Argument(help="Rule files, folders and built-in sets, as they run together."),
    ],
    json: options.Json = False,
) -> None:
    """Find errors, unused names, shadowed rules and rules that undo each other."""
    with working("loading") as step:
        from rewrite.engine.language.rule import Phase, Rule
        from rewrite.engine.workbench.catalogue import is_built_in
        from rewrite.engine.workbench.lint.lenient_loading import each_once, load_leniently
        from rewrite.engine.workbench.lint.shadows_and_cycles import shadows_and_cycles
        from rewrite.engine.workbench.lint.spelling import misspelt_names
        from rewrite.engine.workbench.lint.unused import unused_names

        loaded, errors = load_leniently(rules)
        errors += _other_sections(loaded)
        subjects = [rule for rule in loaded.rules if not is_built_in(rule)] or list(loaded.rules)
        warnings: list[RewriteError] = []
        cycles: set[frozenset[Rule]] = set()
        for number, rule in enumerate(subjects, 1):
            step(f"{number}/{len(subjects)} {rule.name}")
            warnings += (*misspelt_names(rule), *unused_names(rule))
            try:
                warnings += (
                    shadows_and_cycles(rule, loaded.rules, cycles)
                    if rule.phase != Phase.PLACE
                    else ()
                )
            except RewriteError as error:
                errors.append(error)
    errors, warnings = each_once(errors), each_once(warnings)
    if json:
        print_json({"errors": [*map(_as_json, errors)], "warnings": [*map(_as_json, warnings)]})
    else:
        for each in errors:
            complain(each)
        for each in warnings:
            say(RewriteError(f"warning: {each.message}", each.span))
        counts = {"rule": len(subjects), "error": len(errors), "warning": len(warnings)}
        say(", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()))
    if errors or warnings:
        raise typer.Exit(options.BAD_INPUT if errors else options.CHECK_FAILED)


def _other_sections(rules: "RuleSet") -> list[RewriteError]:
    from rewrite.engine.placement.devices import read_devices

    errors = []
    try:
        read_devices(rules)
    except RewriteError as error:
        errors.append(error)
    if not rules.intrinsics:
        return errors
    from rewrite.backend.tensorize import check_compiles, read_intrinsics

    try:
        intrinsics = read_intrinsics(rules.intrinsics)
    except RewriteError as error:
        return [*errors, error]
    for intrinsic in intrinsics:
        try:
            check_compiles(intrinsic)
        except RewriteError as error:
            errors.append(error)
    return errors


def _as_json(error: RewriteError) -> dict[str, object]:
    span = error.span
    place = {"file": span.source.name, "line": span.line, "column": span.column} if span else {}
    return {"message": error.message, **place}
