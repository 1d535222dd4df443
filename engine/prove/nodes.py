"""Adds a node to the graph of a proof, with the types and shapes that its schema and entry give.

What an entry requires is assumed of a matched node, and must be proved of a new one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import onnx
from onnx.defs import OpSchema
from onnx_ir import DataType

from rewrite.engine.graph.sizes import Fact
from rewrite.engine.language.patterns import op_name
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Opaque, Trait, Undecided
from rewrite.engine.ops.schemas import Op
from rewrite.engine.prove import containers
from rewrite.engine.prove.attributes import Stated
from rewrite.engine.prove.graph import Container, Corner, Node, Unproved, Value, graph
from rewrite.engine.prove.lazy import lifting, lists, python_subset
from rewrite.engine.prove.lazy.dtypes import ALL, Type, as_type
from rewrite.engine.prove.lazy.lists import MAX_RANK, Dims, Vector
from rewrite.engine.prove.lazy.reductions import free
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import Formula
from rewrite.engine.prove.results import require_no_trap, results_of

MISFIT = "its inputs do not fit together"
# A node with one of these problems is invalid. With any other it is a corner, and may run.
_INVALID = {
    MISFIT,
    python_subset.OUT_OF_RANGE,
    "its axis is out of range",
    "it names an axis twice",
    "perm does not fit",
    "its equation does not fit",
    "it has both pads and auto_pad",
    "it needs fmod=1 for floats",
    "it has options that only float8 takes",
}


class _OnTerms:
    """Goes before a lifted entry. It replaces only how facts are read and requirements are kept."""

    node: Node
    stated: Stated
    found: Any = None  # its shapes
    answers: Any = None  # see `python_subset.merging`

    def __getitem__(self, name: str) -> Any:
        return self.stated.lazily(name)

    def dtype(self) -> Any:
        return _own_type(self.node, 0) if "to" in self.stated.formals else super().dtype()  # type: ignore[misc]

    def result(self) -> Any:
        shape = self.shapes()[0]
        return shape if type(shape) is Dims else list(shape)

    def require(self, condition: Any, problem: str = MISFIT) -> None:
        path().demand(python_subset.truth(condition), problem)

    def partial(self, index: int) -> Vector:
        value, schema = self.node.inputs[index], schemas.described(self.node.op)
        assert value is not None and schema is not None
        if value.dtype.family() not in ("bool", "integer"):
            raise Unsupported(f"floats steer {self.node.op[1]}")
        *lead, length = value.dims.padded(1)
        with path().apart():
            path().demand(t.and_(t.at_least(1, value.dims.rank), Dims.of(lead).is_single()), MISFIT)
        paired = schemas.input_name(schema, index) in ("pads", "roi")
        if self.node.matched:  # a longer one is invalid, or gives a higher rank
            path().assume(t.at_least(MAX_RANK * (1 + paired), length))
        data = value.data()
        bounded = self.node.matched and not paired
        return Vector(length, lambda n: t.number(data.at([n])), bounded)

    def numbers(self, index: int) -> Vector | None:
        return self.partial(index) if self.has(index) else None  # type: ignore[attr-defined]

    def rank(self, index: int = 0) -> Formula:
        """That of another input than the first is mostly just compared with a number."""
        dims = self.dims(index)  # type: ignore[attr-defined]
        return path().resolved(dims.rank) if index else len(dims)

    def axis(self, axis: Formula = None, rank: Formula = None) -> Formula:
        found = super().axis(axis, None if rank is None else path().concrete(rank))  # type: ignore[misc]
        return graph().axis(found) if axis is None else found

    def axes(self, listed: Any, rank: Formula = None) -> Any:
        if type(listed) is Vector:  # it spares the paths of longer ones
            count = self.axis_count() if rank is None else rank  # type: ignore[attr-defined]
            self.require(t.at_least(count, listed.length), "it names an axis twice")
        found = super().axes(listed, rank)  # type: ignore[misc]
        return [graph().axis(*found)] if len(found) == 1 else found

    def matches(self, shape: Any, wanted: Any) -> list[Formula]:
        self.require(Dims.of(shape).equals(Dims.of(wanted)))
        return list(Dims.of(wanted))

    def broadcast(self, *shapes: Any) -> Dims:
        return lists.broadcast(*shapes, problem=MISFIT)

    def fits(self, shape: Any, whole: Any) -> None:
        self.require(Dims.of(shape).fits(Dims.of(whole)))

    def single(self, *indices: int) -> None:
        for dims in self.given(*indices):  # type: ignore[attr-defined]
            self.require(t.and_(t.at_least(1, dims.rank), dims.is_single()))

    def shapes(self) -> Any:
        return self.found or super().shapes()  # type: ignore[misc]


@cache
def _entry(op: Op) -> Any:
    return type(op[1], (_OnTerms, lifting.registry().ENTRIES.get(op, lifting.registry().Call)), {})


def add_node(
    op: Op,
    inputs: Sequence[Value | None],
    given: Mapping[str, Any],
    count: int = 1,
    open_: Iterable[str] | None = None,
    loose: bool = False,
) -> Node:
    """A matched node has `open_`: the attributes that may be anything."""
    if (schema := schemas.described(op)) is None:
        raise Unsupported(f"{op_name(op)} has no entry")
    if lifting.registry().entry_of(op).has_bodies:
        raise Unsupported(f"there is no encoding of the subgraphs of {op[1]}")
    whole, inputs = graph(), list(inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    name = f"{op[1]} {len(whole.nodes)}" if open_ is None else f"node {len(whole.nodes)}"
    node = Node(op, inputs, Stated(name, op, given, open_ or ()), matched=open_ is not None)
    facts = [x and Fact(x.dtype, None if isinstance(x, Container) else x.dims) for x in inputs]  # type: ignore[arg-type]
    call = node.stated.call = _entry(op)(op, schemas.NEWEST, facts, node.stated, count)
    call.node, call.answers = node, {}
    with path().demanding(partial(_demand, node)):
        _check_counts(node, schema, count)
        if hasattr(call, "contained"):
            node.outputs.append(result := containers.result_of(node, schema, name, MISFIT))
            if node.matched and not isinstance(result, Container):
                path().assume(t.at_least(MAX_RANK, result.dims.rank))
            result.node = node
            whole.nodes.append(node)
            return node
        types = _types(node, schema, count)
        if twin := _twin(node, count, range(len(inputs))):
            for corner in whole.corners:
                corner.carried |= corner.node is twin
            return twin
        shapes = _shapes(node, name, count, loose)
    results = cache(partial(results_of, node))
    for at, (dtype, dims) in enumerate(zip(types, shapes, strict=True)):
        if node.matched:
            path().assume(t.at_least(MAX_RANK, dims.rank))
        node.outputs.append(Value(f"{name}.{at}", dtype, dims, lambda at=at: results()[at]))  # type: ignore[misc]
        node.outputs[-1].node = node
    whole.nodes.append(node)
    with path().demanding(partial(_demand, node)):
        require_no_trap(node)
    return node


def _demand(node: Node, condition: Formula, problem: str) -> None:
    whole = graph()
    if not problem:
        return
    if not node.matched:
        alike = [x for x in whole.corners if (x.node.op, x.problem) == (node.op, problem)]
        for corner in alike:
            if t.same(*map(path().resolved, (corner.condition, condition))):
                corner.carried = True
                return
        whole.oblige(condition, f"the new {node.op[1]} may be invalid: {problem}")
    elif problem in _INVALID or whole.built_in:  # no built-in rule fires in a corner
        path().assume(condition)
    else:
        whole.corners.append(Corner(node, problem, condition))


def _check_counts(node: Node, schema: OpSchema, count: int) -> None:
    optional = OpSchema.FormalParameterOption.Optional
    formals = (schema.inputs[min(at, len(schema.inputs) - 1)] for at in range(len(node.inputs)))
    fit = schema.min_input <= len(node.inputs) <= schema.max_input and count <= schema.max_output
    if not fit or any(
        x is None and f.option != optional for x, f in zip(node.inputs, formals, strict=True)
    ):
        path().demand(False, MISFIT)
    for name, formal in node.stated.formals.items():
        if formal.required and not node.matched:
            path().demand(node.stated.holds_key(name), f"it needs '{name}'")
    for name in node.stated.given.keys() - node.stated.formals.keys():
        path().demand(t.not_(node.stated.holds_key(name)), f"it has no attribute '{name}'")


def _types(node: Node, schema: OpSchema, count: int) -> list[Type]:
    bound: dict[str, Type] = {}
    for position, value in enumerate(node.inputs):
        if value is not None:
            variable, allowed = schemas.formal_input(schema, position)
            _restrict(node, value.dtype, allowed)
            if node.matched:
                bound.setdefault(variable, value.dtype).unify(value.dtype)
            elif bound.setdefault(variable, value.dtype) != value.dtype:
                raise Unproved(f"the new {node.op[1]} has inputs of different types")
    types = []
    for position in range(count):
        formal = schema.outputs[min(position, len(schema.outputs) - 1)]
        allowed = _element_types(formal.type_str, schema)
        dtype = bound.get(formal.type_str)
        if dtype is None:
            dtype = Type(allowed) if len(allowed) == 1 else _own_type(node, position)
        _restrict(node, dtype, allowed)
        types.append(dtype)
    return types


@cache
def _element_types(variable: str, schema: OpSchema) -> frozenset[DataType]:
    formal = next(each for each in schema.outputs if each.type_str == variable)
    return frozenset(each for each in DataType if f"tensor({each.name.lower()})" in formal.types)


def _restrict(node: Node, dtype: Type, allowed: frozenset[DataType]) -> None:
    if not allowed:
        raise Unsupported(f"{node.op[1]} works on what is no tensor")
    if node.matched:
        dtype.narrow(allowed)
    elif not dtype.split(allowed.__contains__):
        # The engine skips such a match. That is a fault only in a type that models have.
        dtype.narrow(each for each in dtype.options if each.numpy().isbuiltin == 1)
        raise Unproved(f"the new {node.op[1]} does not take {min(dtype.options).name.lower()}")


def _own_type(node: Node, position: int) -> Type:
    """That of a result which has no input's."""
    stated, schema = node.stated, schemas.described(node.op)
    assert schema is not None
    if "to" in stated.formals:
        to = stated.value("to")
        return as_type(to if isinstance(to, Type) else DataType(path().concrete(to)))
    if node.op == ("", "ConstantOfShape"):
        return as_type(stated.value("value").dtype)
    if (dtype := node.call.dtype()) is not None:
        return as_type(dtype)
    names = ["" if x is None else f"x{at}" for at, x in enumerate(node.inputs)]
    proto = onnx.helper.make_node(node.op[1], names, [f"y{at}" for at in range(position + 1)])
    for name in stated.formals.keys() & {"dtype", "output_dtype"}:
        if (value := stated.value(name)) is not None:
            proto.attribute.append(onnx.helper.make_attribute(name, path().concrete(value)))
    given = {
        name: onnx.helper.make_tensor_type_proto(value.dtype.settle(), None)
        for name, value in zip(names, node.inputs, strict=True)
        if value is not None
    }
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, proto, given)[f"y{position}"]
        return as_type(DataType(found.tensor_type.elem_type))
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, LookupError):
        raise Unsupported(f"the type that {node.op[1]} gives is not known") from None


def _twin(node: Node, count: int, positions: Iterable[int]) -> Node | None:
    """For a new node: a matched one of its op and attributes that has these of its inputs."""
    positions = list(positions)
    for other in () if node.matched else graph().nodes:
        if (other.op, len(other.inputs), len(other.outputs)) == (node.op, len(node.inputs), count):
            if other.matched and all(other.inputs[at] is node.inputs[at] for at in positions):
                (words, numbers), (theirs, others) = (x.stated.signature() for x in (node, other))
                if words == theirs and t.keys(numbers) == t.keys(others):
                    return other if python_subset.truth(other.call.is_pure()) is True else None
    return None


def _shapes(node: Node, name: str, count: int, loose: bool) -> list[Dims]:
    call = node.call
    if Trait.RESHAPES in call.traits and Trait.ELEMENTWISE not in call.traits:
        if dims := _reshaped(node, name, loose):
            node.loose = True
            return dims
    try:
        found = call.checked_shapes()
        if found is None or len(found) < count:
            raise Unsupported(f"the entry of {node.op[1]} gives no shapes")
        shapes = [Dims.of(each) for each in found[:count]]
        if not all(t.is_formula(size) for dims in shapes for size in dims.slots):
            raise Unsupported(f"the entry of {node.op[1]} leaves a size open")
    except (Unsupported, Opaque, Undecided) as error:
        why = str(error) if type(error) is Unsupported else f"{node.op[1]} is not modelled"
        if not node.matched:
            raise Unsupported(why) from None
        graph().gaps.append(why)
        return [Dims.unknown(f"{name}.{at}") for at in range(count)]
    call.found = found
    return shapes


def _reshaped(node: Node, name: str, loose: bool) -> list[Dims] | None:
    """The shape, where it is enough that the op keeps the elements in order."""
    whole, (x, *others) = graph(), node.inputs
    assert x is not None
    if node.matched:
        if whole.precision.reshapes > loose:
            return None
        whole.loose.add("reshapes")
        dims = Dims.unknown(name)
        dims.count = x.size()
        path().assume(t.equal(t.product(dims.slots), dims.count))
        if node.op[1] == "Reshape" and others[0] is not None:
            path().assume(others[0].dims.equals(Dims.of([dims.rank])))
        return [dims]
    if others and others[0] is not None and (known := others[0].reshaping):
        if node.op[1] != "Reshape":
            raise Unsupported("only Reshape can take the result of `reshaping`")
        copies = t.or_(t.equal(known[0].rank, 0), x.dims.equals(known[0]))  # a scalar has no size
        fits = t.and_(copies, t.equal(t.product(known[1].padded(0)), x.size()))
        path().demand(t.and_(fits, t.equal(node.call["allowzero"], 0)), MISFIT)
        return [known[1]]
    twin = _twin(node, 1, range(1, len(node.inputs)))
    if twin is not None and twin.loose and twin.inputs[0] is not None:
        if path().implied(x.dims.equals(twin.inputs[0].dims)):
            return [twin.outputs[0].dims]
    return None


def leaf(name: str) -> Value:
    """A tensor that may be anything."""
    dims, dtype = Dims.unknown(name), Type(ALL, name)
    graph().leaves.append(value := Value(name, dtype, dims, lambda: free(name, dims, dtype)))
    return value
