"""`rewrite explain`: why a rule does not fire, or a pattern to start from."""

from collections import defaultdict
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewrite.cli import options, running
from rewrite.cli.output import say, working
from rewrite.cli.verdicts import some
from rewrite.grammar.errors import RewriteError, did_you_mean

if TYPE_CHECKING:
    from rewrite.engine.language.rule import RuleSet
    from rewrite.engine.pipeline import Options
    from rewrite.engine.workbench.explain.explanation import Explanation

CAUSES_SHOWN, NODES_SHOWN = 5, 3


def command(
    model: options.Model,
    rules: options.Rules = None,
    params: options.Set = None,
    functions: options.Functions = None,
    rule: Annotated[
        str | None, typer.Option(metavar="NAME", help="The rule, or the instruction, to explain.")
    ] = None,
    node: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A node, by its name, an output or its op. Without --rule, print the graph "
            "that ends there as a pattern.",
        ),
    ] = None,
    depth: Annotated[
        int, typer.Option(min=1, help="How many nodes deep the printed pattern goes.")
    ] = 12,
    everything: Annotated[bool, typer.Option("--all", help="Show every near miss.")] = False,
    disable: options.Disable = None,
    opset: options.Opset = None,
    input_shape: options.InputShape = None,
    isa: running.Isa = None,
) -> None:
    """Say why a rule does not fire, or print the graph at a node as a pattern."""
    if rule is None and node is None:
        raise RewriteError("give --rule NAME to explain a rule, or --node NAME to print a pattern")
    from rewrite.engine.language.load import load_rules
    from rewrite.engine.workbench.catalogue import sets_up_to

    settings = options.pipeline_options(disable, opset, input_shape)
    given = options.for_rules(params, functions)
    if rule is None:
        _print_pattern(
            model, load_rules(rules, **given) if rules else None, settings, node or "", depth
        )
        return
    loaded = load_rules(rules or sets_up_to(rule) or options.DEFAULT_RULES, **given)
    chosen = next((each for each in loaded.rules if each.name == rule), None)
    if chosen is None:
        _explain_instruction(model, rules or [], loaded, rule, node, isa, everything, given)
        return
    if rule in settings.disable:
        raise RewriteError(f"'{rule}' cannot fire, since --disable turns it off")
    with working("rewriting"):
        from rewrite.engine.io.files import load_model
        from rewrite.engine.pipeline import prepare_model
        from rewrite.engine.workbench.explain.explanation import explain

        prepared = prepare_model(load_model(model), settings)
        explanation = explain(prepared, loaded, settings, chosen, node)
    _print_explanation(explanation, everything)


def _print_explanation(explanation: "Explanation", everything: bool) -> None:
    rule, fired, groups = explanation.rule, explanation.fired, explanation.near + explanation.far
    verb = "matches" if rule.phase == "place" else "fired"
    if fired:
        where = some(fired, len(fired) if everything else NODES_SHOWN)
        say(f"'{rule.name}' {verb} {_count(len(fired), 'time')}, at {where}", "bold")
    else:
        say(f"'{rule.name}' never {verb}", "bold")
    if explanation.note:
        say(explanation.note)
    shown = groups if everything else explanation.near[:CAUSES_SHOWN]
    for group in shown:
        say(f"\n{_count(len(group.obstacles), 'near miss', 'es')}: {group.cause}", "yellow")
        say(f"  {group.span}")
        say(indent(group.span.excerpt(), "  "))
        listed = group.obstacles if everything else group.obstacles[:NODES_SHOWN]
        for obstacle in listed:
            say(f"  at {obstacle.node}: {obstacle.reason}")
        if more := len(group.obstacles) - len(listed):
            say(f"  and at {more} more")
        if group.mend:
            say(f"  mend: {group.mend}", "green")
    if more := len(groups) - len(shown):
        say(f"\n--all shows {_count(more, 'further cause')}")


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number} {noun}{plural * (number != 1)}"


def _print_pattern(
    path: Path, rules: "RuleSet | None", settings: "Options", wanted: str, depth: int
) -> None:
    with working("loading"):
        from rewrite.engine.graph.editor import Editor
        from rewrite.engine.io.files import load_model
        from rewrite.engine.pipeline import prepare_model, rewrite_model
        from rewrite.engine.workbench.explain.node_lookup import all_nodes, find_node, no_such_node
        from rewrite.engine.workbench.explain.starter_rule import starter_rule

        model = prepare_model(load_model(path), settings)
        given = all_nodes(model)
        existed = find_node(given, wanted) is not None
        if rules is not None:
            rewrite_model(model, rules, settings)
        editor = Editor(model, settings.disable)
        editor.tidy()
    if found := find_node(editor.nodes(), wanted):
        say(starter_rule(editor, found, depth))
    elif existed:
        how = "the rules have run" if rules else "constants are folded and dead code is removed"
        raise RewriteError(f"'{wanted}' is gone once {how}")
    else:
        raise no_such_node(editor.nodes(), wanted)


def _explain_instruction(
    path: Path,
    sources: list[str],
    rules: "RuleSet",
    name: str,
    node: str | None,
    isa: str | None,
    everything: bool,
    given: dict[str, Any],
) -> None:
    from rewrite.backend import contraction, tensorize
    from rewrite.backend.runtime.opening import open_model
    from rewrite.engine.workbench.catalogue import sets_up_to

    known = [*tensorize.read_intrinsics(rules.intrinsics), *tensorize.builtin_intrinsics()]
    intrinsic = next((each for each in known if each.name == name), None)
    if intrinsic is None:
        hint = did_you_mean(name, [each.name for each in rules.rules] + [i.name for i in known])
        if home := sets_up_to(name):
            hint = f"; it is built in, so add -r {home[-1]}"
        raise RewriteError(f"no loaded rule or instruction is named '{name}'{hint}")
    with working("compiling"):
        runner = open_model(path, 1, isa, "qualifying", sources, inspect=True, **given)
        runner.run(None, running.feeds_for(path, None))
    steps = [s for s in runner.steps if node is None or node == s.dispatch.name]
    if not steps:
        hint = did_you_mean(node or "", (step.dispatch.name for step in runner.steps))
        raise RewriteError(f"there is no dispatch '{node}'{hint}")
    by_reason: dict[str | None, list[str]] = defaultdict(list)
    for step in steps:
        for body in step.bodies:
            if any(each.op in contraction.OPS for each in body.nodes):
                reason = contraction.why_unused(intrinsic, body, runner.target)
                by_reason[reason].append(step.dispatch.name)
    used = by_reason.pop(None, [])
    total = len(used) + sum(map(len, by_reason.values()))
    say(f"'{name}' serves {len(used)} of {total} native convolutions and matrix products", "bold")
    for reason, names in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        say(f"\n{_count(len(names), 'dispatch', 'es')}: {reason}", "yellow")
        say(f"  at {some(names, len(names) if everything else NODES_SHOWN)}")
