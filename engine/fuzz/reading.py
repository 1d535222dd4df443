"""Evaluate a rule's expressions on a sketch, asking the solver for no more than they need."""

from typing import Any

from onnx_ir import DataType

from rewrite.engine.fuzz.sketch import Row, Sketch, Value
from rewrite.engine.fuzz.solver import Options, Variable
from rewrite.engine.fuzz.terms import is_absent
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import NAMED_CONSTANTS, Locals, Scope
from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.rule import Rule
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.drawing import ABSENT
from rewrite.engine.verify.oracle import Array
from rewrite.grammar import syntax as s

_NO_TERM = object()
_MOST_STEPS = 20_000  # for one graph
_ITEMS_A_STEP = 64  # of a list that one call makes, such as a range


class Undecided(Exception):
    """The answer depends on what is added later, such as dynamic sizes or other readers."""


class TooCostly(Exception):
    """The guards take too many steps on a graph of these sizes."""


class Reader(Scope):
    """`term` gives an expression as unknowns where it merely names some; `value` computes it."""

    def __init__(self, rule: Rule, sketch: Sketch, names: dict[str, Any]) -> None:
        super().__init__(names, rule.lets, sketch.nodes)
        self.sketch = sketch
        self.supposed: dict[Value, Array] = {}
        self._read: dict[str, Any] = {}  # the lets, which may each use all before them

    def array_options(self, value: Value) -> Options | None:
        return None

    def number_options(self) -> Options | None:
        return None

    def _spend(self, steps: int) -> None:
        self.sketch.steps += steps
        if self.sketch.steps > _MOST_STEPS:
            raise TooCostly

    def compute(self, tree: s.Syntax, local: Locals) -> Any:
        return self._value(tree, local)

    def term(self, tree: s.Syntax, local: Locals) -> Any:
        term = self._structure(tree, local)
        return self._value(tree, local) if term is _NO_TERM else term

    def sizes(self, tree: s.Syntax, local: Locals) -> Any:
        """The term, or its shape if it is a tensor."""
        term = self.term(tree, local)
        return term.row if isinstance(term, Value) else term

    def elements(self, term: Any) -> list[Any]:
        match term:
            case Row() if not is_absent(term):
                return term.variables()
            case Value() if term.listed and term.rank.get() == 1:
                return term.items()
            case list():
                return term
        self._spend(len(items := v.items(self.concrete(term))) * 8)
        return items

    def concrete(self, term: Any) -> Any:
        match term:
            case Variable():
                value = term.get(self.number_options())
                if term.key[-1] == "dtype":
                    return DataType(value)
                return None if value is ABSENT else value
            case Row():
                return None if is_absent(term) else self.concrete(term.variables())
            case list():
                return [item if isinstance(item, Value) else self.concrete(item) for item in term]
            case dict():
                return {name: self.concrete(item) for name, item in term.items()}
            case Value():
                if term in self.supposed:
                    return v.stored(self.supposed[term])
                if term.computed:
                    raise Unknown("not a constant")
                term.constant.set(True)
                return v.stored(term.array(self.array_options(term)))
        return term

    def _compute(self, tree: s.Syntax, local: Locals) -> Any:
        term = self._structure(tree, local)
        if term is not _NO_TERM:
            return self.concrete(term)
        if type(value := super()._compute(tree, local)) is list:
            self._spend(len(value) // _ITEMS_A_STEP)
        return value

    def _structure(self, tree: s.Syntax, local: Locals) -> Any:
        match tree:
            case s.Name(text=name):
                for scope in (local, self.names, NAMED_CONSTANTS):
                    if name in scope and (scope is not NAMED_CONSTANTS or name not in self.lets):
                        return scope[name]
                if name in self.lets and name not in self._read:
                    self._read[name] = self.term(self.lets[name], {})
                return self._read.get(name)
            case s.ListOf():
                return [term for item in tree.items for term in self._spread_term(item, local)]
            case s.Binary(operator="+") if self._is_list(tree.left, local):
                sides = [self.term(side, local) for side in (tree.left, tree.right)]
                if isinstance(sides[1], Row | list):
                    return self.elements(sides[0]) + self.elements(sides[1])
            case s.Conditional():
                holds = v.truth(self._value(tree.condition, local))
                return self._structure(tree.then if holds else tree.otherwise, local)
            case s.Index(subscripts=(subscript,)):
                return self._item(self._structure(tree.value, local), subscript, local)
            case s.Call(arguments=(first, *rest)) if not isinstance(first, s.Star | s.Keyword):
                return self._fact(tree.callee.text, first, rest, local)
        return _NO_TERM

    def _is_list(self, tree: s.Syntax, local: Locals) -> bool:
        return isinstance(self._structure(tree, local), Row | list)

    def _spread_term(self, item: s.Syntax, local: Locals) -> list[Any]:
        if not isinstance(item, s.Star):
            return [self.term(item, local)]
        many = self.term(item.value, local)
        return [] if is_absent(many) else self.elements(many)

    def _item(self, whole: Any, subscript: s.Syntax, local: Locals) -> Any:
        if isinstance(whole, dict):
            return whole.get(self._value(subscript, local))
        if isinstance(whole, Row | list) or (isinstance(whole, Value) and whole.listed):
            items, key = self.elements(whole), self._value(subscript, local)
            if isinstance(key, int) and not -len(items) <= key < len(items):
                raise Unknown("index out of range")
            if isinstance(key, int) or (isinstance(key, slice) and not isinstance(whole, Value)):
                return items[key]
        return _NO_TERM

    def _fact(self, function: str, first: s.Syntax, rest: list[s.Syntax], local: Locals) -> Any:
        """What a function tells about its first argument without reading all of it."""
        if function in _OF_SHAPES:
            shapes = [self.concrete(self.sizes(each, local)) for each in (first, *rest)]
            return FUNCTIONS[function].run(*shapes)
        if function not in _FACTS:
            return _NO_TERM
        match function, self._structure(first, local):
            case "static", Value() as value:
                return value.constant
            case "known" | "static" | "readers" | "earliest" | "axes_of" | "is_output" | "users", _:
                raise Undecided
            case _, term if term is _NO_TERM:
                return _NO_TERM
            case "present", term:
                return not is_absent(term)
            case "default", term if rest:
                return self.term(rest[0], local) if is_absent(term) else term
            case "len", Row() as row:
                return row.length
            case "list", Row() as row:
                return row
            case "len", list() as items:
                return len(items)
            case _, Value() as value:
                return self._of_value(function, value)
        return _NO_TERM

    def _of_value(self, function: str, value: Value) -> Any:
        match function:
            case "rank":
                return value.rank
            case "shape":
                return value.row
            case "dtype":
                return value.dtype
            case "size":
                return value.size()
            case "bytes":
                return value.size() * value.numpy_dtype().itemsize
            case "len" if value.rank.get():
                return value.dim(0)
            case "list" | "elements" if value.listed:
                if function == "list":
                    value.constant.set(True)
                return value.items() if value.rank.peek() == 0 else value.vector()
            case "op":
                return value.producer
            case "inputs":
                return list(value.sources)
            case "opset":
                return self.sketch.opset
        return _NO_TERM


_FACTS = {
    *("rank", "shape", "dtype", "size", "bytes", "len", "list", "elements"),
    *("present", "default", "known", "static", "readers", "op", "opset", "inputs"),
    *("earliest", "axes_of", "is_output", "users"),
}
_OF_SHAPES = {"fits", "reshaping"}  # they take a tensor for its shape
