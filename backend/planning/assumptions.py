"""What a program takes for granted about its sizes. It checks each point before relying on it."""

from collections.abc import Mapping

from rewrite.engine.graph.symbols import (
    Atom,
    Size,
    Symbol,
    atom_size,
    first_nonzero,
    nonnegative,
    same,
    substituted,
    terms,
    unknowns,
)
from rewrite.engine.ops.call import Opaque, Sizing

INPUT = -1  # the birth of a size that an input has


class Assumptions(Sizing):
    """Sizes that broadcast are taken to be equal, and equal sizes come to be spelt alike.

    `pins` give the values of sizes, by name, for which such a guess has failed.
    """

    def __init__(self, pins: Mapping[str, int]) -> None:
        self.pins = pins
        self.place = ""  # of the node that is being asked about, for messages
        self.guards: dict[Size, str] = {}  # each must be at least 0
        self.has_learnt = False
        self.may_learn = True
        self._births: dict[Atom, int] = {}
        self._equalities: dict[Size, str] = {}  # each must be 0
        self._atoms: dict[Atom, Size] = {}
        self._wholes: dict[Size, Size] = {}
        self._spelt: dict[Size, Size] = {}

    def begin(self) -> None:
        """Start to go through the model again, with what has been learnt."""
        self.guards, self.has_learnt = {}, False

    def all_guards(self) -> dict[Size, str]:
        pairs = self._equalities.items()
        return {sign * size: place for size, place in pairs for sign in (1, -1)} | self.guards

    def new(self, name: str, birth: int, signed: bool = False) -> Symbol:
        """A size that is known from the operation at `birth` on."""
        size = Symbol.named(name, not signed)
        (atom,) = unknowns(size)
        if atom not in self._births:
            self._births[atom] = birth
            if name in self.pins:
                self._learn(size, self.pins[name])
        return size

    def spelt(self, size: Size) -> Size:
        """In the one way in which all that is known to equal it is spelt."""
        if not isinstance(size, Symbol):
            return size
        if size not in self._spelt:
            found = substituted(size, self._replaced)
            self._spelt[size] = self._wholes.get(found, found)
        return self._spelt[size]

    def _replaced(self, atom: Atom) -> Size | None:
        return self.spelt(self._atoms[atom]) if atom in self._atoms else None

    def equal(self, a: Size, b: Size) -> Size:
        a, b = self.spelt(a), self.spelt(b)
        if same(a, b) is None:
            if not self.may_learn:
                raise Opaque("its sizes cannot be spelt alike")
            self._learn(a, b)
            a, b = sorted((self.spelt(a), self.spelt(b)), key=self._age, reverse=True)
        return super().equal(a, b)

    def at_least(self, a: Size, b: Size) -> None:
        super().at_least(a, b)
        if not nonnegative(a - b):
            self.guards.setdefault(a - b, self.place)

    def holds(self, a: Size, b: Size) -> bool:
        self.at_least(a, b)
        return True

    def stretched(self, a: Size, b: Size) -> Size:
        a, b = self.spelt(a), self.spelt(b)
        return b if a == 1 else a if b == 1 else self.equal(a, b)

    def unless_zero(self, size: Size, otherwise: Size) -> Size:
        """An input seldom lacks elements, but a result often does."""
        exact = first_nonzero(size, otherwise)
        of_inputs = self._age(size)[0] == -INPUT
        return size if exact != size and of_inputs and self.holds(size, 1) else exact

    def _age(self, size: Size) -> tuple[int, int]:
        """The greatest is known the soonest, and is the simplest."""
        born = max((self._births.get(atom, INPUT) for atom in unknowns(size)), default=INPUT - 1)
        return -born, -sum(atom.weight for atoms in terms(size) for atom in atoms)

    def _learn(self, a: Size, b: Size) -> None:
        """Spell the later of the two by way of the earlier."""
        gap = a - b
        self._equalities[gap] = self.place
        self.has_learnt, self._spelt = True, {}
        options = []
        for atoms, factor in terms(gap).items():
            if len(atoms) == 1 and abs(factor) == 1:
                own = atom_size(atoms[0])
                age, rest = self._age(own), own - gap * factor
                sooner = self._age(rest)[0] >= age[0] and not _mentions(rest, atoms[0])
                if sooner and (nonnegative(rest) or not atoms[0].nonnegative):
                    options.append((age, atoms[0], rest))
        if options:
            _, atom, rest = min(options, key=lambda each: each[:2])
            self._atoms[atom] = rest
        else:
            later, earlier = sorted((a, b), key=self._age)
            self._wholes = {k: earlier if v == later else v for k, v in self._wholes.items()}
            self._wholes[later] = earlier


def _mentions(size: Size, wanted: Atom) -> bool:
    atoms = (atom for monomial in terms(size) for atom in monomial)
    return any(
        atom == wanted or any(_mentions(each, wanted) for each in atom.operands) for atom in atoms
    )
