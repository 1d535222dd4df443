"""A node under construction, as the `draw` of its op's entry sees it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.defs import OpSchema

from rewrite.engine.fuzz.choices import Key
from rewrite.engine.fuzz.sketch import Row, Sketch, Value
from rewrite.engine.fuzz.solver import Variable, check
from rewrite.engine.language.patterns import op_name
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Entry
from rewrite.engine.ops.drawing import ABSENT, POSITIVE, RANKS
from rewrite.engine.ops.registry import ENTRIES, entry_of

Weighted = Iterable[Any] | Mapping[Any, float]


def drawable(name: str) -> bool:
    """Whether nodes of this op, named as in a rule, can be made."""
    return entry_of(schemas.split_op(name)).can_be_drawn()


@cache
def drawable_ops() -> list[str]:
    return sorted(filter(drawable, map(op_name, ENTRIES)))


def schema_at(name: str, opset: int = schemas.NEWEST) -> OpSchema | None:
    return schemas.described(schemas.split_op(name), opset)


def default_of(schema: OpSchema, name: str) -> Any:
    default = schemas.defaults_of(schema)[name]
    return ABSENT if default is None else default


@cache
def kind_of(schema: OpSchema, name: str) -> str:
    """The type of an attribute, such as "INTS"."""
    return schemas.attribute_kind(schemas.attributes_of(schema)[name])


class _Strings:
    def __contains__(self, item: object) -> bool:
        return isinstance(item, str)


@dataclass(eq=False)
class DrawnNode:
    """A node, in today's form of its op."""

    sketch: Sketch = field(repr=False)
    key: Key
    name: str
    inputs: list[Value | None]
    outputs: list[Value]
    free: Collection[str]  # the attributes that the pattern lets differ from their defaults
    fused: str = ""  # the function of the domain `rewrite` that it is wrapped in, if any
    captured: Value | None = None  # what its subgraphs read
    attributes: dict[str, Variable | Row | Value] = field(default_factory=dict)
    offered: dict[str, Weighted] = field(default_factory=dict)  # see `offer`

    def __post_init__(self) -> None:
        self.op = schemas.split_op(self.name)
        self.entry: Entry = entry_of(self.op)

    @property
    def x(self) -> Value:
        return self.required(0)

    @property
    def y(self) -> Value:
        return self.outputs[0]

    @property
    def opset(self) -> int:
        return self.sketch.opset

    @property
    def today(self) -> OpSchema:
        return self.schema_at(schemas.NEWEST)

    @property
    def schema(self) -> OpSchema:
        return self.schema_at(self.opset)

    def schema_at(self, opset: int) -> OpSchema:
        schema = schemas.described(self.op, opset)
        assert schema is not None
        return schema

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def required(self, index: int) -> Value:
        value = self.input(index)
        check(value)
        assert value is not None
        return value

    def given(self, *indices: int) -> list[Value]:
        """Those of these inputs, or of all, that are present."""
        return [v for i, v in enumerate(self.inputs) if v and (i in indices or not indices)]

    def post(self, run: Callable[..., object], *arguments: Any) -> None:
        self.sketch.solver.post(lambda: run(*arguments))

    def pick(self, variable: Variable, options: Weighted) -> Any:
        """The variable's value, which should be one of `options`."""
        return variable.get(self.sketch.mixed(options))

    def decide(self, name: str, options: Weighted) -> Any:
        """A decision of the entry's own."""
        return self.sketch.solver.variable((*self.key, name), self.sketch.mixed(options)).get()

    def offer(self, name: str, options: Weighted) -> Any:
        """An attribute's value. Unlike its `choices`, these need not be modelled by the entry."""
        self.offered[name] = options
        return self.pick(self.scalar(name), options)

    def stated_list(self, name: str, lengths: Weighted) -> Row | None:
        """A list attribute that may be left out, as it is half of the time; then None."""
        row = self.ints(name)
        if not self.varies(name):
            row.length.set(ABSENT)
        some = dict.fromkeys(lengths, 1.0)
        return None if self.pick(row.length, {ABSENT: len(some) or 1, **some}) is ABSENT else row

    def number(self, name: str, options: Weighted) -> Variable:
        """A positive size of the entry's own."""
        return self.sketch.solver.variable((*self.key, name), self.sketch.mixed(options), POSITIVE)

    def keep_within(self, value: Value, low: Any, high: Any) -> None:
        """Its elements lie from `low` to `high`. Each is a number, or one for each column."""
        if not value.listed:
            if value.within:
                low, high = np.maximum(low, value.within[0]), np.minimum(high, value.within[1])
            check(np.all(np.less_equal(low, high)) or not value.size())
            return self.sketch.solver.change(value, "within", (low, high))
        lows, highs = (np.broadcast_to(end, value.shape()).ravel().tolist() for end in (low, high))
        for item, least, most in zip(value.items(), lows, highs, strict=True):
            legal = range(math.ceil(least), math.floor(most) + 1)
            self.post(self.pick, item.within(legal), legal)
        return None

    def default(self, name: str) -> Any:
        return default_of(self.today, name)

    def varies(self, name: str) -> bool:
        return name in self.free and name in schemas.attributes_of(self.schema)

    def attribute_names(self) -> list[str]:
        return list(schemas.attributes_of(self.today))

    def attribute(self, name: str) -> Variable | Row | Value:
        if name not in self.attributes:
            self.attributes[name] = self._new_attribute(name)
        return self.attributes[name]

    def scalar(self, name: str) -> Variable:
        """An integer or string attribute."""
        variable = self.attribute(name)
        assert isinstance(variable, Variable)
        return variable

    def tensor(self, name: str) -> Value:
        value = self.attribute(name)
        assert isinstance(value, Value)
        return value

    def get(self, name: str) -> Any:
        return self.scalar(name).get()

    def ints(self, name: str, default: list[int] | None = None) -> Row:
        """A list attribute. `default` is what ONNX computes for it, and tells its length."""
        row = self.attribute(name)
        assert isinstance(row, Row)
        if default is not None:
            self.computed_default(name).set(tuple(default))
            row.length.set(len(default))
            if not self.varies(name):
                row.set(default)
        return row

    def computed_default(self, name: str) -> Variable:
        return self.sketch.solver.variable((*self.key, name, "default"), tuple)

    def axis(self, variable: Variable | str, rank: int, extra: int = 0) -> int:
        """An axis, counted from the front. `extra` more places lie past the last."""
        variable = self.scalar(variable) if isinstance(variable, str) else variable
        legal = range(-rank if self.opset >= 11 else 0, rank + extra)
        axis: int = self.pick(variable.within(legal), legal)
        return axis + rank if axis < 0 else axis

    def axes(self, row: Row, rank: int, least: int = 1) -> list[int]:
        """Distinct axes, counted from the front."""
        lengths = range(least, rank + 1)
        self.pick(row.length.within(lengths), {n: 1 / (n or 4) for n in lengths})
        axes: list[int] = []
        for variable in row.variables():
            axes.append(self.axis(variable, rank))
            check(axes[-1] not in axes[:-1])
        return axes

    def unwritten_value(self, name: str) -> Value:
        """A tensor that only constraints know of."""
        return Value(self.sketch, (*self.key, "unwritten", name))

    def unwritten_list(self) -> Row:
        def number(name: object) -> Variable:
            return self.sketch.solver.variable((*self.key, "unwritten", name), self.sketch.items)

        return Row(number("length"), number)

    def _new_attribute(self, name: str) -> Variable | Row | Value:
        sketch, key = self.sketch, (*self.key, name)
        kind = kind_of(self.today, name)
        default = default_of(self.today, name)
        if kind in ("INTS", "FLOATS", "STRINGS"):
            lengths = RANKS if kind == "INTS" else [ABSENT]
            length = sketch.solver.variable((*key, "length"), sketch.mixed(lengths))
            return Row(length, lambda i: sketch.solver.variable((*key, i), sketch.items))
        if kind == "TENSOR":
            return Value(sketch, key, must_be_constant=True)
        if kind == "FLOAT" and self.varies(name) and name != "seed":
            unset = sketch.choices.chance((*key, "unset"), 0.25)
            if default is not ABSENT or not unset:
                positive = name in ("scale", "clip", "spatial_scale", "high") or self.name == "LRN"
                role = "epsilon" if name == "epsilon" else "positive " * positive + "attribute"
                return self._real(key, role, default if unset else None)
        elif kind == "FLOAT" and default is not ABSENT:
            value = self._real(key, "", default)
            value.data.value = np.asarray(default, np.float32)
            return value
        options = self.entry.choices.get(name)
        domain = _Strings() if kind == "STRING" else None
        variable = sketch.solver.variable(key, sketch.mixed(options or [default]), domain)
        if kind not in ("INT", "STRING") or not self.varies(name):
            variable.value = default
        return variable

    def _real(self, key: Key, role: str, first: float | None) -> Value:
        value = Value(self.sketch, key, role=role, must_be_constant=True)
        value.dtype.value, value.rank.value = TensorProto.FLOAT, 0
        if first is not None:
            value.data.options = lambda: (np.asarray(first, np.float32), *value.draws())
        return value
