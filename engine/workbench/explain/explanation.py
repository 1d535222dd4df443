"""Where a rule fired, and its near misses grouped by cause."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.language import patterns as p
from rewrite.engine.language.phases import phases_of
from rewrite.engine.language.rule import Phase, Rule, RuleSet
from rewrite.engine.pipeline import Options, rewrite_model
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer
from rewrite.engine.rewriting.functions import FusedFunctions
from rewrite.engine.rewriting.meanings import attach
from rewrite.engine.rewriting.miss import label
from rewrite.engine.rewriting.pattern_summary import ops_of, outline
from rewrite.engine.workbench.explain.near_misses import MissFinder, Obstacle, Site
from rewrite.engine.workbench.explain.node_lookup import all_nodes, find_node, no_such_node
from rewrite.grammar.errors import Span, did_you_mean


@dataclass(frozen=True)
class Group:
    """Near misses with one cause at one place in the rule."""

    cause: str
    span: Span
    mend: str
    obstacles: list[Obstacle]


@dataclass(frozen=True)
class Explanation:
    rule: Rule
    fired: list[str]
    near: list[Group]  # the nearest first
    far: list[Group]  # where less of the pattern is there
    note: str = ""  # why there is nothing to show, if so


def explain(
    model: ir.Model, rules: RuleSet, options: Options, rule: Rule, node: str | None = None
) -> Explanation:
    """Runs the rules on a prepared `model`, in place. `node` narrows it to one node's matches."""
    attach(model, rules.defined)
    finder, given = MissFinder(rule, phases_of(rules.rules)), all_nodes(model)
    lineage = _Lineage(given, node)
    if rule.phase != Phase.PLACE:
        finder.look(Editor(model), FusedFunctions(model))
    rewrite_model(model, rules, options, finder, lineage)
    if rule.phase == Phase.PLACE:
        finder.look(Editor(model), FusedFunctions(model))
    misses, fired = finder.misses(), finder.fired
    if node is not None:
        lineage.seek(all_nodes(model))
        if not lineage.nodes:
            raise no_such_node(given, node)
        misses, fired = (
            [site for site in sites if not site.nodes.isdisjoint(lineage.nodes)]
            for sites in (misses, fired)
        )
    note = "" if misses or fired else _nothing_near(rule, finder.seen_ops, lineage.label)
    # Sites with all the pattern's ops are near; if nothing else is, the most complete.
    limit = max((0, 0), misses[0].distance[:2]) if misses and not fired else (0, 0)
    near = [site for site in misses if site.distance[:2] <= limit]
    roots = [site.root for site in fired]
    return Explanation(rule, roots, _grouped(near), _grouped(misses[len(near) :]), note)


class _Lineage(Observer):
    """The node that the user named, and those that take its place."""

    def __init__(self, given: list[ir.Node], wanted: str | None) -> None:
        self.nodes: set[ir.Node] = set()
        self.label, self._wanted = "", wanted
        self.seek(given)

    def seek(self, nodes: Iterable[ir.Node]) -> None:
        if self._wanted is not None and not self.nodes:
            if found := find_node(nodes, self._wanted):
                self.nodes, self.label = {found}, label(found)

    def phase_starts(self, phase: str, editor: Editor, functions: FusedFunctions) -> None:
        self.seek(editor.nodes())
        for node in editor.nodes() if self.nodes else ():
            if (group := node.meta.get("group")) and group.call in self.nodes:
                self.nodes.add(node)

    def firing(self, firing: Firing) -> Callable[[], None] | None:
        if self.nodes.isdisjoint(firing.match.nodes):
            return None
        return lambda: self.nodes.update(firing.nodes)


def _grouped(sites: list[Site]) -> list[Group]:
    groups: dict[tuple[str, Span, str], Group] = {}
    nearest: dict[tuple[str, Span, str], tuple[int, ...]] = {}
    for site in sites:
        for each in site.obstacles:
            key = each.cause, _visible(each.span), each.mend
            nearest.setdefault(key, site.distance)
            groups.setdefault(key, Group(*key, [])).obstacles.append(each)
    order = sorted(groups, key=lambda key: (nearest[key], -len(groups[key].obstacles)))
    return [groups[key] for key in order]


def _visible(span: Span) -> Span:
    """Of a YAML block, whose first line is only `|`, the last line."""
    if not span.text.startswith(("|", ">")):
        return span
    end = span.start + len(span.text.rstrip())
    line = span.text.rstrip().rpartition("\n")[2].lstrip()
    return Span(span.source, end - len(line), end)


def _nothing_near(rule: Rule, present: set[p.Op], node: str) -> str:
    roots = sorted(map(p.op_name, ops_of(list(outline(rule).roots)) or ()))
    wanted = " or ".join(roots[:4]) + " and others" * (len(roots) > 4) or "any op"
    if node:
        return f"no near miss includes {node}; the pattern ends in {wanted}"
    names = Counter(map(p.op_name, present))
    hint = did_you_mean(roots[0], names) if len(roots) == 1 else ""
    listed = f"; its ops are {', '.join(sorted(names))}" if names else ""
    return f"the pattern ends in {wanted}, and the model has none{hint or listed}"
