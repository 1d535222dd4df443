"""Tell rules that undo each other, or grow the graph for ever, from honest long runs."""

from collections import deque

import onnx_ir as ir

from rewrite.engine.graph.walk import subgraphs
from rewrite.engine.language.rule import Rule
from rewrite.engine.rewriting.attempt import Firing
from rewrite.grammar.errors import RewriteError

MAX_GENERATIONS = 6
SPARE_REWRITES = 1000
REWRITES_PER_NODE = 100


class RunawayWatch:
    """Counts generations: rewrites in a row that use up nothing but each other's results.

    A rewrite that uses up a node of the original graph starts a new count, and one that takes
    inputs off a wide node adds nothing to it, so runs that make progress can be of any length.
    """

    def __init__(self, nodes: int) -> None:
        self._generation: dict[ir.Node, int] = {}
        self._late_left = SPARE_REWRITES + nodes
        self._left = 10 * SPARE_REWRITES + REWRITES_PER_NODE * nodes
        self._recent: deque[tuple[Rule, int]] = deque(maxlen=200)

    def record(self, firing: Firing, width: int) -> None:
        """Note a committed and tidied rewrite, whose root had `width` inputs."""
        match, alive = firing.match, firing.editor.alive
        used_up = [node for node in match.nodes if not alive(node)]
        ages = [self._generation.pop(node, 0) for node in used_up]
        generation = min(ages, default=self._generation.get(match.root, 0))
        if width <= 2 or any(len(node.inputs) >= width for node in firing.nodes):
            generation += 1
        new = [node for node in firing.nodes if alive(node)]
        self._generation.update(dict.fromkeys(new, generation))
        unrolled = bool(subgraphs(match.root)) and generation <= MAX_GENERATIONS
        self._left += REWRITES_PER_NODE * len(new) * unrolled - 1
        self._late_left -= generation > MAX_GENERATIONS
        if generation > MAX_GENERATIONS or self._left < SPARE_REWRITES:
            self._recent.append((match.rule, len(new) - len(used_up)))
        if min(self._left, self._late_left) < 0:
            raise self._error()

    def _error(self) -> RewriteError:
        rules = list(dict.fromkeys(rule for rule, _ in self._recent))
        names = ", ".join(f"'{rule.name}'" for rule in rules)
        if sum(growth for _, growth in self._recent) > len(self._recent) // 4:
            what = "the graph grows for ever"
        else:
            what = "it is a cycle, in which each rewrite undoes an earlier one"
        message = f"rewriting with {names} never ends: {what}; add a guard, or use --disable"
        return RewriteError(message, rules[0].span)
