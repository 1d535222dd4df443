"""Run one body's kernels on numpy arrays, with no planner in between."""

import ctypes
import mmap
from dataclasses import dataclass

import numpy as np
import onnx

from rewrite.backend import jit
from rewrite.backend.body import Body, Node, Value
from rewrite.backend.kernel import ALIGNMENT, SLACK, Packed, Param, Read, Unsupported, Write
from rewrite.backend.layout import Layout
from rewrite.backend.runtime import planner
from rewrite.backend.runtime.memory import address, aligned, allocate, window
from rewrite.backend.runtime.shapes import Form, infer
from rewrite.backend.target import target_for
from tests.support import parse

KERNEL = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
)
CANARY = 0xFF  # as a float it is NaN, so slack that reaches a result shows
_generated = {}


class Fault(Exception):
    """A kernel reported one of its `faults`."""


def body_of(model, feeds, constants=None):
    """The whole graph as one body. `constants` and the initializers are constant.

    An input's axes are `varying` where the model names them; a result's, where the sizes agree.
    """
    model = parse(model, opset=23) if isinstance(model, str) else model
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    arrays = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    values = {
        name: Value.of(np.asarray(a), name) for name, a in (arrays | (constants or {})).items()
    }
    declared = {v.name: v.type.tensor_type.shape.dim for v in model.graph.input}
    dynamic = set()
    for name, array in feeds.items():
        axes = frozenset(a for a, dim in enumerate(declared.get(name, ())) if dim.dim_param)
        dynamic.update(array.shape[axis] for axis in axes)
        values[name] = Value(array.dtype, array.shape, None, axes, name)
    nodes = []
    for proto in model.graph.node:
        if proto.op_type == "Constant":
            array = onnx.numpy_helper.to_array(proto.attribute[0].t)
            values[proto.output[0]] = Value.of(array)
            continue
        form = Form(proto.op_type, opset, tuple(proto.attribute))
        inputs = [values[name] if name else None for name in proto.input]
        typed = infer(form, inputs, len(proto.output))
        assert typed is not None, f"{proto.op_type} of {[str(v) for v in inputs]} is the host's"
        inputs = dict(enumerate(inputs)) | {n: Value.of(a) for n, a in typed.promoted.items()}
        inputs = tuple(map(inputs.get, range(max(inputs) + 1)))
        for name, (dtype, shape) in zip(proto.output, typed.results, strict=True):
            axes = frozenset(a for a, n in enumerate(shape) if n in dynamic)
            values[name] = Value(dtype, shape, None, axes, name)
        nodes.append(Node(form.op, inputs, tuple(values[n] for n in proto.output), typed.attrs))
    return Body(tuple(nodes), tuple(values[output.name] for output in model.graph.output))


def guarded(size, side):
    """Bytes that touch an inaccessible page: at their "start", or at the "end" of their slack."""
    length = aligned(size + SLACK + ALIGNMENT, mmap.PAGESIZE)
    block = np.frombuffer(mmap.mmap(-1, length + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    block[:] = CANARY
    for page in (0, length + mmap.PAGESIZE):
        where = ctypes.c_void_p(address(block) + page)
        assert ctypes.CDLL(None).mprotect(where, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    inside = block[mmap.PAGESIZE : -mmap.PAGESIZE]
    return inside, 0 if side == "start" else length - SLACK - size


@dataclass
class Prepared:
    body: Body
    kernels: tuple
    target: object
    feeds: dict
    guard: str | None = None

    def __post_init__(self):
        self.calls = None

    def assembly(self):
        return "\n".join(jit.assembly(kernel, self.target) for kernel in self.kernels)

    def run(self):
        """Cheap after the first time. With several threads, tasks run one by one, last first."""
        if self.calls is None:
            self._bind()
        for kernel, function, table, scratch in self.calls:
            ranges = [(0, kernel.tasks)]
            if self.target.threads > 1:
                ranges = [(task, task + 1) for task in reversed(range(kernel.tasks))]
            for first, end in ranges:
                if status := function(table, first, end, scratch):
                    raise Fault(kernel.faults[status - 1])
            for copy, source in self.copies.get(id(kernel), ()):
                copy[...] = source

    def outputs(self):
        for margin in self.margins:
            assert (margin == CANARY).all(), "a kernel wrote out of bounds"
        for array, before in self.untouched:
            assert array.tobytes() == before, "a kernel wrote to an input"
        return [self.written[value][0].copy() for value in self.body.outputs]

    def _bind(self):
        self.calls, self.margins, self.untouched, self.keep = [], [], [], []
        self.written, self.copies = {}, {}
        for kernel in self.kernels:
            table = np.array([self._slot(arg, kernel) for arg in kernel.args], np.int64)
            self.keep.append(table)
            function = KERNEL(jit.load(kernel, self.target))
            scratch = address(self._bytes(kernel.scratch))
            self.calls.append((kernel, function, address(table), scratch))

    def _slot(self, arg, kernel):
        match arg:
            case Param(number):
                return number
            case Packed(make=make):
                packed = np.ascontiguousarray(make()).reshape(-1).view(np.uint8)
                memory = self._bytes(packed.size)
                memory[:] = packed
                return address(memory)
            case Write(value, layout):
                array = self._tensor(value, layout, ALIGNMENT)
                self.written[value] = array, layout, kernel
                return address(array)
            case Read(value, layout) if value in self.written:
                source, have, writer = self.written[value]
                if have.same(layout):
                    return address(source)
                array = self._tensor(value, layout, ALIGNMENT)
                self.copies.setdefault(id(writer), []).append((array, source))
                return address(array)
            case Read(value, layout):
                array = self._tensor(value, layout, value.dtype.itemsize if self.guard else 64)
                array[...] = self.feeds[value.name] if value.constant is None else value.constant
                if self.guard:
                    self.untouched.append((array, array.tobytes()))
                return address(array)
        return 0

    def _tensor(self, value, layout, alignment):
        memory = self._bytes(layout.span * value.dtype.itemsize, alignment)
        return window(memory, 0, value.dtype, layout)

    def _bytes(self, size, alignment=ALIGNMENT):
        if self.guard:
            block, start = guarded(size, self.guard)
            start -= start % alignment
            self.margins += [block[:start], block[start + size :]]
            memory = block[start : start + size] if size else block[start:]
        else:
            memory = allocate(size)
            memory[:] = CANARY
        self.keep.append(memory)
        return memory


def prepare(
    model, feeds, lower=None, *, constants=None, isa=None, threads=1, layouts=None, target=None
):
    """Lower a model as one body. `layouts` maps input names to layouts; row-major by default."""
    target = target or target_for(isa, threads)
    body = body_of(model, feeds, constants)
    given = {v: (layouts or {}).get(v.name) or Layout.dense(v.shape) for v in body.inputs}
    kernels = (lower or planner.lower)(body, given, target)
    assert not isinstance(kernels, Unsupported), kernels.reason
    return Prepared(body, tuple(kernels), target, feeds)


def run_body(model, feeds, lower=None, *, guard=False, **options):
    """The outputs. With `guard`, a stray access ends the process, and a stray write fails."""
    prepared = prepare(model, feeds, lower, **options)
    for kernel in prepared.kernels:
        text = str(kernel.generate())
        earlier = _generated.setdefault(jit.digest_of(kernel, prepared.target), hash(text))
        assert earlier == hash(text), f"two different kernels have the key {kernel.key!r}"
    for side in ("start", "end") if guard else (None,):
        prepared = Prepared(prepared.body, prepared.kernels, prepared.target, feeds, side)
        prepared.run()
        outputs = prepared.outputs()
    return outputs
