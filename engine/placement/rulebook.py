"""The devices and the placement rules of one run, sorted by what their answers depend on."""

from collections.abc import Collection, Iterable
from functools import cache, partial

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Kind, Place, Rule, RuleSet
from rewrite.engine.placement.devices import is_built_in, read_devices
from rewrite.engine.placement.scope import NODE_FUNCTIONS
from rewrite.engine.rewriting.index import RuleIndex
from rewrite.engine.rewriting.pattern_summary import heads, outline
from rewrite.grammar import syntax as s

_ASK_FOR_SHAPES = ("shape", "rank", "size", "bytes", "dtype", "present", "static", "len")


class Rulebook:
    def __init__(self, rules: RuleSet, disabled: Collection[str] = ()) -> None:
        self.devices = read_devices(rules)
        self.numbers = {device.name: number for number, device in enumerate(self.devices)}
        places = (r for r in rules.rules if isinstance(r.action, Place) and r.name not in disabled)
        # Where two rules put the same nodes on the same device, the earlier one holds.
        self.rules = sorted(places, key=lambda rule: is_built_in(rule.span))
        self.blind = all(map(_is_blind, self.rules))
        # What these say of a node, they say of every node with its op, attributes and shapes.
        self.local = {rule for rule in self.rules if is_single(rule) and _is_blind(rule)}
        self.index = cache(partial(RuleIndex, self.rules))  # by the ops that a graph has
        self.asks_native = any(
            isinstance(part, s.Call) and part.callee.text == "native"
            for rule in self.rules
            for tree in rule.expressions
            for part in s.walk(tree)
        )

    def device_of(self, rule: Rule) -> int:
        return self.numbers[place_of(rule).device.value]


def place_of(rule: Rule) -> Place:
    assert isinstance(rule.action, Place)
    return rule.action


def is_single(rule: Rule) -> bool:
    """Whether every match is one node."""
    inputs = (each for root in outline(rule).roots for each in root.inputs)
    several = rule.others or rule.readers
    return not several and not any(isinstance(each, p.Node) for each in p.walk(*inputs))


def asks_only_shapes(
    trees: Iterable[s.Syntax], values: set[str], results: set[str], allowed: Collection[str]
) -> bool:
    """Whether `values` are only measured, so that neither contents nor neighbours matter.

    Those that are `results` may also be given to the `allowed` functions.
    """
    parts = [part for tree in trees for part in s.walk(tree)]
    harmless: set[s.Syntax] = set()
    values = set(values)
    for part in parts:
        match part:
            case s.Call(callee=callee, arguments=(s.Name() as name,)):
                own = callee.text in allowed and name.text in results
                if own or callee.text in _ASK_FOR_SHAPES:
                    harmless.add(name)
            case s.Clause(targets=(s.Name() as target,), source=s.Name() as source):
                if source.text in values:
                    values.add(target.text)
                    harmless.update((target, source))
    names = (part for part in parts if isinstance(part, s.Name))
    return all(name in harmless or name.text not in values for name in names)


def _is_blind(rule: Rule) -> bool:
    patterns = list(p.walk(rule.pattern, *rule.others))
    tensors = (Kind.VALUE, Kind.CONSTANT, Kind.VALUES)
    values = {name for name, variable in rule.variables.items() if variable.kind in tensors}
    results = {
        each.tensor.name or ""
        for each in patterns
        if isinstance(each, p.Named) and all(isinstance(head, p.Node) for head in heads(each))
    }
    literal = any(isinstance(each, p.Literal) or getattr(each, "called", ()) for each in patterns)
    allowed = [*NODE_FUNCTIONS, "op"]
    return not literal and asks_only_shapes(rule.expressions, values, results, allowed)
