"""The references of the ops on sequences and optionals, against ONNX Runtime."""

from contextlib import suppress

import numpy as np
import onnx.parser
import pytest

from rewrite.engine.ops.call import Opaque
from rewrite.engine.ops.registry import call_on
from rewrite.engine.ort import plain_session

A, B, C = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
ARRAYS = {"a": A, "b": B, "c": C} | {f"i{n + 3}": np.array(n) for n in range(-3, 4)}
PLACES = [[], *([name] for name in ARRAYS if name[0] == "i")]
MADE = {
    "pair": ("SequenceConstruct(a, b)", [A, B]),
    "empty": ("SequenceEmpty()", []),
    "full": ("Optional(a)", [A]),
    "hollow": ("Optional<type = float[2, 3]>()", []),
}
NODES = {
    "SequenceConstruct": [(["a", "b", "c"], {})],
    "SequenceEmpty": [([], {})],
    "SequenceAt": [(["pair", *i], {}) for i in PLACES[1:]],
    "SequenceErase": [(["pair", *i], {}) for i in PLACES],
    "SequenceInsert": [([s, "c", *i], {}) for i in PLACES for s in ("pair", "empty")],
    "SequenceLength": [(["pair"], {}), (["empty"], {})],
    "ConcatFromSequence": [
        (["pair"], {"axis": axis, "new_axis": new}) for axis in range(-4, 4) for new in (0, 1)
    ],
    "OptionalGetElement": [([x], {}) for x in ("full", "hollow", "a")],
    "OptionalHasElement": [([x], {}) for x in ("full", "hollow", "a")],
}


def in_the_runtime(op, inputs, stated):
    given = ", ".join(f"{'int64' if k[0] == 'i' else 'float[2, 3]'} {k}" for k in ARRAYS)
    made = " ".join(f"{name} = {MADE[name][0]}" for name in inputs if name in MADE)
    attributes = f"<{', '.join(f'{k} = {x}' for k, x in stated.items())}>" * bool(stated)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18]> g ({given}) => (y) '
        f"{{ {made} y = {op}{attributes}({', '.join(inputs)}) }}"
    )
    with suppress(Exception):
        return np.array(plain_session(model.SerializeToString()).run(None, ARRAYS)[0]).tolist()
    return None


def by_the_reference(op, inputs, stated):
    call = call_on(("", op), 18, [None] * len(inputs), stated, 1)
    with suppress(Opaque):
        given = (MADE[name][1] if name in MADE else ARRAYS[name] for name in inputs)
        return np.array(call.contained(*given)).tolist()
    return None


@pytest.mark.parametrize("op", NODES)
def test_a_reference_gives_what_the_runtime_does_and_fails_where_it_does(op):
    found = [by_the_reference(op, *node) for node in NODES[op]]
    assert found == [in_the_runtime(op, *node) for node in NODES[op]]
    assert any(each is not None for each in found)
