"""Matches on which a rule held or failed, and the condition that best tells them apart."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from typing import Any

from rewrite.engine.fuzz.cases import Case
from rewrite.engine.fuzz.mend import candidates
from rewrite.engine.fuzz.mend.drafts import as_scalar
from rewrite.engine.fuzz.traits import traits
from rewrite.engine.fuzz.trial import editor_of
from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.rule import Kind, Rule
from rewrite.engine.rewriting.match import failed_guard
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError
from rewrite.grammar.parser import parse_expression

MOST_PARTS = 3
_PAIRED = 40  # parts that are tried with each other
_PART, _LETTER = 0.08, 0.0005  # what each costs, as a share of the matches that are kept


@dataclass(eq=False)
class _Match:
    scope: Scope
    failed: bool
    answers: dict[str, Any] = field(default_factory=dict)

    def answer(self, text: str) -> Any:
        """The one value of an expression; None if it has none here."""
        if text not in self.answers:
            self.scope.steps = 0
            try:
                found = operators.attempt(self.scope.value, parsed(text))
                found = v.scalar(found) if isinstance(found, v.Array | v.Ref) else found
            except (RewriteError, v.Unknown, TypeError):
                found = None
            self.answers[text] = found if isinstance(found, int | float | str) else None
        return self.answers[text]


@lru_cache(maxsize=4096)
def parsed(text: str) -> s.Syntax:
    return parse_expression(as_scalar(text))


@dataclass(frozen=True)
class Condition:
    parts: tuple[str, ...]  # all hold
    holds: int  # a bit for each match
    bounded: tuple[str, ...] = ()  # the terms that it sets an upper bound to

    def __and__(self, other: "Condition") -> "Condition":
        parts, bounded = self.parts + other.parts, self.bounded + other.bounded
        return Condition(parts, self.holds & other.holds, bounded)

    def __or__(self, other: "Condition") -> "Condition":
        either = f"{self.parts[0]} or {other.parts[0]}"
        return Condition((either,), self.holds | other.holds, self.bounded + other.bounded)


class Evidence:
    """`rule` has a name for each part of its pattern. `pause` is called between long steps."""

    def __init__(self, rule: Rule, pause: Callable[[], object]) -> None:
        self.rule, self.pause = rule, pause
        self.matches: list[_Match] = []
        self.failed = self.held = self.needed = 0  # a bit for each match
        self.overshot = Counter[str]()  # how often a bound on each term was too high

    def add(self, case: Case, failed: bool, needed: bool = False) -> None:
        """An empty case that held is left out: a rule that fires only on those is no use."""
        if not (failed or needed) and any(0 in shape for shape in _shapes(case)):
            return
        try:
            scope = _first_match(self.rule, case)
        except RewriteError:
            scope = None
        if scope is None:
            return
        bit = 1 << len(self.matches)
        self.matches.append(_Match(scope, failed))
        self.failed, self.held = self.failed | bit * failed, self.held | bit * (not failed)
        self.needed |= bit * needed

    def share(self, condition: Condition) -> float:
        """Of the matches that held, those that it keeps."""
        return (condition.holds & self.held).bit_count() / (self.held.bit_count() or 1)

    def best(self, tried: Collection[tuple[str, ...]]) -> Condition | None:
        """It holds on no match that failed, and on as many others as a short one can."""
        useful = {}
        for part in sorted(self._parts(), key=self._worth):
            if part.holds & self.held and ~part.holds & self.failed and part.parts not in tried:
                useful[part.holds] = part
        parts = sorted(useful.values(), key=self._worth, reverse=True)
        alone = [part for part in parts if not part.holds & self.failed]
        found = [*alone, *(a | b for a, b in combinations(alone[:_PAIRED], 2))]
        halves = [x for x in parts if x.holds & self.failed and not self.needed & ~x.holds]
        partial = sorted(halves, key=self._promise, reverse=True)[:_PAIRED]
        for _ in range(MOST_PARTS - 1):
            joined = [a & b for a in partial for b in halves if a.holds & b.holds & self.held]
            found += [each for each in joined if not each.holds & self.failed]
            still = (each for each in joined if each.holds & self.failed)
            partial = sorted(still, key=self._promise, reverse=True)[: _PAIRED // 4]
        fit = (x for x in found if not self.needed & ~x.holds and x.parts not in tried)
        return max(fit, key=self._worth, default=None)

    def _worth(self, condition: Condition) -> float:
        text = " and ".join(condition.parts)
        parts = len(re.findall(" and | or ", text)) + ("!=" in text) / 2
        return self.share(condition) * (1 - _PART * parts - _LETTER * len(text))

    def _promise(self, condition: Condition) -> float:
        return self._worth(condition) * (~condition.holds & self.failed).bit_count()

    def _column(self, text: str) -> list[Any]:
        self.pause()
        return [match.answer(text) for match in self.matches]

    def _parts(self) -> Iterator[Condition]:
        constants = {k for k, each in self.rule.variables.items() if each.kind == Kind.CONSTANT}
        bound = [{k: m.scope.names[k] for k in self.rule.variables} for m in self.matches]
        names = candidates.names_of(bound, constants)
        absent = {x: _bits(self._column(f"present({x})"), lambda y: not y) for x in names.optional}
        for part in self._plain_parts(names):
            yield part
            (text,) = part.parts
            for name in (x for x in absent if re.search(rf"(?<!\w){re.escape(x)}(?!\w)", text)):
                if "present" not in text:
                    yield Condition((f"not present({name})",), absent[name]) | part

    def _plain_parts(self, names: candidates.Names) -> Iterator[Condition]:
        for text in candidates.conditions(names, traits(self.rule).thresholds[::-1]):
            yield Condition((text,), _bits(self._column(text), lambda answer: answer is True))
        for term in candidates.measures(names):
            yield from self._bounds(term)
        for term in candidates.kinds(names):
            yield from self._exclusions(term)

    def _bounds(self, term: str) -> Iterator[Condition]:
        column = self._column(term)
        whole: list[Any] = [each if isinstance(each, int) else None for each in column]
        bad = sorted({n for n, m in zip(whole, self.matches, strict=True) if m.failed} - {None})
        for edge in {*bad[:3], *bad[-1:]}:
            most = self._below(term, edge)
            yield Condition((f"{term} <= {most}",), _bits(whole, most.__ge__), (term,))
        for edge in {*bad[:1], *bad[-2:]} & {*range(-2, 30)}:
            yield Condition((f"{term} > {edge}",), _bits(whole, edge.__lt__))
        for number in {*whole} & {-1, 0, 1, 2}:
            yield Condition((f"{term} == {number}",), _bits(whole, number.__eq__))
            yield Condition((f"{term} != {number}",), _bits(whole, number.__ne__))

    def _below(self, term: str, edge: int) -> int:
        """A bound just under the least that failed; a rounder one, if such have been too high."""
        if edge < 8 or (misses := self.overshot[term]) < 2:
            return edge - 1
        return 1 << (edge - 1).bit_length() - 1 - (misses > 2)

    def _exclusions(self, term: str) -> Iterator[Condition]:
        column = self._column(term)
        seen = sorted({*column} - {None})
        bad = sorted({x for x, m in zip(column, self.matches, strict=True) if m.failed} - {None})
        for value in seen:
            yield Condition((f"{term} == {candidates.spelt(value)}",), _bits(column, value.__eq__))
        good = [value for value in seen if value not in bad]
        for listed, word in ((bad, "not in"), (good, "in"), *(([x], "not in") for x in bad)):
            text = f"{term} {word} [{', '.join(map(candidates.spelt, listed))}]"
            if listed[1:] or (listed and word != "in"):
                text = text if listed[1:] else f"{term} != {candidates.spelt(listed[0])}"
                allowed = {x for x in seen if (x in listed) == (word == "in")}
                yield Condition((text,), _bits(column, allowed.__contains__))


def _bits(column: list[Any], test: Callable[[Any], object]) -> int:
    return sum(1 << at for at, answer in enumerate(column) if answer is not None and test(answer))


def _shapes(case: Case) -> Iterator[tuple[int, ...]]:
    yield from case.shapes
    yield from (array.shape for feed in case.feeds[:1] for array in feed.values())


def _first_match(rule: Rule, case: Case) -> Scope | None:
    editor = editor_of(rule, case)
    roots = (n for n in editor.nodes() if case.root in (None, *(each.name for each in n.outputs)))
    matches = (match for node in roots for match in Matcher(editor, rule).matches(node))
    return next((m.scope() for m in matches if not failed_guard(m, m.scope(), wishes=False)), None)
