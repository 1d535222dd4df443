"""Several observers of a run of rules, as one."""

from collections.abc import Callable, Sequence

from rewrite.engine.graph.editor import Editor
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer
from rewrite.engine.rewriting.functions import FusedFunctions


class Several(Observer):
    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers

    def phase_starts(self, phase: str, editor: Editor, functions: FusedFunctions) -> None:
        for observer in self._observers:
            observer.phase_starts(phase, editor, functions)

    def phase_ends(self, phase: str, editor: Editor, functions: FusedFunctions) -> None:
        for observer in self._observers:
            observer.phase_ends(phase, editor, functions)

    def needs_opset(self, opset: int) -> None:
        for observer in self._observers:
            observer.needs_opset(opset)

    def firing(self, firing: Firing) -> Callable[[], None] | None:
        sequels = [sequel for each in self._observers if (sequel := each.firing(firing))]

        def done() -> None:
            for sequel in sequels:
                sequel()

        return done if sequels else None
