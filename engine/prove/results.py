"""The elements that a node gives: by its entry's reference where that is exact, else unknown."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnx_ir import DataType

from rewrite.engine.ops import registry
from rewrite.engine.ops.call import Call, Trait
from rewrite.engine.prove.graph import Node, Value, graph
from rewrite.engine.prove.lazy import elements, python_subset
from rewrite.engine.prove.lazy.arrays import Index, Lazy, lazy
from rewrite.engine.prove.lazy.dtypes import WHOLE
from rewrite.engine.prove.lazy.numpy_subset import broadcast_to
from rewrite.engine.prove.lazy.reductions import everywhere, free
from rewrite.engine.prove.logic import floats
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unsupported, path
from rewrite.engine.prove.logic.terms import Formula


def results_of(node: Node) -> list[Lazy]:
    traits, whole, name = node.call.traits, graph(), node.op[1]
    if not path().decide(python_subset.truth(node.call.is_pure())):
        raise Unsupported(f"{name} may draw random numbers, or has no entry")
    if Trait.RESHAPES in traits:
        assert node.inputs[0] is not None
        return [node.inputs[0].data().reshaped(node.outputs[0].dims)]
    pointwise = Trait.ELEMENTWISE in traits and Trait.MOVES not in traits
    # The pattern takes these inputs in any order, and a sum of floats depends on it.
    pointwise &= (
        Trait.COMMUTATIVE not in traits or Trait.NEVER_ROUNDS in traits or len(node.inputs) < 3
    )
    pointwise = pointwise and not path().decide(
        python_subset.truth(node.call.depends_on_position())
    )
    if pointwise and not whole.precision.formulas:
        whole.loose.add("formulas")
        return [_some_function(node)]
    read = _unread if Trait.MEASURES in traits else Value.data
    inputs = [None if x is None else read(x) for x in node.inputs]
    if pointwise and whole.precision.real and Trait.CONVERTS not in traits:
        inputs = [None if x is None else _untyped(node, x) for x in node.inputs]
    try:
        with path().demanding(lambda condition, problem: None):
            found = _reference(node, inputs)
            passed_on = all(any(each is x for x in inputs) for each in found)
            untouched = passed_on and (len(inputs) == 1 or Trait.CONVERTS in traits)
            if not untouched and not _is_exact(node, inputs):
                return [_unless_unchanged(node, found, pointwise)]
            return [_declared(node, *pair) for pair in zip(node.outputs, found, strict=False)]
    except (Unsupported, NotImplementedError) as error:
        whole.gaps.append(str(error) or f"the reference of {name} does not cover all its inputs")
    return _anything(node, pointwise)


def _anything(node: Node, pointwise: bool) -> list[Lazy]:
    if pointwise:
        return [_some_function(node)]
    return [free(each.name, each.dims, each.dtype) for each in node.outputs]


def _unless_unchanged(node: Node, found: list[Lazy], pointwise: bool) -> Lazy:
    """Kernels round in their own ways, but none changes an element that it need only pass on."""
    first, (result, *others) = node.inputs[0], node.outputs
    why = f"how {node.op[1]} rounds is not known"
    if others or not first or not first.dtype.is_(result.dtype) or result.dtype.family() != "ieee":
        raise Unsupported(why)
    (unknown,), source = _anything(node, pointwise), first.data()
    found[0] = found[0].astype(result.dtype)

    def read(index: Index) -> Formula:
        element = source.spread_at(index, result.dims)
        kept = t.and_(first.dims.fits(result.dims), floats.alike(found[0].at(index), element))
        if not path().implied(t.implies(result.dims.holds(index), kept)):
            graph().gaps.append(why)
            return unknown.at(index)
        is_zero = floats.compare("eq", element, floats.constant(0, element.sort))
        flips = t.apply(f"{result.name}: sign", index, t.BOOL)  # as when a sum starts from 0
        return t.ite(t.and_(is_zero, flips), floats.negate(element), element)

    return Lazy(result.dims, result.dtype, read)


def _untyped(node: Node, value: Value) -> Lazy:
    """A literal beside real numbers, such as an exponent, is that number in each of its types."""
    result = node.outputs[0].dtype
    if value.number is None or value.dtype.is_(result) or result.kind != "f":
        return value.data()
    return broadcast_to(float(value.number), value.dims)


def _unread(value: Value) -> Lazy:
    return free(f"the contents of {value.name}", value.dims, value.dtype)


def _reference(node: Node, inputs: list[Lazy | None]) -> list[Lazy]:
    call = node.call
    if call.found is None or registry.entry_of(node.op).values is Call.values:
        raise Unsupported(f"{node.op[1]} has no reference")
    found = call.values(*inputs)
    found = [lazy(each) for each in (found if isinstance(found, list) else [found])]
    if len(found) < len(node.outputs):
        raise Unsupported(f"the reference of {node.op[1]} lacks an output")
    return found


def _is_exact(node: Node, inputs: Sequence[Lazy | None]) -> bool:
    """Whether the reference, in the proof's arithmetic, gives just what every kernel does."""
    traits, result = node.call.traits, node.outputs[0].dtype
    if Trait.NEVER_ROUNDS in traits:
        return True
    if graph().precision.real:
        if Trait.CONVERTS not in traits or node.matched or result.kind != "f":
            return True
        # Reals would hide that a rewrite brings in a narrower float.
        types = [
            x.dtype for n in graph().nodes if n.matched for x in n.outputs if x.dtype.kind == "f"
        ]
        return all(result.settle().bitwidth > each.bitwidth or result == each for each in types)
    types = [x.dtype for x in node.outputs] + [x.dtype for x in inputs if x is not None]
    if all(each.kind.among("biu") for each in types):
        return True
    if Trait.ROUNDS_ONCE in traits:
        return Trait.CONVERTS not in traits or bool(node.call.is_exact(*inputs))
    floats = (each for each in types if each.kind == "f")
    if Trait.CONVERTS not in traits or not all(each == DataType.FLOAT for each in floats):
        return False
    # A wider integer is rounded on its way to a float.
    return all(each.kind == "f" or each.split(lambda x: x.bitwidth <= 16) for each in types)


def _declared(node: Node, output: Value, found: Lazy) -> Lazy:
    """In the type and the shape that the node has."""
    found = found.astype(output.dtype)
    real = graph().precision.real and Trait.MOVES not in node.call.traits
    result = Lazy(
        output.dims, output.dtype, partial(_finite, node, output, found) if real else found.at
    )
    result.pool = result if found.pool is found else found.pool
    return result


def _finite(node: Node, output: Value, found: Lazy, index: Index) -> Formula:
    """The contract covers an original that stays finite, and the rewrite must then stay so too."""
    element, inside = found.at(index), output.dims.holds(index)
    if node.matched:
        path().note(t.implies(inside, elements.if_finite(element)))
    else:
        reason = f"the new {node.op[1]} may not stay finite"
        graph().oblige(t.implies(inside, elements.defined(element)), reason)
    return element


def _some_function(node: Node) -> Lazy:
    """Equal ops give equal results for equal elements, whatever those are."""
    output, inputs = node.outputs[0], [None if x is None else x.data() for x in node.inputs]
    node.stated.signature()

    def read(index: Index) -> Formula:
        words, numbers = node.stated.signature()
        types = [None if x is None else x.dtype for x in inputs]
        operands = [x.spread_at(index, output.dims) for x in inputs if x is not None]
        name = f"{node.op} {words} {types} {output.dtype}"
        return elements.unknown(name, [*numbers, *operands], output.dtype)

    return Lazy(output.dims, output.dtype, read)


def require_no_trap(node: Node) -> None:
    """Indices lie inside their axis, and no integer is divided by 0."""
    call, problem = node.call, "its inputs do not fit together"
    if call.found is None:
        return
    if call.indices is not None and len(sizes := call.indexed()) == 1:
        value = node.inputs[call.indices]
        assert value is not None
        indices = Lazy(value.dims, WHOLE, value.data().at)
        path().demand(everywhere((indices >= -sizes[0]) & (indices < sizes[0])), problem)
    elif call.indices is not None and not node.matched:
        raise Unsupported(f"there is no encoding of the indices of {node.op[1]}")
    # A conversion that is not defined gives some number, which `elements` leaves unknown.
    traps = registry.entry_of(node.op).is_defined is not Call.is_defined
    if traps and Trait.CONVERTS not in call.traits and not node.matched:
        if node.outputs[0].dtype.kind == "f":
            return
        inputs = [each.data() for each in node.inputs if each is not None]
        matched = [other for other in graph().nodes if other.matched and other.op == node.op]
        theirs = [[each.data() for each in other.inputs if each is not None] for other in matched]
        if not any(all(a.pool is b.pool for a, b in zip(inputs, x, strict=True)) for x in theirs):
            for other, arrays in zip(matched, theirs, strict=True):
                path().assume(python_subset.truth(other.call.is_defined(*arrays)))
            path().demand(python_subset.truth(call.is_defined(*inputs)), "it may divide by 0")
