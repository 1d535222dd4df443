"""Read the YAML of one rule file into checked rules, reporting every faulty rule at once."""

import math
import re
from collections.abc import Mapping as Table
from dataclasses import replace
from pathlib import Path

from rewrite.engine.language.check_expression import check_expression, check_rewrite
from rewrite.engine.language.check_pattern import check_match
from rewrite.engine.language.expand import Expander
from rewrite.engine.language.read_steering import read_steering
from rewrite.engine.language.read_vocabulary import Reading, rule_file
from rewrite.engine.language.rule import (
    Devices,
    Equivalence,
    Examples,
    Fuse,
    Kind,
    Phase,
    Place,
    Rewrite,
    Rule,
    RuleSet,
    Tolerance,
)
from rewrite.engine.language.vocabulary import Vocabulary
from rewrite.engine.ops.schemas import split_op
from rewrite.grammar import syntax as s
from rewrite.grammar.document import Mapping, Node, Scalar, as_mapping, as_scalar, parse_document
from rewrite.grammar.errors import RewriteError, Source, collected, did_you_mean, raise_all
from rewrite.grammar.parser import parse_expression, parse_patterns, parse_statements

MAX_LETS = 100
ACTIONS = ("rewrite", "fuse", "place")
CONDITIONS = ("where", "when", "assume")
RULE_KEYS = (
    *("name", "doc", "phase", "match", *CONDITIONS, "once", "let"),
    *(*ACTIONS, "cost", "equivalence", "examples", "fuzz"),
)
CONTRACTS = ("exact", "rounding", "quantized")
_OF_NAMES = ("name", "node_name")


def read_rules(source: Source, path: Path, reading: Reading, errors: list[RewriteError]) -> RuleSet:
    """What is whole of a file that lies at `path`. The mistakes in single rules go to `errors`."""
    file = rule_file(parse_document(source), errors)
    vocabulary = reading.vocabulary(file, path)
    expander = reading.expander(vocabulary)
    phase = _phase(file, vocabulary, tuple(Phase)) or Phase.FOLD
    rules = []
    for node in file.listed("rules"):
        with collected(errors):
            rules.append(_rule(as_mapping(node, "a rule"), vocabulary, expander, phase))
    devices, intrinsics = file.entries.get("devices"), file.entries.get("intrinsics")
    return RuleSet(
        tuple(rules),
        (Devices(devices, expander),) if devices else (),
        (intrinsics,) if intrinsics else (),
        vocabulary.defined,
        tuple(vocabulary.orders),
        reading.params,
        reading.texts,
    )


def _word(node: Node, what: str, choices: tuple[str, ...]) -> str:
    word = as_scalar(node, what).value
    if word not in choices:
        hint = did_you_mean(word, choices) or f"; it is one of {', '.join(choices)}"
        raise RewriteError(f"unknown {what} '{word}'{hint}", node.span)
    return word


def _phase(parent: Mapping, vocabulary: Vocabulary, built_in: tuple[str, ...]) -> str | None:
    if (node := parent.entries.get("phase")) is None:
        return None
    listed = (each.value for order in vocabulary.orders for each in order)
    own = [name for name in listed if name not in tuple(Phase) and built_in != (Phase.PLACE,)]
    try:
        return _word(node, "phase", (*built_in, *dict.fromkeys(own)))
    except RewriteError as error:
        unknown = isinstance(node, Scalar) and node.value not in tuple(Phase)
        hint = "; list one of your own under 'phases:'" * (unknown and "?" not in error.message)
        raise RewriteError(error.message + hint, error.span) from None


def _rule(written: Mapping, vocabulary: Vocabulary, expander: Expander, file_phase: str) -> Rule:
    written.allow(RULE_KEYS, "a rule")
    name = as_scalar(written.require("name", "a rule"), "name")
    hidden = next((f", without U+{ord(c):04X}" for c in name.value if not c.isprintable()), "")
    if hidden or not name.value.strip():
        raise RewriteError(f"a rule's name is one line of text{hidden}", name.span)
    what = f"the rule '{name.value}'"
    lines = expander.patterns(parse_patterns(as_scalar(written.require("match", what), "match")))
    action = _action(written, what)
    statements = action.lines if isinstance(action, Rewrite) else ()
    called = _callees(statements, expander)
    remade = {c for c in called if c in vocabulary.ops or split_op(c)[1] == "Any"}
    pattern, others, variables, readers = check_match(lines, vocabulary, remade)

    names = {key: variable.kind for key, variable in variables.items()}
    lets = _lets(written.section("let"), names, expander)
    errors: list[RewriteError] = []

    def checked(tree: s.Syntax) -> s.Syntax:
        with collected(errors):
            check_expression(tree := expander.expression(tree, names), names)
        return tree

    guards, wishes, assumptions = (
        [checked(parse_expression(text)) for text in written.one_or_more(key, "a condition")]
        for key in CONDITIONS
    )
    if isinstance(action, Place):
        action = replace(action, cost=checked(action.cost))
    if statements:
        with collected(errors):
            action = Rewrite(expander.statements(statements, names))
            check_rewrite(action.lines, names)
    raise_all(errors)

    # What a value is called has no say in whether a rewrite is right.
    for guard in [guard for guard in guards if asks_for_a_name(guard, lets)]:
        guards.remove(guard)
        wishes.append(guard)
        guards += [part for part in s.conjuncts(guard) if not asks_for_a_name(part, lets)]
    examples = written.section("examples")
    examples.allow(("match", "reject"), "examples")
    doc, once = written.entries.get("doc"), written.entries.get("once")
    return Rule(
        name=name.value,
        span=name.span,
        doc=as_scalar(doc, "doc").value.strip() if doc else "",
        phase=_rule_phase(written, vocabulary, action, file_phase),
        pattern=pattern,
        others=others,
        variables=variables,
        guards=tuple(guards),
        lets=lets,
        action=action,
        equivalence=_equivalence(written.entries.get("equivalence"), expander),
        examples=Examples(*(examples.one_or_more(k, "an example") for k in ("match", "reject"))),
        written=written,
        readers=readers,
        wishes=tuple(wishes),
        assumptions=tuple(assumptions),
        steering=read_steering(written.section("fuzz"), variables, expander),
        once=once is not None and _word(once, "once", ("true", "false")) == "true",
    )


def _callees(lines: tuple[s.Line, ...], expander: Expander) -> set[str]:
    """What the lines call, and what the named expressions in them do."""
    names = {part.text for line in lines for part in s.walk(line) if isinstance(part, s.Name)}
    bodies = [expander.expressions[name].body for name in names if name in expander.expressions]
    return {call.callee.text for call in s.calls(*lines, *bodies)}


def as_wanted(rule: Rule) -> Rule:
    """The rule with its `when:` among its guards, for making graphs on which `apply` fires it."""
    wishes = [each for each in rule.wishes if not asks_for_a_name(each, rule.lets)]
    return replace(rule, guards=(*rule.guards, *wishes)) if wishes else rule


def asks_for_a_name(tree: s.Syntax, lets: Table[str, s.Syntax]) -> bool:
    pending, unseen = [tree], dict(lets)
    while pending:
        for part in s.walk(pending.pop()):
            if isinstance(part, s.Call) and part.callee.text in _OF_NAMES:
                return True
            if isinstance(part, s.Name) and part.text in unseen:
                pending.append(unseen.pop(part.text))
    return False


def _action(written: Mapping, what: str) -> Rewrite | Fuse | Place:
    keys = [key for key in written.entries if key in ACTIONS]
    if len(keys) != 1:
        span = written.keys[keys[1]].span if keys else written.span
        raise RewriteError(f"{what} needs exactly one of 'rewrite:', 'fuse:' and 'place:'", span)
    text = as_scalar(written.entries[keys[0]], keys[0])
    if keys == ["place"]:
        return Place(text, parse_expression(as_scalar(written.require("cost", what), "cost")))
    if "cost" in written.keys:
        raise RewriteError("'cost:' goes with 'place:'", written.keys["cost"].span)
    if keys == ["rewrite"]:
        return Rewrite(parse_statements(text))
    if not re.fullmatch("_|[A-Za-z][A-Za-z0-9_]*", text.value):
        raise RewriteError("'fuse:' names a function, in letters, digits and '_'", text.span)
    return Fuse(text.value)


def _rule_phase(
    written: Mapping, vocabulary: Vocabulary, action: Rewrite | Fuse | Place, file_phase: str
) -> str:
    if isinstance(action, Place):
        return _phase(written, vocabulary, (Phase.PLACE,)) or Phase.PLACE
    allowed = (Phase.FUSE, Phase.LATE) if isinstance(action, Fuse) else tuple(Phase)[:-1]
    inherits = file_phase in allowed or file_phase not in tuple(Phase)
    return _phase(written, vocabulary, allowed) or (file_phase if inherits else allowed[0])


def _lets(section: Mapping, names: dict[str, Kind], expander: Expander) -> dict[str, s.Syntax]:
    """Check each `let` in order, adding its name to `names`."""
    if len(section.keys) > MAX_LETS:
        raise RewriteError(f"a rule has at most {MAX_LETS} entries in 'let:'", section.span)
    lets = {}
    for name, key in section.keys.items():
        if name in names or not name.isidentifier():
            problem = "is already bound in 'match:'" if name in names else "is not a name"
            raise RewriteError(f"'{name}' {problem}", key.span)
        tree = parse_expression(as_scalar(section.entries[name], f"'{name}'"))
        lets[name] = expander.expression(tree, names)
        check_expression(lets[name], names)
        names[name] = Kind.DATUM
    return lets


def _equivalence(node: Node | None, expander: Expander) -> Equivalence:
    if not isinstance(node, Mapping):
        return "exact" if node is None else _word(node, "equivalence", CONTRACTS)
    node.allow(("rtol", "atol"), "a tolerance")
    bounds = {"rtol": 0.0, "atol": 0.0}
    for key, entry in node.entries.items():
        number = expander.expression(parse_expression(as_scalar(entry, key)))
        if not isinstance(number, s.Number) or not 0 <= number.value < math.inf:
            raise RewriteError(f"{key} is a finite number, 0 or more", entry.span)
        bounds[key] = float(number.value)
    return Tolerance(**bounds)
