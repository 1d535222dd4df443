"""Makes the most general graph that a pattern matches, with a path for each of its alternatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from onnx.defs import OpSchema
from onnx_ir import DataType

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rule
from rewrite.engine.ops import schemas
from rewrite.engine.prove.attributes import SINGLE, Others, Token
from rewrite.engine.prove.constants import Constant, from_attribute
from rewrite.engine.prove.graph import Node, Value, graph
from rewrite.engine.prove.lazy import elements
from rewrite.engine.prove.lazy.arrays import Index, Lazy, lazy
from rewrite.engine.prove.lazy.dtypes import ALL, Type, as_type
from rewrite.engine.prove.lazy.lists import Dims
from rewrite.engine.prove.lazy.reductions import everywhere, free
from rewrite.engine.prove.logic import floats
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Dead, Unsupported, path
from rewrite.engine.prove.logic.terms import BOOL, Formula
from rewrite.engine.prove.nodes import add_node, leaf
from rewrite.engine.rewriting.match import Match
from rewrite.engine.rewriting.match_data import is_filled_with

MAX_LIST = 4

_VARIADIC, _OPTIONAL = (
    OpSchema.FormalParameterOption.Variadic,
    OpSchema.FormalParameterOption.Optional,
)


def general_match(rule: Rule) -> Match:
    """Its values and nodes are those of `graph`."""
    maker = _Maker()
    root = maker.readers(rule.readers, rule.pattern) if rule.readers else maker.value(rule.pattern)
    for line in rule.others:
        maker.value(line)
    if root.node is None:
        raise Dead if not maker.skipped else Unsupported("it matches any op")
    for name in rule.variables if "sources" in graph().loose else ():
        maker.names.setdefault(name, Unsupported(f"'{name}' may be in what was not looked at"))
    parts: Any = root, (root.node,), tuple(graph().nodes), maker.names
    return Match(rule, *parts)


class _Maker:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {}
        self.skipped = False  # whether a node of any op was taken for a free value
        self._named_by: dict[str, p.Input] = {}
        self._anonymous = 0

    def readers(self, readers: p.Readers, pattern: p.Pattern) -> Value:
        results, owns = [], []
        for _ in range(path().choose(range(1, MAX_LIST + 1))):
            results.append(self.value(pattern))
            owns.append({name: self.names.pop(name, None) for name in readers.own})
        self.names |= {name: [own[name] for own in owns] for name in readers.own}
        self.names[readers.results] = results
        return results[0]

    def value(self, pattern: p.Pattern) -> Value:
        match pattern:
            case p.Tensor():
                return self._tensor(
                    pattern, self.names.get(pattern.name or "") or self._leaf(pattern.name)
                )
            case p.Literal():
                return self._literal(pattern)
            case p.Named(tensor=p.Tensor(name=str(name))) if name in self.names:
                if self._named_by.get(name) is not pattern:
                    raise Unsupported(f"'{name}' is matched by two patterns")
                return self._tensor(pattern.tensor, self.names[name])
            case p.Named():
                if pattern.tensor.name:
                    self._named_by[pattern.tensor.name] = pattern
                if not graph().precision.sources and _is_only_a_source(pattern.pattern):
                    graph().loose.add("sources")
                    self.skipped = True
                    return self._tensor(pattern.tensor, self._leaf(pattern.tensor.name))
                return self._tensor(pattern.tensor, self.value(pattern.pattern))
            case p.Choice():
                return self.value(_of_types(pattern) or path().choose(pattern.options))
            case p.Use():
                if pattern.recursive:
                    raise Unsupported(f"the pattern '{pattern.name}' can match at any depth")
                found = self.value(pattern.body)
                for name in pattern.fresh:
                    self.names.pop(name, None)
                return found
            case p.Output():
                if pattern.name not in self.names:
                    self._node(pattern.node)
                if self.names[pattern.name] is None:
                    raise Dead
                return self.names[pattern.name]  # type: ignore[no-any-return]
            case p.Node() if not pattern.ops or any(map(p.is_open, pattern.ops)):
                parts = p.walk(*pattern.inputs)
                if (
                    pattern.label
                    or pattern.attributes
                    or pattern.outputs
                    or getattr(pattern.rest, "name", None)
                    or any(getattr(x, "name", None) for x in parts)
                ):
                    raise Unsupported("it matches any op")
                self.skipped = True
                return self._leaf(None)
            case p.Node():
                return self._node(pattern).outputs[0]

    def _leaf(self, name: str | None) -> Value:
        self._anonymous += name is None
        name = name or f"_{self._anonymous}"
        taken = sum(each.name.partition("'")[0] == name for each in graph().leaves)
        return leaf(name + "'" * taken)

    def _tensor(self, pattern: p.Tensor, value: Value) -> Value:
        if pattern.name:
            self._bind(pattern.name, value)
        value.constant |= pattern.const
        value.dtype.narrow(pattern.dtypes or ALL)
        if (shape := pattern.shape) is not None:
            gaps = [at for at, each in enumerate(shape) if isinstance(each, p.BindMany)]
            rank = len(shape) - len(gaps)
            path().assume((t.at_least if gaps else t.equal)(value.dims.rank, rank))
            if gaps == [0] and not shape[0].name:  # type: ignore[union-attr]
                self._fit(shape[1:], value.dims.padded(rank)[-rank:] if rank else [])
            elif not gaps or any(not isinstance(x, p.Bind | p.BindMany) or x.name for x in shape):
                self._fit(shape, list(value.dims))
        return value

    def _literal(self, pattern: p.Literal) -> Value:
        value, wanted = self._leaf(None), pattern.value
        value.constant = True
        if isinstance(wanted, tuple):
            path().assume(t.equal(value.dims.rank, 1))
            if not any(isinstance(each, p.BindMany) for each in wanted):
                path().assume(t.equal(value.dims.slots[-1], len(wanted)))
            if all(type(each) is int for each in wanted):
                value.example = wanted
                value.fill(lambda: lazy(list(wanted)).astype(value.dtype))
                value.dtype.narrow(x for x in ALL if all(x in _holding(n) for n in wanted))
            else:
                self._fit(wanted, Constant(value.data(), value.dtype).rows())
            return value
        path().assume(t.every(t.less(0, size) for size in value.dims.slots))
        if isinstance(wanted, p.Near):
            graph().gaps.append(f"{pattern.span.words} is only near a number")
            value.dtype.narrow(floats.FLOATS if wanted.value % 1 > wanted.tolerance else ALL)
            value.example = wanted.value
            return value
        value.dtype.narrow(_holding(wanted))
        value.example = value.number = wanted
        value.fill(lambda: _filled(value, wanted))
        return value

    def _node(self, pattern: p.Node) -> Node:
        op = path().choose(pattern.ops)
        if (schema := schemas.described(op)) is None:
            raise Unsupported(f"{p.op_name(op)} has no entry")
        if pattern.label:
            self._bind(pattern.label, op)
        inputs: list[Value | None] = []
        for each in pattern.inputs:
            inputs += self._inputs(each, schema, len(inputs))
        formals = schemas.attributes_of(schema)
        given, open_ = {}, [name for name in formals if pattern.rest or formals[name].required]
        for name, wanted in pattern.attributes.items():
            while isinstance(wanted, p.OneOf):
                wanted = path().choose(wanted.options)
            if name in formals and _is_literal(wanted):
                given[name] = _attribute(name, formals[name], wanted)
        # A node need not state one that has the value which the pattern gives it.
        open_ = list(dict.fromkeys([*open_, *(x for x in pattern.attributes if x in formals)]))
        loose = not any(
            _binds(x) for x in (*pattern.inputs[1:], *pattern.attributes.values(), pattern.rest)
        )
        unread = [x for x in pattern.outputs if _is_unread(x)]
        count = self._count(pattern, op, schema, unread)
        node = add_node(op, inputs, given, count, open_, loose)
        for name, wanted in pattern.attributes.items():
            if name not in given and _binds(wanted):
                self._fit(wanted, from_attribute(node.stated.value(name)))
        if pattern.rest and pattern.rest.name:
            others = (name for name in formals if name not in pattern.attributes)
            self._bind(pattern.rest.name, Others(node.stated, others))
        self._outputs(pattern.outputs, node.outputs, unread)
        return node

    def _inputs(self, pattern: p.Input, schema: OpSchema, position: int) -> list[Value | None]:
        def formal(at: int) -> Any:
            return schema.inputs[min(at, len(schema.inputs) - 1)].option

        if isinstance(pattern, p.Optional):
            inner = pattern.pattern
            name = inner.name if isinstance(inner, p.Tensor) else None
            if name in self.names:
                absent = self.names[name] is None
            else:
                absent = not getattr(inner, "options", True) or path().choose([True, False])
            if absent and name:
                self.names[name] = None
            return [None if absent else self.value(inner)]
        if not isinstance(pattern, p.Rest):
            return [self.value(pattern)]
        tensor = pattern.tensor
        if pattern.source and tensor.name not in self.names:
            self._node(pattern.source)
        if tensor.name in self.names:
            values = self.names[tensor.name]
        else:
            most = MAX_LIST if formal(1 << 30) == _VARIADIC else schema.max_input - position
            last = position + path().choose(range(max(most, 0) + 1)) - 1
            values = [
                None
                if at < last and formal(at) == _OPTIONAL and path().choose([True, False])
                else self._leaf(tensor.name)
                for at in range(position, last + 1)
            ]
        if tensor.name:
            self.names[tensor.name] = values
        each = p.Tensor(tensor.span, None, tensor.const, tensor.dtypes, tensor.shape)
        return [value and self._tensor(each, value) for value in values]

    def _count(self, pattern: p.Node, op: schemas.Op, schema: OpSchema, unread: list[Any]) -> int:
        binds = pattern.outputs
        named = sum(isinstance(bind, p.Bind) for bind in binds)
        if named < len(binds) and any(isinstance(bind, p.BindIfRead) for bind in binds):
            raise Unsupported("there is no encoding of a list of outputs beside an optional one")
        if named == len(binds):
            while named and binds[named - 1] in unread and not schemas.has_variadic_outputs(op):
                named -= 1
            return max(named, schema.min_output, 1)
        most = min(schema.max_output, named + MAX_LIST * (len(binds) - named))
        return path().choose(range(max(named, schema.min_output, 1), most + 1))

    def _outputs(
        self, binds: Sequence[p.Bind | p.BindMany], outputs: list[Value], unread: list[Any]
    ) -> None:
        left = list(outputs)
        for at, bind in enumerate(binds):
            bound: Any
            if isinstance(bind, p.BindMany):
                spare = len(left) - sum(isinstance(x, p.Bind) for x in binds[at + 1 :])
                shares = any(isinstance(x, p.BindMany) for x in binds[at + 1 :])
                count = path().choose(range(spare + 1)) if shares else spare
                bound, left = left[:count], left[count:]
            else:
                bound, left = None if bind in unread else left[0], left[1:]
            if bind.name:
                self._bind(bind.name, bound)

    def _fit(self, wanted: p.Datum, actual: Any) -> None:
        match wanted:
            case p.Bind(name=name) | p.BindMany(name=name):
                if name:
                    self._bind(name, actual)
            case p.OneOf():
                self._fit(path().choose(wanted.options), actual)
            case tuple():
                actual = actual.rows() if isinstance(actual, Constant) else actual
                gap = next((n for n, x in enumerate(wanted) if isinstance(x, p.BindMany)), None)
                if isinstance(actual, list) and gap is not None and len(actual) >= len(wanted) - 1:
                    end = len(actual) - (len(wanted) - gap - 1)
                    actual = [*actual[:gap], actual[gap:end], *actual[end:]]
                if isinstance(actual, Token):
                    return
                if not isinstance(actual, list) or len(actual) != len(wanted):
                    raise Dead
                for pair in zip(wanted, actual, strict=True):
                    self._fit(*pair)
            case p.Near():
                graph().gaps.append("an attribute is only near a number")
            case _ if isinstance(actual, Constant):
                if not isinstance(wanted, str) and float(wanted).is_integer() and abs(wanted) < 256:
                    path().assume(everywhere(actual.data == int(wanted)))
            case _:
                _agree(wanted, actual)

    def _bind(self, name: str, value: Any) -> None:
        _agree(self.names.setdefault(name, value), value)


def _is_only_a_source(pattern: p.Pattern) -> bool:
    """Whether it matches nodes, and gives no name to anything."""
    parts = list(p.walk(pattern))
    nodes = [x for x in parts if isinstance(x, p.Node)]
    return (
        bool(nodes)
        and not any(getattr(x, "name", None) for x in parts if not isinstance(x, p.Use))
        and not any(x.label or x.outputs or getattr(x.rest, "name", None) for x in nodes)
        and not any(_binds(x) and not _is_literal(x) for n in nodes for x in n.attributes.values())
    )


def _is_unread(bind: p.Bind | p.BindMany) -> bool:
    return isinstance(bind, p.BindIfRead) and (bind.refused or path().choose([True, False]))


def _agree(a: Any, b: Any) -> None:
    """Assume what follows from one name's standing for both. Assuming less is always safe."""
    if a is b:
        return
    if t.is_formula(a) and t.is_formula(b):
        path().assume(t.equal(a, b))
    elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for pair in zip(a, b, strict=True):
            _agree(*pair)
    elif isinstance(a, Others) and isinstance(b, Others):
        for name in sorted(a.keys() & b.keys()):
            _agree(*(from_attribute(each.source.value(name)) for each in (a, b)))
    elif isinstance(a, Type) and isinstance(b, Type):
        a.unify(b)
    elif isinstance(a, Constant) and isinstance(b, Constant):
        if t.same(a.data.size, 1) and t.same(b.data.size, 1) and a.data.dtype.is_(b.data.dtype):
            path().assume(t.equal(a.data.at(), b.data.at()))
    elif isinstance(a, Value) or isinstance(b, Value):
        if a is not None and b is not None:
            raise Unsupported("one name stands for the results of two nodes")
        raise Dead
    elif {type(a), type(b)} <= {str, tuple, list, type(None)} and (type(a) is list or a != b):
        raise Dead


def _of_types(choice: p.Choice) -> p.Pattern | None:
    """`float x | float16 x` as one pattern."""
    named = [each for each in choice.options if isinstance(each, p.Named)]
    if len(named) == len(choice.options) and all(x.pattern is named[0].pattern for x in named):
        tensor = _of_types(replace(choice, options=tuple(each.tensor for each in named)))
        plain = isinstance(tensor, p.Tensor) and tensor.name is None
        return replace(named[0], tensor=tensor) if plain else None  # type: ignore[arg-type]
    options = [each for each in choice.options if isinstance(each, p.Tensor)]
    alike = {(each.name, each.const, each.shape) for each in options}
    if len(options) < len(choice.options) or len(alike) != 1:
        return None
    dtypes = frozenset().union(*(each.dtypes or ALL for each in options))
    return p.Tensor(choice.span, options[0].name, options[0].const, dtypes, options[0].shape)


def _binds(pattern: Any) -> bool:
    """Whether it says more than `_` does."""
    if isinstance(pattern, p.Optional):
        return _binds(pattern.pattern)
    if isinstance(pattern, p.Tensor):
        return bool(pattern.name or pattern.shape is not None)
    return pattern is not None and not (isinstance(pattern, p.Bind) and pattern.name is None)


def _is_literal(wanted: p.Datum) -> bool:
    return (
        all(map(_is_literal, wanted))
        if isinstance(wanted, tuple)
        else isinstance(wanted, int | float | str)
    )


def _attribute(name: str, formal: OpSchema.Attribute, wanted: Any) -> Any:
    match schemas.attribute_kind(formal):
        case "FLOAT":
            return lazy(wanted).astype(SINGLE)
        case "TENSOR" if not isinstance(wanted, tuple):
            value = Value(
                f"{name} {len(graph().nodes)}",
                Type(_holding(wanted), f"{name} {len(graph().nodes)}"),
                Dims.of([1]),
                lambda: lazy(0),
            )
            return _filled(value, wanted)
        case "INT" if name == "to":
            return as_type(DataType(wanted))
        case "INT":
            return int(wanted)
        case "INTS" | "STRING" | "STRINGS":
            return wanted
    raise Unsupported(f"there is no encoding of the attribute '{name}'")


@cache
def _holding(number: Any) -> frozenset[DataType]:
    """The types in which a constant can match this literal."""

    def holds(dtype: DataType) -> bool:
        if dtype == DataType.STRING:
            return False
        with np.errstate(all="ignore"):
            return is_filled_with(np.array(number).astype(dtype.numpy()), number)

    return frozenset(filter(holds, ALL))


def _filled(value: Value, number: Any) -> Lazy:
    anything = free(value.name, value.dims, value.dtype)

    def read(index: Index) -> Formula:
        if (sort := value.dtype.sort()) is None:
            return anything.at(index)
        if number or sort not in floats.DTYPES:
            return elements.literal(number, value.dtype)
        negative = t.apply(f"{value.name}: sign", index, BOOL)
        return t.ite(negative, floats.constant(-0.0, sort), floats.constant(0.0, sort))

    return Lazy(value.dims, value.dtype, read)
