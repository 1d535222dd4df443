"""`rewrite lint`: every mistake in some rule files, at once."""

from typing import TYPE_CHECKING, Annotated

import typer

from rewrite.cli import options
from rewrite.cli.output import complain, print_json, say, working
from rewrite.grammar.errors import ManyErrors, RewriteError

if TYPE_CHECKING:
    from rewrite.engine.language.rule import RuleSet


def command(
    rules: Annotated[
        list[str],
        typer.Argument(help="Rule files, folders and built-in sets, as they run together."),
    ],
    params: options.Set = None,
    functions: options.Functions = None,
    json: options.Json = False,
) -> None:
    """Find errors, unused names, shadowed rules and rules that undo each other."""
    with working("loading") as step:
        from rewrite.engine.language.load import load_what_is_whole
        from rewrite.engine.language.rule import Phase, Rule
        from rewrite.engine.workbench.lint.failing import ill_typed, never_computed
        from rewrite.engine.workbench.lint.shadows_and_cycles import shadows_and_cycles
        from rewrite.engine.workbench.lint.spelling import misspelt_names
        from rewrite.engine.workbench.lint.unused import unused_names

        loaded, errors = load_what_is_whole(rules, **options.for_rules(params, functions))
        errors += _other_sections(loaded)
        subjects = [rule for rule in loaded.rules if not rule.built_in] or list(loaded.rules)
        warnings: list[RewriteError] = []
        cycles: set[frozenset[Rule]] = set()
        for number, rule in enumerate(subjects, 1):
            step(f"{number}/{len(subjects)} {rule.name}")
            warnings += (*misspelt_names(rule), *unused_names(rule))
            try:
                faults = list(ill_typed(rule))
                if not faults and rule.phase != Phase.PLACE:
                    faults, hopeless = never_computed(rule)
                    warnings += (*hopeless, *shadows_and_cycles(rule, loaded.rules, cycles))
                errors += faults
            except RewriteError as error:
                errors.append(error)
    errors, warnings = _in_order(errors), _in_order(warnings)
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
    from rewrite.engine.workbench.lint.failing import ill_typed_price

    errors: list[RewriteError] = []
    try:
        prices = (price for device in read_devices(rules) for price in (device.enter, device.leave))
        errors += (error for price in prices if price for error in ill_typed_price(price))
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


def _in_order(errors: list[RewriteError]) -> list[RewriteError]:
    """The single errors, each once, by file and line."""
    flat = (e for x in errors for e in (x.errors if isinstance(x, ManyErrors) else [x]))
    distinct = {str(error): error for error in flat}.values()
    return sorted(distinct, key=lambda e: (e.span.source.name, e.span.start) if e.span else ("", 0))


def _as_json(error: RewriteError) -> dict[str, object]:
    span = error.span
    place = {"file": span.source.name, "line": span.line, "column": span.column} if span else {}
    return {"message": error.message, **place}
