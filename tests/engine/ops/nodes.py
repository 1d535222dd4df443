"""Nodes from an op's whole schema: valid ones to begin with, and then slips of every kind."""

import faulthandler
import multiprocessing
import re
import resource
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from random import Random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rewrite.engine.fuzz.cases import write_case
from rewrite.engine.fuzz.choices import Choices
from rewrite.engine.fuzz.construction import NoInstance, construct
from rewrite.engine.fuzz.signatures import opsets
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.ort import plain_session
from tests.node_cases import all_cases
from tests.rulekit import rule, rules

CRASHED = "it crashes or hangs"
EDGES = (0, 0, 1, 1, -1, -1, 2, -2, 3, -3, 4, -4, 5, 7, -7)
FAR = (2**31 - 1, -(2**31), 2**63 - 1, -(2**63))


@dataclass(frozen=True)
class Node:
    op: tuple
    opset: int
    inputs: tuple  # arrays, or None
    attributes: dict
    outputs: int

    def __repr__(self):
        def brief(x):
            return x if x is None else f"{x.dtype}{list(x.shape)}" + str(x.ravel()) * (x.size < 9)

        inputs = " ".join(str(brief(x)) for x in self.inputs)
        return f"{self.op[1]}-{self.opset} ({inputs}) {self.attributes} -> {self.outputs}"

    def feed(self, constant=()):
        return {
            f"x{n}": x for n, x in enumerate(self.inputs) if x is not None and n not in constant
        }

    def model(self, constant=(), named=False):
        """With `named`, each size is called x<input>_<axis>."""
        names = ["" if x is None else f"x{n}" for n, x in enumerate(self.inputs)]
        results = [f"y{n}" for n in range(self.outputs)]
        node = helper.make_node(self.op[1], names, results, domain=self.op[0])
        node.attribute.extend(self.attributes.values())
        fed, given = self.feed(constant), self.feed()
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(
                    name,
                    helper.np_dtype_to_tensor_dtype(x.dtype),
                    [f"{name}_{axis}" for axis in range(x.ndim)] if named else x.shape,
                )
                for name, x in fed.items()
            ],
            list(map(helper.make_empty_tensor_value_info, results)),
            [numpy_helper.from_array(x, name) for name, x in given.items() if name not in fed],
        )
        imports = {"": self.opset} | ({self.op[0]: 1} if self.op[0] else {})
        imports = [helper.make_opsetid(*each) for each in imports.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


class Runtime:
    """ONNX Runtime in a process of its own, since some slips crash it."""

    def __init__(self):
        self._process = None

    def run(self, model, feed):
        """The results, or the complaint."""
        if self._process is None:
            self._pipe, theirs = multiprocessing.Pipe()
            self._process = multiprocessing.get_context("fork").Process(
                target=_serve, args=[theirs]
            )
            self._process.start()
            theirs.close()
        self._pipe.send((model.SerializeToString(), feed))
        with suppress(EOFError):
            if self._pipe.poll(60):
                return self._pipe.recv()
        self.close()
        return CRASHED

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe):
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        model, feed = pipe.recv()
        try:
            pipe.send(plain_session(model).run(None, feed))
        except Exception as error:
            pipe.send(str(error))


class _Attributes(dict):
    def __repr__(self):
        return " ".join(helper.printable_attribute(each) for each in self.values())


def _node(model, proto, arrays):
    inputs = tuple(np.asarray(arrays[name]) if name else None for name in proto.input)
    opset = next((each.version for each in model.opset_import if not each.domain), 18)
    attributes = _Attributes((each.name, each) for each in proto.attribute)
    return Node((proto.domain, proto.op_type), opset, inputs, attributes, len(proto.output))


@cache
def examples():
    """ONNX's own small cases of one node on tensors, by op."""
    found = {}
    for case in all_cases():
        nodes, arrays = case.model.graph.node, list(case.feed.values())
        plain = all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biufO" for x in arrays
        )
        if (
            len(nodes) == 1
            and plain
            and all(nodes[0].output)
            and sum(x.size for x in arrays) < 5000
        ):
            if not any(each.HasField("g") for each in nodes[0].attribute):
                node = _node(case.model, nodes[0], case.feed)
                found.setdefault(node.op, []).append(
                    replace(node, opset=min(node.opset, opsets()[-1]))
                )
    return found


@cache
def _pattern(op):
    name = ".".join(filter(None, op))
    return rules(rule(f"{name}(*_, **_)", "fuse: F", equivalence="rounding")).rules[0]


def valid(op, random):
    """From the op's own `draw`, or from ONNX's cases."""
    known = examples().get(op)
    if known and (not entry_of(op).can_be_drawn() or random.random() < 0.3):
        return random.choice(known)
    return constructed(op, random)


def constructed(op, random):
    while True:
        try:
            case = write_case(construct(_pattern(op), Choices(Random(random.random()))))
        except NoInstance:
            continue
        graph = case.model.graph
        arrays = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        arrays |= case.feeds[0]
        if {*graph.node[-1].input} <= {"", *arrays} and graph.node[-1].op_type == op[1]:
            return _node(case.model, graph.node[-1], arrays)


def drawn(op, random):
    node = valid(op, random)
    for _ in range(random.choice((0, 1, 1, 1, 2, 3))):
        node = random.choice(SLIPS)(node, random) or node
    entry, numbers = entry_of(op), np.random.default_rng(random.getrandbits(32))
    if entry.traits & (Trait.ELEMENTWISE | Trait.NEVER_ROUNDS):
        return node
    for at, x in enumerate(node.inputs):  # sums of extreme values show only how they were ordered
        plain = at not in (*entry.steering, *entry.listed, *entry.roles, entry.indices)
        if plain and x is not None and x.dtype.kind in "fi" and x.itemsize > 1:
            spread = 1 if x.dtype.kind == "f" else 2
            node = _changed(node, at, numbers.normal(0, spread, x.shape).astype(x.dtype))
    return node


def _schema(node):
    return schemas.described(node.op, node.opset)


def _with_attribute(node, random):
    formals = schemas.attributes_of(_schema(node))
    if not formals:
        return None
    name = random.choice(sorted(formals))
    attributes, kind = _Attributes(node.attributes), schemas.attribute_kind(formals[name])
    old = helper.get_attribute_value(attributes.pop(name)) if name in attributes else None
    rank = np.ndim(node.inputs[0]) if node.inputs else 0
    if old is not None and random.random() < 0.15:
        return replace(node, attributes=attributes)
    if kind == "INT":
        value = random.choice(EDGES)
    elif kind == "FLOAT":
        value = random.choice((0.0, 1.0, -1.0, 0.5, 2.5))
    elif kind == "INTS" and old and random.random() < 0.7:
        value = list(old)
        value[random.randrange(len(old))] = random.choice(EDGES)
    elif kind == "INTS":
        length = random.choice((rank - 2, rank - 2, 2 * rank - 4, rank, 1, 0))
        items = random.choice(((0,), (0, 1), (1, 2, 3), EDGES))
        value = [random.choice(items) for _ in range(length)]
    elif kind == "STRING":
        words = re.findall(r"""["'`](\w+)["'`]|\b([A-Z][A-Z_]{2,})\b""", formals[name].description)
        value = random.choice([*map("".join, words), *entry_of(node.op).choices.get(name, ()), "x"])
    else:
        return None
    attributes[name] = helper.make_attribute(
        name, value, attr_type=getattr(onnx.AttributeProto, kind)
    )
    return replace(node, attributes=attributes)


def _changed(node, at, array):
    return replace(node, inputs=(*node.inputs[:at], array, *node.inputs[at + 1 :]))


def _some_input(node, random, wanted=lambda at, x: True):
    places = [at for at, x in enumerate(node.inputs) if x is not None and wanted(at, x)]
    return random.choice(places) if places else None


def _with_element(node, random):
    entry = entry_of(node.op)
    at = _some_input(node, random, lambda at, x: x.size and at in (*entry.steering, entry.indices))
    if at is None:
        return None
    x = node.inputs[at].copy()
    far = FAR if "starts" in entry.moved else ()  # elsewhere they only ask for all the memory
    items = (0.7, 1.5, 0.3, 3.0, 1.0) if x.dtype.kind == "f" else (*EDGES, *far)
    x.flat[random.randrange(x.size)] = np.array(random.choice(items)).astype(x.dtype)
    return _changed(node, at, x)


def _with_size(node, random):
    """One size changes, alone or with all that equal it."""
    if (at := _some_input(node, random, lambda _, x: x.ndim)) is None:
        return None
    axis = random.randrange(node.inputs[at].ndim)
    old, everywhere = node.inputs[at].shape[axis], random.random() < 0.5
    new = random.choice((0, 1, 1, old + 1, max(old - 1, 0), 2 * old, 17, 20))

    def resized(place, x):
        shape = [
            new if (place, a) == (at, axis) or (everywhere and n == old > 1) else n
            for a, n in enumerate(x.shape)
        ]
        return np.resize(x if x.size or x.dtype != object else np.array("", object), shape)

    inputs = (x if x is None else resized(place, x) for place, x in enumerate(node.inputs))
    return replace(node, inputs=tuple(inputs))


def _with_rank(node, random):
    if (at := _some_input(node, random)) is None:
        return None
    x = node.inputs[at]
    return _changed(
        node, at, np.asarray(x[0]) if x.ndim and len(x) and random.random() < 0.5 else x[None]
    )


def _with_optional_input(node, random):
    formals = _schema(node).inputs
    places = [at for at, each in enumerate(formals) if each.option.name == "Optional"]
    if not places or not node.inputs or node.inputs[0] is None:
        return None
    at, x = random.choice(places), node.inputs[0]
    node = replace(node, inputs=(*node.inputs, *[None] * (at + 1 - len(node.inputs))))
    if node.inputs[at] is not None:
        return _changed(node, at, None)
    allowed = schemas.formal_input(_schema(node), at)[1]
    dtypes = [d.numpy() for d in sorted(allowed) if d.numpy().kind in "biuf"]
    dtype = x.dtype if x.dtype in dtypes and len(dtypes) > 2 else random.choice(dtypes or [x.dtype])
    shape = random.choice([(), (1,), (0,), (x.ndim,), x.shape, x.shape[1:2], x.shape[-1:]])
    return _changed(node, at, np.resize(np.array(random.sample(EDGES, 4)), shape).astype(dtype))


def _with_outputs(node, random):
    schema = _schema(node)
    return replace(node, outputs=random.randint(schema.min_output, min(schema.max_output, 4)))


def _at_opset(node, random):
    opset = random.choice(opsets())
    return replace(node, opset=opset) if schemas.described(node.op, opset) else None


SLIPS = [*[_with_attribute] * 5, *[_with_element, _with_size] * 3]
SLIPS += [_with_rank, _with_optional_input, _with_outputs, _at_opset]
