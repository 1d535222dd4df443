"""Run one body's kernels on numpy arrays, with no planner in between."""

import copy
import ctypes
import mmap
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.backend import jit
from rewrite.backend.body import Body
from rewrite.backend.kernel import ALIGNMENT, SLACK, Packed, Param, Read, Unsupported, Write
from rewrite.backend.layout import Layout
from rewrite.backend.planning import planner
from rewrite.backend.planning.operations import Operations
from rewrite.backend.planning.tracing import Side, Trace
from rewrite.backend.runtime.executable import NO_PINS, Pins
from rewrite.backend.runtime.memory import address, aligned, allocate, window
from rewrite.backend.target import target_for
from rewrite.engine.graph.symbols import substituted
from tests.support import parse

SIGNATURE = (ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
CANARY = 0xFF  # as a float it is NaN, so slack that reaches a result shows
_generated = {}


class Fault(Exception):
    """A kernel reported one of its `faults`."""


def sizes_of(feeds):
    """By the names that a plan gives them."""
    return {
        f"size {at} of '{name}'": n for name, x in feeds.items() for at, n in enumerate(x.shape)
    }


def number(size, sizes):
    return substituted(size, lambda atom: None if atom.operands else sizes[atom.text])


def body_of(model, feeds, constants=None):
    """The whole graph as one body. The sizes that the model names are symbols."""
    model = parse(model, opset=23) if isinstance(model, str) else copy.deepcopy(model)
    for name, array in (constants or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    operations = Operations(ir.from_proto(model))
    trace = Trace(operations, target_for("avx2"), NO_PINS)
    if any(number(size, sizes := sizes_of(feeds)) < 0 for size in trace.sizes.all_guards()):
        ones = {name: 1 for name, size in sizes.items() if size == 1}  # which broadcast
        trace = Trace(operations, target_for("avx2"), Pins(ones, {}))
    assert all(step.side is not Side.HOST for step in trace.steps), "a node is the host's"
    nodes = tuple(node for step in trace.steps for node in step.nodes)
    return Body(nodes, tuple(map(trace.value, operations.outputs.values())))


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

    def number(self, size):
        return number(size, sizes_of(self.feeds))

    def fixed(self, layout):
        return Layout(*(tuple(map(self.number, each)) for each in (layout.shape, layout.strides)))

    def assembly(self):
        return "\n".join(jit.assembly(kernel, self.target) for kernel in self.kernels)

    def run(self):
        """Cheap after the first time. With several threads, tasks run one by one, last first."""
        if self.calls is None:
            self._bind()
        for kernel, function, table, scratch in self.calls:
            tasks = self.number(kernel.tasks)
            ranges = [(0, tasks)]
            if self.target.threads > 1:
                ranges = [(task, task + 1) for task in reversed(range(tasks))]
            for first, end in ranges:
                if status := function(table, first, end, scratch):
                    raise Fault(kernel.faults[status - 1])
            for copied, source in self.copies.get(id(kernel), ()):
                copied[...] = source

    def outputs(self):
        for margin in self.margins:
            assert (margin == CANARY).all(), "a kernel wrote out of bounds"
        for array, before in self.untouched:
            assert array.tobytes() == before, "a kernel wrote to an input"
        return [self.written[value][0].copy() for value in self.body.outputs]

    def _bind(self):
        self.calls, self.margins, self.untouched, self.keep = [], [], [], []
        self.written, self.copies = {}, {}
        for kernel in (each for each in self.kernels if self.number(each.tasks)):
            table = np.array([self._slot(arg, kernel) for arg in kernel.args], np.int64)
            self.keep.append(table)
            function = jit.load(kernel, self.target, *SIGNATURE)
            scratch = address(self._bytes(self.number(kernel.scratch)))
            self.calls.append((kernel, function, address(table), scratch))

    def _slot(self, arg, kernel):
        match arg:
            case Param(size):
                return self.number(size)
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
        layout = self.fixed(layout)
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
    given = {value: Layout.dense(value.shape) for value in body.inputs}
    given |= {
        v: Layout(v.shape, layouts[v.name].strides) for v in given if v.name in (layouts or ())
    }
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
