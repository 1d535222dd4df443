"""Plausible slips in a rule's text: a guard dropped, two operands swapped, a constant changed."""

import re
from dataclasses import dataclass

from rewrite.engine.language import patterns as p
from rewrite.engine.language.load import parse_rules
from rewrite.engine.language.rule import Rewrite, Rule
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError
from rewrite.grammar.parser import parse_expression, parse_statements

KINDS = ("drop a guard", "swap operands", "change a constant")

_ORDERED_OPERATORS = ("-", "/", "//", "%", "**", "@")
_SYMMETRIC = {
    *("Add", "Mul", "Sum", "Mean", "Max", "Min", "And", "Or", "Xor", "Equal"),
    *("max", "min", "broadcast", "same"),
}
# These say whether a rewrite pays. A guard that asks nothing else has no say in the values.
_OF_PROFIT = {"readers", "matched", "op", "inputs"}


@dataclass(frozen=True)
class Mutant:
    original: Rule
    kind: str
    change: str  # in words, and unique within the rule
    edits: tuple[tuple[int, int, str], ...]  # start, end and new text, in the rule's file

    def load(self):
        """The changed rule, or None if the loader refuses it."""
        span = self.original.written.span
        text, body = span.source.text, span.text
        for start, end, new in sorted(self.edits, reverse=True):
            body = body[: start - span.start] + new + body[end - span.start :]
        header = text[: re.search(r"^rules:.*\n", text, re.MULTILINE).end()]
        try:
            (rule,) = parse_rules(header + "- ".rjust(span.column - 1) + body).rules
        except RewriteError:
            return None
        return rule


def mutants(rule):
    """A fusion has none: whatever it matches, its body is the matched nodes."""
    if not isinstance(rule.action, Rewrite):
        return []
    written = rule.written  # named expressions are shared with other rules, so they stay whole
    where = map(parse_expression, written.one_or_more("where", "a guard"))
    guards = [part for guard in where for part in s.conjuncts(guard) if not _of_profit(part)]
    lets = map(parse_expression, written.section("let").entries.values())
    lines = parse_statements(written.entries["rewrite"])
    computed = [part for tree in (*lets, *lines) for part in s.walk(tree)]
    inferred = {size for tree in computed for size in _inferred_sizes(tree)}
    found = [
        *((KINDS[0], f"without {_words(guard)}", [_edit(guard, "true")]) for guard in guards),
        *((KINDS[1], *swap) for tree in computed for swap in _swaps(tree)),
        *((KINDS[2], *change) for guard in guards for change in _loosened(guard)),
        *(
            (KINDS[2], *_stepped(part, 1, tree))
            for tree in computed
            for part in s.children(tree)
            if isinstance(part, s.Number) and part not in inferred
        ),
        *((KINDS[2], *change) for change in _literals(rule)),
    ]
    made, seen = [], []
    for kind, change, edits in found:
        seen.append(change)
        again = f" ({seen.count(change)})" if seen.count(change) > 1 else ""
        made.append(Mutant(rule, kind, change + again, tuple(edits)))
    return made


def _words(tree):
    return " ".join(tree.span.text.split())


def _edit(tree, new):
    return tree.span.start, tree.span.end, new


def _of_profit(guard):
    calls = {part.callee.text for part in s.walk(guard) if isinstance(part, s.Call)}
    return bool(calls & _OF_PROFIT) and calls <= {*_OF_PROFIT, "any", "all"}


def _inferred_sizes(tree):
    """With any other number for the -1 of a reshape, a rule merely stops firing."""
    match tree:
        case s.Call(callee=s.Name(text="reshape"), arguments=(_, sizes)):
            return [part for part in s.walk(sizes) if _words(part) == "-1"]
    return []


def _swaps(tree):
    match tree:
        case s.Binary() if tree.operator in _ORDERED_OPERATORS:
            left, right = tree.left, tree.right
        case s.Conditional():
            left, right = tree.then, tree.otherwise
        case s.Call() if tree.callee.text[0].isupper() or tree.callee.text == "default":
            operands = [a for a in tree.arguments if not isinstance(a, s.Keyword | s.DoubleStar)]
            if len(operands) < 2 or tree.callee.text in _SYMMETRIC:
                return
            left, right = operands[-2:]
        case _:
            return
    if _words(left) != _words(right):
        edits = [_edit(left, _operand(right)), _edit(right, _operand(left))]
        yield f"{_words(left)} <-> {_words(right)}", edits


def _operand(tree):
    bare = isinstance(tree, s.Name | s.Number | s.Call | s.Star | s.Index)
    return _words(tree) if bare else f"({_words(tree)})"


def _stepped(number, step, within):
    """A whole number or a zero moves by one, and any other by a factor of two."""
    value = number.value
    factor = 2.0 ** (step if value > 0 else -step)
    new = repr(value + step if isinstance(value, int) or not value else value * factor)
    return f"{_words(number)} -> {new} in {_words(within)[:40].strip()}", [_edit(number, new)]


def _loosened(guard):
    """Bounds move outwards only: a rule that fires less often is as right as it was."""
    for tree in s.walk(guard):
        if isinstance(tree, s.Compare):
            for symbol, *sides in zip(
                tree.operators, tree.operands, tree.operands[1:], strict=False
            ):
                steps = {"<": (-1, 1), ">": (1, -1), "=": (1, 1)}.get(symbol[0], ())
                for side, step in zip(sides, steps, strict=False):
                    if isinstance(side, s.Number):
                        yield _stepped(side, step, tree)


def _literals(rule):
    """Those in `match:` itself; a named pattern's are shared with other rules."""
    own = rule.written.entries["match"].span
    for part in p.walk(rule.pattern, *rule.others):
        inside = part.span.source is own.source and own.start <= part.span.start < own.end
        if isinstance(part, p.Literal) and inside:
            value = part.value.value if isinstance(part.value, p.Near) else part.value
            if isinstance(value, int | float):
                change, edits = _stepped(number := s.Number(part.span, value, ""), 1, number)
                yield f"{change.partition(' in ')[0]} in match", edits
