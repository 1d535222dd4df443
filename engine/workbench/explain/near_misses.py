"""Watch a run of the rules, and note where one of them fires and where it nearly does."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Fuse, Place, Rule
from rewrite.engine.rewriting.attempt import Firing, attempt
from rewrite.engine.rewriting.driver import OPEN_PHASES, Observer
from rewrite.engine.rewriting.functions import FusedFunctions
from rewrite.engine.rewriting.match import Match, failed_guard
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.miss import Cause, Miss, label
from rewrite.engine.rewriting.pattern_summary import ops_of, outline
from rewrite.engine.rewriting.view import op_of
from rewrite.grammar.errors import Span

TAKEN = "another rule got there first"
TIDIED = "the engine got there first"


@dataclass(frozen=True)
class Obstacle:
    """A miss, in words that outlive the graph."""

    cause: str
    span: Span
    node: str
    reason: str
    mend: str


@dataclass(frozen=True)
class Site:
    """A node at which the rule's last line might match."""

    root: str
    nodes: frozenset[ir.Node]
    obstacles: tuple[Obstacle, ...] = ()  # none: the rule can fire
    other_ops: int = 0  # how many of the pattern's nodes are missing

    @property
    def distance(self) -> tuple[int, int, int]:
        """Where ops are missing, the more of the pattern is there, the nearer it is."""
        if self.other_ops > 0:
            return 1, -len(self.nodes), len(self.obstacles)
        return self.other_ops, 0, len(self.obstacles)

    def supersedes(self, earlier: "Site") -> bool:
        """A later look tells more, unless other rules have since taken the match apart."""
        if earlier.obstacles:
            return self.other_ops <= earlier.other_ops
        return self.nodes == earlier.nodes


class MissFinder(Observer):
    """Other rules change the graph, so it is looked at as given and around the rule's phase."""

    def __init__(self, rule: Rule, phases: Sequence[str]) -> None:
        self.rule, self._turn = rule, phases.index
        self.fired: list[Site] = []
        self.seen_ops: set[p.Op] = set()
        self._sites: dict[Hashable, Site] = {}
        self._keys: dict[ir.Node, Hashable] = {}
        self._settled: set[Hashable] = set()
        self._takers: dict[ir.Node, Rule] = {}
        self._roots = ops_of(list(outline(rule).roots))

    def phase_starts(self, phase: str, editor: Editor, functions: FusedFunctions) -> None:
        if phase == self.rule.phase:
            self.look(editor, functions)

    def phase_ends(self, phase: str, editor: Editor, functions: FusedFunctions) -> None:
        if phase == self.rule.phase:
            self.look(editor, functions)

    def firing(self, firing: Firing) -> Callable[[], None] | None:
        match, taker = firing.match, firing.match.rule
        if taker is self.rule:
            keys = [self._key(node) for node in match.nodes]
            site = Site(label(match.root), frozenset(match.nodes))
            return lambda: self._note_firing(site, keys, firing.nodes)
        if self._turn(taker.phase) > self._turn(self.rule.phase):
            return None
        roots = list(filter(self._is_root, match.nodes))
        if isinstance(taker.action, Fuse) and self.rule.phase in OPEN_PHASES:
            for node in roots:  # they are looked at again when the fused node is opened
                self._sites.pop(self._key(node), None)
            return None
        matcher = Matcher(firing.editor, self.rule)
        for node in roots:
            key = self._key(node)
            if key not in self._sites or self._sites[key].obstacles:
                if ready := next(filter(_passes, matcher.matches(node)), None):
                    self._sites[key] = Site(label(node), frozenset(ready.nodes))
        return lambda: self._note_rival(firing, roots)

    def _note_rival(self, firing: Firing, roots: list[ir.Node]) -> None:
        """A new node of the same op carries on the site of one that has gone."""
        self._takers.update(dict.fromkeys(firing.match.nodes, firing.match.rule))
        gone = {op_of(node): node for node in roots if not firing.editor.alive(node)}
        for node in firing.nodes:
            if forebear := gone.pop(op_of(node), None):
                self._keys[node] = self._key(forebear)

    def _note_firing(self, site: Site, keys: list[Hashable], made: list[ir.Node]) -> None:
        self.fired.append(site)
        self._settled.update(keys, map(self._key, made))

    def look(self, editor: Editor, functions: FusedFunctions) -> None:
        nodes = list(editor.nodes())
        self.seen_ops.update(map(op_of, nodes))
        strict, lenient = Matcher(editor, self.rule), Matcher(editor, self.rule, lenient=True)
        for node in filter(self._is_root, nodes):
            key = self._key(node)
            if key in self._settled or not (site := _site(strict, lenient, node, functions)):
                continue
            earlier = self._sites.get(key)
            if earlier is None or site.supersedes(earlier):
                self._sites[key] = site

    def _is_root(self, node: ir.Node) -> bool:
        return self._roots is None or op_of(node) in self._roots

    def _key(self, node: ir.Node) -> Hashable:
        """A node's successor takes over the name of its result, so both are one site."""
        return self._keys.setdefault(node, (node.graph, node.outputs[0].name))

    def misses(self) -> list[Site]:
        """The sites at which the rule did not fire, the nearest first."""
        sites = [site for key, site in self._sites.items() if key not in self._settled]
        if isinstance(self.rule.action, Place):
            self.fired = [site for site in sites if not site.obstacles]
            sites = [site for site in sites if site.obstacles]
        ours = {node for site in self.fired for node in site.nodes}
        whole = (site if site.obstacles else self._taken(site, ours) for site in sites)
        return sorted(filter(None, whole), key=lambda site: site.distance)

    def _taken(self, site: Site, ours: set[ir.Node]) -> Site | None:
        span = self.rule.written.entries["match"].span
        takers = {self._takers[node] for node in site.nodes if node in self._takers}
        if taker := min(takers, key=lambda r: (self._turn(r.phase), r.name), default=None):
            reason = f"'{taker.name}' ({taker.span}) rewrote it first, {self._precedence(taker)}"
            mend = f"pass --disable {taker.name}, or match what that rule leaves"
            obstacle = Obstacle(TAKEN, span, site.root, reason, mend)
        elif ours.isdisjoint(site.nodes):
            reason = "it was folded to a constant, merged with its twin, or never read"
            mend = "--disable constant-folding, common-subexpressions or dead-code shows which"
            obstacle = Obstacle(TIDIED, span, site.root, reason, mend)
        else:
            return None  # an overlapping match of the same rule fired
        return replace(site, obstacles=(obstacle,), other_ops=-1)

    def _precedence(self, taker: Rule) -> str:
        if taker.phase != self.rule.phase:
            return f"since the phase {taker.phase} runs before {self.rule.phase}"
        if outline(taker).size > outline(self.rule).size:
            return "since its pattern is larger"
        if outline(taker).size == outline(self.rule).size:
            return "since it was loaded earlier"
        return "before the whole pattern was there"


def _passes(match: Match) -> bool:
    return failed_guard(match, match.scope()) is None


def _site(
    strict: Matcher, lenient: Matcher, node: ir.Node, functions: FusedFunctions
) -> Site | None:
    whole = strict.matches(node)
    misses: Iterable[Miss] = ()
    if whole and isinstance(strict.rule.action, Place):
        guards = [failed_guard(match, match.scope()) for match in whole]
        misses = filter(None, guards[:1]) if all(guards) else ()
    elif whole:
        outcome = attempt(strict, node, functions)
        if isinstance(outcome, Firing):
            outcome.discard()
            return Site(label(node), frozenset(outcome.match.nodes))
        misses = outcome[:1]
    nearest = next(iter(lenient.matches(node)), None) if misses or not whole else whole[0]
    if nearest is None:
        return None
    if whole and (nearest.misses or len(nearest.nodes) <= len(whole[0].nodes)):
        nearest = whole[0]
    elif nearest.misses:
        misses = nearest.misses
    else:  # the strict matcher stops at a value that has another reader
        outcome = attempt(_Whole(lenient), node, functions)
        if isinstance(outcome, Firing):
            outcome.discard()
        misses = () if isinstance(outcome, Firing) else outcome[:1]
    obstacles = tuple(
        Obstacle(miss.cause.value, miss.span, label(miss.node), miss.reason, miss.mend)
        for miss in misses
    )
    other_ops = sum(each.cause == Cause.OP for each in obstacles)
    return Site(label(node), frozenset(nearest.nodes), obstacles, other_ops)


class _Whole(Matcher):
    """The matches of a lenient matcher in which nothing was overlooked."""

    def __init__(self, lenient: Matcher) -> None:
        super().__init__(lenient.editor, lenient.rule, lenient=True)

    def matches(self, root: ir.Node) -> list[Match]:
        return [match for match in super().matches(root) if not match.misses]
