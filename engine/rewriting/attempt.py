"""Try one rule at one node: match, guard, build, and hold the result to the engine's guarantees."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import onnx
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.op_inference import signature_of
from rewrite.engine.graph.sizes import fact_of, same, shape_of
from rewrite.engine.graph.walk import FUSED_DOMAIN, is_used, subgraphs
from rewrite.engine.language.rule import Fuse, Rewrite
from rewrite.engine.language.values import Overflow, Unknown, describe
from rewrite.engine.rewriting.build import Builder
from rewrite.engine.rewriting.functions import FusedFunctions, fused_function
from rewrite.engine.rewriting.match import Match, failed_guard, open_assumptions
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.miss import Cause, Miss, Refused, label
from rewrite.engine.rewriting.origin import has_fired_at, inherit
from rewrite.engine.rewriting.view import op_of
from rewrite.engine.rewriting.work import before_all, staying, upstream, work
from rewrite.grammar.syntax import Syntax


@dataclass(slots=True)
class Firing:
    """A rewrite that is ready. Until `commit` or `discard`, its new nodes read from the graph."""

    editor: Editor
    match: Match
    replacements: dict[ir.Value, ir.Value]
    nodes: list[ir.Node]
    branch: ir.Graph | None = None  # a subgraph that takes the root's place
    forebears: dict[ir.Node, ir.Node] = field(default_factory=dict)  # by new node
    assumed: tuple[Syntax, ...] = ()  # the rule's assumptions that are not known to hold here

    def commit(self) -> bool:
        """Change the graph; False if there was nothing to change. Call `editor.tidy()` next."""
        if self.branch is not None:
            self.editor.inline_branch(self.match.root, self.branch)
            return True
        inherit(self.match, self.nodes, self.replacements, self.forebears)
        old, new = list(self.replacements), list(self.replacements.values())
        return self.editor.replace(old, new, self.nodes, self.match.root)

    def discard(self) -> None:
        self.editor.discard(self.nodes)


def attempt(
    matcher: Matcher, node: ir.Node, functions: FusedFunctions, as_written: bool = False
) -> Firing | list[Miss]:
    """The longest match at `node` that can fire, or why each cannot; [] if the pattern never fits.

    `as_written` is for the fuzzer: it ignores `when:`, and lets another shape or dtype through.
    """
    misses: list[Miss] = []
    banned: set[ir.Node] = set()
    matches = matcher.matches(node)
    while matches:
        outcome = prepare(matcher.editor, matches.pop(0), functions, as_written)
        if isinstance(outcome, Firing):
            return outcome
        misses.append(outcome)
        # A recursion keeps only its longest match, so the shorter ones are found by asking again.
        if matcher.outline.recursive and not outcome.blockers <= banned:
            banned |= outcome.blockers
            matches = Matcher(matcher.editor, matcher.rule, banned=banned).matches(node)
    return misses


def prepare(
    editor: Editor, match: Match, functions: FusedFunctions, as_written: bool = False
) -> Firing | Miss:
    if match.rule.once and not as_written and has_fired_at(match):
        span = match.rule.written.entries["once"].span
        return Miss(Cause.UNCHANGED, span, match.root, lambda: "the rule has been here")
    builder = Builder(editor, match)
    miss = failed_guard(match, builder, wishes=not as_written)
    if miss and not miss.opset:
        return miss
    if opaque := _opaque(editor, match, match.nodes):
        return opaque
    if kept := [node for node in match.nodes if editor.is_kept(node)]:
        miss = _refusal(match, Cause.OPAQUE, f"{label(kept[0])} is left as it is: it is disabled")
        return replace(miss, blockers=frozenset(kept))
    assumed = match.rule.assumptions and open_assumptions(match, builder)
    action = match.rule.action
    if isinstance(action, Fuse):
        outcome = miss or _fused(editor, match, action, functions)
    else:
        assert isinstance(action, Rewrite)
        outcome = miss or _built(builder, action, as_written)
    if isinstance(outcome, Firing):
        return replace(outcome, assumed=assumed) if assumed else outcome
    return _with_advice(editor, match, outcome, as_written) if outcome.opset else outcome


def _fused(editor: Editor, match: Match, action: Fuse, functions: FusedFunctions) -> Firing | Miss:
    try:
        return _fuse(editor, match, action, functions)
    except Refused as refusal:
        return _refusal(match, refusal.cause, str(refusal))


def _built(builder: Builder, action: Rewrite, as_written: bool) -> Firing | Miss:
    editor, match = builder.editor, builder.match
    try:
        builder.build(action)
        made = builder.replacements, builder.nodes, builder.branch, builder.forebears
        firing = Firing(editor, builder.match, *made)
        # What is unrolled is copied as it is, and what is reordered has been weighed already.
        new = () if builder.remade and not builder.forebears else firing.nodes
        outcome = _opaque(editor, match, new) or _checked(firing, as_written, builder.remade)
    except Refused as refusal:
        outcome = _refusal(match, refusal.cause, str(refusal), refusal.opset)
    except Unknown as unknown:
        cause = Cause.OVERFLOW if isinstance(unknown, Overflow) else Cause.UNKNOWN
        outcome = _refusal(match, cause, str(unknown))
    if isinstance(outcome, Miss):
        editor.discard(builder.nodes)
    return outcome


def _with_advice(editor: Editor, match: Match, miss: Miss, as_written: bool) -> Miss:
    """Try the rule at the opset that it asks for, and on, until it fires or fails otherwise."""
    opset, later = miss.opset, ""
    while opset and opset <= onnx.defs.onnx_opset_version():
        with editor.supposing_opset(match.root, opset):
            builder = Builder(editor, match)
            outcome: Firing | Miss | None = failed_guard(match, builder, wishes=not as_written)
            if outcome is None and isinstance(action := match.rule.action, Rewrite):
                outcome = _built(builder, action, as_written)
            if not isinstance(outcome, Miss):
                editor.discard(builder.nodes)
                return replace(miss, opset=opset, mend=f"pass --opset {opset}")
            if (outcome.opset or 0) <= opset:
                later = f"; at opset {opset}, {outcome.reason}"
                break
            opset = outcome.opset
    return replace(miss, words=lambda: miss.reason + later, opset=None, mend="")


def _opaque(editor: Editor, match: Match, nodes: Iterable[ir.Node]) -> Miss | None:
    """No built-in rule relies on, or makes, a node that its op's entry does not model."""
    for node in nodes if match.rule.built_in else ():
        if (domain := node._domain) != FUSED_DOMAIN:
            if why := signature_of(node, editor.opset(match.root, domain) or 0).opacity:
                miss = _refusal(match, Cause.OPAQUE, f"{label(node)} is left as it is: {why}")
                return replace(miss, blockers=frozenset([node]))
    return None


def _refusal(match: Match, cause: Cause, why: str, opset: int | None = None) -> Miss:
    key = "fuse" if isinstance(match.rule.action, Fuse) else "rewrite"
    return Miss(cause, match.rule.written.entries[key].span, match.root, lambda: why, opset=opset)


def _checked(firing: Firing, as_written: bool, remade: bool) -> Firing | Miss:
    match, replacements = firing.match, firing.replacements
    if firing.branch is not None:
        return firing
    if not any(old is not new and is_used(old) for old, new in replacements.items()):
        raise Refused(Cause.UNCHANGED, "the rewrite leaves every value as it is")
    for old, new in () if as_written else replacements.items():
        if _provably_differ(old, new):
            raise Refused(Cause.MISMATCH, f"{_typed(old)} would become {_typed(new)}")
    if remade:
        return firing
    read = [*replacements.values(), *(value for node in firing.nodes for value in node.inputs)]
    if len(match.roots) > 1 or any(old.producer() is not match.root for old in replacements):
        _check_acyclic(firing)
    kept = staying(match.nodes, replacements, firing.nodes)
    if kept and any(map(work, kept := kept - (needed := upstream(read, match.nodes)))):
        saved = set(match.nodes) - kept - needed
        if sum(map(work, firing.nodes)) > sum(map(work, saved)):
            return _blocked(match, kept, replacements, firing.nodes)
    return firing


def _fuse(editor: Editor, match: Match, action: Fuse, functions: FusedFunctions) -> Firing | Miss:
    if len(match.nodes) == 1 and fused_function(editor.model, match.root):
        raise Refused(Cause.UNCHANGED, "it is fused already")
    if holder := next(filter(subgraphs, match.nodes), None):
        raise Refused(Cause.BOUNDARY, f"{label(holder)} has a subgraph, which no fusion takes in")
    outputs = [value for root in match.roots for value in root.outputs if is_used(value)]
    if not outputs:
        raise Refused(Cause.UNCHANGED, "nothing reads its result")
    kept = staying(match.nodes, outputs)
    if any(map(work, kept)):
        return _blocked(match, kept, outputs)
    name = action.function
    if name == "_":
        fused = (node for node in reversed(match.nodes) if fused_function(editor.model, node))
        name = op_of(next(fused, match.root))[1]
    call = functions.call(editor, name, match.nodes, outputs, match.root)
    firing = Firing(editor, match, dict(zip(outputs, call.outputs, strict=True)), [call])
    if len(match.roots) > 1:
        try:
            _check_acyclic(firing)
        except Refused:
            firing.discard()
            raise
    return firing


def _check_acyclic(firing: Firing) -> None:
    """With several results, one's replacement may need, through the graph, another's or its own."""
    replacements, added = firing.replacements, set(firing.nodes)

    def needs(node: ir.Node) -> Iterable[ir.Node | None]:
        readers = [node, *(each for body in subgraphs(node) for each in body.all_nodes())]
        for value in filter(None, (value for reader in readers for value in reader.inputs)):
            yield (value if node in added else replacements.get(value, value)).producer()

    # What comes before every replaced value needs none, so the search ends there.
    finished = dict.fromkeys(before_all(replacements, firing.match.nodes), True)
    stack = [(value.producer(), False) for value in replacements.values()]
    while stack:
        node, leaving = stack.pop()
        if node is None or finished.get(node):
            continue
        if node in finished and not leaving:
            raise Refused(
                Cause.BOUNDARY, "one of the results is needed to compute another's inputs"
            )
        finished[node] = leaving
        if not leaving:
            stack += [(node, True), *((each, False) for each in needs(node))]


def _blocked(
    match: Match, kept: set[ir.Node], replaced: Iterable[ir.Value], new: Iterable[ir.Node] = ()
) -> Miss:
    inside, gone = {*match.nodes, *new}, set(replaced)
    costly = frozenset(filter(work, kept))

    def words() -> str:
        twice = next(node for node in reversed(match.nodes) if node in costly)
        for node in match.nodes[match.nodes.index(twice) :]:
            for value in (value for value in node.outputs if value not in gone):
                others = [label(each) for each in value.consumers() if each not in inside]
                if others or value.is_graph_output():
                    how = f"is also read by {others[0]}" if others else "is an output of the graph"
                    return f"'{value.name}' {how}, so {label(twice)} would run twice"
        return f"{label(twice)} would run twice"

    mend = "match the other reader too, or end the pattern at the shared value"
    span = match.rule.written.entries["match"].span
    return Miss(Cause.READER, span, match.root, words, mend, blockers=costly)


def _provably_differ(old: ir.Value, new: ir.Value) -> bool:
    if fact_of(old)[:2] == fact_of(new)[:2]:
        return False
    if old.type is not None and new.type is not None and old.type != new.type:
        return True
    before, after = shape_of(old), shape_of(new)
    if before is None or after is None or before == after:
        return False
    return len(before) != len(after) or False in map(same, before, after)


def _typed(value: ir.Value) -> str:
    shape = shape_of(value)
    return describe(value.dtype) + ("" if shape is None else describe(shape))
