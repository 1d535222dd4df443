"""Run rules to a fixed point: phase by phase, the larger pattern first, then in file order."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.phases import phases_of
from rewrite.engine.language.rule import Phase, Rule
from rewrite.engine.rewriting.attempt import Firing, attempt
from rewrite.engine.rewriting.functions import FusedFunctions
from rewrite.engine.rewriting.groups import close_groups, open_groups
from rewrite.engine.rewriting.index import RuleIndex, anchored
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.miss import Cause, Miss
from rewrite.engine.rewriting.pattern_summary import outline
from rewrite.engine.rewriting.runaway import RunawayWatch
from rewrite.engine.rewriting.view import op_of

# These phases see inside fused nodes; the others see each as one node.
OPEN_PHASES = (Phase.FOLD, Phase.LOWER)


class Observer:
    """Watches a run. Override what you need."""

    def phase_starts(self, phase: str, editor: Editor, functions: FusedFunctions) -> None:
        """The graph is tidy, and no rule of `phase` has fired."""

    def phase_ends(self, phase: str, editor: Editor, functions: FusedFunctions) -> None:
        """No rule of `phase` can fire, and fused nodes are not yet closed."""

    def firing(self, firing: Firing) -> Callable[[], None] | None:
        """Called just before a commit. What it returns is called if the graph then changed."""
        return None

    def needs_opset(self, opset: int) -> None:
        """A rule was skipped that could fire at that opset."""


@dataclass
class Report:
    fired: Counter[str] = field(default_factory=Counter)
    mechanisms: Counter[str] = field(default_factory=Counter)
    needs_opset: dict[str, int] = field(default_factory=dict)  # rules skipped for the opset
    stopped_early: bool = False
    # By a rule's name and a condition's text: at how many nodes it was taken on trust, and at how
    # many a dynamic size left it undecided, so that a rule of the user's did not fire.
    assumed: Counter[tuple[str, str]] = field(default_factory=Counter)
    undecided: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __add__(self, later: "Report") -> "Report":
        return Report(
            self.fired + later.fired,
            self.mechanisms + later.mechanisms,
            self.needs_opset | later.needs_opset,
            self.stopped_early or later.stopped_early,
            self.assumed + later.assumed,
            self.undecided + later.undecided,
        )

    def assumptions(self, rules: Iterable[Rule]) -> list[dict[str, Any]]:
        """Those of the rules that fired, and of those that place nodes."""
        used = (rule for rule in rules if self.fired[rule.name] or rule.phase == Phase.PLACE)
        texts = [(rule, each.place.words) for rule in used for each in rule.assumptions]
        return [
            {
                "rule": rule.name,
                "assume": text,
                "on_trust": None if rule.phase == Phase.PLACE else self.assumed[rule.name, text],
            }
            for rule, text in texts
        ]


def run_rules(
    model: ir.Model,
    rules: Sequence[Rule],
    *,
    disabled: Collection[str] = (),
    stop_after: int | None = None,
    observer: Observer | None = None,
    shallow: Collection[Rule] = (),
) -> Report:
    """Rewrite `model` in place. Placement rules are ignored; `disabled` also names mechanisms.

    The `shallow` rules keep to the main graph.
    """
    report = Report()
    if all(rule.phase == Phase.PLACE for rule in rules):
        return report
    with collector_paused():
        editor, functions = Editor(model, disabled), FusedFunctions(model)
        observer = observer or Observer()
        editor.tidy()
        for phase in phases_of(rules)[:-1]:
            chosen = [rule for rule in rules if rule.phase == phase and rule.name not in disabled]
            if not chosen or report.stopped_early:
                continue
            if phase in OPEN_PHASES:
                open_groups(editor)
                editor.tidy()
            observer.phase_starts(phase, editor, functions)
            _Worklist(editor, functions, chosen, report, stop_after, observer, shallow).run()
            observer.phase_ends(phase, editor, functions)
            if phase in OPEN_PHASES:
                close_groups(editor, functions)
        editor.finish()
        functions.renumber()
    report.mechanisms = editor.counts
    return report


class _Worklist:
    """Each rule has the nodes at which it is yet to be tried; the first rule with any goes next."""

    def __init__(
        self,
        editor: Editor,
        functions: FusedFunctions,
        rules: Sequence[Rule],
        report: Report,
        stop_after: int | None,
        observer: Observer,
        shallow: Collection[Rule],
    ) -> None:
        self.editor, self.functions, self.report = editor, functions, report
        self.observer, self.shallow = observer, shallow
        self.left = None if stop_after is None else stop_after - report.fired.total()
        self.rules = sorted(rules, key=lambda rule: -outline(rule).size)
        self.undecided: dict[tuple[str, ir.Node], str] = {}
        self.pending: dict[int, dict[ir.Node, None]] = {}
        nodes = list(editor.nodes())
        self.watch = RunawayWatch(len(nodes))
        self.present: set[Op] = set(map(op_of, nodes))
        self.index = RuleIndex(self.rules, self.present)

    def run(self) -> None:
        # A change is followed up only nearby, so the last sweep is one in which nothing fires.
        fired = -1
        while fired < (fired := self.report.fired.total()):
            self._offer(self.editor.nodes(), 0)
            while self.pending and not self.report.stopped_early:
                number = min(self.pending)
                self._follow_up(self._run_rule(self.rules[number], self.pending.pop(number)))
        left = self.undecided.items()
        self.report.undecided.update(
            (rule, x) for (rule, node), x in left if self.editor.alive(node)
        )

    def _offer(self, nodes: Iterable[ir.Node], distance: int) -> None:
        for node in nodes:
            for number in self.index.candidates(node):
                if not distance or distance <= outline(self.rules[number]).reach:
                    self.pending.setdefault(number, {})[node] = None

    def _follow_up(self, touched: dict[ir.Node, None]) -> None:
        level = list(filter(self.editor.alive, touched))
        if not self.present.issuperset(ops := set(map(op_of, level))):
            self.present |= ops
            self.index = RuleIndex(self.rules, self.present)
        seen = set(level)
        for distance in range(self.index.reach + 1):
            self._offer(level, distance)
            readers = (user for node in level for value in node.outputs for user, _ in value.uses())
            if not (level := [reader for reader in dict.fromkeys(readers) if reader not in seen]):
                break
            seen.update(level)

    def _run_rule(self, rule: Rule, nodes: dict[ir.Node, None]) -> dict[ir.Node, None]:
        """Try `rule` at each of `nodes`, and return the nodes that its rewrites touched."""
        touched: dict[ir.Node, None] = {}
        matcher = Matcher(self.editor, rule)
        # Where a match can end at several nodes, the last of them gives the longest.
        elastic = len(matcher.outline.roots) > 1
        if rule in self.shallow:
            nodes = {node: None for node in nodes if node.graph is self.editor.model.graph}
        for node in list(anchored(rule, nodes))[:: -1 if elastic else 1]:
            if not self.editor.alive(node):
                continue
            outcome = attempt(matcher, node, self.functions)
            if not isinstance(outcome, Firing):
                for miss in outcome:
                    self._note(rule, miss)
            elif self.left is not None and self.left <= 0:
                outcome.discard()
                self.report.stopped_early = True
                break
            else:
                touched.update(dict.fromkeys(self._commit(outcome)))
                matcher.forget()
        return touched | dict.fromkeys(self.editor.tidy())

    def _note(self, rule: Rule, miss: Miss) -> None:
        if miss.opset:
            self.observer.needs_opset(miss.opset)
            needs = self.report.needs_opset
            needs[rule.name] = max(miss.opset, needs.get(rule.name, 0))
        elif miss.cause is Cause.DYNAMIC and not rule.built_in:
            self.undecided[rule.name, miss.node] = miss.span.words

    def _commit(self, firing: Firing) -> list[ir.Node]:
        width = len(firing.match.root.inputs)
        done = self.observer.firing(firing)
        if not firing.commit():
            return []
        touched = self.editor.tidy(more_to_come=True)
        self.report.fired[name := firing.match.rule.name] += 1
        for each in firing.assumed:
            self.report.assumed[name, each.place.words] += 1
        self.left = None if self.left is None else self.left - 1
        if done:
            done()
        self.watch.record(firing, width)
        return touched
