"""Functions that compare and spell shapes, some of whose sizes may be dynamic."""

from typing import Any

import onnx_ir as ir

from rewrite.engine.graph.sizes import Symbol, shape_of
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.facts import same, shape
from rewrite.engine.language.functions.table import function
from rewrite.engine.language.values import Ref, Unknown
from rewrite.engine.ops.reshapes import constant_target

MAX_ANCESTORS = 2000  # values that `earliest` looks at


@function
def fits(small: Any, big: Any) -> bool:
    """Whether broadcasting `small` against `big` is known to leave the shape of `big`."""
    if not (sizes := _sizes(small)):
        return True
    others = _sizes(big)
    pairs = zip(reversed(sizes), reversed(others), strict=False)
    return len(sizes) <= len(others) and all(size == 1 or same(size, to) for size, to in pairs)


@function
def reshaping(old: Any, new: Any) -> list[int]:
    """The constant with which Reshape gives a value shaped like `old` the shape of `new`."""
    before, after = _sizes(old), _sizes(new)
    if (target := constant_target(before, after)) is None:
        raise Unknown(f"no constant reshapes {v.describe(before)} to {v.describe(after)}")
    return target


@function
def earliest(x: Any, sizes: Any = None) -> Ref:
    """The furthest value upstream of `x` that has its shape, or has `sizes` side by side."""
    if not isinstance(x, Ref):
        raise v.unusable(x)
    wanted = shape(x) if sizes is None else v.items(sizes)
    dynamic = {size for size in wanted if isinstance(size, Symbol)}
    found, value = None, x.value
    for _ in range(MAX_ANCESTORS):
        if not dynamic or (source := _input_with(value, dynamic)) is None:
            break
        value, own = source, shape_of(source) or []
        if own == wanted if sizes is None else _start(own, wanted) is not None:
            found = value
    if found is None:
        raise Unknown(f"no value before {x} has the sizes {v.describe(wanted)}")
    return Ref(found, x.editor)


@function
def axes_of(x: Any, sizes: Any) -> list[int]:
    """The first axes, side by side, along which `x` is known to have `sizes`."""
    wanted = v.items(sizes)
    if (start := _start(shape(x), wanted)) is None:
        raise Unknown(f"{x} is not known to have the sizes {v.describe(wanted)}")
    return list(range(start, start + len(wanted)))


def _input_with(value: ir.Value, sizes: set[Symbol]) -> ir.Value | None:
    producer = value.producer()
    inputs = filter(None, producer.inputs if producer else ())
    return next((each for each in inputs if sizes.issubset(shape_of(each) or ())), None)


def _start(whole: list[Any], run: list[Any]) -> int | None:
    return next((at for at in range(len(whole)) if whole[at : at + len(run)] == run), None)


def _sizes(x: Any) -> list[Any]:
    """A list is a shape already."""
    return x if isinstance(x, list) else shape(x)
