"""Types, shapes and elements of one op's outputs, worked out once for each signature."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.graph.constants import Array, tensor_of
from rewrite.engine.graph.node_checks import attributes_key
from rewrite.engine.graph.sizes import UNKNOWN, Dims, Fact, Size, Symbol, fact_of, is_tracked
from rewrite.engine.ops.call import Call, InvalidNode, Opaque, Partial, Undecided, count, may_wrap
from rewrite.engine.ops.registry import entry_of, output_count, steering_contents
from rewrite.engine.ops.schemas import Op, at_opset, plain

CACHE_ENTRIES = 20_000
_PROBE_SIZE = 5040  # divisible by most head counts and block sizes
_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)


class Draft(NamedTuple):
    """A Fact with None for each size that only the data decides."""

    type: ir.DataType | ir.TypeProtocol | None = None
    shape: Partial | None = None
    elements: Partial | None = None

    def complete(self, prior: Fact = UNKNOWN) -> Fact:
        """Fill the gaps from what was known of the same value, or else with new unknowns."""
        if prior is UNKNOWN and self.elements is None and None not in (self.shape or ()):
            return Fact._make(self)
        return Fact(
            prior.type if self.type is None else self.type,
            _filled(self.shape, prior.shape, True),
            _filled(self.elements, prior.elements, False),
        )


def _filled(sizes: Partial | None, prior: Dims | None, nonnegative: bool) -> Dims | None:
    if sizes is None or sizes == prior:
        return prior
    if prior is None or len(prior) != len(sizes):
        return tuple([Symbol.fresh(nonnegative) if size is None else size for size in sizes])
    return tuple(
        old if size is None or (isinstance(old, int) and isinstance(size, Symbol)) else size
        for size, old in zip(sizes, prior, strict=True)
    )


class Signature:
    """All that decides what one op gives. Nodes that are alike share one."""

    def __init__(self, call: Call, inputs: "Inputs", attributes: Mapping[str, ir.Attr]) -> None:
        self.call, self._inputs, self._attributes = call, inputs, dict(attributes)

    @cached_property
    def opacity(self) -> str:
        return self.call.opacity()

    @cached_property
    def _drafts(self) -> Sequence[Draft] | str:
        try:
            return _infer(self.call, partial(_ask_onnx, self.call, self._attributes), self._inputs)
        except InvalidNode as error:
            return str(error)

    def drafts(self) -> Sequence[Draft]:
        """Raises InvalidNode if the op cannot take these inputs."""
        if isinstance(drafts := self._drafts, str):
            raise InvalidNode(drafts)
        return drafts


_signatures: dict[object, Signature] = {}


def signature_of(
    node: ir.Node,
    opset: int,
    attributes: Mapping[str, ir.Attr] | None = None,
    fact: Callable[[ir.Value], Fact] = fact_of,
    tensor: Callable[[ir.Value], ir.TensorProtocol | None] = tensor_of,
) -> Signature:
    """By default with the node's own attributes, less those that refer to a call's."""
    op, values = (node._domain, node._op_type), node._inputs
    if attributes is None and (attributes := node._attributes.data):
        attributes = {name: each for name, each in attributes.items() if not each.is_ref()}
    entry = entry_of(op)
    inputs = tuple([None if value is None else fact(value) for value in values])
    contents = steering_contents(entry, values, inputs, tensor) if entry.steering else {}
    return _signature(op, opset, inputs, attributes, output_count(node), contents)


def infer_op(
    op: Op,
    opset: int,
    inputs: tuple[Fact | None, ...],
    attributes: Mapping[str, ir.Attr],
    outputs: int,
    contents: Mapping[int, Array],
) -> Sequence[Draft]:
    """Without a node. Raises InvalidNode if the op cannot take these inputs."""
    return _signature(op, opset, inputs, attributes, outputs, contents).drafts()


def _signature(
    op: Op,
    opset: int,
    inputs: tuple[Fact | None, ...],
    attributes: Mapping[str, ir.Attr],
    outputs: int,
    contents: Mapping[int, Array],
) -> Signature:
    steered = tuple((at, each.tobytes()) for at, each in contents.items()) if contents else None
    settings = attributes_key(attributes.values()) if attributes else None
    key = (op, opset, inputs, outputs, settings, steered)
    if (found := _signatures.get(key)) is None:
        stated = {name: plain(attribute) for name, attribute in attributes.items()}
        call = entry_of(op)(op, opset, inputs, stated, outputs, contents)
        found = Signature(call, inputs, attributes)
        if len(_signatures) >= CACHE_ENTRIES:
            _signatures.clear()
        if not attributes or settings == attributes_key(attributes.values()):  # none is large
            _signatures[key] = found
    return found


Inputs: TypeAlias = Sequence[Fact | None]


def _infer(call: Call, ask: Callable[[Inputs], list[Draft]], inputs: Inputs) -> list[Draft]:
    """ONNX's inference gives the types, and the op's entry the shapes."""
    drafts = ask(inputs)
    try:
        shapes = call.checked_shapes()
    except Opaque:
        return [Draft(draft.type) for draft in drafts]
    except Undecided:
        return [Draft(kind, sizes and (None,) * len(sizes)) for kind, sizes, _ in drafts]
    if any(isinstance(size, Symbol) for fact in inputs if fact for size in fact.shape or ()):
        drafts = _confirmed(ask, inputs, drafts)
    if shapes is None:
        return [Draft(kind, sizes and _agreed(sizes, sizes)) for kind, sizes, _ in drafts]
    pairs = zip(drafts, [*shapes, *[None] * len(drafts)], strict=False)
    drafts = [Draft(draft.type, _agreed(draft.shape, shape)) for draft, shape in pairs]
    match drafts:
        case [Draft(ir.DataType() as dtype, sizes)] if is_tracked(dtype, sizes):
            with suppress(Undecided, Opaque):
                found = [None if may_wrap(e, dtype) else e for e in call.elements(dtype)]
                if len(found) == count(sizes or ()) and (
                    not found or found.count(None) < len(found)
                ):
                    return [Draft(dtype, sizes, tuple(found))]
    return drafts


def _agreed(theirs: Partial | None, ours: Partial | None) -> Partial | None:
    """A size that ONNX's inference contradicts is not claimed: its checker would refuse it."""
    if ours is None or (theirs is not None and len(theirs) != len(ours)):
        return None
    return tuple(
        None if isinstance(b, int) and (b < 0 or (isinstance(a, int) and a != b)) else b
        for a, b in zip(theirs or ours, ours, strict=True)
    )


def _confirmed(
    ask: Callable[[Inputs], list[Draft]], inputs: Inputs, drafts: list[Draft]
) -> list[Draft]:
    """Some of ONNX's inference reads a dynamic size as 0. Keep what survives another reading."""
    fixed = [
        fact._replace(shape=tuple(s if isinstance(s, int) else _PROBE_SIZE for s in fact.shape))
        if fact and fact.shape
        else fact
        for fact in inputs
    ]
    try:
        probes = ask(fixed)
    except InvalidNode:
        probes = drafts
    empty = any(0 in (*(f.shape or ()), *(f.elements or ())) for f in inputs if f)
    confirmed = []
    for draft, probe in zip(drafts, probes, strict=True):
        if draft.shape is not None and probe.shape is not None:
            sizes = tuple(
                None if isinstance(a, int) and (a != b or (a == 0 and not empty)) else a
                for a, b in zip(draft.shape, probe.shape, strict=False)
            )
            same_rank = len(draft.shape) == len(probe.shape)
            draft = Draft(draft.type, sizes if same_rank else None)
        confirmed.append(draft)
    return confirmed


def _ask_onnx(call: Call, attributes: Mapping[str, ir.Attr], inputs: Inputs) -> list[Draft]:
    """About the node as it is written."""
    schema = at_opset(call.op, call.opset)
    if schema is None:
        return [*map(Draft, call.dtypes()), *[Draft()] * call.outputs][: call.outputs]
    names = ["" if fact is None else f"i{index}" for index, fact in enumerate(inputs)]
    outputs = [f"o{index}" for index in range(call.outputs)]
    node = onnx.NodeProto(op_type=call.name, domain=schema.domain, input=names, output=outputs)
    for name, attribute in attributes.items():
        ir.serde.serialize_attribute_into(node.attribute.add(), attribute)
        node.attribute[-1].name = name
    symbols: dict[Symbol, str] = {}
    types, data = {}, {}
    for index, (name, fact) in enumerate(zip(names, inputs, strict=True)):
        if fact is None:
            continue
        types[name] = _type_proto(fact, symbols)
        if index in call.contents:
            data[name] = onnx.numpy_helper.from_array(call.contents[index])
        elif fact.elements is not None and Symbol not in map(type, fact.elements):
            assert isinstance(fact.type, ir.DataType)
            dims = [size for size in fact.shape or () if isinstance(size, int)]
            data[name] = onnx.numpy_helper.from_array(
                np.array(fact.elements, fact.type.numpy()).reshape(dims)
            )
    opsets = [onnx.helper.make_opsetid(schema.domain, call.opset)]
    inferred = {}
    if all(fact is None or fact.type is not None for fact in inputs):
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, None, opsets
            )
        except (*_REFUSALS, ValueError, RuntimeError, IndexError) as error:
            raise InvalidNode(" ".join(str(error).split())) from error
    by_name = {name: symbol for symbol, name in symbols.items()}
    drafts = [_draft(inferred.get(name), by_name) for name in outputs]
    return [
        draft._replace(type=call.dtype() or _constrained_type(schema, inputs, index))
        if draft.type is None
        else draft
        for index, draft in enumerate(drafts)
    ]


def _constrained_type(schema: OpSchema, inputs: Inputs, output: int) -> ir.DataType | None:
    """The dtype that the schema's type constraints alone give an output."""
    formal = schema.outputs[min(output, len(schema.outputs) - 1)]
    match list(formal.types):
        case [only] if only.startswith("tensor("):
            return ir.DataType[only[len("tensor(") : -1].upper()]
    for source, fact in zip(schema.inputs, inputs, strict=False):
        if source.type_str == formal.type_str and fact and isinstance(fact.type, ir.DataType):
            return fact.type
    return None


def _type_proto(fact: Fact, symbols: dict[Symbol, str]) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    if isinstance(fact.type, ir.DataType):
        proto.tensor_type.elem_type = fact.type
        if fact.shape is not None:
            shape = proto.tensor_type.shape
            shape.SetInParent()
            for size in fact.shape:
                if isinstance(size, Symbol):
                    shape.dim.add().dim_param = symbols.setdefault(size, f"s{len(symbols)}")
                elif size < 2**63:
                    shape.dim.add().dim_value = size
                else:
                    shape.dim.add()
    elif fact.type is not None:
        ir.serde.serialize_type_into(proto, fact.type)
    return proto


def _draft(proto: onnx.TypeProto | None, symbols: dict[str, Symbol]) -> Draft:
    if proto is None:
        return Draft()
    if not proto.HasField("tensor_type"):
        # The shapes of a sequence's items may differ, so none is kept.
        with suppress(NotImplementedError, ValueError, ir.serde.SerdeError):
            return Draft(ir.serde.deserialize_type_proto_for_type(proto))
        return Draft()
    tensor = proto.tensor_type
    dtype = ir.DataType(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return Draft(dtype)
    sizes: list[Size | None] = [
        dim.dim_value if dim.HasField("dim_value") else symbols.get(dim.dim_param)
        for dim in tensor.shape.dim
    ]
    return Draft(dtype, tuple(sizes))
