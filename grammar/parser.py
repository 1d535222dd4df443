"""Parse the text of a YAML scalar as patterns, statements or an expression."""

import math
import re
import threading
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

import lark
from lark import Token

from rewrite.grammar import syntax as s
from rewrite.grammar.document import Scalar
from rewrite.grammar.errors import RewriteError, Span

MAX_LENGTH = 100_000
MAX_NESTING = 64
MAX_DIGITS = 100

_LAYOUT = re.compile(r""""[^"\n]*"|'[^'\n]*'|#[^\n]*|[()\[\]\n]""")
_SPELLING = {"NAME": "a name", "NUMBER": "a number", "STRING": "a string", "_BREAK": "a new line"}
_INSTEAD = {
    "&": "; write 'and', and for arrays all(a) and all(b)",
    "!": "; write 'not'",
    "^": "; for a power, write '**'",
}


def parse_patterns(scalar: Scalar) -> tuple[s.Line, ...]:
    """The lines of a `match:`."""
    return tuple(_parse(scalar, "patterns"))


def parse_statements(scalar: Scalar) -> tuple[s.Line, ...]:
    """The lines of a `rewrite:`."""
    return tuple(_parse(scalar, "statements"))


def parse_expression(scalar: Scalar) -> s.Syntax:
    tree: s.Syntax = _parse(scalar, "expression")
    return tree


def parse_declarations(scalar: Scalar) -> tuple[s.Syntax, ...]:
    """An instruction's operands: `int32[16] acc, uint8[4] a`."""
    return tuple(_parse(scalar, "declarations"))


def parse_update(scalar: Scalar) -> s.Binary:
    """`acc[i] += value`, as a Binary whose operator is "+="."""
    tree: s.Binary = _parse(scalar, "update")
    return tree


def _parse(scalar: Scalar, start: str) -> Any:
    text = _blank_layout(scalar, keep_lines=start in ("patterns", "statements"))
    if len(text) > MAX_LENGTH:
        raise RewriteError(f"this is over the limit of {MAX_LENGTH} characters", scalar.span)
    if not text:
        raise RewriteError("nothing is written here", scalar.span)
    _current.scalar = scalar
    try:
        result: Any = _parser().parse(text, start)
    except lark.UnexpectedInput as error:
        raise _syntax_error(scalar, text, error) from None
    check_extent(result if isinstance(result, list) else [result], scalar.span)
    return result


def check_extent(level: list[s.Syntax], whole: Span) -> None:
    """Hold trees to the limits, which named expressions could otherwise evade."""
    parts = 0
    for _ in range(2 * MAX_NESTING):
        if not (level := [child for tree in level for child in s.children(tree)]):
            return
        if (parts := parts + len(level)) > 2 * MAX_LENGTH:
            raise RewriteError(
                f"spelt out, this is over the limit of {2 * MAX_LENGTH} parts", whole
            )
    raise RewriteError(f"this is nested over the limit of {MAX_NESTING} deep", whole)


def _blank_layout(scalar: Scalar, keep_lines: bool) -> str:
    """Turn comments, and line breaks that end no statement, into spaces; offsets stay."""
    opened: list[int] = []

    def blank(found: re.Match[str]) -> str:
        word = found.group()
        if word in "([":
            opened.append(found.start())
            if len(opened) > MAX_NESTING:
                message = f"this is nested over the limit of {MAX_NESTING} deep"
                raise RewriteError(message, scalar.part(*found.span()))
        elif word in ")]":
            del opened[-1:]
        elif word[0] == "#" or (word == "\n" and (opened or not keep_lines)):
            return " " * len(word)
        return word

    text = _LAYOUT.sub(blank, scalar.value).rstrip()
    if opened:
        where = scalar.part(opened[-1], opened[-1] + 1)
        raise RewriteError(f"this '{text[opened[-1]]}' is never closed", where)
    # Blank lines at the start, and breaks beside a `|`, end nothing either.
    pieces = re.split(r"(\s+)", text)
    for at in range(1, len(pieces), 2):
        if not pieces[at - 1] or pieces[at - 1].endswith("|") or pieces[at + 1].startswith("|"):
            pieces[at] = " " * len(pieces[at])
    return "".join(pieces)


def _syntax_error(scalar: Scalar, text: str, error: lark.UnexpectedInput) -> RewriteError:
    start = error.pos_in_stream or 0
    if not isinstance(error, lark.UnexpectedToken):
        message = f"unexpected character {text[start]!r}{_INSTEAD.get(text[start], '')}"
        return RewriteError(message, scalar.part(start, start + 1))
    if error.token.type == "$END":
        return RewriteError("this ends too early", scalar.part(len(text) - 1, len(text)))
    expected = sorted(
        _SPELLING.get(name) or repr(_parser().get_terminal(name).pattern.value)
        for name in error.accepts or ()
        if name not in ("$END", "DOTTED")
    )
    hint = f"; expected {' or '.join(expected)}" if 0 < len(expected) <= 4 else ""
    if error.token in (")", "]") and "$END" in (error.accepts or ()):
        hint = "; it closes nothing"
    elif error.token == "is":
        hint = "; to ask whether an optional input is there, write present(b)"
    elif expected == ["'('"] and (dotted := re.search(r"\b(\w+)\.(\w+)\s*$", text[:start])):
        hint = f"; values have no fields, so write {dotted[2]}({dotted[1]})"
    elif error.token == "=":
        hint = "; to compare, write '=='"
    found = _SPELLING["_BREAK"][2:] if error.token.type == "_BREAK" else repr(str(error.token))
    return RewriteError(f"unexpected {found}{hint}", scalar.part(start, start + len(error.token)))


_current = threading.local()  # the scalar being parsed; lark's callbacks take no context


@cache
def _parser() -> lark.Lark:
    return lark.Lark(
        files("rewrite.grammar").joinpath("language.lark").read_text(encoding="utf-8"),
        parser="lalr",
        start=["patterns", "statements", "expression", "declarations", "update"],
        transformer=_Builder(),
    )


def _span(first: Token | s.Syntax, last: Token | s.Syntax | None = None) -> Span:
    if last is not None:
        start = _span(first)
        return Span(start.source, start.start, _span(last).end)
    if isinstance(first, s.Syntax):
        return first.span
    scalar: Scalar = _current.scalar
    return scalar.part(first.start_pos or 0, first.end_pos or 0)


def _number(span: Span, text: str) -> s.Number:
    digits = text.replace("_", "")
    if len(digits) > MAX_DIGITS:
        raise RewriteError(f"a number has at most {MAX_DIGITS} digits", span)
    return s.Number(span, int(digits) if digits.lstrip("-").isdigit() else float(digits), digits)


@lark.v_args(inline=True)
class _Builder(lark.Transformer[Token, Any]):
    """One method for each rule or alias in language.lark."""

    def patterns(self, *lines: s.Line) -> list[s.Line]:
        return list(lines)

    statements = patterns

    def pattern_line(self, targets: list[s.Target] | None, value: s.Syntax) -> s.Line:
        return s.Line(_span(targets[0] if targets else value, value), tuple(targets or ()), value)

    statement = pattern_line

    def arguments(self, *items: s.Syntax) -> list[s.Syntax]:
        return list(items)

    targets = pattern_arguments = declarations = arguments

    def name(self, token: Token) -> s.Name:
        return s.Name(_span(token), str(token))

    def blank(self, token: Token) -> s.Name:
        return s.Name(_span(token), "_")

    callee = name

    def number(self, token: Token) -> s.Number:
        return _number(_span(token), str(token))

    def signed(self, minus: Token | None, token: Token) -> s.Number:
        return _number(_span(minus or token, token), (minus or "") + token)

    def negated(self, minus: Token, name: Token) -> s.Number:
        if name != "inf":
            message = "a pattern does not compute: write Neg(x) for a node, or a guard in 'where:'"
            raise RewriteError(message, _span(minus, name))
        return s.Number(_span(minus, name), -math.inf, "-inf")

    def string(self, token: Token) -> s.String:
        return s.String(_span(token), token[1:-1])

    def ellipsis(self, token: Token) -> s.Dots:
        return s.Dots(_span(token))

    def star_target(self, star: Token, name: Token) -> s.Star:
        return s.Star(_span(star, name), self.name(name))

    def star(self, star: Token, value: s.Syntax) -> s.Star:
        return s.Star(_span(star, value), value)

    def double_star(self, stars: Token, value: s.Syntax) -> s.DoubleStar:
        return s.DoubleStar(_span(stars, value), value)

    def keyword(self, name: Token, value: s.Syntax) -> s.Keyword:
        return s.Keyword(_span(name, value), self.name(name), value)

    def enclosed(self, name: Token, value: s.Syntax) -> s.Enclosed:
        return s.Enclosed(_span(name, value), self.name(name), value)

    def called(self, value: s.Syntax, _: Token, names: s.Syntax) -> s.Called:
        return s.Called(_span(value, names), value, names)

    def optional_target(self, name: Token, mark: Token) -> s.Maybe:
        return self.optional(self.name(name), mark)

    def optional(self, value: s.Syntax, mark: Token) -> s.Maybe:
        return s.Maybe(_span(value, mark), value)

    def choice(self, *options: s.Syntax) -> s.Choice:
        return s.Choice(_span(options[0], options[-1]), options)

    def declaration(self, *parts: Token | s.ListOf) -> s.Syntax:
        items = [part if isinstance(part, s.ListOf) else self.name(part) for part in parts]
        if len(items) == 1:
            return items[0]
        words = [item for item in items if isinstance(item, s.Name)]
        shape = next((item for item in items if isinstance(item, s.ListOf)), None)
        name = words.pop() if items[-1] is not shape else None
        return s.Declaration(_span(items[0], items[-1]), tuple(words), shape, name)

    def call(self, callee: s.Name, arguments: list[s.Syntax] | None, close: Token) -> s.Call:
        return s.Call(_span(callee, close), callee, tuple(arguments or ()))

    def list_of(self, *parts: Any) -> s.ListOf:
        items = tuple(item for item in parts[1:-1] if item is not None)
        return s.ListOf(_span(parts[0], parts[-1]), items)

    def group(self, start: Token, inner: s.Syntax, close: Token) -> s.Syntax:
        return replace(inner, span=_span(start, close))

    def unary(self, operator: Token, operand: s.Syntax) -> s.Syntax:
        if operator == "-" and isinstance(operand, s.Number) and operand.value >= 0:
            return s.Number(_span(operator, operand), -operand.value, f"-{operand.text}")
        return s.Unary(_span(operator, operand), str(operator), operand)

    def binary(self, left: s.Syntax, operator: Token, right: s.Syntax) -> s.Binary:
        return s.Binary(_span(left, right), str(operator), left, right)

    update = binary

    def comparator(self, *words: Token) -> str:
        return " ".join(words)

    def comparison(self, *parts: Any) -> s.Compare:
        return s.Compare(_span(parts[0], parts[-1]), parts[1::2], parts[::2])

    def disjunction(self, *operands: s.Syntax) -> s.Logic:
        return s.Logic(_span(operands[0], operands[-1]), "or", operands)

    def conjunction(self, *operands: s.Syntax) -> s.Logic:
        return s.Logic(_span(operands[0], operands[-1]), "and", operands)

    def conditional(self, then: s.Syntax, test: s.Syntax, otherwise: s.Syntax) -> s.Conditional:
        return s.Conditional(_span(then, otherwise), then, test, otherwise)

    def slice(self, start: Any, colon: Token, stop: Any, step: Any) -> s.Slice:
        return s.Slice(_span(start or colon, step or stop or colon), start, stop, step)

    def index(self, value: s.Syntax, *parts: Any) -> s.Index:
        return s.Index(_span(value, parts[-1]), value, parts[:-1])

    def clause(self, targets: list[s.Target], *parts: s.Syntax) -> s.Clause:
        return s.Clause(_span(targets[0], parts[-1]), tuple(targets), parts[0], parts[1:])

    def comprehension(self, start: Token, element: s.Syntax, *parts: Any) -> s.Comprehension:
        return s.Comprehension(_span(start, parts[-1]), element, parts[:-1])

    def generator(self, element: s.Syntax, *clauses: s.Clause) -> list[s.Syntax]:
        return [s.Comprehension(_span(element, clauses[-1]), element, clauses)]
