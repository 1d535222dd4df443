"""Says why a device cannot run a node."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rule
from rewrite.engine.placement.rulebook import is_single
from rewrite.engine.placement.survey import Survey
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.miss import Cause, Miss
from rewrite.engine.rewriting.pattern_summary import outline
from rewrite.engine.rewriting.view import op_of
from rewrite.grammar.errors import Span

_MAX_RULES = 2
_MAX_READERS = 64  # that are tried as the root of a match with several nodes


class Refusal(NamedTuple):
    cause: str  # the same for all nodes that are refused alike
    detail: str = ""  # what this node has
    span: Span | None = None  # the clause that it fails

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


class Refusals:
    def __init__(self, survey: Survey, thorough: bool = False) -> None:
        """`thorough` also finds what fails in a rule of several nodes, at a cost for each node."""
        self._survey, self._thorough = survey, thorough
        self._known: dict[Hashable, list[Refusal]] = {}
        self._naming: dict[Hashable, list[Rule]] = {}

    def why(self, number: int, device: int) -> str:
        return "; ".join(map(str, self.of(number, device)))

    def of(self, number: int, device: int) -> list[Refusal]:
        """One for each of the rules that come nearest."""
        survey = self._survey
        node = survey.nodes[number]
        local = not self._thorough or all(map(is_single, self._rules(node, device)))
        key = survey.likeness[number] if local and survey.rulebook.blind else node
        if (key, device) not in self._known:
            self._known[key, device] = self._refusals(key, device)
        return self._known[key, device]

    def _rules(self, node: ir.Node, device: int) -> list[Rule]:
        book = self._survey.rulebook
        if (key := (node.op_identifier(), device)) not in self._naming:
            self._naming[key] = [
                rule for rule in book.rules if book.device_of(rule) == device and _names(rule, node)
            ]
        return self._naming[key]

    def _refusals(self, node: ir.Node, device: int) -> list[Refusal]:
        survey, book = self._survey, self._survey.rulebook
        asked = book.asks_native and book.devices[device].name == "native"
        if asked and not survey.is_native(node):
            return [Refusal("it has no native kernel")]
        if (body := survey.body(node)) and (inner := body.left_out(device)):
            return [
                each._replace(cause=f"its body holds {inner.op_type}, and {each.cause}")
                for each in Refusals(body, self._thorough).of(body.numbers[inner], device)
            ]
        ranked = sorted(
            (self._by_rule(rule, node) for rule in self._rules(node, device)), key=lambda r: r[0]
        )
        unknown = Refusal(f"no rule puts {node.op_type} on {book.devices[device].name}")
        return [refusal for _, refusal in ranked[:_MAX_RULES]] or [unknown]

    def _by_rule(self, rule: Rule, node: ir.Node) -> tuple[int, Refusal]:
        """With how far the rule is from taking it."""
        roots = [node]
        if not is_single(rule):
            roots = [*self._below(node, outline(rule).reach)] if self._thorough else []
        for match, miss in (each for root in roots for each in self._survey.matches(rule, root)):
            if node in match.nodes:
                overlaps = Refusal(f"the rule '{rule.name}' takes it only with a neighbour")
                return 0, _failing(rule, miss) if miss else overlaps
        matcher = Matcher(self._survey.editor, rule, lenient=True)
        near = [
            match.misses
            for root in roots
            for match in matcher.matches(root)
            if node in match.nodes and match.misses
            if not any(miss.cause in (Cause.OP, Cause.BOUNDARY) for miss in match.misses)
        ]
        if misses := min(near, key=len, default=None):
            return len(misses), _failing(rule, misses[0])
        how = "match it" if is_single(rule) else "fit it with its neighbours"
        return _MAX_READERS, Refusal(f"the rule '{rule.name}' does not {how}", span=rule.span)

    def _below(self, node: ir.Node, reach: int) -> Iterator[ir.Node]:
        """`node` and its nearest readers, among those that the survey has."""
        found = [node]
        for each in found:
            yield each
            readers = (reader for value in each.outputs for reader in value.consumers())
            fresh = [r for r in readers if r not in found and r in self._survey.numbers]
            found += fresh[: min(_MAX_READERS, 4 * reach) - len(found)]


def _failing(rule: Rule, miss: Miss) -> Refusal:
    if miss.cause == Cause.UNMENTIONED:
        return Refusal(f"the rule '{rule.name}' allows no such attribute", miss.reason, miss.span)
    return Refusal(f"the rule '{rule.name}' wants `{miss.span.words}`", miss.reason, miss.span)


def _names(rule: Rule, node: ir.Node) -> bool:
    wanted = {op_of(node), (node.domain, node.op_type), (node.domain, "Any")}
    patterns = (each for each in p.walk(rule.pattern, *rule.others) if isinstance(each, p.Node))
    return any(not each.ops or not wanted.isdisjoint(each.ops) for each in patterns)
