"""Python's operators and built-in functions on terms, for the lifted entries."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from copy import copy
from dataclasses import dataclass
from functools import cache, reduce, wraps
from itertools import islice
from typing import Any

import numpy as np
from onnx_ir import DataType

from rewrite.engine.prove.lazy import lists
from rewrite.engine.prove.lazy.arrays import Lazy
from rewrite.engine.prove.lazy.dtypes import Kind, Type
from rewrite.engine.prove.lazy.lists import Dims, Sorted, Vector
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, explore, path
from rewrite.engine.prove.logic.terms import BOOL, INT, Formula, Term

Thunk = Callable[[], Any]
OUT_OF_RANGE = "a size or an attribute is out of range"
_LISTS = list, tuple, Dims, Sorted, Vector


def truth(x: Any) -> Formula:
    if type(x) is Term:
        return path().known(t.truth(x))
    if type(x) is Dims:
        return t.less(0, x.rank)
    if type(x) is Vector:
        return path().known(t.less(0, x.length))
    return x.truth() if type(x) is Lazy else bool(x)


@cache
def _is_iterator(kind: type) -> bool:
    return issubclass(kind, Iterator)


def merging(function: Callable[..., Any]) -> Callable[..., Any]:
    @t.remembered
    def of_numbers(*args: Formula) -> list[Any]:
        """Its one result whatever is known, if it has one and demands nothing."""
        demands: list[Formula] = []

        def alone() -> Any:
            with path().demanding(lambda condition, problem: demands.append(condition)):
                return path().merged(lambda: function(*args))

        with suppress(Exception), closing(explore(alone)) as results:
            found = list(islice(results, 2))
            if len(found) == 1 and not demands and not isinstance(found[0], list | Lazy):
                return found
        return []

    @wraps(function)
    def run(*args: Any, **options: Any) -> Any:
        here = path()
        if any(map(_is_iterator, kinds := [*map(type, args)])):
            raise Unsupported(f"{function.__name__} could not read its iterator twice")
        if not options and not function.__closure__ and Term in kinds:
            if all(map(t.is_formula, args)) and (found := of_numbers(*map(here.resolved, args))):
                return found[0]
        answers = (
            args[0].answers
            if len(args) == 1 and not options and hasattr(type(args[0]), "answers")
            else None
        )
        if type(answers) is dict and not here.guards:  # a question to a node
            if function not in answers:
                answer = here.merged(lambda: function(*args))
                if here.guards:  # it holds only on the way that a merged caller has now taken
                    return answer
                answers[function] = answer
            return (
                copy(answers[function])
                if type(answers[function]) in (list, dict)
                else answers[function]
            )
        return here.merged(lambda: function(*args, **options))

    return run


def refused(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that changes its arguments, which `merging` would do several times."""

    def run(*_: Any, **__: Any) -> Any:
        raise Unsupported(f"{function.__name__} changes its arguments")

    return run


# Control


def branch(condition: Any, then: Thunk, otherwise: Thunk) -> Any:
    if type(condition := truth(condition)) is not Term:
        return then() if condition else otherwise()
    here = path()
    return here.merged(lambda: then() if here.decide(condition) else otherwise())


def both(first: Any, second: Thunk) -> Any:
    return branch(first, second, lambda: False if type(first) is Term else first)


def one_of(first: Any, second: Thunk) -> Any:
    is_condition = type(first) is Term and first.sort == BOOL
    return branch(first, lambda: True if is_condition else first, second)


def negation(x: Any) -> Formula:
    return t.not_(truth(x))


def unless(condition: Any, problem: Thunk) -> None:
    """`if condition: raise Opaque(problem)`"""
    if (condition := truth(condition)) is not False:
        path().demand(t.not_(condition), OUT_OF_RANGE)
        if condition is True:
            raise problem()


@dataclass(eq=False)
class Filtered:
    """What `filter` gives. A loop that only checks its items need not know how many there are."""

    items: list[Any]
    conditions: list[Formula]

    def __iter__(self) -> Iterator[Any]:
        return iter(lists.kept(self.items, self.conditions))


def guarded(items: Iterable[Any]) -> list[tuple[Any, Any]]:
    """For a loop whose body assigns nothing: each item, and the context to run the body in."""
    if type(items) is not Filtered:
        return [(item, nullcontext()) for item in items]
    pairs = zip(items.items, items.conditions, strict=True)
    return [(item, path().under(condition)) for item, condition in pairs if condition is not False]


def comprehension(pairs: Sequence[tuple[Any, Thunk]]) -> list[Any]:
    """From each item's condition, and what computes it."""
    conditions = [truth(condition) for condition, _ in pairs]
    items = []
    for condition, (_, compute) in zip(conditions, pairs, strict=True):
        with path().under(condition):
            items.append(None if condition is False else compute())
    return lists.kept(items, conditions)


class Cursor:
    """What `iter` gives. Inside a merged branch, `next` moves it only where that is taken."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items, self._place = list(items), 0

    def advance(self) -> Any:
        place, self._place = self._place, t.add(self._place, t.number(path().guard()))
        return lists.item(self._items, place) if self._items else 0


class Table:
    """A dict whose keys are terms."""

    def __init__(self, pairs: Iterable[tuple[Formula, Any]]) -> None:
        self._pairs = list(pairs)

    def get(self, key: Formula, default: Any = None) -> Any:
        for own, value in self._pairs:
            default = branch(t.equal(own, key), lambda x=value: x, lambda x=default: x)  # type: ignore[misc]
        return default


def table(pairs: list[tuple[Any, Any]]) -> Any:
    return Table(pairs) if any(type(key) is Term for key, _ in pairs) else dict(pairs)


@dataclass
class Bag:
    """A set of terms, of which only the length can be asked."""

    length: Formula


# Operators


def equal(a: Any, b: Any) -> Any:
    a, b = (list(x) if type(x) is Vector else x for x in (a, b))
    if type(a) in _LISTS and type(b) in _LISTS:
        if Sorted in (type(a), type(b)):
            return a.equals(list(b)) if type(a) is Sorted else b.equals(list(a))
        if Dims in (type(a), type(b)):
            return Dims.of(a).equals(Dims.of(b))
        if type(a) is type(b):
            return len(a) == len(b) and t.every(map(truth, map(equal, a, b)))
    if Bag in (type(a), type(b)):
        raise Unsupported("there is no encoding of sets of sizes")
    if Lazy in (type(a), type(b)) and (a is None or b is None):
        return False
    return a == b


def unequal(a: Any, b: Any) -> Any:
    return a != b if Lazy in (type(a), type(b)) else negation(equal(a, b))


def identical(a: Any, b: Any) -> Any:
    if type(a) is Term and a.sort == BOOL and type(b) is bool:
        return a if b else t.not_(a)
    return a is b


def contains(item: Any, container: Any) -> Formula:
    if type(item) is Kind:
        return item.among(container)
    if hasattr(type(container), "holds_key"):
        return container.holds_key(item)
    if type(item) is Type:
        return item.split(lambda own: any(own == other for other in container))
    if type(container) in _LISTS or type(item) is Term:
        return t.some(truth(equal(item, other)) for other in container)
    return item in container


def get(container: Any, key: Any) -> Any:
    if type(key) is Term and isinstance(container, list | tuple):
        return lists.item(container, key)
    return container[key]


def put(container: Any, key: Any, value: Any) -> None:
    if type(key) is Term and type(container) is list:
        container[:] = lists.with_item(container, key, value)
    else:
        container[key] = value


def count(container: Any, item: Any) -> Any:
    if type(container) not in _LISTS:
        return container.count(item)
    return t.total(t.number(truth(equal(item, other))) for other in container)


def index(container: Any, item: Any) -> Any:
    if type(container) not in _LISTS:
        return container.index(item)
    return lists.position([truth(equal(item, other)) for other in container])


# Built-in functions


def _has_terms(items: Iterable[Any]) -> bool:
    return Term in map(type, items)


def _type(x: Any) -> Any:
    if type(x) is Term:
        return {BOOL: bool, INT: int}.get(x.sort, float)
    return {Type: DataType, Dims: tuple, Vector: list, Lazy: np.ndarray}.get(type(x), type(x))


def _isinstance(x: Any, wanted: Any) -> bool:
    return issubclass(_type(x), wanted)


def _int(x: Any) -> Any:
    if type(x) is Lazy or (type(x) is Term and x.sort not in (BOOL, INT)):
        raise Unsupported("there is no encoding of a float as a size")
    return t.number(x) if type(x) is Term else int(x)


def _len(x: Any) -> Any:
    if type(x) in (Bag, Vector):
        return path().resolved(x.length)
    if type(x) is Dims:
        return path().resolved(x.rank)
    return x.shape[0] if type(x) is Lazy else len(x)


def _set(items: Iterable[Any] = ()) -> Any:
    if not _has_terms(items := list(items)):
        return {tuple(x) if type(x) is Dims else x for x in items}
    fewer = path().unknown("length", INT, 0, len(items) - 1)
    return Bag(t.ite(lists.distinct(items), len(items), fewer))


def _extreme(real: Callable[..., Any], join: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def run(*args: Any, **options: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if _has_terms(items) and "key" not in options:
            return reduce(join, items)
        return real(items, **options)

    return run


def _sorted(items: Iterable[Any], **options: Any) -> Any:
    return (
        Sorted(items)
        if _has_terms(items := list(items)) and not options
        else sorted(items, **options)
    )


def _next(items: Any, *default: Any) -> Any:
    return items.advance() if type(items) is Cursor else next(iter(items), *default)


def _filter(test: Any, items: Iterable[Any]) -> Filtered:
    if type(items) is Vector and test is None and items.is_open():
        every = list(map(items.read, range(lists.MAX_RANK)))
        return Filtered(
            every, [t.and_(t.less(n, items.length), truth(x)) for n, x in enumerate(every)]
        )
    items = list(items)
    return Filtered(items, [truth(test(item) if test else item) for item in items])


def _eager(function: Callable[..., Iterable[Any]]) -> Callable[..., list[Any]]:
    """A merged function may read its arguments several times."""
    return lambda *args, **options: list(function(*args, **options))


# Types must stay types, so these stand in only where they are called by name.
CALLED: dict[str, Callable[..., Any]] = {"int": _int, "bool": truth, "type": _type, "set": _set}
BUILTINS: dict[str, Any] = {
    **vars(builtins),
    **{name: _eager(getattr(builtins, name)) for name in ("map", "zip", "enumerate", "reversed")},
    "all": lambda items: t.every(map(truth, items)),
    "any": lambda items: t.some(map(truth, items)),
    "filter": _filter,
    "isinstance": _isinstance,
    "iter": Cursor,
    "len": _len,
    "max": _extreme(max, t.maximum),
    "min": _extreme(min, t.minimum),
    "next": _next,
    "sorted": _sorted,
}
