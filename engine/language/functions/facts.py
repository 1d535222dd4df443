"""Functions that ask what is known about a value."""

import math
from typing import Any

import onnx_ir as ir

from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.sizes import Size, Symbol, elements_of, shape_of
from rewrite.engine.graph.walk import nested_graphs, nested_nodes
from rewrite.engine.language import operators
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.table import function
from rewrite.engine.language.patterns import op_name
from rewrite.engine.language.values import Ref, Unknown
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import has_trait


@function
def shape(x: Any) -> list[Size]:
    if not isinstance(x, Ref):
        return list(v.array(x).data.shape)
    if (sizes := shape_of(x.value)) is None:
        raise Unknown(f"the rank of {x} is unknown")
    return list(sizes)


@function
def rank(x: Any) -> int:
    return len(shape(x))


@function
def size(x: Any) -> Any:
    return math.prod(shape(x))


@function
def bytes_(x: Any) -> Any:
    return (size(x) * dtype(x).bitwidth + 7) // 8


@function
def dtype(x: Any) -> ir.DataType:
    if not isinstance(x, Ref):
        whole = v.array(x)
        return ir.DataType.from_numpy(whole.data.dtype if whole.dtype is None else whole.dtype)
    if not isinstance(x.value.type, ir.TensorType):
        raise Unknown(f"the type of {x} is unknown, or no tensor")
    return x.value.type.dtype


@function
def elements(x: Any) -> list[Any]:
    if not isinstance(x, Ref):
        return v.items(x)
    if (sizes := elements_of(x.value)) is None:
        raise Unknown(f"the elements of {x} are unknown")
    return list(sizes)


@function
def present(x: Any) -> bool:
    return x is not None


@function
def default(x: Any, otherwise: Any) -> Any:
    return otherwise if x is None else x


@function
def known(x: Any) -> bool:
    return all(map(known, x)) if isinstance(x, list) else not isinstance(x, Unknown)


@function
def static(x: Any) -> bool:
    if isinstance(x, Ref):
        return x.editor.is_constant(x.value)
    if isinstance(x, ir.Graph):
        return _is_closed(x)
    return all(map(static, x)) if isinstance(x, list) else not isinstance(x, Symbol | Unknown)


def _is_closed(graph: ir.Graph) -> bool:
    """Whether all that it reads from outside is constant, and constants can pass through it."""
    inside = set(nested_graphs(graph))
    for node in nested_nodes(graph):
        if node.domain or has_trait(node, Trait.RANDOM) or has_trait(node, Trait.DEQUANTIZES):
            return False
        if any(x and x.graph not in inside and tensor_of(x) is None for x in node.inputs):
            return False
    return True


@function
def same(a: Any, b: Any) -> bool:
    try:
        return operators.equal(a, b)
    except (Unknown, ValueError):
        return False


@function
def op(x: Any) -> str:
    producer = in_graph(x).value.producer()
    return op_name((producer.domain, producer.op_type)) if producer else ""


@function
def name(x: Any) -> str:
    return in_graph(x).value.name or ""


@function
def node_name(x: Any) -> str:
    producer = in_graph(x).value.producer()
    return (producer and producer.name) or ""


@function
def is_output(x: Any) -> bool:
    return in_graph(x).value.is_graph_output()


@function
def inputs(x: Any) -> list[Ref]:
    producer = (ref := in_graph(x)).value.producer()
    return [Ref(value, ref.editor) for value in (producer.inputs if producer else ()) if value]


@function
def users(x: Any) -> list[Ref]:
    ref = in_graph(x)
    return [Ref(node.outputs[0], ref.editor) for node in ref.value.consumers()]


@function
def readers(x: Any) -> int:
    value = in_graph(x).value
    return len(value.consumers()) + value.is_graph_output()


@function
def opset(x: Any) -> int:
    value = (ref := in_graph(x)).value
    node = value.producer() or next(iter(value.consumers()), None)
    if node is None or (version := ref.editor.opset(node)) is None:
        raise Unknown(f"the opset at {x} is unknown")
    return version


@function
def matched() -> int:
    """Only its name and arity are used: the scope of a match knows the answer."""
    raise TypeError("there is no match here")


def in_graph(x: Any) -> Ref:
    if not isinstance(x, Ref):
        raise v.unusable(x)
    return x
