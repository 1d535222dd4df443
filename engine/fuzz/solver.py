"""A small constraint solver, whose constraints are plain functions.

A constraint reads variables with `get`, which suspends it until the variable has a value; it is
then run again from the top. It equates variables with `set`, and rejects what it sees with
`check`. The solver gives values to the variables that constraints wait for, earliest constraint
first. Every fact records the decisions that it follows from, as bits of an integer, so after a
conflict the search jumps back to the latest decision that had a part in it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rewrite.engine.fuzz.choices import Choices, Key

Options = Callable[[], Iterable[Any]]


class Blocked(Exception):
    """The running constraint needs a variable that has no value yet, and may suggest some."""

    args: tuple[Variable, Options | None]


class Conflict(Exception):
    """The running constraint cannot hold."""


class Variable:
    """An unknown. Equated variables form a tree, whose root holds the value."""

    __slots__ = ("domains", "key", "options", "parent", "solver", "value", "waiting", "why")

    def __init__(self, solver: Solver, key: Key, options: Options, domain: Container[Any] | None):
        self.solver = solver
        self.key = key
        self.options = options
        self.domains: tuple[Container[Any], ...] = () if domain is None else (domain,)
        self.parent: Variable | None = None
        self.value: Any = None
        self.why = 0
        self.waiting: tuple[_Constraint, ...] = ()

    def root(self) -> Variable:
        variable = self
        self.solver.why |= variable.why
        while variable.parent is not None:
            variable = variable.parent
            self.solver.why |= variable.why
        return variable

    def get(self, options: Options | None = None) -> Any:
        """The value. Should it be still open, `options` are tried before the variable's own."""
        self.solver.why |= self.why
        value = (self if self.parent is None else self.parent.root()).value
        if value is None:
            raise Blocked(self, options)
        return value

    def peek(self) -> Any:
        """The value or None. A constraint that then blocks also wakes when this gets a value."""
        root = self.root()
        if root.value is None:
            self.solver.peeked.append(root)
        return root.value

    def set(self, other: Any) -> None:
        """Equate with a value or another variable."""
        solver, root = self.solver, self.root()
        if type(other) is Variable:
            twin = other.root()
            if twin is root:
                return
            if twin.value is None and root.value is None:
                root._absorb(twin)
                return
            root, other = (twin, root.value) if twin.value is None else (root, twin.value)
        if root.value is not None:
            if root.value != other:
                raise Conflict
            return
        if root.domains and not root.admits(other):
            raise Conflict
        solver.trail += (root, "value", None), (root, "why", root.why)
        root.value, root.why = other, solver.why
        solver.awake += root.waiting

    def _absorb(self, twin: Variable) -> None:
        solver = self.solver
        solver.trail += (twin, "parent", None), (twin, "why", twin.why), (self, "why", self.why)
        twin.parent, twin.why, self.why = self, solver.why, solver.why
        if twin.waiting:
            solver.change(self, "waiting", self.waiting + twin.waiting)
        if twin.domains != self.domains:
            new = tuple(domain for domain in twin.domains if domain not in self.domains)
            solver.change(self, "domains", self.domains + new)

    def within(self, domain: Container[Any]) -> Variable:
        root = self.root()
        if root.value is not None:
            check(root.value in domain)
        elif domain not in root.domains:
            self.solver.change(root, "domains", (*root.domains, domain))
            self.solver.change(root, "why", self.solver.why)
        return self

    def admits(self, value: Any) -> bool:
        for domain in self.domains:  # noqa: SIM110 - a generator takes three times as long
            if value not in domain:
                return False
        return True


def check(condition: object) -> None:
    if not condition:
        raise Conflict


@dataclass(eq=False, slots=True)
class _Constraint:
    run: Callable[[], object]
    group: int
    why: int
    done: bool = False
    posted: int = 0  # constraints that earlier runs of this one have posted
    # What it last blocked on, what it suggests, and the decisions behind what it had read by then.
    wait: tuple[Variable, Options | None, int] | None = None


@dataclass(slots=True)
class _Decision:
    variable: Variable
    options: Iterator[Any]
    mark: int  # the trail's length before it
    cursor: tuple[int, int]
    conflicts: int


class Solver:
    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.why = 0
        self.peeked: list[Variable] = []
        self.awake: list[_Constraint] = []
        self.blame: Counter[object] = Counter()  # conflicts, by the label of the group
        self.decided: list[Variable] = []  # in the solution; all others follow from these
        self._variables: dict[Key, Variable] = {}
        self._groups: list[_Group] = []
        self.trail: list[tuple[object, str, object]] = []  # what to undo
        self._running: _Constraint | None = None
        self._posted = 0

    def variable(
        self, key: Key, options: Options, domain: Container[Any] | None = None
    ) -> Variable:
        """The variable of that name, made on first use."""
        variable = self._variables.get(key)
        if variable is None:
            variable = self._variables[key] = Variable(self, key, options, domain)
        return variable

    def require(self, label: object, run: Callable[[], object]) -> None:
        """Add a constraint, before solving."""
        constraint = _Constraint(run, len(self._groups), 0)
        self._groups.append(_Group(label, (constraint,)))
        self.awake.insert(0, constraint)

    def post(self, run: Callable[[], object]) -> None:
        """From inside a constraint, add another that blocks on its own."""
        parent = self._running
        assert parent is not None
        self._posted += 1
        if self._posted > parent.posted:
            self.change(parent, "posted", self._posted)
            constraint = _Constraint(run, parent.group, self.why)
            group = self._groups[parent.group]
            self.change(group, "constraints", (*group.constraints, constraint))
            self.awake.append(constraint)

    def change(self, holder: object, name: str, value: object) -> None:
        self.trail.append((holder, name, getattr(holder, name)))
        setattr(holder, name, value)

    def solve(self, budget: int) -> bool:
        """Satisfy every constraint, unless that takes more than `budget` conflicts."""
        decisions: list[_Decision] = []
        conflict = self._propagate()
        while True:
            if conflict is None:
                if not (decision := self._next(decisions[-1].cursor if decisions else (0, 0))):
                    self.decided = [each.variable for each in decisions]
                    self.choices.made.update((x.key, x.root().value) for x in self.decided)
                    return True
                decisions.append(decision)
            elif conflict == 0 or (budget := budget - 1) < 0:
                return False
            else:
                del decisions[conflict.bit_length() :]
                decisions[-1].conflicts |= conflict ^ (1 << len(decisions) - 1)
            conflict = self._advance(decisions[-1], 1 << len(decisions) - 1)

    def _next(self, cursor: tuple[int, int]) -> _Decision | None:
        """A decision on the variable that the earliest unfinished constraint waits for."""
        first, index = cursor
        for number in range(first, len(self._groups)):
            constraints = self._groups[number].constraints
            for position in range(index if number == first else 0, len(constraints)):
                constraint = constraints[position]
                if not constraint.done:
                    assert constraint.wait is not None
                    variable, _, read = constraint.wait
                    options = self.choices.ordered(
                        variable.key, self._options(constraint, variable)
                    )
                    return _Decision(variable, options, len(self.trail), (number, position), read)
        return None

    def _options(self, first: _Constraint, variable: Variable) -> Iterator[Any]:
        """What the waiting constraints suggest, then the variable's own options."""
        root = variable.root()
        suggested = {}
        for each in (first, *root.waiting):
            if not each.done and (wait := each.wait) and wait[1] and wait[0].root() is root:
                suggested[each] = wait[1]
        # Guards and later ops come last among the constraints, and know best what they need.
        ranked = sorted(suggested, key=lambda c: -c.group) if len(suggested) > 1 else suggested
        for options in [*map(suggested.__getitem__, ranked), variable.options]:
            try:
                yield from options()
            except (Blocked, Conflict):
                continue

    def _advance(self, decision: _Decision, bit: int) -> int | None:
        """Try the decision's next option. Returns the decisions behind a conflict, if any."""
        trail = self.trail
        while len(trail) > decision.mark:
            setattr(*trail.pop())
        self.why = 0
        root = decision.variable.root()
        value = next(filter(root.admits, decision.options), None)
        decision.conflicts |= self.why & (bit - 1)
        if value is None:
            return decision.conflicts
        self.why = bit
        root.set(value)
        return self._propagate()

    def _propagate(self) -> int | None:
        while self.awake:
            constraint = self._running = self.awake.pop()
            if constraint.done:
                continue
            self.why, self._posted = constraint.why, 0
            self.peeked.clear()
            try:
                constraint.run()
            except Blocked as blocked:
                needed, options = blocked.args
                for variable in (needed, *self.peeked):
                    root = variable.root()
                    if constraint not in root.waiting:
                        self.change(root, "waiting", (*root.waiting, constraint))
                self.change(constraint, "wait", (needed, options, self.why))
            except Conflict:
                self.blame[self._groups[constraint.group].label] += 1
                self.awake.clear()
                return self.why
            else:
                self.change(constraint, "done", True)
        return None


@dataclass(eq=False, slots=True)
class _Group:
    """A constraint and all that it has posted."""

    label: object
    constraints: tuple[_Constraint, ...]
