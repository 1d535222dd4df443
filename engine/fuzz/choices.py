"""Where every decision about a case comes from.

Decisions have names, such as ("x", "rank"). So a case can be built again with one decision
changed and the rest kept, which is how it is shrunk, and how a hard match is varied.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

T = TypeVar("T")
Key = tuple[Hashable, ...]
Decisions = dict[Key, Any]

_PLAIN = int, float, str
_PATIENCE = 3  # a decision loses turns once it hits this many times less often than the rest


@dataclass(frozen=True)
class Ladder:
    """A preference for the first of these values that can be had."""

    rungs: tuple[Any, ...]


@dataclass
class Experience:
    """How often each decision, such as an opset or an alternative, led to a case that counted."""

    tries: Counter[tuple[Key, Hashable]] = field(default_factory=Counter)
    hits: Counter[tuple[Key, Hashable]] = field(default_factory=Counter)
    doubted: set[tuple[Key, Hashable]] = field(default_factory=set)  # those that failed once
    attempts: int = 0
    successes: int = 0

    def note(self, decisions: Decisions, hit: bool) -> None:
        self.attempts += 1
        self.successes += hit
        plain = [pair for pair in decisions.items() if isinstance(pair[1], (int, str))]
        self.tries.update(plain)
        if hit:
            self.hits.update(plain)
        else:
            self.doubted.update(plain)

    def trust(self, key: Key, value: Hashable) -> float:
        """The share of its turns that a decision should keep."""
        if (key, value) not in self.doubted:
            return 1.0
        expected = self.tries.get((key, value), 0) * (self.successes + 1) / (self.attempts + 1)
        share = _PATIENCE * (self.hits.get((key, value), 0) + 0.5) / (expected + 0.5)
        return share if share < 1 else 1.0


class Choices:
    def __init__(
        self,
        random: Random,
        preferred: Mapping[Key, Any] | None = None,
        experience: Experience | None = None,
        simplest: bool = False,
    ) -> None:
        self.random = random
        self.preferred = preferred or {}
        self.experience = experience or Experience()
        self.simplest = simplest  # what is not preferred takes its simplest option
        self.even = False  # whether the solver's rare options come up as often as its usual ones
        self.made: Decisions = {}

    def choose(self, key: Key, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
        """One of `options`, which come simplest first."""
        index = self.made.get(key, self.preferred.get(key))
        if index is None and self.simplest:
            index = 0
        elif index is None or index >= len(options):
            experience = self.experience
            if weights is None:  # take turns, so that every option is met in few cases
                turns = [experience.tries.get((key, i), 0) for i in range(len(options))]
                least = min(turns)
                weights = [0.3 ** min(turn - least, 4) for turn in turns]
            trusted = [weight * experience.trust(key, i) for i, weight in enumerate(weights)]
            index = self.index(trusted)
        self.made[key] = index
        return options[index]

    def index(self, weights: Sequence[float]) -> int:
        left = self.random.random() * sum(weights)
        for index, weight in enumerate(weights):
            if (left := left - weight) < 0:
                return index
        return 0

    def choose_value(self, key: Key, weights: dict[T, float]) -> T:
        """As `choose`, but noted by value, for options that differ from case to case."""
        chosen: T = next(x for x in self.ordered(key, self.shuffled(weights)) if x in weights)
        self.made[key] = chosen
        return chosen

    def chance(self, key: Key, probability: float) -> bool:
        return self.choose(key, (False, True), (1 - probability, probability))

    def shuffled(self, options: Iterable[T] | Mapping[T, float]) -> Iterator[T]:
        """`options` in random order; of a mapping, the heavier ones tend to come first."""
        left = list(options)
        weights = [1.0] * len(left)
        if isinstance(options, dict) and not self.even:
            weights = list(options.values())
        while left:  # mostly only the first is asked for
            index = self.index(weights)
            del weights[index]
            yield left.pop(index)

    def ordered(self, key: Key, options: Iterable[Any]) -> Iterator[Any]:
        """`options` once each, after the preferred one, with those that never hit put last."""
        seen = set()
        doubted = []
        if isinstance(preferred := self.preferred.get(key), _PLAIN):
            yield preferred
        elif type(preferred) is Ladder:
            yield from preferred.rungs
        for option in options:
            if not isinstance(option, _PLAIN):
                yield option
            elif option not in seen:
                seen.add(option)
                trust = self.experience.trust(key, option)
                if trust == 1 or self.random.random() < trust:
                    yield option
                else:
                    doubted.append(option)
        yield from doubted
