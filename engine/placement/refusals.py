"""Says why a device cannot run a node."""

from collections.abc import Hashable

import onnx_ir as ir

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rule
from rewrite.engine.placement.rulebook import is_single
from rewrite.engine.placement.survey import Survey
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.view import op_of

_MAX_RULES = 2


class Refusals:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._known: dict[Hashable, str] = {}

    def why(self, number: int, device: int) -> str:
        survey = self._survey
        node = (survey.likeness if survey.rulebook.blind else survey.nodes)[number]
        if (node, device) not in self._known:
            self._known[node, device] = self._why(node, device)
        return self._known[node, device]

    def _why(self, node: ir.Node, device: int) -> str:
        survey, book = self._survey, self._survey.rulebook
        asked = book.asks_native and book.devices[device].name == "native"
        if asked and not survey.is_native(node):
            return "it has no native kernel"
        if (body := survey.body(node)) and (inner := body.left_out(device)):
            why = Refusals(body).why(body.numbers[inner], device)
            return f"its body holds {inner.op_type}, and {why}"
        rules = [r for r in book.rules if book.device_of(r) == device and _names(r, node)]
        reasons = [self._by_rule(rule, node) for rule in rules[:_MAX_RULES]]
        return "; ".join(reasons) or f"no rule puts {node.op_type} on {book.devices[device].name}"

    def _by_rule(self, rule: Rule, node: ir.Node) -> str:
        if not is_single(rule):
            return f"the rule '{rule.name}' does not fit it with its neighbours"
        for _, miss in self._survey.matches(rule, node):
            if miss:
                return f"in the rule '{rule.name}', {miss.reason}"
        for near in Matcher(self._survey.editor, rule, lenient=True).matches(node):
            for miss in near.misses:
                wanted = " ".join(miss.span.text.split())
                return f"the rule '{rule.name}' wants `{wanted}` and finds {miss.cause}"
        return f"the rule '{rule.name}' does not match it"


def _names(rule: Rule, node: ir.Node) -> bool:
    wanted = {op_of(node), (node.domain, node.op_type), (node.domain, "Any")}
    patterns = (each for each in p.walk(rule.pattern, *rule.others) if isinstance(each, p.Node))
    return any(not each.ops or not wanted.isdisjoint(each.ops) for each in patterns)
