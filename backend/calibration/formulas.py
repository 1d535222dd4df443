"""The built-in costs as sums of a number times a term, and a model as amounts of those terms."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from rewrite.engine.language.load import load_rules
from rewrite.engine.language.values import Ref
from rewrite.engine.placement.hosting import NATIVE_NAME
from rewrite.engine.placement.pricing import flows
from rewrite.engine.placement.problem import HOST
from rewrite.engine.placement.rulebook import Rulebook, place_of
from rewrite.engine.placement.scope import PlaceScope
from rewrite.engine.placement.sizes import AssumedSizes
from rewrite.engine.placement.survey import Survey, Way
from rewrite.engine.rewriting.match import Match
from rewrite.grammar import syntax as s
from rewrite.grammar.document import as_mapping
from rewrite.grammar.errors import Span

Amounts = dict[s.Number, float]  # what each number of the rule file is multiplied by


class Term(NamedTuple):
    number: s.Number
    factor: s.Syntax | None


def terms_of(cost: s.Syntax | None) -> Iterator[Term]:
    match cost:
        case s.Binary(operator="+"):
            yield from (*terms_of(cost.left), *terms_of(cost.right))
        case s.Binary(operator="*", left=s.Number() as number):
            yield Term(number, cost.right)
        case s.Number():
            yield Term(cost, None)
        case _:
            raise AssertionError(f"a built-in cost is a sum of numbers times terms, not {cost}")


class Formulas:
    def __init__(self) -> None:
        self._rules = load_rules(["place"])
        self.rulebook = Rulebook(self._rules)
        self.native = self.rulebook.numbers[NATIVE_NAME]

    def amounts(self, survey: Survey, hosted: Collection[int]) -> Amounts:
        """The terms of the plan that has the nodes numbered `hosted` on the host."""
        sizes = AssumedSizes(survey.model, {})
        where = [*(HOST if n in hosted else self.native for n in range(len(survey.nodes))), HOST]
        paid = [
            each
            for ways, device in zip(survey.alone, where, strict=False)
            for each in _costs(survey, sizes, ways[device])
        ]
        device = self.rulebook.devices[self.native]
        for value, producer, readers in flows(survey):
            if any(where[node] != where[producer] for node in readers):
                price = device.enter if where[producer] == HOST else device.leave
                paid.append((PlaceScope(survey, sizes, {"t": Ref(value, survey.editor)}), price))
        amounts: Amounts = defaultdict(float)
        for scope, cost in paid:
            for number, factor in terms_of(cost):
                amounts[number] += 1 if factor is None else scope.seconds(factor, "a term")
        return amounts

    def rewritten(self, numbers: Mapping[s.Number, float], fit: str) -> str:
        """The rule file, with these numbers and this text for `fit:`."""
        (section,) = (each.section for each in self._rules.devices)
        device = as_mapping(as_mapping(section, "devices").entries[NATIVE_NAME], NATIVE_NAME)
        edits: dict[Span, str] = {number.span: f"{new:.3g}" for number, new in numbers.items()}
        edits[device.entries["fit"].span] = fit
        text = section.span.source.text
        for span in sorted(edits, key=lambda span: -span.start):
            text = text[: span.start] + edits[span] + text[span.end :]
        return text


def _costs(
    survey: Survey, sizes: AssumedSizes, way: Way
) -> Iterator[tuple[PlaceScope, s.Syntax | None]]:
    match way.basis:
        case Match() as match:
            yield PlaceScope(survey, sizes, match.names(), match), place_of(match.rule).cost
        case Survey() as body:
            inner = sizes.inside(body.model, body.arguments)
            for ways in body.alone:
                yield from _costs(body, inner, ways[way.device])
