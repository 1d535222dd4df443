"""Write a solved graph as an ONNX model, in varied surroundings, with inputs to run it on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.choices import Key
from rewrite.engine.fuzz.dtypes import CARRIERS, carrier
from rewrite.engine.fuzz.meanings import DrawnDefined
from rewrite.engine.fuzz.node import DrawnNode, default_of, kind_of
from rewrite.engine.fuzz.sketch import Row, Value
from rewrite.engine.fuzz.unfolding import Unfolding
from rewrite.engine.fuzz.values import ENDINGS, EXTREMES
from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.drawing import ABSENT
from rewrite.engine.ops.sequences import MAKERS, member_shapes
from rewrite.engine.verify.oracle import Array, Feed

FEEDS = 3
_HUGE = 1 << 18
_NEWEST_IR = 13  # that the types of the cases need
_info = helper.make_tensor_value_info


@dataclass(frozen=True)
class Case:
    """A model in which a rule should fire, and inputs for it."""

    model: onnx.ModelProto
    feeds: tuple[Feed, ...]
    root: str | None = None  # the first output of the node to apply the rule at; None for any
    shapes: tuple[tuple[int, ...], ...] = ()  # of the outputs on the first feed, if known
    keys: Mapping[str, Key] = field(default_factory=dict)  # the decisions that inputs stand for
    plain: bool = True


def write_case(graph: Unfolding, plain: bool = False, feeds: int = FEEDS) -> Case:
    """With `plain`, the match stands alone and all its sizes are static."""
    return _Writer(graph, plain).case(feeds)


@cache
def _ir_version(opset: int) -> int:
    return min(helper.find_min_ir_version_for([helper.make_opsetid("", opset)]), _NEWEST_IR)


class _Writer:
    def __init__(self, graph: Unfolding, plain: bool) -> None:
        self.graph = graph
        self.choices = graph.choices
        self.opset = graph.sketch.opset
        self.written = [op for op in graph.nodes if op not in graph.hidden]
        self.plain = plain
        self.bare = True  # nothing that was added could keep the rule from firing
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()
        self.nodes: list[onnx.NodeProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: dict[Value, list[Any]] = {}  # with their sizes as declared
        self.fed: dict[Value, str] = {}  # under another name, if it is cast from its carrier
        self.outputs: dict[str, tuple[int, list[int]]] = {}  # with types and shapes

    def chance(self, name: str, probability: float, *key: Any) -> bool:
        if self.plain:
            self.choices.made[(*key, name)] = 0
            return False
        happens = self.choices.chance((*key, name), probability)
        self.bare &= not happens or name in ("root is read", "defaults spelt out")
        return happens

    def fresh(self, hint: str) -> str:
        hint = hint if hint.isascii() and hint.isidentifier() else "v"
        names = (f"{hint}{n or ''}" for n in range(len(self.taken) + 1))
        self.taken.add(name := next(name for name in names if name not in self.taken))
        return name

    def _called(self, subject: Value | DrawnNode) -> str:
        """A new name that fits what the pattern asks for after `@`; "" if it asks for none."""
        for wanted in self.graph.called.get(subject, ()):
            name = wanted.replace("?", "a").replace("*", str(len(self.taken)))
            if (key := name if isinstance(subject, Value) else f"node {name}") not in self.taken:
                self.taken.add(key)
                return name
        return ""

    def case(self, feeds: int) -> Case:
        graph = self.graph
        for value in sorted(graph.sketch.values, key=lambda value: value not in graph.labels):
            hint = "y" if value is graph.root else "t" if value.computed else "v"
            self.names[value] = self._called(value) or self.fresh(graph.labels.get(value, hint))
        read = [value for op in self.written for value in self._real_inputs(op)]
        self._declare([value for value in dict.fromkeys(read) if not value.computed])
        for op in self.written:
            self._write(op)
        self._expose(read)
        inputs = [
            _info(self.fed[value], CARRIERS.get(value.dtype.get(), value.dtype.get()), dims)
            for value, dims in self.inputs.items()
        ]
        known = not any(
            Trait.DATA_SHAPED in op.entry.traits or op.entry.guesses for op in graph.ops
        )
        static = known and all(dims == value.shape() for value, dims in self.inputs.items())
        outputs = [
            _info(name, dtype, shape if static else [None] * len(shape))
            for name, (dtype, shape) in self.outputs.items()
        ]
        model = helper.make_model(
            helper.make_graph(self.nodes, "case", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid("", self.opset)],
            ir_version=max(10, _ir_version(self.opset)),
            functions=self.functions,
        )
        for domain in sorted({node.domain for node in self.nodes} - {""}):
            model.opset_import.append(helper.make_opsetid(domain, 1))
        shapes = tuple(tuple(shape) for _, shape in self.outputs.values() if known)
        keys = {self.fed[value]: value.data.key for value in self.inputs}
        return Case(
            model, tuple(self._feeds(feeds)), self.names[graph.root], shapes, keys, self.bare
        )

    def _moved(self, op: DrawnNode) -> dict[int, str]:
        return {} if isinstance(op, DrawnDefined) else signatures.as_attributes(op, self.opset)

    def _real_inputs(self, op: DrawnNode) -> list[Value]:
        moved = self._moved(op)
        kept = [value for at, value in enumerate(op.inputs) if value and at not in moved]
        return [*kept, op.captured] if op.captured else kept

    def _declare(self, leaves: list[Value]) -> None:
        if self.chance("two names for a value", 0.12):
            leaves = self._merge(leaves)
        overridable = None
        if self.chance("overridable", 0.06):
            plain = [None, *(value for value in leaves if value.dtype.get() not in CARRIERS)]
            weights = [0.01] + [1.0] * (len(plain) - 1)
            overridable = self.choices.choose(("overridable", "which"), plain, weights)
        as_nodes = self.chance("constant nodes", 0.08) and self.opset >= 9
        for value in leaves:
            name = self.names[value]
            if value is overridable or not value.constant.get():
                self.inputs[value], self.fed[value] = value.shape(), name
                if value.dtype.get() in CARRIERS:
                    self.fed[value] = self.fresh(f"{name}_fed")
                    self._add("Cast", [self.fed[value]], name, to=value.dtype.get())
            if value is overridable:
                self.constants.append(numpy_helper.from_array(self._contents(value), name))
            elif value.constant.get() and as_nodes:
                tensor = numpy_helper.from_array(value.array())
                self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
            elif value.constant.get():
                self.constants.append(numpy_helper.from_array(value.array(), name))
        if self.chance("dynamic", 0.3):
            self._loosen([value for value in self.inputs if value is not overridable])

    def _add(self, op_type: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def _merge(self, leaves: list[Value]) -> list[Value]:
        """Let values that could be one be one: a shared weight, or x in both places of x + y."""
        firsts: dict[Any, Value] = {}
        kind: Any
        for value in leaves:
            contents = tuple(value.array().flat) if value.listed else value.role
            kind = value.dtype.get(), tuple(value.shape()), value.constant.get(), contents
            kind = value if value.within else kind
            self.names[value] = self.names[firsts.setdefault(kind, value)]
        return list(firsts.values())

    def _loosen(self, inputs: list[Value]) -> None:
        """Make some sizes dynamic, and compute from them the shapes that are no constants."""
        naming = self.choices.choose(("dynamic", "names"), ("shared", "own", "none"), (4, 1, 1))
        everywhere = self.chance("everywhere", 0.3, "dynamic")
        pinned = {
            size.root()
            for value in self.graph.sketch.values
            if value.constant.get() and not everywhere
            for size in value.dims()
        }
        found: dict[int, tuple[Value, int]] = {}
        for value in (value for value in inputs if not value.listed):
            for axis, variable in enumerate(value.dims()):
                size = variable.get()
                if variable.root() not in pinned and self.chance("size", 0.65, "dynamic", size):
                    own = f"{self.names[value]}_{axis}"
                    self.inputs[value][axis] = {"shared": f"n{size}", "own": own}.get(naming)
                    found.setdefault(size, (value, axis))
        for value in inputs:
            if value.listed and value.dtype.get() == onnx.TensorProto.INT64:
                items = value.array()
                if items.ndim == 1 and found.keys() & set(items.tolist()):
                    del self.inputs[value]
                    pieces = [self._piece(item, found.get(item)) for item in items.tolist()]
                    self._add("Concat", pieces, self.names[value], axis=0)

    def _piece(self, size: int, source: tuple[Value, int] | None) -> str:
        constant = self.fresh("k")
        number = size if source is None else source[1]
        self.constants.append(numpy_helper.from_array(np.array([number], np.int64), constant))
        if source is None:
            return constant
        shape = self._add("Shape", [self.fed[source[0]]], self.fresh("shape"))
        return self._add("Gather", [shape, constant], self.fresh("size"))

    def _write(self, op: DrawnNode) -> None:
        moved = self._moved(op)
        inputs = [self.names[v] if v and at not in moved else "" for at, v in enumerate(op.inputs)]
        while inputs and not inputs[-1]:
            inputs.pop()
        domain, op_type = schemas.split_op(op.name)
        outputs = [self.names[value] for value in op.outputs]
        node = helper.make_node(op_type, inputs, outputs, domain=domain or None)
        attributes = dict(self._attributes(op))
        for at, name in moved.items():
            if given := op.input(at):
                items, kind = given.array().ravel().tolist(), kind_of(op.schema, name)
                attributes[name] = (
                    items if kind == "INTS" else {"INT": int}.get(kind, float)(items[0])
                )
        for name, value in attributes.items():
            kind = op.kinds[name] if isinstance(op, DrawnDefined) else kind_of(op.schema, name)
            value = tuple(map(float, value)) if kind == "FLOATS" else value
            kind_number = getattr(onnx.AttributeProto, kind or "FLOAT")
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind_number))
        self.nodes.append(self._call(node, op.fused) if op.fused else node)
        if called := self._called(op):
            self.nodes[-1].name = called

    def _call(self, node: onnx.NodeProto, function: str) -> onnx.NodeProto:
        inputs = list(dict.fromkeys(filter(None, node.input)))
        name = f"{function}_{len(self.functions)}" if self.functions else function
        imports = [helper.make_opsetid("", self.opset)]
        self.functions.append(
            helper.make_function(FUSED_DOMAIN, name, inputs, node.output, [node], imports)
        )
        return helper.make_node(name, inputs, node.output, domain=FUSED_DOMAIN)

    def _attributes(self, op: DrawnNode) -> Iterator[tuple[str, Any]]:
        """Those to write: one at its default is mostly left out."""
        spelt = self.chance("defaults spelt out", 0.25, *op.key)
        if isinstance(op, DrawnDefined):
            passed = (pair for taker in op.takers for pair in self._attributes(taker))
            yield from (x for x in passed if x[0] in op.frame.names.keys() - op.defined.defaults)
            for name, usual in op.defined.defaults.items():
                if (stated := op.stated(name)) is not ABSENT and (spelt or stated != usual):
                    yield name, stated
            return
        formals = schemas.attributes_of(op.schema)
        value: Any
        for name, attribute in op.attributes.items():
            if name not in formals:
                continue
            default = default_of(op.schema, name)
            if kind_of(op.schema, name) == "GRAPH":
                value = self._body(op, name)
            elif isinstance(attribute, Row):
                value = ABSENT if attribute.length.get() is ABSENT else tuple(attribute.get())
                default = op.computed_default(name).peek()
                if name == "pads" and "auto_pad" in formals and op.get("auto_pad") != "NOTSET":
                    continue
            elif isinstance(attribute, Value):
                array = attribute.array()
                if kind_of(op.schema, name) == "TENSOR" and not op.varies(name):
                    continue
                value = numpy_helper.from_array(array) if array.ndim else array.item()
            else:
                value = attribute.get()
            if value is not ABSENT and (spelt or value != default):
                yield name, value

    def _body(self, op: DrawnNode, name: str) -> onnx.GraphProto:
        """Each of its results is one small op of an argument, or of what the node captures."""
        arguments, results = op.entry.drawn_body(op)
        names = [self.fresh("argument") for _ in arguments]
        nodes, outputs = [], []
        for index, (source, ops) in enumerate(results):
            if source is None:
                assert op.captured is not None
                read = self.names[op.captured]
                dtype, shape = op.captured.dtype.get(), op.captured.shape()
                ops = ops if name == "then_branch" else ops[::-1]
            else:
                read, (dtype, shape) = names[source], arguments[source]
            op_type = self.choices.choose((*op.key, name, index), ops, [1.0] * len(ops))
            nodes.append(helper.make_node(op_type, [read], [self.fresh("inner")]))
            outputs.append(_info(nodes[-1].output[0], dtype, [None] * len(shape)))
        inputs = [
            _info(each, dtype, [None] * len(shape))
            for each, (dtype, shape) in zip(names, arguments, strict=True)
        ]
        return helper.make_graph(nodes, name, inputs, outputs)

    def _expose(self, read: list[Value]) -> None:
        """Choose the outputs, and give some inner values and weights another reader."""
        graph = self.graph
        # The `_` of `_, places = TopK(x, k)` stays for a reader, which may stop the rule.
        spare = graph.root not in graph.labels and any(
            op.y is graph.root and graph.labels.keys() & op.outputs for op in self.written
        )
        if graph.root not in graph.unread and (not spare or self.chance("spare is read", 0.3)):
            again = graph.root.producer not in MAKERS and self.chance("root is read", 0.25)
            self._give(graph.root, again)
        for op in self.written:
            for value in op.outputs:
                if value is not graph.root and value not in graph.unread and value not in read:
                    optional = value is not op.y and value not in graph.labels
                    if not (optional and self.chance("unused", 0.5, *value.key)):
                        self._give(value)
        inner = [v for v in dict.fromkeys(read) if v.computed and v.producer not in MAKERS]
        weights = [value for value in dict.fromkeys(read) if value.constant.get()]
        for name, values in (
            ("inner output", inner),
            ("second reader", inner),
            ("shared weight", weights),
        ):
            if values and self.chance(name, 0.1):
                value = self.choices.choose((name, "which"), values, [1] * len(values))
                self._give(value, name != "inner output")

    def _give(self, value: Value, again: bool = False) -> None:
        """Make it an output, or with `again` a copy of it. Only tensors of numpy's types can be."""
        name, dtype = self.names[value], value.dtype.get()
        tensors = [(name, value.shape())]
        if MAKERS.get(value.producer) == "Optional":
            tensors = [(self._add("OptionalGetElement", [name], self.fresh("held")), value.shape())]
        elif value.producer in MAKERS:
            length = self._add("SequenceLength", [name], self.fresh("length"))
            self.outputs[length], tensors = (onnx.TensorProto.INT64, []), []
            for at, shape in enumerate(member_shapes(value)):
                self.constants.append(
                    numpy_helper.from_array(np.array(at), place := self.fresh("k"))
                )
                tensors.append((self._add("SequenceAt", [name, place], self.fresh("item")), shape))
        for tensor, shape in tensors:
            if dtype in CARRIERS:
                tensor = self._add("Cast", [tensor], self.fresh("widened"), to=CARRIERS[dtype])
            elif again:
                tensor = self._add("Identity", [tensor], self.fresh("copy"))
            self.outputs[tensor] = CARRIERS.get(dtype, dtype), shape

    @staticmethod
    def _contents(value: Value) -> Array:
        return value.array() if value.listed or value.constant.get() else value.draw()

    def _feeds(self, count: int) -> Iterator[Feed]:
        """Every third gives the dynamic sizes other values.

        Not beside an empty tensor: ONNX Runtime lets its sizes clash, and returns unset memory.
        Nor for its own ops, which take sizes and indices that do not suit them unchecked.
        """
        resizes = all(value.size() for value in self.graph.sketch.values)
        resizes &= not any(op.op[0] for op in self.graph.ops)
        # A bound for each column fixes their number.
        resizes &= not any(np.ndim(end) for value in self.inputs for end in value.within or ())
        numbers, random = self.graph.sketch.numbers, self.choices.random
        # On a smaller input, a pool's window could hold nothing but padding.
        pools = any("kernel_shape" in op.attributes and "Pool" in op.name for op in self.graph.ops)
        resized: dict[Any, int] = {}
        moods = [numbers.mood] * count
        if count and (long := self.graph.sketch.style.long):
            extremes = ["highest", *random.sample(ENDINGS, 2), ""]
            if numbers.mood in extremes:
                extremes[extremes.index(numbers.mood)] = random.choice(EXTREMES[1:])
            moods = [numbers.mood, *extremes][slice(0, 3, 2) if long > _HUGE else slice(None)]
            resizes = False
        elif count > 1 and random.random() < 0.15:
            moods[1] = random.choice(EXTREMES)
        for turn, numbers.mood in enumerate(moods if self.inputs else moods[:1] or [""]):
            feed = {}
            for value, dims in self.inputs.items():
                shape = value.shape()
                for axis, declared in enumerate(dims):
                    if resizes and turn % FEEDS == FEEDS - 1 and not isinstance(declared, int):
                        other = random.choice([1, 1, 2, 3, 4]) + shape[axis] * pools
                        shape[axis] = resized.setdefault(declared or shape[axis], other)
                array = value.array() if value.listed else value.draw(shape)
                feed[self.fed[value]] = array.astype(carrier(array.dtype), copy=False)
            yield feed
