"""Types, shapes and elements of one standard op's outputs, cached by the op's signature."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from rewrite.engine.graph.call import Call, Partial, Undecided
from rewrite.engine.graph.element_rules import output_elements
from rewrite.engine.graph.schemas import InvalidNode, attributes_key
from rewrite.engine.graph.shape_rules import SHAPE_RULES, disputed_axes, product
from rewrite.engine.graph.sizes import UNKNOWN, Dims, Fact, Size, Symbol, is_tracked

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


_cache: dict[object, Sequence[Draft] | str] = {}


def infer_op(
    schema: OpSchema,
    opset: int,
    inputs: tuple[Fact | None, ...],
    attributes: Mapping[str, ir.Attr],
    outputs: int,
    floats: Mapping[int, tuple[float, ...]],
) -> Sequence[Draft]:
    """Raises InvalidNode if the op cannot take these inputs."""
    settings = attributes_key(attributes.values()) if attributes else None
    key = (schema, opset, inputs, outputs, settings, tuple(floats.items()) if floats else None)
    result = _cache.get(key)
    if result is None:
        try:
            result = _infer(schema, Call(schema.name, opset, inputs, attributes, outputs, floats))
        except InvalidNode as error:
            result = str(error)
        if len(_cache) >= CACHE_ENTRIES:
            _cache.clear()
        _cache[key] = result
    if isinstance(result, str):
        raise InvalidNode(result)
    return result


def _infer(schema: OpSchema, call: Call) -> list[Draft]:
    drafts = _ask_onnx(schema, call)
    if any(isinstance(size, Symbol) for fact in call.inputs if fact for size in fact.shape or ()):
        drafts = _confirmed(schema, call, drafts)
    return drafts if schema.domain else _refine(call, drafts)


def _confirmed(schema: OpSchema, call: Call, drafts: list[Draft]) -> list[Draft]:
    """Some of ONNX's inference reads a dynamic size as 0. Keep what survives another reading."""
    inputs = [
        fact._replace(shape=tuple(s if isinstance(s, int) else _PROBE_SIZE for s in fact.shape))
        if fact and fact.shape
        else fact
        for fact in call.inputs
    ]
    try:
        probes = _ask_onnx(schema, replace(call, inputs=inputs))
    except InvalidNode:
        probes = drafts
    empty = any(0 in (*(f.shape or ()), *(f.elements or ())) for f in call.inputs if f)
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


def _refine(call: Call, drafts: list[Draft]) -> list[Draft]:
    if rule := SHAPE_RULES.get(call.op_type):
        with suppress(Undecided, IndexError):  # an input of the wrong rank
            for index, shape in enumerate(rule(call)[: len(drafts)]):
                drafts[index] = drafts[index]._replace(shape=_merged(drafts[index].shape, shape))
    with suppress(Undecided):
        disputed = disputed_axes(call)
        for index, (kind, sizes, _) in enumerate(drafts):
            if sizes is not None:
                sizes = tuple(
                    None if axis in disputed or (isinstance(size, int) and size < 0) else size
                    for axis, size in enumerate(sizes)
                )
            drafts[index] = Draft(kind, sizes)
    match drafts:
        case [Draft(ir.DataType() as dtype, sizes)] if sizes is not None and is_tracked(
            dtype, sizes
        ):
            length = product(size for size in sizes if size is not None)
            assert isinstance(length, int)
            with suppress(Undecided):
                elements = tuple(output_elements(call, dtype, length))
                if not elements or any(element is not None for element in elements):
                    return [Draft(dtype, sizes, elements)]
    return drafts


def _merged(theirs: Partial | None, ours: Partial) -> Partial:
    if theirs is None:
        return tuple(ours)
    if len(theirs) != len(ours):
        return theirs
    return tuple(
        a if isinstance(a, int) or b is None else b for a, b in zip(theirs, ours, strict=True)
    )


def _ask_onnx(schema: OpSchema, call: Call) -> list[Draft]:
    names = ["" if fact is None else f"i{index}" for index, fact in enumerate(call.inputs)]
    outputs = [f"o{index}" for index in range(call.outputs)]
    node = onnx.NodeProto(op_type=call.op_type, domain=schema.domain, input=names, output=outputs)
    for name, attribute in call.attributes.items():
        ir.serde.serialize_attribute_into(node.attribute.add(), attribute)
        node.attribute[-1].name = name

    symbols: dict[Symbol, str] = {}
    types, data = {}, {}
    for index, (name, fact) in enumerate(zip(names, call.inputs, strict=True)):
        if fact is None:
            continue
        types[name] = _type_proto(fact, symbols)
        contents = call.floats.get(index, fact.elements)
        if contents is not None and not any(isinstance(item, Symbol) for item in contents):
            assert isinstance(fact.type, ir.DataType)
            dims = [size for size in fact.shape or () if isinstance(size, int)]
            data[name] = onnx.numpy_helper.from_array(
                np.array(contents, fact.type.numpy()).reshape(dims)
            )
    opsets = [onnx.helper.make_opsetid(schema.domain, call.opset)]
    inferred = {}
    if all(fact is None or fact.type is not None for fact in call.inputs):
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, None, opsets
            )
        except (*_REFUSALS, ValueError, RuntimeError, IndexError) as error:
            raise InvalidNode(" ".join(str(error).split())) from error
    by_name = {name: symbol for symbol, name in symbols.items()}
    drafts = [_draft(inferred.get(name), by_name) for name in outputs]
    return [
        draft._replace(type=_constrained_type(schema, call, index)) if draft.type is None else draft
        for index, draft in enumerate(drafts)
    ]


def _constrained_type(schema: OpSchema, call: Call, output: int) -> ir.DataType | None:
    """The dtype that the schema's type constraints alone give an output."""
    if call.op_type == "Cast" and call.get("to") in set(ir.DataType):
        return ir.DataType(call.get("to"))
    formal = schema.outputs[min(output, len(schema.outputs) - 1)]
    match list(formal.types):
        case [only] if only.startswith("tensor("):
            return ir.DataType[only[len("tensor(") : -1].upper()]
    for source, fact in zip(schema.inputs, call.inputs, strict=False):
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
