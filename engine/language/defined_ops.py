"""Read `define:`, and check the rules that use a defined op against its signature."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language import patterns as p
from rewrite.engine.language.check_expression import check_rewrite, input_counts
from rewrite.engine.language.check_pattern import ABSENT, check_match
from rewrite.engine.language.evaluate import NAMED_CONSTANTS
from rewrite.engine.language.expand import Expander
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.rule import DefinedOp, Examples, Phase, Rewrite, Rule
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.language.vocabulary import Vocabulary
from rewrite.engine.ops import schemas
from rewrite.grammar import document
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError, Span, collected, did_you_mean, raise_all
from rewrite.grammar.parser import parse_patterns, parse_statements

Defined = Mapping[Op, DefinedOp]

MAX_NODES = 10_000  # in a meaning, with those of the defined ops in it
MAX_DEPTH = 8

_FORM = "an op is its name, inputs and attributes, as in acme.Op(x, b?, slope=0.0, **attrs)"


def read_defined(written: document.Mapping, expander: Expander) -> DefinedOp:
    written.allow(("op", "means", "doc"), "a definition")
    head = document.as_scalar(written.require("op", "a definition"), "op")
    match parse_patterns(head):
        case (s.Line(value=s.Call() as call) as line,):
            op = _own_op(call.callee)
        case _:
            raise RewriteError(_FORM, head.span)
    keywords = [each for each in call.arguments if isinstance(each, s.Keyword)]
    stated = {x.name.text: expander.expression(x.value) for x in keywords}
    required = frozenset(k for k, x in stated.items() if isinstance(x, s.Name) and x.text == "_")
    defaults = {k: None if k in required else _default(x) for k, x in stated.items()}
    arguments = tuple(replace(x, value=x.name) if x in keywords else x for x in call.arguments)
    signature = s.Line(call.span, (), replace(call, arguments=arguments))
    pattern, _, variables, _ = check_match((signature,), Vocabulary())
    assert isinstance(pattern, p.Node)
    if not all(isinstance(x, p.Tensor | p.Optional | p.Rest) for x in p.walk(*pattern.inputs)):
        raise RewriteError(_FORM, head.span)

    means = document.as_scalar(written.require("means", f"'{call.callee.text}'"), "means")
    lines = expander.statements(parse_statements(means), variables)
    for name in (s.name_of(target) for each in (line, *lines) for target in each.targets):
        if name.text in variables:
            raise RewriteError(f"'{name.text}' is an input or an attribute of the op", name.span)
    if any(isinstance(target, s.Star) for target in line.targets):
        raise RewriteError("a defined op has a fixed number of outputs", line.span)
    if lines[-1].targets and line.targets:
        results = s.ListOf(line.span, tuple(map(s.name_of, line.targets)))
        lines = *lines, s.Line(line.span, (), results)
    if lines[-1].targets:
        raise RewriteError("the last line is the result, without 'name ='", lines[-1].span)
    check_rewrite(lines, {name: variable.kind for name, variable in variables.items()})

    rest = pattern.rest and pattern.rest.name
    takers = [
        schemas.split_op(each.callee.text)
        for each in _nodes(lines)
        if any(isinstance(x, s.DoubleStar) and x.value.span.text == rest for x in each.arguments)
    ]
    entries = {**written.entries, "match": head, "rewrite": means}
    rule = Rule(
        name=call.callee.text,
        span=call.callee.span,
        doc="",
        phase=Phase.FOLD,
        pattern=pattern,
        others=(),
        variables=variables,
        guards=(),
        lets={},
        action=Rewrite(lines),
        equivalence="exact",
        examples=Examples(),
        written=replace(written, entries=entries),
    )
    text = s.structure((line, *stated.values(), *lines))
    return DefinedOp(op, rule, len(line.targets) or 1, defaults, required, tuple(takers), text)


def _own_op(callee: s.Name) -> Op:
    domain, name = op = schemas.split_op(callee.text)
    standard = any(where == domain for where, _ in schemas.histories())
    if standard or domain == FUSED_DOMAIN or name == "Any" or schemas.described(op):
        message = f"'{callee.text}' is not yours to define; give it a domain, as in acme.{name}"
        raise RewriteError(message, callee.span)
    return op


def _default(tree: s.Syntax) -> Any:
    """As a node would hold it."""
    match tree:
        case s.Number(value=float(number)):
            return float(np.float32(number))
        case s.Number() | s.String():
            return tree.value
        case s.Name(text=text) if text in ABSENT:
            return None
        case s.Name(text=text) if isinstance(constant := NAMED_CONSTANTS.get(text), int | float):
            return int(constant) if isinstance(constant, int) else constant
        case s.ListOf():
            return tuple(map(_default, tree.items))
    raise RewriteError("a default is a literal; write _ if there must be a value", tree.span)


def _nodes(lines: Iterable[s.Syntax]) -> Iterator[s.Call]:
    return (call for call in s.calls(*lines) if names_an_op(call.callee.text))


def ops_made(rule: Rule) -> list[Op]:
    """Those that its `rewrite:` names, once for each call."""
    calls = (call for call in _nodes(rule.statements) if call.callee.text not in rule.variables)
    return [schemas.split_op(call.callee.text) for call in calls]


def ops_matched(rule: Rule) -> list[Op]:
    nodes = (each for each in p.walk(rule.pattern, *rule.others) if isinstance(each, p.Node))
    return [op for node in nodes for op in node.ops]


def add_defined(known: dict[Op, DefinedOp], more: Iterable[DefinedOp]) -> None:
    for each in more:
        if (first := known.setdefault(each.op, each)).text != each.text:
            where = str(first.rule.span)
            how = "with other parameters" if where == str(each.rule.span) else f"at {where}"
            raise RewriteError(f"{each.rule.name} is already defined {how}", each.rule.span)


def attribute_kinds(op: Op, defined: Defined) -> dict[str, str]:
    """Every attribute that a node of `op` may have, with its kind; "" where that is unknown."""
    if op not in defined:
        formals = schemas.attributes_of(schema) if (schema := schemas.described(op)) else {}
        return {name: schemas.attribute_kind(formal) for name, formal in formals.items()}
    own = defined[op]
    kinds = {k: x for other in own.passes_on for k, x in attribute_kinds(other, defined).items()}
    kinds |= {name: _kind_of(default) for name, default in own.defaults.items()}
    for part in (part for line in own.rule.statements for part in s.walk(line)):
        if isinstance(part, s.Compare) and any(isinstance(x, s.String) for x in s.walk(part)):
            for each in part.operands:
                if isinstance(each, s.Name) and each.text in own.defaults:
                    kinds[each.text] = kinds[each.text] or "STRING"
    for call in _nodes(own.rule.statements):
        for given in call.arguments:
            match given:
                case s.Keyword(name=name, value=s.Name(text=text)) if text in own.defaults:
                    theirs = attribute_kinds(schemas.split_op(call.callee.text), defined)
                    kinds[text] = theirs.get(name.text) or kinds[text]
    return kinds


def _kind_of(default: Any) -> str:
    if isinstance(default, tuple):
        kinds = sorted(map(_kind_of, default))
        return f"{kinds[0]}S" if kinds and kinds[0] else ""
    return {int: "INT", float: "FLOAT", str: "STRING"}.get(type(default), "")


def check_meanings(defined: Defined) -> None:
    """No op means itself, or more nodes than the limit."""
    inner = {op: ops_made(each.rule) for op, each in defined.items()}
    try:
        order = [op for op in TopologicalSorter(inner).static_order() if op in defined]
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"an op cannot mean itself: {' means '.join(map(p.op_name, cycle))}"
        raise RewriteError(message, defined[cycle[0]].rule.written.entries["means"].span) from None
    sizes: dict[Op, int] = {}
    depths: dict[Op, int] = {}
    for op in order:
        sizes[op] = sum(sizes.get(other, 1) for other in inner[op])
        depths[op] = 1 + max((depths.get(other, 0) for other in inner[op]), default=0)
        if sizes[op] > MAX_NODES or depths[op] > MAX_DEPTH:
            limits = f"{MAX_NODES} nodes and {MAX_DEPTH} definitions deep"
            raise RewriteError(f"this meaning is over the limit of {limits}", defined[op].rule.span)
    errors: list[RewriteError] = []
    for each in defined.values():
        with collected(errors):
            check_uses(each.rule, defined)
    raise_all(errors)


def check_uses(rule: Rule, defined: Defined) -> None:
    for node in p.walk(rule.pattern, *rule.others):
        for op in node.ops if isinstance(node, p.Node) else ():
            if op in defined and defined[op].rule is not rule:
                assert isinstance(node, p.Node)
                outputs = sum(isinstance(bind, p.Bind) for bind in node.outputs)
                _check_counts(defined[op], *p.input_counts(node.inputs), outputs, node.span)
                _check_attributes(defined[op], node.attribute_spans, defined)
    for line in rule.statements:
        for call in _nodes([line]):
            if own := defined.get(schemas.split_op(call.callee.text)):
                outputs = len(line.targets) if call is line.value else 1
                _check_counts(own, *input_counts(call), outputs, call.span)
                given = {x.name.text: x.span for x in call.arguments if isinstance(x, s.Keyword)}
                _check_attributes(own, given, defined)
                if not any(isinstance(each, s.DoubleStar) for each in call.arguments):
                    _check_required(own, given, call.span)


def _check_counts(own: DefinedOp, least: int, most: int | None, outputs: int, span: Span) -> None:
    signature = own.rule.pattern
    assert isinstance(signature, p.Node)
    fewest, largest = p.input_counts(signature.inputs)
    if (largest is not None and least > largest) or (most is not None and most < fewest):
        raise RewriteError(f"these inputs do not fit {signature.span.words}", span)
    if outputs > own.outputs:
        raise RewriteError(f"{own.rule.name} has {own.outputs} output(s), not {outputs}", span)


def _check_attributes(own: DefinedOp, given: Mapping[str, Span], defined: Defined) -> None:
    known = attribute_kinds(own.op, defined)
    for name in () if _takes_any(own.op, defined) else given:
        if name not in known:
            message = f"{own.rule.name} has no attribute '{name}'{did_you_mean(name, known)}"
            raise RewriteError(message, given[name])


def _takes_any(op: Op, defined: Defined) -> bool:
    """Whether it has attributes that nothing lists."""
    if op not in defined:
        return schemas.described(op) is None
    takers = defined[op].passes_on
    unlisted = getattr(defined[op].rule.pattern, "rest", None) is not None and not takers
    return unlisted or any(_takes_any(other, defined) for other in takers)


def _check_required(own: DefinedOp, given: Collection[str], span: Span) -> None:
    for name in sorted(own.required.difference(given)):
        raise RewriteError(f"{own.rule.name} needs the attribute '{name}'", span)
