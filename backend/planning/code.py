"""Writes instructions for the machine, and computes each size once."""

from collections.abc import Hashable, Sequence
from functools import partial, reduce

from rewrite.backend.runtime.machine import FIRST_FREE, ZERO, Opcode
from rewrite.engine.graph.symbols import Atom, Size, terms, unknowns

_FUNCTIONS = {
    "floordiv": Opcode.DIVIDE,
    "mod": Opcode.MODULO,
    "min": Opcode.MINIMUM,
    "max": Opcode.MAXIMUM,
    "first_nonzero": Opcode.EITHER,
}


class Code:
    """Registers are numbers. Each is written once in a run."""

    def __init__(self) -> None:
        self.instructions: list[tuple[int, int, int, int]] = []
        self.registers: list[int] = [0] * FIRST_FREE  # what they hold before a run
        self.named: dict[Atom, int] = {}  # the sizes that are known by now, and not computed
        self._known: dict[Hashable, int] = {0: ZERO}

    def fresh(self, count: int = 1) -> int:
        """The first of so many new registers."""
        self.registers += [0] * count
        return len(self.registers) - count

    def emit(self, opcode: Opcode, first: int, a: int = ZERO, b: int = ZERO) -> int:
        """Returns the instruction's position."""
        self.instructions.append((opcode, first, a, b))
        return len(self.instructions) - 1

    def can_tell(self, size: Size) -> bool:
        return self.named.keys() >= unknowns(size)

    def size(self, size: Size) -> int:
        if size not in self._known:
            if isinstance(size, int):
                self.registers.append(size)
                self._known[size] = len(self.registers) - 1
            else:
                parts = [self._term(atoms, factor) for atoms, factor in terms(size).items()]
                self._known[size] = reduce(partial(self.apply, Opcode.ADD), parts)
        return self._known[size]

    def split(self, size: Size) -> tuple[int, int]:
        """A register, and a number to add to it."""
        number = terms(size).get((), 0)
        return self.size(size - number), number

    def apply(self, opcode: Opcode, a: int, b: int) -> int:
        if opcode is Opcode.ADD and ZERO in (a, b):
            return a + b - ZERO
        if (key := (opcode, a, b)) not in self._known:
            self._known[key] = self.fresh()
            self.emit(opcode, self._known[key], a, b)
        return self._known[key]

    def _term(self, atoms: Sequence[Atom], factor: int) -> int:
        factors = [*map(self._atom, atoms), *[self.size(factor)] * (factor != 1 or not atoms)]
        return reduce(partial(self.apply, Opcode.MULTIPLY), factors)

    def _atom(self, atom: Atom) -> int:
        if not atom.operands:
            return self.named[atom]
        first, *others = map(self.size, atom.operands)
        return self.apply(_FUNCTIONS[atom.function], first, *others) if others else first
