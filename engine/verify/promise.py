"""What the rules that fired promise together."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from rewrite.engine.graph.editor import FOLDING
from rewrite.engine.language.rule import Rule, Tolerance
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer, Report

LEVELS = ("exact", "rounding", "quantized")
DEFAULT_MAX_ERROR = 0.05  # where rules' own tolerances add up


@dataclass(frozen=True)
class Promise:
    level: str = "rounding"  # the loosest of LEVELS that applies
    because: tuple[str, ...] = ()  # the rules that need that level
    stated: Mapping[str, Tolerance] = field(default_factory=dict)  # by value of the original
    approximate: Mapping[str, Tolerance] = field(default_factory=dict)  # by rule
    extra: Tolerance | None = None  # what the user allows each element of an output
    from_rules: bool = False  # so a name means the same value in both models
    max_error: float = math.inf  # no output may be further off in relative L2, whatever explains it

    @property
    def covers_infinities(self) -> bool:
        """Only `exact` rules promise anything where the original does not stay finite."""
        return not self.from_rules or (self.level == "exact" and not self.stated)


class PromiseKeeper(Observer):
    """Notes which values of the original the approximate rules replace."""

    def __init__(self, original: ir.Model) -> None:
        self._names = {value.name or "" for node in original.graph for value in node.outputs}
        self._outputs = [value.name or "" for value in original.graph.outputs]
        self._stated: dict[str, Tolerance] = {}

    def firing(self, firing: Firing) -> Callable[[], None] | None:
        if isinstance(tolerance := firing.match.rule.equivalence, Tolerance):
            for name in self._nearest_known(firing.replacements or [firing.match.value]):
                so_far = self._stated.get(name, Tolerance(0, 0))
                self._stated[name] = Tolerance(
                    so_far.rtol + tolerance.rtol, so_far.atol + tolerance.atol
                )
        return None

    def _nearest_known(self, values: Iterable[ir.Value]) -> list[str]:
        """For a value that an earlier rule made, the first that follow it stand in."""
        level, seen = list(values), set()
        while level:
            if known := [value.name for value in level if value.name and value.name in self._names]:
                return known
            seen.update(level)
            after = (out for value in level for node in value.consumers() for out in node.outputs)
            level = [value for value in dict.fromkeys(after) if value not in seen]
        return self._outputs

    def promise(
        self, rules: Iterable[Rule], report: Report, max_error: float | None = None
    ) -> Promise:
        contracts = {rule.name: rule.equivalence for rule in rules if report.fired[rule.name]}
        if report.mechanisms[FOLDING]:
            contracts[FOLDING] = "rounding"
        level = next((each for each in reversed(LEVELS) if each in contracts.values()), "exact")
        if max_error is None:
            max_error = DEFAULT_MAX_ERROR if self._stated else math.inf
        return Promise(
            level,
            tuple(name for name, contract in contracts.items() if contract == level),
            self._stated,
            {name: each for name, each in contracts.items() if isinstance(each, Tolerance)},
            from_rules=True,
            max_error=max_error,
        )
