"""Read and type the entries under a rule file's `intrinsics:`. Nothing here reaches LLVM."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rewrite.backend.codegen.types import F32, I32, Type
from rewrite.backend.tensorize.intrinsic import (
    ELEMENTS,
    EmitNode,
    Intrinsic,
    Operand,
    Saturation,
    spell,
)
from rewrite.grammar import syntax as s
from rewrite.grammar.document import Mapping, Node, Scalar, as_items, as_mapping, as_scalar
from rewrite.grammar.errors import RewriteError, Span, did_you_mean
from rewrite.grammar.parser import parse_declarations, parse_expression, parse_update

KEYS = ("name", "doc", "requires", "operands", "computes", "saturates", "emit", "cost", "by_lane")
LANES = (4, 8, 16)
DEPTHS = (1, 2, 4, 8)
MAX_STEPS = 64
MAX_COST = 8

_FORM = "write it as acc[i] += int32(a[i, k]) * int32(b[i, k])"
_TILE_FORM = "write it as acc[i, j] += int32(a[i, k]) * int32(b[j, k])"
_FEATURE = re.compile(r"[a-z0-9][a-z0-9.-]*")
_LLVM_NAME = re.compile(r"llvm(\.[a-z0-9]+)+")


def read_intrinsic(node: Node) -> Intrinsic:
    entry = as_mapping(node, "an intrinsic")
    entry.allow(KEYS, "an intrinsic")
    name = _text(entry, "name")
    if not re.fullmatch(r"[\w.-]{1,100}", name.value):
        raise RewriteError("a name is 1 to 100 letters, digits, '-', '_' and '.'", name.span)
    declared = _declarations(_text(entry, "operands"))
    computes = parse_update(_text(entry, "computes"))
    body = _Computation(declared)
    accumulator, factors = body.operands(computes)
    lanes, depth = body.sizes(accumulator, factors, computes.span)
    emit = _Emission(declared, accumulator, lanes).read(parse_expression(_text(entry, "emit")))
    return Intrinsic(
        name.value,
        _requirements(entry.entries.get("requires")),
        accumulator,
        factors,
        lanes,
        depth,
        _saturation(entry.entries.get("saturates"), accumulator, depth),
        emit,
        name.span,
        body.tile(accumulator),
        _choice(entry, "by_lane", ("true", "false")) == "true",
        int(_choice(entry, "cost", [str(n) for n in range(1, MAX_COST + 1)]) or 0) or None,
    )


def _choice(entry: Mapping, key: str, allowed: Sequence[str]) -> str | None:
    if key not in entry.entries:
        return None
    if (text := _text(entry, key)).value not in allowed:
        raise RewriteError(f"'{key}' must be one of {', '.join(allowed)}", text.span)
    return text.value


def _text(entry: Mapping, key: str) -> Scalar:
    return as_scalar(entry.require(key, "an intrinsic"), f"'{key}:'")


def _element(name: str, span: Span) -> Type:
    if name not in ELEMENTS:
        hint = did_you_mean(name, ELEMENTS) or f"; choose from {', '.join(ELEMENTS)}"
        raise RewriteError(f"unknown element type '{name}'{hint}", span)
    return ELEMENTS[name]


def _requirements(node: Node | None) -> tuple[str, ...]:
    items = () if node is None else as_items(node, "'requires:'")
    features = [as_scalar(item, "a CPU feature") for item in items]
    for feature in features:
        if not _FEATURE.fullmatch(feature.value):
            raise RewriteError("name a CPU feature as LLVM does, such as avx512vnni", feature.span)
    return tuple(feature.value for feature in features)


def _saturation(node: Node | None, accumulator: Operand, depth: int) -> Saturation | None:
    if node is None:
        return None
    entry = as_mapping(node, "'saturates:'")
    entry.allow(("products", "to"), "'saturates:'")
    products, to = (as_scalar(entry.require(k, "'saturates:'"), k) for k in ("products", "to"))
    divisors = [str(n) for n in DEPTHS if n <= depth]
    if products.value not in divisors:
        raise RewriteError(f"'products' must be one of {', '.join(divisors)}", products.span)
    limit = _element(to.value, to.span)
    if limit.is_float or accumulator.element.is_float or limit.bits > 32:
        raise RewriteError("only integers of up to 32 bits saturate", to.span)
    return Saturation(int(products.value), limit)


@dataclass(frozen=True)
class _Declared:
    element: Type
    shape: tuple[int, ...]
    span: Span


def _declarations(text: Scalar) -> dict[str, _Declared]:
    declared: dict[str, _Declared] = {}
    for item in parse_declarations(text):
        if not isinstance(item, s.Declaration) or len(item.words) != 1 or item.name is None:
            raise RewriteError("declare an operand as in int8[16, 4] b", item.span)
        if item.name.text in declared:
            raise RewriteError(f"'{item.name.text}' is declared twice", item.name.span)
        shape = []
        for size in item.shape.items if item.shape else ():
            if not isinstance(size, s.Number) or not isinstance(size.value, int):
                raise RewriteError("an operand's size is a whole number", size.span)
            shape.append(size.value)
        element = _element(item.words[0].text, item.words[0].span)
        declared[item.name.text] = _Declared(element, tuple(shape), item.span)
    if len(declared) != 3:
        raise RewriteError("there are three operands: an accumulator and two factors", text.span)
    return declared


def _look_up(name: s.Name, declared: dict[str, _Declared]) -> _Declared:
    if name.text not in declared:
        hint = did_you_mean(name.text, declared)
        raise RewriteError(f"'{name.text}' is not among the operands{hint}", name.span)
    return declared[name.text]


class _Computation:
    """Checks `computes:`, and finds the extent of each loop from the operands that it indexes."""

    def __init__(self, declared: dict[str, _Declared]) -> None:
        self.declared = declared
        self.extents: dict[str, int] = {}

    def operands(self, update: s.Binary) -> tuple[Operand, tuple[Operand, Operand]]:
        total = self.access(update.left)
        if total.element not in (I32, F32) or len(total.loops) not in (1, 2):
            message = "the accumulator must be a vector or a matrix of int32 or float"
            raise RewriteError(message, self.declared[total.name].span)
        product = update.right
        if not isinstance(product, s.Binary) or product.operator != "*":
            raise RewriteError(f"an instruction accumulates one product; {_FORM}", product.span)
        factors = self.factor(product.left, total), self.factor(product.right, total)
        if len({total.name, *(factor.name for factor in factors)}) != 3:
            raise RewriteError(f"each operand appears once; {_FORM}", update.span)
        return total, factors

    def factor(self, tree: s.Syntax, total: Operand) -> Operand:
        wanted = spell(total.element)
        match tree:
            case s.Call(callee=callee, arguments=(inner,)) if callee.text == wanted:
                factor = self.access(inner)
            case s.Call():
                raise RewriteError(f"convert one operand to {wanted}; {_FORM}", tree.span)
            case _:
                factor = self.access(tree)
                if factor.element != total.element:
                    message = f"this is {spell(factor.element)}; write {wanted}(...) around it"
                    raise RewriteError(message, tree.span)
        if factor.element.is_float != total.element.is_float or factor.element.bits > 32:
            message = f"{spell(factor.element)} factors can't be accumulated in {wanted}"
            raise RewriteError(message, tree.span)
        return factor

    def access(self, tree: s.Syntax) -> Operand:
        name, subscripts = (
            (tree.value, tree.subscripts) if isinstance(tree, s.Index) else (tree, ())
        )
        if not isinstance(name, s.Name):
            raise RewriteError(f"this must be an operand; {_FORM}", tree.span)
        operand = _look_up(name, self.declared)
        if len(subscripts) != len(operand.shape):
            raise RewriteError(f"'{name.text}' takes {len(operand.shape)} subscripts", tree.span)
        loops: list[str] = []
        for loop, size in zip(subscripts, operand.shape, strict=True):
            if not isinstance(loop, s.Name) or loop.text in loops:
                raise RewriteError("each subscript is the name of a different loop", loop.span)
            if (extent := self.extents.setdefault(loop.text, size)) != size:
                message = f"loop '{loop.text}' has {size} steps here, but {extent} before"
                raise RewriteError(message, loop.span)
            loops.append(loop.text)
        return Operand(name.text, operand.element, tuple(loops))

    def sizes(self, total: Operand, factors: tuple[Operand, ...], span: Span) -> tuple[int, int]:
        sums = [loop for loop in self.extents if loop not in total.loops]
        if len(sums) > 1 or any(loop not in f.loops for loop in sums for f in factors):
            raise RewriteError("at most one loop is summed, and it indexes both factors", span)
        for lane in total.loops:
            if not any(lane in factor.loops for factor in factors):
                raise RewriteError(f"loop '{lane}' must index at least one factor", span)
        if tile := self.tile(total):
            if min(tile) < 2 or any(set(total.loops) <= set(each.loops) for each in factors):
                message = "a tile has 2 or more rows from one factor, and columns from the other"
                raise RewriteError(f"{message}; {_TILE_FORM}", span)
        lanes = math.prod(self.extents[lane] for lane in total.loops)
        depth = self.extents[sums[0]] if sums else 1
        if lanes not in LANES:
            raise RewriteError(f"'{total.name}' has {lanes} elements; 4, 8 or 16 would fit", span)
        if depth not in DEPTHS or any(depth * f.element.bits > 64 for f in factors):
            message = f"loop '{sums[0]}' has {depth} steps; 1, 2, 4 or 8 would fit, in 64 bits"
            raise RewriteError(message, span)
        return lanes, depth

    def tile(self, total: Operand) -> tuple[int, int] | None:
        first, *rest = (self.extents[loop] for loop in total.loops)
        return (first, rest[0]) if rest else None


class _Emission:
    """Gives every part of `emit:` its vector type."""

    def __init__(self, declared: dict[str, _Declared], total: Operand, lanes: int) -> None:
        self.declared = declared
        self.total = total
        self.result = total.element.x(lanes)

    def read(self, tree: s.Syntax) -> EmitNode:
        if sum(not isinstance(part, s.Name) for part in s.walk(tree)) > MAX_STEPS:
            raise RewriteError(f"this is over the limit of {MAX_STEPS} steps", tree.span)
        step = self.step(tree)
        if step.type != self.result:
            message = f"this gives {_vector(step.type)}, but the accumulator is"
            raise RewriteError(f"{message} {_vector(self.result)}", tree.span)
        return step

    def step(self, tree: s.Syntax) -> EmitNode:
        match tree:
            case s.Name():
                operand = _look_up(tree, self.declared)
                return EmitNode("operand", operand.element.x(math.prod(operand.shape)), tree.text)
            case s.Number():
                return self.number(tree, I32)
            case s.Binary(operator="+" | "-" | "*"):
                left, right = self.step(tree.left), self.step(tree.right)
                if left.type != right.type:
                    sides = f"{_vector(left.type)} and {_vector(right.type)}"
                    raise RewriteError(f"the sides of '{tree.operator}' are {sides}", tree.span)
                return EmitNode(tree.operator, left.type, inputs=(left, right))
            case s.Call() if _LLVM_NAME.fullmatch(tree.callee.text):
                return self.call(tree, self.result)
            case s.Call(arguments=(argument,)):
                return self.function(tree.callee, argument)
        allowed = "operands, numbers, + - *, conversions and LLVM intrinsics (llvm.*)"
        raise RewriteError(f"'emit:' may use only {allowed}", tree.span)

    def call(self, tree: s.Call, result: Type) -> EmitNode:
        return EmitNode("call", result, tree.callee.text, tuple(map(self.step, tree.arguments)))

    def number(self, tree: s.Number, type: Type) -> EmitNode:
        low, high = (-1e38, 1e38) if type.is_float else type.limits
        if not low <= tree.value <= high or not (type.is_float or isinstance(tree.value, int)):
            raise RewriteError(f"{tree.text} is no {spell(type)}", tree.span)
        return EmitNode("number", type, str(tree.value))

    def function(self, callee: s.Name, argument: s.Syntax) -> EmitNode:
        name = callee.text
        if name == "broadcast":
            inner = self.step(argument)
            if inner.action != "operand" or inner.detail == self.total.name:
                raise RewriteError("broadcast takes a factor", argument.span)
            if len(self.total.loops) > 1:
                raise RewriteError("the lanes of a tile share no factor", callee.span)
            return EmitNode("broadcast", inner.type.x(self.widest()), inner.detail)
        if name == "sum":
            inner = self.step(argument)
            if inner.type.lanes < self.result.lanes:
                raise RewriteError("sum takes at least one element for each lane", argument.span)
            return EmitNode("sum", inner.type.x(self.result.lanes), inputs=(inner,))
        if name.removeprefix("as_") not in ELEMENTS:
            known = ["broadcast", "sum", *ELEMENTS, *(f"as_{each}" for each in ELEMENTS)]
            hint = did_you_mean(name, known) or "; only LLVM intrinsics (llvm.*) may be called"
            raise RewriteError(f"unknown function '{name}'{hint}", callee.span)
        element = ELEMENTS[name.removeprefix("as_")]
        register = element.x(self.result.lanes * self.result.bits // element.bits)
        if name in ELEMENTS and isinstance(argument, s.Number):
            return self.number(argument, register)
        inner = self.step(argument)
        if name in ELEMENTS:
            return EmitNode("convert", element.x(inner.type.lanes), inputs=(inner,))
        if inner.action == "call":
            return EmitNode("call", register, inner.detail, inner.inputs)
        lanes, rest = divmod(inner.type.lanes * inner.type.bits, element.bits)
        if rest:
            raise RewriteError(f"{_vector(inner.type)} is too short for this", argument.span)
        return EmitNode("view", element.x(lanes), inputs=(inner,))

    def widest(self) -> int:
        return max(math.prod(operand.shape) for operand in self.declared.values())


def _vector(type: Type) -> str:
    return f"{spell(type)}[{type.lanes}]"
