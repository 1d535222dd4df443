"""What the text of a rule says about the values, sizes and opsets worth trying."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from onnx_ir import DataType

from rewrite.engine.language import patterns as p
from rewrite.engine.language import values as v
from rewrite.engine.language.defined_ops import ops_made
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.operators import compare
from rewrite.engine.language.rule import Kind, Rule, Steering
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import entry_of
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

LONGEST = (1 << 24) + 1024  # axis
_LONGEST_UNAIMED = 1 << 21
_USUAL_SIZES = {1: 1.6, 2: 3.5, 3: 3.0, 4: 1.3, 5: 0.4, 6: 0.3, 8: 0.1, 17: 0.03}
# How long an axis gets before a type cannot count along it, or hold a sum of 8-bit products.
_LIMITS = {
    DataType.INT8: (128,),
    DataType.UINT8: (256,),
    DataType.BFLOAT16: (256,),
    DataType.FLOAT16: (2048, 65504),
    DataType.INT16: (32768,),
    DataType.UINT16: (65536,),
    DataType.INT32: (33025, 65793, 131072),
    DataType.FLOAT: (258, 1024),
}


@dataclass(frozen=True)
class Bound:
    """The domain of the numbers n for which `n symbol limit` holds."""

    symbol: str
    limit: float

    def __contains__(self, item: object) -> bool:
        return isinstance(item, int | float) and bool(compare(self.symbol, item, self.limit))


@dataclass(frozen=True)
class Traits:
    literals: tuple[float, ...]
    thresholds: tuple[int, ...]  # its whole numbers over 4, as far as an axis can be so long
    near: tuple[int, ...]  # those and their neighbours
    limits: tuple[int, ...]  # of the types that it computes in
    sizes: dict[int, float]  # how often each is tried first
    bounds_sizes: bool  # a guard compares a size with a large number
    casts_to_float: bool
    converts: bool  # its pattern has an op whose result depends on a type
    listed: frozenset[str]
    opset: int  # the first that has every op of the rewrite
    opset_bounds: tuple[Bound, ...]  # that the guards set
    steering: Steering

    @property
    def has_scale(self) -> bool:
        """Whether anything suggests that it treats large tensors differently."""
        large = any(number >= 100 and isinstance(number, int) for number in self.literals)
        return large or bool(self.thresholds or self.limits)


@lru_cache(maxsize=512)
def traits(rule: Rule) -> Traits:
    patterns = list(p.walk(rule.pattern, *rule.others))
    nodes = [each for each in patterns if isinstance(each, p.Node)]
    matched = [op for node in nodes for op in node.ops]
    conditions = _parts((*rule.guards, *rule.assumptions, *rule.lets.values()))
    computed = [*conditions, *_parts(rule.statements)]
    meanings = _parts(line for each in _meanings(rule, matched) for line in each.statements)
    shapes = [each.shape or () for each in patterns if isinstance(each, p.Tensor)]
    written: list[p.Datum] = [each.value for each in patterns if isinstance(each, p.Literal)]
    written += [x for node in nodes for name, x in node.attributes.items() if name != "to"]

    literals = {*_numbers(tuple(written)), *_closed([*computed, *meanings])}
    compared = _compared_sizes(rule, conditions)
    needed = compared | _as_sizes(_numbers(tuple(shapes)))
    whole = _as_sizes(number for number in literals if isinstance(number, int))
    thresholds = sorted({*needed, *whole, *_as_sizes(rule.steering.sizes)})
    named = _types([*computed, *meanings])
    casts = {DataType(int(to)) for node in nodes for to in _numbers(node.attributes.get("to", ()))}
    entries = [entry_of(op) for op in (*matched, *ops_made(rule))]
    if any(each.weights is not None and "quantized" in each.roles.values() for each in entries):
        casts.add(DataType.INT32)
    calls = [part for part in computed if isinstance(part, s.Call)]
    histories = [schemas.history(("", call.callee.text)) for call in calls]
    return Traits(
        literals=tuple(sorted(literals)),
        thresholds=tuple(thresholds),
        near=_beside(thresholds),
        limits=tuple(sorted({n for each in named | casts for n in _LIMITS.get(each, ())})),
        sizes=_weighted({*needed, *(n for n in thresholds if n <= 1024)}),
        bounds_sizes=bool(compared) or any(isinstance(n, int) for n in _large(conditions)),
        casts_to_float=any(
            isinstance(part, s.Keyword) and DataType.FLOAT in _types([part.value])
            for part in computed
        ),
        converts=any(Trait.CONVERTS in entry_of(op).traits for op in matched),
        listed=frozenset(
            argument.text
            for call in calls
            if call.callee.text == "elements" or (call.callee.text == "list" and call in conditions)
            for argument in call.arguments
            if isinstance(argument, s.Name)
        ),
        opset=max((history[0].since_version for history in histories if history), default=0),
        opset_bounds=tuple(bound for guard in rule.guards for bound in _opset_bounds(guard)),
        steering=rule.steering,
    )


def _parts(trees: Iterable[s.Syntax]) -> list[s.Syntax]:
    return [part for tree in trees for part in s.walk(tree)]


def _meanings(rule: Rule, matched: list[p.Op]) -> Iterator[Rule]:
    """Of the defined ops that it matches or makes, and of those that they are made of."""
    pending, left = [*matched, *ops_made(rule)], dict(rule.defined)
    while pending:
        if defined := left.pop(pending.pop(), None):
            yield defined.rule
            pending += ops_made(defined.rule)


def _types(parts: Iterable[s.Syntax]) -> set[DataType]:
    parts = list(parts)
    callees = {part.callee for part in parts if isinstance(part, s.Call)}
    names = (part.text for part in parts if isinstance(part, s.Name) and part not in callees)
    return {DTYPES[name] for name in names if name in DTYPES}


def _as_sizes(numbers: Iterable[float]) -> set[int]:
    return {int(abs(number)) for number in numbers if 4 < abs(number) <= LONGEST}


def _large(parts: Iterable[s.Syntax]) -> Iterator[float]:
    return (number for number in _closed(parts) if number > 4)


def _compared_sizes(rule: Rule, conditions: list[s.Syntax]) -> set[int]:
    data = {name for name, variable in rule.variables.items() if variable.kind == Kind.DATUM}
    sizes: set[int] = set()
    for part in (part for part in conditions if isinstance(part, s.Compare)):
        names = {inner.text for inner in s.walk(part) if isinstance(inner, s.Name)}
        if names & {"shape", "size", "bytes", "len", *data}:
            sizes |= _as_sizes(_large(s.walk(part)))
    for tree in conditions:
        match tree:
            case s.Binary(operator="%", right=s.Number(value=int(step))) if step > 1:
                sizes |= {(size // step + 1) * step for size in sizes if size > step}
    return sizes


def _beside(sizes: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted({n for size in sizes for n in (size - 1, size, size + 1, 2 * size + 1)}))


def _weighted(sizes: set[int]) -> dict[int, float]:
    near = {*_beside(sizes), *(n for size in sizes for n in (size + 2, 2 * size))}
    weights = {n: 1.5 if n <= 64 else 0.4 if n <= 5000 else 0.03 for n in sorted(near)}
    return {n: w / len(near) for n, w in weights.items() if n <= _LONGEST_UNAIMED} | _USUAL_SIZES


def _opset_bounds(guard: s.Syntax) -> Iterator[Bound]:
    for part in s.conjuncts(guard):
        match part:
            case s.Compare(operands=(s.Call(callee=s.Name(text="opset")), s.Number(value=limit))):
                yield Bound(part.operators[0], limit)


def _closed(parts: Iterable[s.Syntax]) -> Iterator[float]:
    """The values of those that are numbers and depend on no name, as sqrt(2 / pi)."""
    parts = list(parts)
    opsets = {  # a number of these is no size and no value
        side
        for part in parts
        if isinstance(part, s.Compare) and any(map(_is_opset, part.operands))
        for side in part.operands
    }
    for tree in (part for part in parts if part not in opsets):
        if isinstance(tree, s.Number | s.Binary | s.Unary) or (
            isinstance(tree, s.Call) and not names_an_op(tree.callee.text)
        ):
            with suppress(v.Unknown, RewriteError, TypeError):
                if abs(number := v.scalar(Scope({}).value(tree))) < np.finfo(np.float64).max:
                    yield number


def _is_opset(tree: s.Syntax) -> bool:
    return isinstance(tree, s.Call) and tree.callee.text == "opset"


def _numbers(datum: p.Datum) -> Iterator[float]:
    match datum:
        case int() | float():
            yield datum
        case p.Near():
            yield datum.value
        case p.OneOf():
            yield from _numbers(datum.options)
        case tuple():
            for item in datum:
                yield from _numbers(item)
