"""Each op's encoding, made for any sizes and attributes, against its reference on drawn nodes."""

import itertools
from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from onnx_ir import DataType

from rewrite.engine.io.files import load_model
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Call, is_plain
from rewrite.engine.ops.registry import ENTRIES, call_of, entry_of, reference
from rewrite.engine.prove.graph import Precision, Value, graph
from rewrite.engine.prove.lazy.arrays import lazy
from rewrite.engine.prove.lazy.dtypes import Arithmetic, Type
from rewrite.engine.prove.lazy.lists import MAX_RANK, Dims
from rewrite.engine.prove.lazy.reductions import free
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Unmergeable, Unsupported, explore, path
from rewrite.engine.prove.nodes import add_node
from tests.engine.ops.nodes import constructed
from tests.engine.prove.evaluation import Evaluation, Open

QUICK = [
    *("Add", "Clip", "Concat", "Conv", "Expand", "Gather", "Gemm", "Pad", "ReduceSum", "Slice"),
    "Transpose",
]
# These must come out with a formula; an op that has none may claim less, but nothing false.
ENCODED = {
    *QUICK,
    *("AveragePool", "BatchNormalization", "Cast", "ConvTranspose", "DequantizeLinear", "Div"),
    *("Flatten", "Gelu", "LayerNormalization", "MatMul", "MatMulInteger", "Max", "Relu"),
    *("Reshape", "Softmax", "Split", "Squeeze", "Tile", "Unsqueeze", "Where"),
}
WITH_A_REFERENCE = [
    op
    for op, entry in ENTRIES.items()
    if not op[0] and entry.values is not Call.values and entry.can_be_drawn()
    if schemas.described(op, 28)
]


def todays_node(op, random, real):
    """With its call and the reference's results; None if none such is drawn."""
    for _ in range(40):
        node = constructed(op, random)
        arrays = [x for x in node.inputs if x is not None]
        if not all(is_plain(x.dtype) and x.size <= 200 and x.ndim <= MAX_RANK for x in arrays):
            continue
        if real and not all(
            (abs(x.astype(float)) < 1e4).all() for x in arrays if x.dtype.kind == "f"
        ):
            continue
        call = call_of(load_model(node.model(entry_of(op).steering)).graph[0], node.opset)
        inputs = dict(enumerate(node.inputs)) | call.promoted
        node = replace(node, inputs=tuple(map(inputs.get, range(max(inputs) + 1))))
        wide = [x if x is None or x.dtype.kind != "f" else x.astype(float) for x in node.inputs]
        with suppress(NotImplementedError):
            if call.is_pure() and call.is_defined(*node.inputs):
                results = reference(call, wide if real else node.inputs)
                if all(np.ndim(each) <= MAX_RANK for each in results):
                    return node, call, results
    return None


def unknown_like(name, array, given):
    """Only its rank and its type are told."""

    def read(*index):
        index = index[len(index) - array.ndim :]
        inside = all(0 <= i < size for i, size in zip(index, array.shape, strict=True))
        return array[index].item() if inside else 0

    sizes = [t.apply(f"{name} size {axis}", low=0) for axis in range(array.ndim)]
    given |= {x.data[0]: lambda n=n: n for x, n in zip(sizes, array.shape, strict=True)}
    given[name] = read
    dims, dtype = Dims.of(sizes), Type([DataType.from_numpy(array.dtype)])
    return Value(name, dtype, dims, lambda: free(name, dims, dtype))


def attribute(name, value, given):
    if isinstance(value, tuple):
        return tuple(attribute(f"{name} {at}", each, given) for at, each in enumerate(value))
    if isinstance(value, float | np.ndarray):
        return lazy(np.float32(value) if isinstance(value, float) else value)
    if isinstance(value, int) and name != "to":
        given[name] = lambda: value
        return t.apply(name)
    return Type([DataType(value)]) if name == "to" else value


def is_possible(evaluate):
    for hypothesis in path().knowledge.as_assumed:
        with suppress(Open):
            if not evaluate(hypothesis):
                return False
    return True


def check(node, call, results, real):
    """Whether the encoding gave elements. One path must take the node, and each that does agree."""

    def case():
        graph().precision, graph().built_in = Precision(real, formulas=True, reshapes=2), True
        path().store(Arithmetic).real = real
        given = {}
        inputs = [
            x if x is None else unknown_like(f"x{n}", x, given) for n, x in enumerate(node.inputs)
        ]
        evaluate = Evaluation(given)
        stated = {name: attribute(name, value, given) for name, value in call.stated.items()}
        for at in entry_of(node.op).steering:  # or each length would be a path
            if at < len(inputs) and inputs[at] is not None:
                path().assume(t.all_equal(inputs[at].dims.slots, node.inputs[at].shape))
        try:
            outputs = add_node(node.op, inputs, stated, node.outputs, open_=()).outputs
            if not is_possible(evaluate):
                return None
            arrays = [each.data() for each in outputs]
            if not is_possible(evaluate):
                return None
            for value, array, want in zip(outputs, arrays, results, strict=False):
                compare(value, array, want, evaluate, real)
        except (Open, Unsupported, Unmergeable):
            return False if is_possible(evaluate) else None
        return True

    with np.errstate(all="ignore"):
        answers = [each for each in explore(case) if each is not None]
    assert answers, f"no case of a proof covers {node}"
    return any(answers)


def compare(value, array, want, evaluate, real):
    sizes = list(map(evaluate, value.dims.slots))
    assert tuple(sizes[len(sizes) - evaluate(value.dims.rank) :]) == want.shape
    dtype = value.dtype.settle().numpy()
    want = want if real and dtype.kind == "f" else want.astype(dtype)
    for index in itertools.islice(np.ndindex(want.shape), 0, None, want.size // 12 + 1):
        have = evaluate(array.at(index))
        if real and dtype.kind == "f":
            have = float(have)
            assert not abs(want[index]) < 1e30 or have == pytest.approx(want[index], 1e-5, 1e-5)
        else:
            assert have == want[index] or (have != have and np.isnan(want[index]))


def encoded(op, count):
    random, found = Random(str(op)), False
    for real in [True, False, True] * count:
        if drawn := todays_node(op, random, real):
            try:
                found |= check(*drawn, real)
            except AssertionError as error:
                raise AssertionError(f"{drawn[0]}, real={real}") from error
    return found


@pytest.mark.parametrize("name", QUICK)
def test_an_encoding_gives_what_its_reference_does(name):
    assert encoded(("", name), 1)


@pytest.mark.slow
@pytest.mark.parametrize("op", WITH_A_REFERENCE, ids=lambda op: op[1])
def test_every_encoding_gives_what_its_reference_does(op):
    assert encoded(op, 5) or op[1] not in ENCODED
