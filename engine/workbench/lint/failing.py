"""Expressions that can only fail, found by computing them on graphs made to match their rule."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import onnx
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.functions.callers import CallersCall
from rewrite.engine.language.functions.graphs import MAKE_NODES
from rewrite.engine.language.rule import Kind, Place, Rule
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.language.values import Ref, Unknown
from rewrite.engine.rewriting.attempt import Firing, prepare
from rewrite.engine.rewriting.functions import FusedFunctions
from rewrite.engine.rewriting.match import Match
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.miss import Cause
from rewrite.engine.workbench.lint.graphs import graphs_for, opened, with_less_known
from rewrite.engine.workbench.lint.pattern_graph import SKELETON
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

GRAPHS = 20  # on all of which an expression must fail
_HOPELESS = (Cause.UNKNOWN, Cause.INVALID)


class _Guess(Unknown):
    """The bare pattern's attributes and sizes are made up, so nothing follows from them."""


def ill_typed(rule: Rule) -> Iterator[RewriteError]:
    """Each of these would stop `apply` at the first match that reached it."""
    pieces = [(piece, False) for tree in rule.expressions for piece in _pieces(tree, rule)]
    pieces += [(tree, True) for tree in rule.conditions if tree in dict(pieces)]
    cost = rule.action.cost if isinstance(rule.action, Place) else None
    faults: dict[tuple[s.Syntax, bool], RewriteError | None] = dict.fromkeys(pieces)
    bare = replace(rule, guards=(), wishes=(), assumptions=())
    for _, match, guessed in _matches(bare, islice(graphs_for(bare), GRAPHS * bool(faults))):
        names = match.names()
        for name, variable in rule.variables.items() if guessed else ():
            if variable.kind in (Kind.DATUM, Kind.ATTRIBUTES):
                names[name] = _Guess()
        scope = Scope(names, rule.lets, len(match.nodes))
        for tree, is_condition in list(faults):
            try:
                value = scope.holds(tree) if is_condition else scope.value(tree)
                if tree is cost:
                    _check_seconds(value, tree)
                del faults[tree, is_condition]
            except RewriteError as error:
                faults[tree, is_condition] = error if error.__cause__ is None else None
            except Unknown:
                continue
        if not faults:
            return
    yield from filter(None, faults.values())


def ill_typed_price(price: s.Syntax) -> Iterator[RewriteError]:
    """For the `in:` or `out:` of a device."""
    text = '<ir_version: 10, opset_import: ["" : 18]> g (float[1, 2, 3, 4] x) => (y) { y = Neg(x) }'
    model = ir.from_proto(onnx.parser.parse_model(text))
    try:
        scope = Scope({"t": Ref(model.graph.outputs[0], Editor(model))})
        _check_seconds(scope.value(price), price)
    except RewriteError as error:
        yield error
    except Unknown:
        return


def _check_seconds(value: Any, tree: s.Syntax) -> None:
    if type(value) not in (int, float, v.Array, Ref):
        raise RewriteError(f"this is {v.describe(value)}, not a number of seconds", tree.place)


def never_computed(rule: Rule) -> tuple[list[RewriteError], list[RewriteError]]:
    """Errors that applying the rule raises, and a warning if it always lacks a value."""
    reasons: list[RewriteError] = []
    first = next(made := graphs_for(rule), None)
    made = chain([first], made) if first else graphs_for(replace(rule, guards=(), assumptions=()))
    cases = (each for case in islice(made, GRAPHS) for each in (case, next(with_less_known(case))))
    for editor, match, guessed in _matches(rule, cases):
        try:
            outcome = prepare(editor, match, FusedFunctions(editor.model), as_written=True)
        except RewriteError as error:
            return [error] * (error.__cause__ is None and not guessed), []
        if isinstance(outcome, Firing) or guessed:
            return [], []
        if outcome.cause in _HOPELESS:
            message = f"on every graph made to match '{rule.name}', this fails: {outcome.reason}"
            reasons.append(RewriteError(message, outcome.span))
        elif outcome.cause not in (Cause.DYNAMIC, Cause.OPSET):
            return [], []
    return [], reasons[:1]


def _matches(rule: Rule, cases: Iterable[onnx.ModelProto]) -> Iterator[tuple[Editor, Match, bool]]:
    for case in cases:
        editor = Editor(opened(case, rule))
        matcher = Matcher(editor, rule)
        found = (match for node in reversed(editor.model.graph) for match in matcher.matches(node))
        if match := next(found, None):
            yield editor, match, case.graph.name == SKELETON


def _pieces(tree: s.Syntax, rule: Rule) -> Iterator[s.Syntax]:
    """The largest parts that can be computed alone, and those that a condition may pass over."""
    assigned = {s.name_of(target).text for line in rule.statements for target in line.targets}

    def stands_alone(part: s.Syntax) -> bool:
        if isinstance(part, s.Call):
            name = part.callee.text
            makes = names_an_op(name) or name in MAKE_NODES or name in rule.variables
            return not makes and not isinstance(part, CallersCall)
        return not (isinstance(tree, s.Line) and isinstance(part, s.Name) and part.text in assigned)

    stack = [(tree, True)]
    while stack:
        part, wanted = stack.pop()
        holds_a_value = not isinstance(part, s.Line | s.Keyword | s.Star | s.DoubleStar | s.Slice)
        if whole := holds_a_value and all(map(stands_alone, s.walk(part))):
            if wanted and not isinstance(part, s.Number | s.String):
                yield part
        if not isinstance(part, s.Comprehension):
            skips = not whole or isinstance(part, s.Logic | s.Conditional)
            stack += [(each, skips) for each in _operands(part)]


def _operands(tree: s.Syntax) -> Iterable[s.Syntax]:
    if isinstance(tree, s.Keyword | s.Line):
        return [tree.value]
    return tree.arguments if isinstance(tree, s.Call) else s.children(tree)
