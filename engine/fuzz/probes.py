"""Aim at boundaries: take a case that counted, and push one of its decisions to an edge.

Chance seldom makes the one axis that matters long, or empty. So each axis of a case gets its turn.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random

from onnx_ir import DataType

from rewrite.engine.fuzz.choices import Decisions, Key, Ladder
from rewrite.engine.fuzz.construction import HIGHEST, LONG
from rewrite.engine.fuzz.dtypes import RARE
from rewrite.engine.fuzz.traits import LONGEST, Traits
from rewrite.engine.fuzz.unfolding import Unfolding
from rewrite.engine.ops.drawing import RANKS

TOP = 70_001  # past what 16 bits count, and no multiple of any tile
HUGE = 1 << 18  # from here on a case takes so long that a rule gets few
_MOST_HUGE, _MOST_SEARCHES, _MOST_AXES = 4, 10, 6
_EMPTIED = 4  # attempts in which each size is made 0
_PLAIN_STYLE = {("style", name): 0 for name in ("empty", "square", "wide", "even", "faint")}


@dataclass
class Hit:
    """The decisions of a case that counted, and which of them can be pushed."""

    decisions: Decisions
    sizes: list[Key] = field(default_factory=list)
    ranks: list[Key] = field(default_factory=list)
    numbers: list[Key] = field(default_factory=list)  # attributes, and the items of short lists
    counts: bool = False  # it reads or gives positions or counts


def hit_of(graph: Unfolding) -> Hit:
    hit = Hit(graph.choices.made)
    short = {size.root() for value in graph.sketch.values if value.listed for size in value.dims()}
    for variable in graph.sketch.solver.decided:
        key, root = variable.key, variable.root()
        if type(root.value) is not int:
            continue
        if key[-1] == "rank":
            hit.ranks += [key] * root.admits(5)
        elif is_size(key) and root not in short:
            hit.sizes += [key] * (root.admits(TOP) or root.admits(17))
        elif "item" in key[-2:] or root.domains:
            hit.numbers += [key] * root.admits(9)
    hit.counts = any(
        op.entry.indices is not None or op.y.dtype.get() == DataType.INT64 for op in graph.ops
    )
    return hit


def is_size(key: Key) -> bool:
    return key[-2:-1] == ("size",)


class Probes:
    """`construct` makes a graph without running it. After each probe, set `made`."""

    def __init__(
        self,
        text: Traits,
        random: Random,
        hits: list[Hit],
        construct: Callable[[Decisions], object],
    ) -> None:
        self.text, self.random, self.hits, self.construct = text, random, hits, construct
        self.made: Decisions = {}  # the decisions of the last probe's graph; none if there was none
        self.pushed = Counter[tuple[str, Key]]()
        self.searches = self.huge = 0
        self.ceiling = LONGEST
        self.edges: dict[Key, int] = {}  # the longest that the guards were found to allow
        self._long = self._long_axes()
        self._follow_up: Iterator[Decisions] = iter(())

    def next(self) -> Decisions:
        """What to prefer in the next case; nothing if it is left to chance."""
        if not self.hits or (decisions := next(self._follow_up, {})):
            return decisions if self.hits else {}
        kinds = (self._lengthened, self._raised, self._enlarged, self._emptied, self._retyped, dict)
        long, large = 0.2 if self.text.has_scale else 0.07, 0.1 if self.text.thresholds else 0.04
        shares = [long, 0.1, large, 0.2, 0.15 * self.text.converts]
        return self.random.choices(kinds, [*shares, 1 - sum(shares)])[0]()

    def keep_below(self, length: int) -> None:
        self.ceiling = max(257, min(self.ceiling, length // 8))

    def _least_pushed(self, kind: str, keys: list[Key]) -> Key | None:
        mixed = self.random.sample(keys, len(keys))
        key = min(mixed, key=lambda key: self.pushed[kind, key], default=None)
        self.pushed[kind, key or ()] += 1
        return key

    def _emptied(self) -> Decisions:
        """One size or list length is 0."""
        decisions = self.random.choice(self.hits).decisions
        sizes = [key for key, value in decisions.items() if is_size(key) and value]
        key = self._least_pushed("empty", sizes)
        if key is None or self.pushed["empty", key] > _EMPTIED:
            return {}
        return decisions | {key: 0, ("style", "empty"): 1}

    def _retyped(self) -> Decisions:
        """One type is rare, each in turn, and the values are at their limits."""
        decisions = self.random.choice(self.hits).decisions
        if (key := self._least_pushed("type", [x for x in decisions if x[-1] == "dtype"])) is None:
            return {}
        turns = [(*key, dtype) for dtype in RARE]
        dtype = (self._least_pushed("rare type", turns) or key)[-1]
        return {key: dtype, ("style", "rare types"): 1, ("style", "extreme"): 1}

    def _raised(self) -> Decisions:
        """One rank is high. Sizes are mostly 2, which shows a wrong axis and stays small."""
        hit = self.random.choice(self.hits)
        if (key := self._least_pushed("rank", hit.ranks)) is None:
            return {}
        first = self.random.choice([5, 6, 6, 6, 7, RANKS[-1], RANKS[-1]])
        kept = {
            each: value
            for each, value in hit.decisions.items()
            if each[-1] in ("dtype", "constant", "option", "present", "listed op", "op", "opset")
        }
        small = {("style", "roomy"): 1, LONG: 0, ("style", "square"): 1, ("style", "twos"): 1}
        decisions = kept | _PLAIN_STYLE | small | {key: Ladder(tuple(range(first, 4, -1)))}
        self._follow_up = (decisions for _ in range(2) if not self.made)
        return decisions

    def _enlarged(self) -> Decisions:
        """One attribute or item is large, as a kernel, a stride or a pad."""
        hit = self.random.choice(self.hits)
        if (key := self._least_pushed("number", hit.numbers)) is None:
            return {}
        near = [n for n in (*self.text.near, *(n + 1 for n in self.text.limits)) if n <= 5000]
        rungs = [self.random.randint(4, 12), self.random.choice([17, 33, 65])]
        rungs = [*self.random.sample(near, min(len(near), 2)), self.random.choice(rungs), 5, 4]
        sign = -1 if hit.decisions[key] < 0 else 1
        ladder = Ladder((*(sign * n for n in rungs), *rungs))
        return self._released(hit) | {key: ladder, LONG: rungs[0], ("style", "extreme"): 0}

    def _released(self, hit: Hit) -> Decisions:
        """Without the sizes that chance gave, and mostly without the contents that suited them."""
        contents = self.random.random() < 0.25
        return _PLAIN_STYLE | {
            key: value
            for key, value in hit.decisions.items()
            if key[0] != "style"
            and key[-1] != "listed"
            and not (is_size(key) and value in (0, 2, 3, 4))
            and (contents or not (key[-1] == "data" or "item" in key[-2:]))
        }

    def _lengthened(self) -> Decisions:
        return next(self._long)

    def _long_axes(self) -> Iterator[Decisions]:
        """Each axis of one case is as long in turn, then those of another at another length."""
        for length in self._lengths():
            some = self.random.choices(self.hits, k=12 if length > HUGE else 3)
            hit = min(some, key=lambda hit: len(hit.sizes) or 99)
            if length > HUGE and length not in self.text.near and not hit.counts:
                continue
            keys = self.random.sample(hit.sizes, len(hit.sizes))
            keys.sort(key=lambda key: self.pushed["long", key])
            if not keys:
                yield {}
            for key in keys[:_MOST_AXES]:
                self.huge += length > HUGE
                if length <= HUGE or self.huge <= _MOST_HUGE or length in self.text.steering.sizes:
                    self.pushed["long", key] += 1
                    yield self._with_length(hit, key, min(length, self.ceiling))

    def _lengths(self) -> Iterator[int]:
        """Most faults of scale grow with it, so the longest comes most often."""
        random, text = self.random, self.text
        edges = [n for n in (*text.thresholds, *text.limits) if n <= HUGE // 2]
        top = max(edges, default=0)
        top = 2 * top + 3 if top < TOP else top + 1027
        if not edges or any(
            abs(number) >= HUGE // 2 for number in text.literals if number % 1 == 0
        ):
            top = max(top, TOP)
        huge = [n + 1 for n in reversed(text.thresholds) if HUGE // 2 < n < LONGEST]
        huge += [(1 << 24) + 3] * text.casts_to_float
        while True:
            yield from text.steering.sizes
            if text.has_scale:
                yield from (top, random.choice([1031, 4099]) if top < 1000 else top)
            else:
                yield from (4099, random.choice([TOP, 1031]))
            if edges:
                edge = random.choice(edges)
                yield random.choice([edge, edge + 1, edge + 1, 2 * edge + 1, edge + edge // 2])
            yield from huge[:2] if self.huge < _MOST_HUGE else ()
            yield random.choice([random.randint(5, 40), random.randint(41, 300)])

    def _with_length(self, hit: Hit, key: Key, length: int) -> Decisions:
        others = self._released(hit)

        def asking(*lengths: int) -> Decisions:
            rungs = dict.fromkeys(near for n in lengths for near in self._around(n))
            return others | {key: Ladder(tuple(rungs)), LONG: lengths[0]}

        def got(length: int) -> int:
            size: int = self.made.get(key, 0)
            return size if size in self._around(length) else 0

        def reached(length: int) -> int:
            self.construct(asking(length))
            return got(length)

        def at_the_edge() -> Iterator[Decisions]:
            if got(length) or (key in self.edges and got(self.edges[key])):
                return
            if self.text.bounds_sizes and self.searches < _MOST_SEARCHES and length <= self.ceiling:
                self.searches += 1
                edge = self._edge(hit.decisions[key], length, reached)
                if edge > hit.decisions[key]:  # else another size of this case may hold it
                    self.edges[key] = edge
                    yield asking(edge) | HIGHEST
                yield asking(max(1, edge))

        self._follow_up = at_the_edge()
        return asking(
            length, *(n for n in (self.edges.get(key), 4099, 257, 33) if n and n < length)
        )

    def _around(self, length: int) -> list[int]:
        """It, and just below it the multiples that a guard or a reshape may need."""
        steps = [n for n in self.text.thresholds if 2 * n <= length][:3]
        return [length, *(length - length % step for step in (*steps, 2, 12) if step < length)]

    def _edge(self, low: int, high: int, reached: Callable[[int], int]) -> int:
        """The longest below `high` that can be had, where a multiple may stand in for a length."""
        had = [low]

        def roughly(length: int) -> bool:
            had.append(reached(length))
            return bool(had[-1])

        high = self._last(low, high, roughly) + 1
        return self._last(max(had), high, lambda length: reached(length) == length)

    def _last(self, low: int, high: int, holds: Callable[[int], bool]) -> int:
        """By bisection. Mostly it is one of the rule's numbers, so those are tried first."""
        named = [n for n in self.text.near if low < n < high]
        guessed = False
        while high - low > 1:
            named = [n for n in named if low < n < high]
            middle = named[len(named) // 2] if named else (low + high) // 2
            if not named and not guessed:
                middle, guessed = low + 1, True
            if not named and high > 4 * (low + 1) and middle > low + 1:
                middle = int((high * (low + 1)) ** 0.5)
            low, high = (middle, high) if holds(middle) else (low, middle)
        return low
