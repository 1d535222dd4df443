"""Hypothesis strategies that are derived from a rule's text."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from random import Random

from hypothesis import reject
from hypothesis import strategies as st

from rewrite.engine.fuzz.cases import Case, write_case
from rewrite.engine.fuzz.choices import Choices
from rewrite.engine.fuzz.construction import NoInstance, construct
from rewrite.engine.fuzz.trial import Skipped, trial
from rewrite.engine.fuzz.unfolding import NotDrawable
from rewrite.engine.language.rule import Rule

_ATTEMPTS = 30
_GRAIN = 100


class _Drawn(Choices):
    """Hypothesis takes the decisions on structure, and shrinks each to its simplest option."""

    def __init__(self, draw: st.DrawFn) -> None:
        super().__init__(Random(draw(st.integers(0, 1 << 32))))
        self._draw = draw

    def index(self, weights: Sequence[float]) -> int:
        ends = list(accumulate(weights))
        return bisect(ends, ends[-1] * self._draw(st.integers(0, _GRAIN - 1)) / _GRAIN)


@st.composite
def cases(draw: st.DrawFn, rule: Rule) -> Case:
    """Models in which the rule fires, and which ONNX Runtime can run on their first feed."""
    for attempt in range(_ATTEMPTS):
        # The simplest decisions may contradict a guard, so later attempts leave them to chance.
        drawn = _Drawn(draw)
        choices = drawn if attempt < 3 else Choices(drawn.random)
        try:
            case = write_case(construct(rule, choices, stretched=attempt > _ATTEMPTS // 2))
        except (NoInstance, NotDrawable):
            continue
        if not isinstance(trial(rule, case), Skipped):
            return case
    return reject()
