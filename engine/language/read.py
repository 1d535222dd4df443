"""Read the YAML of one rule file into checked rules, reporting every faulty rule at once."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from rewrite.engine.language import schemas
from rewrite.engine.language.check_expression import check_expression, check_rewrite
from rewrite.engine.language.check_pattern import Definition, Vocabulary, check_match
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.rule import (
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
from rewrite.engine.ops.schemas import history, split_op
from rewrite.grammar import syntax as s
from rewrite.grammar.document import (
    Mapping,
    Node,
    Scalar,
    Sequence,
    as_items,
    as_mapping,
    as_scalar,
)
from rewrite.grammar.errors import RewriteError, did_you_mean, raise_all
from rewrite.grammar.parser import parse_expression, parse_patterns, parse_statements

VERSION = 1
MAX_LETS = 100
FILE_KEYS = ("version", "phase", "ops", "patterns", "rules", "devices", "intrinsics")
ACTIONS = ("rewrite", "fuse", "place")
RULE_KEYS = (
    *("name", "doc", "phase", "match", "where", "let"),
    *(*ACTIONS, "cost", "equivalence", "examples"),
)
CONTRACTS = ("exact", "rounding", "quantized")
_PHASES = ("fold", "fuse", "late", "lower")


def read_rules(document: Node) -> RuleSet:
    file = as_mapping(document, "a rule file")
    if "version" in file.entries:
        version = as_scalar(file.entries["version"], "version")
        if version.value != str(VERSION):
            message = f"this release reads rule files of version {VERSION}, not '{version.value}'"
            raise RewriteError(message, version.span)
    file.allow(FILE_KEYS, "a rule file")
    if not file.entries.keys() & {"rules", "devices", "intrinsics"}:
        file.require("rules", "a rule file")
    phase = _phase(file) or Phase.FOLD
    errors: list[RewriteError] = []
    vocabulary = _vocabulary(file, errors)
    raise_all(errors)
    rules = []
    for node in as_items(file.entries["rules"], "rules") if "rules" in file.entries else ():
        with _collected(errors):
            rules.append(_rule(as_mapping(node, "a rule"), vocabulary, phase))
    raise_all(errors)
    devices, intrinsics = (
        (file.entries[key],) if key in file.entries else () for key in ("devices", "intrinsics")
    )
    return RuleSet(tuple(rules), devices, intrinsics)


@contextmanager
def _collected(errors: list[RewriteError]) -> Iterator[None]:
    try:
        yield
    except RewriteError as error:
        errors.append(error)


def _section(parent: Mapping, key: str) -> Mapping:
    return as_mapping(parent.entries.get(key, Mapping({}, {}, parent.span)), key)


def _one_or_more(parent: Mapping, key: str, what: str) -> tuple[Scalar, ...]:
    node = parent.entries.get(key, Sequence((), parent.span))
    items = node.items if isinstance(node, Sequence) else (node,)
    return tuple(as_scalar(item, what) for item in items)


def _word(node: Node, what: str, choices: tuple[str, ...]) -> str:
    word = as_scalar(node, what).value
    if word not in choices:
        hint = did_you_mean(word, choices) or f"; it is one of {', '.join(choices)}"
        raise RewriteError(f"unknown {what} '{word}'{hint}", node.span)
    return word


def _phase(parent: Mapping, choices: tuple[str, ...] = (*_PHASES, "place")) -> Phase | None:
    node = parent.entries.get("phase")
    return None if node is None else Phase(_word(node, "phase", choices))


def _vocabulary(file: Mapping, errors: list[RewriteError]) -> Vocabulary:
    vocabulary = Vocabulary()
    lists, patterns = _section(file, "ops"), _section(file, "patterns")
    for name, key in lists.keys.items():
        with _collected(errors):
            if not name.isidentifier() or name == "Any" or history(("", name)):
                raise RewriteError(f"'{name}' cannot name a list of ops", key.span)
            vocabulary.ops[name] = _op_list(lists.entries[name], vocabulary)
    for head, key in patterns.keys.items():
        with _collected(errors):
            definition = _definition(key, as_scalar(patterns.entries[head], "a pattern"))
            name = definition.name.text
            if name in (*vocabulary.patterns, *vocabulary.ops) or history(("", name)):
                raise RewriteError(f"the name '{name}' is taken", key.span)
            vocabulary.patterns[name] = definition
    return vocabulary


def _op_list(node: Node, vocabulary: Vocabulary) -> tuple[Op, ...]:
    """An item is an op, or the name of an earlier list."""
    ops: list[Op] = []
    for item in as_items(node, "a list of ops"):
        text = as_scalar(item, "an op").value
        ops += vocabulary.ops.get(text) or [schemas.resolve_op(s.Name(item.span, text))]
    if not ops:
        raise RewriteError("this list of ops is empty", node.span)
    return tuple(dict.fromkeys(ops))


def _definition(head: Scalar, body: Scalar) -> Definition:
    match parse_expression(head):
        case s.Name() as name:
            return Definition(name, (), parse_patterns(body))
        case s.Call(callee=name, arguments=arguments):
            parameters = [each.text for each in arguments if isinstance(each, s.Name)]
            if len(set(parameters)) == len(arguments):
                return Definition(name, tuple(parameters), parse_patterns(body))
    raise RewriteError("a pattern's key is its name and parameters: tail(anchor)", head.span)


def _rule(written: Mapping, vocabulary: Vocabulary, file_phase: Phase) -> Rule:
    written.allow(RULE_KEYS, "a rule")
    name = as_scalar(written.require("name", "a rule"), "name")
    if not name.value.strip() or not name.value.isprintable():
        raise RewriteError("a rule's name is one line of text", name.span)
    what = f"the rule '{name.value}'"
    lines = parse_patterns(as_scalar(written.require("match", what), "match"))
    action = _action(written, what)
    statements = action.lines if isinstance(action, Rewrite) else ()
    called = {t.callee.text for line in statements for t in s.walk(line) if isinstance(t, s.Call)}
    remade = {c for c in called if c in vocabulary.ops or split_op(c)[1] == "Any"}
    pattern, others, variables = check_match(lines, vocabulary, remade)

    names = {key: variable.kind for key, variable in variables.items()}
    lets = _lets(_section(written, "let"), names)
    guards = tuple(map(parse_expression, _one_or_more(written, "where", "a guard")))
    errors: list[RewriteError] = []
    for tree in (*guards, action.cost) if isinstance(action, Place) else guards:
        with _collected(errors):
            check_expression(tree, names)
    if statements:
        with _collected(errors):
            check_rewrite(statements, names)
    raise_all(errors)

    examples = _section(written, "examples")
    examples.allow(("match", "reject"), "examples")
    doc = written.entries.get("doc")
    return Rule(
        name=name.value,
        span=name.span,
        doc=as_scalar(doc, "doc").value.strip() if doc else "",
        phase=_rule_phase(written, action, file_phase),
        pattern=pattern,
        others=others,
        variables=variables,
        guards=guards,
        lets=lets,
        action=action,
        equivalence=_equivalence(written.entries.get("equivalence")),
        examples=Examples(*(_one_or_more(examples, k, "an example") for k in ("match", "reject"))),
        written=written,
    )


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


def _rule_phase(written: Mapping, action: Rewrite | Fuse | Place, file_phase: Phase) -> Phase:
    match action:
        case Rewrite():
            inherited = Phase.FOLD if file_phase == Phase.PLACE else file_phase
            return _phase(written, _PHASES) or inherited
        case Fuse():
            inherited = Phase.LATE if file_phase == Phase.LATE else Phase.FUSE
            return _phase(written, ("fuse", "late")) or inherited
    return _phase(written, ("place",)) or Phase.PLACE


def _lets(section: Mapping, names: dict[str, Kind]) -> dict[str, s.Syntax]:
    """Check each `let` in order, adding its name to `names`."""
    if len(section.keys) > MAX_LETS:
        raise RewriteError(f"a rule has at most {MAX_LETS} entries in 'let:'", section.span)
    lets = {}
    for name, key in section.keys.items():
        if name in names or not name.isidentifier():
            problem = "is already bound in 'match:'" if name in names else "is not a name"
            raise RewriteError(f"'{name}' {problem}", key.span)
        lets[name] = parse_expression(as_scalar(section.entries[name], f"'{name}'"))
        check_expression(lets[name], names)
        names[name] = Kind.DATUM
    return lets


def _equivalence(node: Node | None) -> Equivalence:
    if not isinstance(node, Mapping):
        return "exact" if node is None else _word(node, "equivalence", CONTRACTS)
    node.allow(("rtol", "atol"), "a tolerance")
    bounds = {"rtol": 0.0, "atol": 0.0}
    for key, entry in node.entries.items():
        number = parse_expression(as_scalar(entry, key))
        if not isinstance(number, s.Number) or not 0 <= number.value < math.inf:
            raise RewriteError(f"{key} is a finite number, 0 or more", entry.span)
        bounds[key] = float(number.value)
    return Tolerance(**bounds)
