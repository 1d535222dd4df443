"""What follows from an op's schema alone: the opsets that can hold a node, and its types."""

from collections.abc import Sequence
from functools import cache

import onnx
from onnx.defs import OpSchema
from onnx_ir import DataType

from rewrite.engine.fuzz.dtypes import DTYPES
from rewrite.engine.fuzz.node import DrawnNode, schema_at
from rewrite.engine.fuzz.sketch import Value
from rewrite.engine.fuzz.solver import Variable
from rewrite.engine.language.dtypes import DTYPES as NAMED_DTYPES
from rewrite.engine.ops import schemas
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.ops.schemas import kernel_types
from rewrite.engine.verify.oracle import CannotRun, Oracle

OLDEST_OPSET = 7


@cache
def opsets() -> range:
    """The opsets that both rules and the oracle cover."""
    for newest in range(onnx.defs.onnx_opset_version(), OLDEST_OPSET, -1):
        header = f'<ir_version: 10, opset_import: ["" : {newest}]>'
        try:
            Oracle(onnx.parser.parse_model(header + "g (float x) => (float y) { y = Neg(x) }"))
        except CannotRun:
            continue
        break
    return range(OLDEST_OPSET, newest + 1)


def warm_up() -> None:
    """Fill the caches once, before processes are forked."""
    opsets()
    kernel_types("", "Add", 14)


def as_attributes(op: DrawnNode, opset: int) -> dict[int, str]:
    """The positions of the inputs that are attributes at that opset, with their names."""
    return _moved(op.name, op.schema_at(opset))


@cache
def _moved(name: str, schema: OpSchema) -> dict[int, str]:
    moved = entry_of(schemas.split_op(name)).moved
    return {at: each for each, at in moved.items() if each in schemas.attributes_of(schema)}


def holding(op: DrawnNode) -> frozenset[int]:
    """The opsets that can hold the node."""
    computed = tuple(value and value.computed for value in op.inputs)
    return _holding(op.name, computed, len(op.outputs), bool(op.fused))


@cache
def _holding(
    name: str, computed: tuple[bool | None, ...], outputs: int, fused: bool
) -> frozenset[int]:
    """`computed` is None for an input that is left out."""
    given = {at for at, each in enumerate(computed) if each is not None}

    def holds(opset: int) -> bool:
        schema = schema_at(name, opset)
        if (
            schema is None
            or schema.deprecated
            or schemas.has_lost_its_kernel(name, opset)
            or opset < entry_of(schemas.split_op(name)).drawn_since
        ):
            return False
        moved = _moved(name, schema)
        return (
            len(computed) >= schema.min_input
            and not (fused and moved.keys() & given)
            and outputs <= schema.max_output
            and all(not computed[at] if at in moved else at < schema.max_input for at in given)
        )

    return frozenset(filter(holds, opsets()))


def constrain_types(op: DrawnNode) -> None:
    """Values of one type variable have one type, for which ONNX Runtime has a kernel."""
    moved = as_attributes(op, op.opset)
    ties: dict[str, Variable] = {}
    sides: list[Sequence[Value | None]] = [op.inputs, op.outputs]
    for side, values in enumerate(sides):
        for at, value in enumerate(values):
            if value is None:
                continue
            is_attribute = not side and at in moved
            name, allowed = formal_types(op.today if is_attribute else op.schema, side, at)
            value.dtype.within(allowed)
            if name:
                value.dtype.set(ties.setdefault(name, value.dtype))
            if is_attribute:
                value.constant.set(True)
                if op.entry.promoted_type(at, None) == DataType.INT64:
                    value.dtype.set(DataType.INT64)


@cache
def formal_types(schema: OpSchema, side: int, position: int) -> tuple[str, frozenset[DataType]]:
    """The type variable of an input or output, if it has one, and the types that it can have."""
    formals = schema.outputs if side else schema.inputs
    formal = formals[min(position, len(formals) - 1)]
    allowed = _named(formal.types)
    implementations = kernel_types(schema.domain, schema.name, schema.since_version)
    kernels = [_named(each[formal.type_str]) for each in implementations if formal.type_str in each]
    if kernels:
        implemented = frozenset().union(*kernels)
        # A session computes float16 in float32 where it has no kernel.
        allowed &= implemented | ({DataType.FLOAT16} if DataType.FLOAT in implemented else set())
    tied = formal.is_homogeneous and "(" not in formal.type_str
    return formal.type_str if tied else "", allowed


def _named(types: set[str] | list[str]) -> frozenset[DataType]:
    names = (text.rpartition("(")[2].rstrip(")") for text in types)
    return frozenset(NAMED_DTYPES[name] for name in names if NAMED_DTYPES.get(name) in DTYPES)
