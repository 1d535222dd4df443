"""Watch a run of rules, and keep a drawing of each rewrite."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypedDict

from rewrite.engine.graph.walk import is_used
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer
from rewrite.engine.rewriting.origin import inherit, origin_of
from rewrite.engine.rewriting.work import upstream
from rewrite.engine.workbench.report.drawing import Box, draw

MAX_ENTRIES = 5000  # for each rule


class Entry(TypedDict):
    number: int  # among all rewrites, from 1
    nodes: list[str]  # of the original model
    before: list[Box]
    after: list[Box]


class Journal(Observer):
    def __init__(self) -> None:
        self.entries: dict[str, list[Entry]] = defaultdict(list)  # by rule
        self._count = 0

    def firing(self, firing: Firing) -> Callable[[], None]:
        entries = self.entries[firing.match.rule.name]
        entry = _entry(firing, self._count + 1) if len(entries) < MAX_ENTRIES else None

        def done() -> None:
            self._count += 1
            if entry:
                entries.append(entry)

        return done


def _entry(firing: Firing, number: int) -> Entry:
    model, match = firing.editor.model, firing.match
    if firing.branch is None:
        results = {old: new for old, new in firing.replacements.items() if is_used(old)}
        known = [*match.nodes, *firing.nodes]
        needed = upstream(results.values(), known)
        after = [node for node in known if node in needed]
        # Early, to draw them with their names.
        inherit(match, firing.nodes, firing.replacements, firing.forebears)
    else:
        results = dict(zip(match.root.outputs, firing.branch.outputs, strict=True))
        after = list(firing.branch)
    return Entry(
        number=number,
        nodes=list(dict.fromkeys(name for node in match.nodes for name in origin_of(node))),
        before=draw(model, match.nodes, {old: old for old in results}),
        after=draw(model, after, results),
    )
