"""Make a rule's guards hold.

Conjunctions are split and equations solved. Any other condition is tested as soon as its
unknowns have values, and a constant that fails one is repaired element by element.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rewrite.engine.fuzz.dtypes import carrier
from rewrite.engine.fuzz.reading import Reader, Undecided
from rewrite.engine.fuzz.sketch import Row, Sketch, Value
from rewrite.engine.fuzz.solver import Blocked, Conflict, Options, Variable, check
from rewrite.engine.fuzz.terms import broadcasts_to, equate, fill, same_contents, single
from rewrite.engine.fuzz.traits import Bound
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import Locals
from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.rule import Rule
from rewrite.engine.language.values import Unknown
from rewrite.engine.verify.oracle import Array
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

_REPAIRS = 12
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_UNSETTLED = (Blocked, Conflict, Unknown, Undecided, RewriteError)


class Guards:
    must_be_known = True

    def __init__(self, rule: Rule, sketch: Sketch, names: dict[str, Any]) -> None:
        self.rule = rule
        self.sketch = sketch
        self.names = names
        self.tests: dict[Value, dict[s.Syntax, Locals]] = {}  # the conditions that read each

    def reader(self) -> Reader:
        return Reader(self.rule, self.sketch, self.names)

    def require(self, tree: s.Syntax, local: Locals, whole: bool = False) -> None:
        """The constraint that `tree` holds; with `whole`, in each of its elements."""
        try:
            with np.errstate(all="ignore"):
                self._require(tree, local, whole)
        except Unknown:
            if self.must_be_known:
                raise Conflict from None
        except (Undecided, RewriteError):
            pass  # the matcher has the last word, and reports an ill-typed guard

    def _post(self, tree: s.Syntax, local: Locals, whole: bool = False) -> None:
        self.sketch.solver.post(partial(self.require, tree, local, whole))

    def _require(self, tree: s.Syntax, local: Locals, whole: bool) -> None:
        reader = _Tester(self, tree, local)
        match tree:
            case s.Name(text=name) if name in self.rule.lets and name not in local:
                return self._require(self.rule.lets[name], {}, whole)
            case s.Logic(operator="and"):
                for operand in tree.operands:
                    self._post(operand, local)
                return None
            case s.Logic() if not local and (branch := self._branch(tree)):
                return self._post(branch, local)
            case s.Conditional():
                holds = v.truth(reader.compute(tree.condition, local))
                return self._post(tree.then if holds else tree.otherwise, local, whole)
            case s.Call(callee=s.Name(text="all"), arguments=(inner,)):
                return self._require(inner, local, True)
            case s.Call(callee=s.Name(text="same"), arguments=(left, right)):
                terms = [reader.term(side, local) for side in (left, right)]
                self._constants(terms)
                return equate(self.sketch, *terms)
            case s.Call(callee=s.Name(text="fits"), arguments=(left, right)):
                small, big = (reader.sizes(side, local) for side in (left, right))
                if isinstance(small, Row | list) and isinstance(big, Row | list):
                    return broadcasts_to(self.sketch, small, big)
            case s.Comprehension(clauses=(clause,)) if whole:
                for inner_local in self._turns(reader, clause, local):
                    self._post(self._unless_filtered(tree.element, clause), inner_local, True)
                return None
            case s.Compare(operators=(_, _, *_)):
                for symbol, *pair in zip(
                    tree.operators, tree.operands, tree.operands[1:], strict=False
                ):
                    self._post(s.Compare(tree.span, (symbol,), tuple(pair)), local, whole)
                return None
            case s.Compare():
                if not whole and tree.operators[0] not in ("in", "not in"):
                    for value in self._operands(tree, local):
                        single(value)
                if self._bounded(reader, tree, local) or self._solved(reader, tree, local):
                    return None
        result = reader.compute(tree, local)
        return check(FUNCTIONS["all"].run(result) if whole else v.truth(result))

    def _branch(self, either: s.Logic) -> s.Syntax | None:
        """One operand of an `or` to make true, or None to leave it to chance."""
        open_: list[s.Syntax | None] = [None]
        for operand in either.operands:
            try:
                if v.truth(self.reader().compute(operand, {})):
                    return operand
            except (Blocked, Undecided):
                open_.append(operand)
            except (Unknown, Conflict):
                continue
        if len(open_) == 2:
            return open_[1]
        return self.sketch.choices.choose(("guard", either.span.start, len(open_)), open_)

    def _turns(self, reader: Reader, clause: s.Clause, local: Locals) -> list[Locals]:
        names = [target.text for target in clause.targets if isinstance(target, s.Name)]
        match clause.source:
            case s.Call(callee=s.Name(text="zip"), arguments=sources):
                columns = [reader.elements(reader.term(source, local)) for source in sources]
                check(len(set(map(len, columns))) == 1)
                items = [list(row) for row in zip(*columns, strict=True)]
            case source:
                self._constants([term := reader.term(source, local)])
                items = reader.elements(term)
        rows = [reader.elements(item) if names[1:] else [item] for item in items]
        check(all(len(row) == len(names) for row in rows))
        return [{**local, **dict(zip(names, row, strict=True))} for row in rows]

    @staticmethod
    def _unless_filtered(element: s.Syntax, clause: s.Clause) -> s.Syntax:
        for condition in reversed(clause.conditions):
            element = s.Conditional(
                element.span, element, condition, s.Number(element.span, 1, "1")
            )
        return element

    def _operands(self, tree: s.Syntax, local: Locals) -> Iterator[Value]:
        """The tensors whose shapes broadcast into that of the expression."""
        match tree:
            case s.Name(text=name):
                if isinstance(term := local.get(name, self.names.get(name)), Value):
                    yield term
                elif name in self.rule.lets and name not in local:
                    yield from self._operands(self.rule.lets[name], {})
            case s.Compare(operands=operands) if any(
                isinstance(each, s.Name) and each.text.lower() == "none" for each in operands
            ):
                return
            case s.Compare() | s.Unary() | s.Call(callee=s.Name(text="abs" | "sqrt")):
                for child in s.children(tree):
                    yield from self._operands(child, local)
            case s.Binary() if tree.operator != "@":
                for child in s.children(tree):
                    yield from self._operands(child, local)

    @staticmethod
    def _constants(terms: list[Any]) -> None:
        for term in terms:
            if isinstance(term, Value):
                term.constant.set(True)

    def _bounded(self, reader: Reader, tree: s.Compare, local: Locals) -> bool:
        """Narrow unknowns that are compared with a number, so that no time goes on the rest."""
        (symbol,), (left, right) = tree.operators, tree.operands
        if isinstance(left, s.Number) and symbol in _MIRRORED:
            symbol, left, right = _MIRRORED[symbol], right, left
        if symbol not in _MIRRORED or not isinstance(right, s.Number):
            return False
        if (unknowns := self._unknowns(reader, left, local)) is None:
            return False
        for unknown in unknowns:
            if symbol == "==":
                unknown.set(right.value)
            else:
                unknown.within(Bound(symbol, right.value))
                options = reader.number_options()
                if abs(edge := right.value) > 4 and 0 not in Bound(symbol, edge):
                    options = self.sketch.mixed([int(edge) + step for step in (-1, 0, 1, 2)])
                self.sketch.solver.post(partial(unknown.get, options))
        return True

    @staticmethod
    def _unknowns(reader: Reader, tree: s.Syntax, local: Locals) -> list[Variable] | None:
        """The elements of `p`, `p[2:]` or `p[[0, 1]]`, where each is an unknown of its own."""
        whole, picks = (tree.value, tree.subscripts) if isinstance(tree, s.Index) else (tree, ())
        value = reader.term(whole, local) if isinstance(whole, s.Name) else None
        if not isinstance(value, Value) or not value.listed or value.computed or picks[1:]:
            return None
        value.constant.set(True)
        items = value.items()
        if not picks:
            return items
        key = reader.compute(picks[0], local)
        if value.rank.get() != 1 or not isinstance(key, slice | list):
            return None
        if isinstance(key, slice):
            return items[key]
        check(all(isinstance(at, int) and -len(items) <= at < len(items) for at in key))
        return [items[at] for at in key]

    def _solved(self, reader: Reader, tree: s.Compare, local: Locals) -> bool:
        """Impose a comparison directly, if it has a form that allows it."""
        (symbol,), (left, right) = tree.operators, tree.operands
        match symbol, left, right:
            case "==" | "<=", s.Call(callee=s.Name(text="size"), arguments=(of,)), s.Number(
                value=1
            ):
                if isinstance(value := reader.term(of, local), Value):
                    single(value)
                    return True
            case "in", _, _ if isinstance(term := reader.term(left, local), Variable | Row):
                options = reader.elements(reader.term(right, local))
                key = ("guard", tree.span.start, len(options))
                if options and not local and (option := self._member(key, options)):
                    equate(self.sketch, term, option[0])
                    return True
            case "==", _, _:
                return self._equation(*(reader.term(side, local) for side in (left, right)))
        return False

    def _member(self, key: tuple[Any, ...], options: list[Any]) -> list[Any]:
        return self.sketch.choices.choose(key, [[], *([option] for option in options)])

    def _equation(self, left: Any, right: Any) -> bool:
        if isinstance(right, Value):
            left, right = right, left
        if not isinstance(left, Value):
            if not _has_unknowns([left, right]) or {type(left), type(right)} == {Row, v.Array}:
                return False
            equate(self.sketch, left, right)
            return True
        check(right is not None)
        self._constants([left, right])
        if isinstance(right, Value) and not (left.listed and right.listed):
            same_contents(left, right)
        elif isinstance(right, Value | Row | list):
            equate(self.sketch, left, right)
        else:
            fill(left, v.array(self.reader().concrete(right)).data)
        return True

    def repaired(self, value: Value) -> Iterator[Array]:
        """Random contents for `value`, changed where they fail a condition."""
        random = self.sketch.choices.random
        for _ in range(2):
            candidate, hints = value.draw(), None
            for turn in range(_REPAIRS):
                if not (bad := self._failing(value, candidate)).any():
                    break
                hints = self._hints(value) if hints is None else hints
                fresh = (
                    self._near(value, hints) if hints and random.random() < 0.5 else value.draw()
                )
                if turn > _REPAIRS // 2 and not bad.all():
                    fresh = np.resize(candidate[~bad], candidate.shape)
                candidate = np.where(bad, fresh, candidate)
            yield candidate

    def _failing(self, value: Value, candidate: Array) -> Array:
        bad = np.zeros(candidate.shape, bool)
        for tree, local in self.tests[value].items():
            reader = self.reader()
            reader.supposed[value] = candidate
            with suppress(*_UNSETTLED), np.errstate(all="ignore"):
                holds = v.array(reader.compute(tree, local)).data.astype(bool)
                bad |= ~holds if holds.shape == bad.shape else ~holds.all()
        return bad

    def _hints(self, value: Value) -> list[Array]:
        """The parts of its conditions that are known already: it is compared with such things."""
        hints = []
        for tree, local in self.tests[value].items():
            for part in s.walk(tree):
                with suppress(*_UNSETTLED, TypeError, ValueError), np.errstate(all="ignore"):
                    if (
                        data := v.array(self.reader().compute(part, local)).data
                    ).dtype.kind in "iuf":
                        hints.append(np.broadcast_to(data.astype(np.float64), value.shape()))
        return hints

    def _near(self, value: Value, hints: list[Array]) -> Array:
        random, dtype = self.sketch.choices.random, value.numpy_dtype()
        a, b = random.choice(hints), random.choice(hints)
        share = self.sketch.numbers.generator.random(a.shape)
        with np.errstate(all="ignore"):
            guesses = [a, a, a, -a, 1 / a, np.sqrt(a), a * share, a / share, a + 1, a - 1]
            guesses += [a + b * share, a - b * share, a + (b - a) * share, a * b, a / b, b - a]
            guess = np.asarray(random.choice(guesses))
            if carrier(dtype).kind == "f" and not self.sketch.style.stretched:
                return self.sketch.numbers.fit(guess, dtype)
            return value.draw() if dtype.kind == "O" else guess.astype(dtype)


class Assumptions(Guards):
    """What only a run can tell of them is asked of each input, later."""

    must_be_known = False

    def __init__(self, guards: Guards) -> None:
        super().__init__(guards.rule, guards.sketch, guards.names)
        self.tests = guards.tests


def _has_unknowns(term: Any) -> bool:
    if isinstance(term, list):
        return any(map(_has_unknowns, term))
    return isinstance(term, Variable | Row | dict)


class _Tester(Reader):
    """Reads one condition, and suggests values for the unknowns that it waits for."""

    def __init__(self, guards: Guards, tree: s.Syntax, local: Locals) -> None:
        super().__init__(guards.rule, guards.sketch, guards.names)
        self.guards = guards
        self.tree = tree
        self.local = local

    def array_options(self, value: Value) -> Options:
        self.guards.tests.setdefault(value, {})[self.tree] = self.local
        return partial(self.guards.repaired, value)

    def number_options(self) -> Options:
        return self._beside_literals

    def _beside_literals(self) -> Iterable[int]:
        choices, style = self.sketch.choices, self.sketch.style
        if style.tiny or style.long or choices.random.random() < 0.8:
            return []
        numbers = [part.value for part in s.walk(self.tree) if isinstance(part, s.Number)]
        whole = [number for number in numbers if isinstance(number, int) and number <= 1024]
        beside = [number + step for number in whole for step in (-1, 0, 1)]
        named = self.sketch.text.near if any(number > 4 for number in whole) else ()
        return choices.shuffled(beside + [size for size in named if size <= 256])
