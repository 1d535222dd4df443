"""The engine's evaluator, on terms.

Where a value is unknown the engine does not fire, so a proof may give it any value: whatever the
engine decides in spite of an unknown part, it would decide for each value of that part. For the
same reason a condition with no encoding can be left out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rewrite.engine.language.evaluate import NAMED_CONSTANTS, Locals, Scope
from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.functions.callers import CallersCall
from rewrite.engine.language.functions.graphs import MAKE_NODES
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.language.values import Unknown
from rewrite.engine.prove import constants as c
from rewrite.engine.prove import operators
from rewrite.engine.prove.constants import Constant
from rewrite.engine.prove.functions import NEVER_PLAIN, ON_TERMS
from rewrite.engine.prove.graph import graph
from rewrite.engine.prove.lazy import lists, numpy_subset
from rewrite.engine.prove.lazy.dtypes import BOOLEAN, Type
from rewrite.engine.prove.lazy.lists import Dims
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unmergeable, Unsupported, either, path
from rewrite.engine.prove.logic.terms import BOOL, Formula, Term
from rewrite.grammar import syntax as s

# They say where a rewrite pays, so leaving them out is not worth a mention.
_OF_THE_GRAPH = {
    *("readers", "inputs", "op", "name", "node_name", "is_output", "underflows"),
    *("users", "read_by", "transposes_saved"),
}


@dataclass(frozen=True)
class _Outcome:
    """A value, which is unknown unless `needs` holds."""

    value: Any
    needs: Formula


class Expressions(Scope):
    _tentative = 0  # how many enclosing expressions could get by without this one's value
    _arrays: frozenset[Any] = frozenset()  # the arguments that are taken as arrays

    def assume_known(self, guard: s.Syntax) -> None:
        for part in s.conjuncts(guard):
            path().assume(self._truth(part, {}))

    def assume_unless_false(self, claim: s.Syntax) -> None:
        outcome = self._attempt(lambda: self._truth(claim, {}))
        if not isinstance(outcome.value, Unknown):
            path().assume(t.implies(outcome.needs, outcome.value))

    def _attempt(self, compute: Callable[[], Any]) -> _Outcome:
        needs: list[Formula] = []
        self._tentative += 1
        try:
            with path().demanding(lambda condition, problem: needs.append(condition)):
                return _Outcome(compute(), t.every(needs))
        except Unknown as unknown:
            return _Outcome(unknown, True)
        finally:
            self._tentative -= 1

    def _taken(self, outcome: _Outcome) -> Any:
        path().demand(outcome.needs)
        return outcome.value

    def _truth(self, tree: s.Syntax, local: Locals) -> Formula:
        try:
            return c.truth(self._value(tree, local))
        except Unsupported as error:
            if not any(call.callee.text in _OF_THE_GRAPH for call in s.calls(tree)):
                graph().gaps.append(f"`{tree.span.words}` is left out: {error}")
            return path().unknown("left out", BOOL)

    def _value(self, tree: s.Syntax, local: Locals) -> Any:
        if isinstance(value := self._compute(tree, local), Unknown):
            raise value
        if type(value) is Term:
            return path().resolved(value)
        if type(value) is Dims and type(path().resolved(value.rank)) is not Term:
            return list(value)
        return value

    def _maybe(self, tree: s.Syntax, local: Locals) -> Any:
        return self._attempt(lambda: self._value(tree, local)).value

    def _vector(self, tree: s.Syntax, local: Locals) -> Any:
        """For where a list stands for an array, which may then be as long as an axis."""
        try:
            return self._value(tree, local)
        except Unsupported:
            match tree:
                case s.Call(callee=s.Name(text="range"), arguments=(stop,)):
                    count = t.maximum(c.integer(self._value(stop, local)), 0)
                    return Constant(numpy_subset.arange(count), None)
                case s.ListOf(items=items) if all(isinstance(each, s.Star) for each in items):
                    starred = (each.value for each in items if isinstance(each, s.Star))
                    return c.joined([self._value(each, local) for each in starred])
            raise

    def _compute(self, tree: s.Syntax, local: Locals) -> Any:
        match tree:
            case s.Name() if tree.text not in local:
                if tree.text in self.lets and tree.text not in self.names and not self._tentative:
                    self.names[tree.text] = self._value(self.lets[tree.text], {})
                value = self._lookup(tree.text)
                if isinstance(value, Unsupported):
                    raise value
                return self._taken(value) if isinstance(value, _Outcome) else value
            case s.Binary():
                left, right = self._value(tree.left, local), self._value(tree.right, local)
                if isinstance(tree.left, s.Number):
                    left = operators.beside(left, right)
                if isinstance(tree.right, s.Number):
                    right = operators.beside(right, left)
                return operators.arithmetic(tree.operator, left, right)
            case s.Logic():
                return self._logic(tree, local)
            case s.Unary(operator="not"):
                return t.not_(self._truth(tree.operand, local))
            case s.Unary():
                if isinstance(operand := self._value(tree.operand, local), c.LISTS):
                    raise Unsupported("a list has no sign")
                return operators.arithmetic("*", operand, -1 if tree.operator == "-" else 1)
            case s.Conditional():
                return self._conditional(tree, local)
            case s.Comprehension():
                return self._comprehension(tree.element, tree.clauses, local)
            case s.Index():
                subscripts = [self._value(each, local) for each in tree.subscripts]
                return operators.index(self._value(tree.value, local), subscripts)
            case s.Slice():
                bounds = tree.start, tree.stop, tree.step
                return slice(*(x and c.integer(self._value(x, local)) for x in bounds))
        return super()._compute(tree, local)

    def _lookup(self, name: str) -> Any:
        if name not in self.names:
            if name not in self.lets:
                return NAMED_CONSTANTS[name]
            try:
                self.names[name] = self._attempt(lambda: self._value(self.lets[name], {}))
            except Unsupported as error:
                self.names[name] = error
        return self.names[name]

    def _logic(self, tree: s.Logic, local: Locals) -> Formula:
        """One known answer decides. It is unknown only if none does and some are unknown."""
        deciding, answers, known = tree.operator == "or", [], []
        for operand in tree.operands:
            outcome = self._attempt(lambda: self._truth(operand, local))  # noqa: B023
            unknown = isinstance(outcome.value, Unknown)
            known.append(not unknown and outcome.needs)
            answers.append(t.and_(known[-1], not unknown and t.equal(outcome.value, deciding)))
            if path().known(answers[-1]) is True:
                return deciding
        path().demand(t.or_(t.some(answers), t.every(known)))
        return t.equal(t.some(answers), deciding)

    def _conditional(self, tree: s.Conditional, local: Locals) -> Any:
        condition = path().known(self._truth(tree.condition, local))
        makes_nodes = any(names_an_op(call.callee.text) for call in s.calls(tree))
        if type(condition) is Term and local and not makes_nodes:
            try:
                then, otherwise = (
                    self._attempt(lambda x=x: self._value(x, local))  # type: ignore[misc]
                    for x in (tree.then, tree.otherwise)
                )
                value = either(condition, then.value, otherwise.value)
                return self._taken(_Outcome(value, t.ite(condition, then.needs, otherwise.needs)))
            except (Unmergeable, Unsupported):
                pass
        return self._value(tree.then if path().split(condition) else tree.otherwise, local)

    def _comprehension(
        self, element: s.Syntax, clauses: tuple[s.Clause, ...], local: Locals
    ) -> list[Any]:
        clause, found, conditions = clauses[0], [], []
        names = [target.text for target in clause.targets if isinstance(target, s.Name)]
        merges = len(clauses) == 1 and not any(names_an_op(x.callee.text) for x in s.calls(element))
        for item in c.items(self._value(clause.source, local)):
            if len(parts := c.items(item) if len(names) > 1 else [item]) != len(names):
                raise Unknown("an item has another length")
            inner, condition = {**local, **dict(zip(names, parts, strict=True))}, True
            for each in clause.conditions:
                if condition is not False:
                    condition = (
                        path().known(self._truth(each, inner)) if path().split(condition) else False
                    )
            if not merges:
                condition = path().split(condition)
            if condition is not False:
                more = (
                    self._comprehension(element, clauses[1:], inner)
                    if clauses[1:]
                    else [self._maybe(element, inner)]
                )
                found += more
                conditions += [condition] * len(more)
        return found if all(each is True for each in conditions) else lists.kept(found, conditions)

    def _compare(self, tree: s.Compare, local: Locals) -> Any:
        operands = [self._value(tree.operands[0], local)]
        for operand in tree.operands[1:]:
            by_element = c.is_tensor(operands[0]) and tree.operators == ("==",)
            operands.append((self._vector if by_element else self._value)(operand, local))
        if len(operands) == 2:
            return operators.compare(tree.operators[0], *operands)
        if any(each is None for each in operands):
            raise Unsupported("a chain of comparisons has an absent value")
        with path().demanding(lambda condition, problem: None):
            answers = list(map(operators.compare, tree.operators, operands, operands[1:]))
        if not any(isinstance(each, Constant) for each in answers):
            return t.every(answers)
        first, *others = (c.constant(each).data for each in answers)
        for other in others:
            first = first & other
        return Constant(first, BOOLEAN)

    def _spread(self, trees: tuple[s.Syntax, ...] | list[s.Syntax], local: Locals) -> list[Any]:
        values = []
        for tree in trees:
            if not isinstance(tree, s.Star):
                values.append((self._vector if tree in self._arrays else self._value)(tree, local))
            elif (many := self._value(tree.value, local)) is not None:
                values += c.items(many)
        return values

    def _call(self, tree: s.Call, local: Locals) -> Any:
        name = tree.callee.text
        if isinstance(tree, CallersCall) or name in ("matched", *_OF_THE_GRAPH - {"op", "inputs"}):
            raise Unsupported(f"there is no encoding of {name.removesuffix('()')}()")
        if names_an_op(name) or name == "along":
            self._arrays = self._arrays.union(tree.arguments)
        return super()._call(tree, local)

    def call(self, tree: s.Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        name = tree.callee.text
        if name in MAKE_NODES:
            raise Unsupported(f"there is no encoding of {name}()")
        if name not in ON_TERMS:
            arguments = [x.settle() if isinstance(x, Type) else x for x in arguments]
        if name not in NEVER_PLAIN and operators.is_plain([*arguments, *keywords.values()]):
            return operators.computed(FUNCTIONS[name].run, *arguments, **keywords)
        if name not in ON_TERMS:
            raise Unsupported(f"there is no encoding of {name}()")
        return ON_TERMS[name](*arguments, **keywords)
