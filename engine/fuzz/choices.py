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


@dataclass
class Experience:
    """How often each decision, such as an opset or an alternative, led to a case that counted."""

    tries: Counter[tuple[Key, Hashable]] = field(default_factory=Counter)
    hits: Counter[tuple[Key, Hashable]] = field(default_factory=Counter)
    attempts: int = 0
    successes: int = 0

    def note(self, decisions: Decisions, hit: bool) -> None:
        self.attempts += 1
        self.successes += hit
        plain = [pair for pair in decisions.items() if isinstance(pair[1], (int, str))]
        self.tries.update(plain)
        if hit:
            self.hits.update(plain)

    def trust(self, key: Key, value: Hashable) -> float:
        """The share of its turns that a decision should keep."""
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
        self.made: Decisions = {}

    def choose(self, key: Key, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
        """One of `options`, which come simplest first."""
        index = self.made.get(key, self.preferred.get(key))
        if index is None and self.simplest:
            index = 0
        elif index is None or index >= len(options):
            experience = self.experience
            if weights is None:  # take turns, so that every option is met in few cases
                turns = [experience.tries[key, i] for i in range(len(options))]
                weights = [0.3 ** min(turn - min(turns), 4) for turn in turns]
            trusted = [weight * experience.trust(key, i) for i, weight in enumerate(weights)]
            index = self.index(trusted)
        self.made[key] = index
        return options[index]

    def index(self, weights: Sequence[float]) -> int:
        return self.random.choices(range(len(weights)), weights)[0]

    def choose_value(self, key: Key, options: Sequence[T], weights: Sequence[float]) -> T:
        """As `choose`, but noted by value, for options that differ from case to case."""
        weighted = self.shuffled(dict(zip(options, weights, strict=True)))
        chosen: T = next(each for each in self.ordered(key, weighted) if each in options)
        self.made[key] = chosen
        return chosen

    def chance(self, key: Key, probability: float) -> bool:
        return self.choose(key, (False, True), (1 - probability, probability))

    def shuffled(self, options: Iterable[T] | Mapping[T, float]) -> list[T]:
        """`options` in random order; of a mapping, the heavier ones tend to come first."""
        draw = self.random.random
        if isinstance(options, Mapping):
            keys = {option: -(draw() ** (1 / weight)) for option, weight in options.items()}
            return sorted(keys, key=keys.__getitem__)
        return sorted(options, key=lambda _: draw())

    def ordered(self, key: Key, options: Iterable[Any]) -> Iterator[Any]:
        """`options` once each, after the preferred one, with those that never hit put last."""
        seen = set()
        doubted = []
        if isinstance(self.preferred.get(key), _PLAIN):
            yield self.preferred[key]
        for option in options:
            if not isinstance(option, _PLAIN):
                yield option
            elif option not in seen:
                seen.add(option)
                if self.random.random() < self.experience.trust(key, option):
                    yield option
                else:
                    doubted.append(option)
        yield from doubted
