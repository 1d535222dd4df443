"""Straight-line instructions: arithmetic, conversions, shuffles and calls."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rewrite.backend.codegen.types import BOOL, F32, I32, I64, Type
from rewrite.backend.codegen.values import Index, Operand, Value
from rewrite.backend.target import Target, target_for

# operator: (float, signed, unsigned)
_BINARY = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
}
_COMPARE = {
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
}
_COLUMN = {"float": 0, "int": 1, "uint": 2, "bool": 2, "ptr": 2}
_REGISTER = re.compile(r"%v\d+")
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1, "<<": 0, ">>": 0}


class Instructions:
    """Writes LLVM IR as text, which costs a tenth of building llvmlite's objects.

    A pure instruction that a dominating block already holds is reused, so callers need not
    keep track of addresses and broadcasts.
    """

    def __init__(self, target: Target | str) -> None:
        self.target = target = target_for(target) if isinstance(target, str) else target
        self.avx512 = "avx512bw" in target.features
        self.x86 = "avx2" in target.features  # whether AVX2's intrinsics may be called
        self.neon = "neon" in target.features
        self.permutes_bytes = "avx512vbmi" in target.features
        self.lanes = target.vector_bytes // 4  # of 32 bits each, in one register
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self._known: dict[str, Value] = {}
        self._names = 0

    def fresh(self, prefix: str = "%v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def emit(self, type: Type, instruction: str) -> Value:
        """Append any instruction that has a result."""
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}")
        return Value(self, type, name)

    def pure(self, type: Type, instruction: str) -> Value:
        """As `emit`, for an instruction whose result depends on its operands alone."""
        known = self._known.get(instruction)
        if known is None:
            known = self._known[instruction] = self.emit(type, instruction)
        return known if known.type == type else Value(self, type, known.text)

    @contextmanager
    def abreast(self) -> Iterator[None]:
        """Interleave the independent chains of what is emitted inside, unless it stores or jumps.

        One after the other, long chains fill the core's scheduler with instructions that wait.
        """
        start = len(self.lines)
        yield
        lines = self.lines[start:]
        if not all(line.startswith("  %") for line in lines):
            return
        depths: dict[str, int] = {}
        for line in lines:
            result, *operands = _REGISTER.findall(line)
            depths[result] = 1 + max((depths.get(name, 0) for name in operands), default=0)
        ranked = sorted(zip(depths.values(), lines, strict=True), key=lambda pair: pair[0])
        self.lines[start:] = [line for _, line in ranked]

    def call(self, name: str, result: Type, *arguments: Value, pure: bool = True) -> Value:
        """Call an intrinsic or a C function, declaring it from the arguments' types."""
        text = self._call_text(name, str(result), arguments)
        return self.pure(result, text) if pure else self.emit(result, text)

    def call_void(self, name: str, *arguments: Value) -> None:
        self.lines.append("  " + self._call_text(name, "void", arguments))

    def _call_text(self, name: str, result: str, arguments: Sequence[Value]) -> str:
        if name not in self.declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self.declarations[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """An overloaded intrinsic whose operands and result share a type, such as `sqrt`."""
        values = self.unify(*operands)
        return self.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)

    def const(self, type: Type, number: float) -> Value:
        """A constant with `number` in every lane."""
        literal = type.literal(number)
        text = literal if type.lanes == 1 else f"splat ({type.element} {literal})"
        return Value(self, type, text, number)

    def vector(self, element: Type, numbers: Sequence[float]) -> Value:
        """A constant with one number a lane."""
        if len(numbers) == 1:
            return self.const(element.element, numbers[0])
        items = ", ".join(f"{element.element} {element.literal(number)}" for number in numbers)
        return Value(self, element.x(len(numbers)), f"<{items}>")

    def index(self, value: Index) -> Value:
        return value if isinstance(value, Value) else self.const(I64, value)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.type.lanes == lanes:
            return value
        if value.type.lanes != 1:
            raise TypeError(f"{value} can't be broadcast to {lanes} lanes")
        type = value.type.x(lanes)
        if value.number is not None:
            return self.const(type, value.number)
        first = self.pure(type, f"insertelement {type} poison, {value}, i64 0")
        zeros = f"<{lanes} x i32> zeroinitializer"
        return self.pure(type, f"shufflevector {first}, {type} poison, {zeros}")

    def unify(self, *operands: Operand) -> list[Value]:
        """The operands at one type: that of the first Value, with the most lanes of any."""
        types = [operand.type for operand in operands if isinstance(operand, Value)] or [I64]
        type = types[0].x(max(each.lanes for each in types))
        return [
            self.splat(operand, type.lanes)
            if isinstance(operand, Value)
            else self.const(type, operand)
            for operand in operands
        ]

    def binary(self, operator: str, left: Operand, right: Operand) -> Value:
        x, y = self.unify(left, right)
        if not x.type.is_float:
            if y.number is not None and y.number == _NEUTRAL.get(operator):
                return x
            if operator == "*" and 0 in (x.number, y.number):
                return self.const(x.type, 0)
            if operator in "+*" and x.number == _NEUTRAL[operator]:
                return y
            if x.type == I64 and (gathered := self._constants_last(operator, x, y)) is not None:
                return gathered
        return self.pure(x.type, f"{_BINARY[operator][_COLUMN[x.type.kind]]} {x}, {y.text}")

    def _constants_last(self, operator: str, x: Value, y: Value) -> Value | None:
        """Keep index arithmetic as `base + constant`, so that a tile's addresses share a base."""
        if operator == "-" and y.number is not None:
            return x + -int(y.number)
        if operator not in ("+", "*"):
            return None
        if x.number is not None:
            x, y = y, x
        (base, shift), (other, more) = x.parts or (x, 0), y.parts or (y, 0)
        if y.number is None:
            return (base + other) + (shift + more) if operator == "+" and (shift or more) else None
        number = int(y.number)
        if x.number is not None:
            return self.const(I64, x.number + number if operator == "+" else x.number * number)
        if operator == "*":
            return base * number + shift * number if shift else None
        if shift + number == 0:
            return base
        total = self.pure(I64, f"add {base}, {I64.literal(shift + number)}")
        total.parts = base, shift + number
        return total

    def compare(self, operator: str, left: Operand, right: Operand) -> Value:
        """With a NaN, only `!=` holds."""
        x, y = self.unify(left, right)
        name = _COMPARE[operator][_COLUMN[x.type.kind]]
        return self.pure(BOOL.x(x.type.lanes), f"{name} {x}, {y.text}")

    def select(self, condition: Value, yes: Operand, no: Operand) -> Value:
        x, y = self.unify(yes, no)
        if condition.type.lanes > 1:
            x, y = self.splat(x, condition.type.lanes), self.splat(y, condition.type.lanes)
        return self.pure(x.type, f"select {condition}, {x}, {y}")

    def minimum(self, left: Operand, right: Operand) -> Value:
        """`left < right ? left : right`: one instruction, and `right` if either is NaN."""
        return self._extreme("<", "min", left, right)

    def maximum(self, left: Operand, right: Operand) -> Value:
        """`left > right ? left : right`: one instruction, and `right` if either is NaN."""
        return self._extreme(">", "max", left, right)

    def _extreme(self, operator: str, name: str, left: Operand, right: Operand) -> Value:
        x, y = self.unify(left, right)
        if x.type.is_float:
            return self.select(self.compare(operator, x, y), x, y)
        return self.intrinsic(("s" if x.type.kind == "int" else "u") + name, x, y)

    def clamp(self, value: Value, low: Operand, high: Operand) -> Value:
        """A NaN stays."""
        return self.minimum(high, self.maximum(low, value))

    def fma(self, x: Operand, y: Operand, z: Operand) -> Value:
        """`x * y + z`, fused where the CPU can."""
        return self.intrinsic("fmuladd", x, y, z)

    def abs(self, x: Value) -> Value:
        if x.type.is_float:
            return self.intrinsic("fabs", x)
        return self.maximum(x, -x) if x.type.kind == "int" else x

    def convert(self, value: Value, element: Type) -> Value:
        """As a C cast, lane by lane. A float must be in the range of the integer type."""
        old, new = value.type, element.x(value.type.lanes)
        if old == new:
            return value
        if new.kind == "bool":
            return self.compare("!=", value, 0)
        if old.is_float and new.is_float:
            name = "fpext" if new.bits > old.bits else "fptrunc"
        elif old.is_float:
            name = "fptosi" if new.kind == "int" else "fptoui"
        elif new.is_float:
            if old.bits < 32:
                return self.convert(self.convert(value, I32), new)
            name = "sitofp" if old.kind == "int" else "uitofp"
        elif old.bits == new.bits:
            return Value(self, new, value.text)
        elif old.bits > new.bits:
            name = "trunc"
        else:
            name = "sext" if old.kind == "int" else "zext"
        return self.pure(new, f"{name} {value} to {new}")

    def bitcast(self, value: Value, element: Type) -> Value:
        """The same bits as lanes of `element`, as many as fit."""
        new = element.x(value.type.bits * value.type.lanes // element.bits)
        if str(new) == str(value.type):
            return Value(self, new, value.text)
        return self.pure(new, f"bitcast {value} to {new}")

    def round_to_int(self, x: Value) -> Value:
        """The nearest int32, ties to even. Out of range: INT_MIN if `x86`, else unspecified."""
        result = I32.x(x.type.lanes)
        if self.avx512 and x.type == F32.x(16):
            rest = self.const(result, 0), self.const(Type("int", 16), -1), self.const(I32, 4)
            return self.call("llvm.x86.avx512.mask.cvtps2dq.512", result, x, *rest)
        if self.x86 and x.type == F32.x(8):
            return self.call("llvm.x86.avx.cvt.ps2dq.256", result, x)
        if self.neon and x.type == F32.x(4):
            return self.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", result, x)
        rounded = self.convert(self.intrinsic("roundeven", x), I32)
        return self.pure(result, f"freeze {rounded}")

    def shuffle(self, x: Value, y: Value | None, picks: Sequence[int | None]) -> Value:
        """Lanes of `x` followed by `y`, by number; None is a lane that nothing reads."""
        items = ", ".join(f"i32 {'poison' if pick is None else pick}" for pick in picks)
        second = f"{x.type} poison" if y is None else y
        text = f"shufflevector {x}, {second}, <{len(picks)} x i32> <{items}>"
        return self.pure(x.type.x(len(picks)), text)

    def slice(self, x: Value, start: int, lanes: int) -> Value:
        if lanes == x.type.lanes:
            return x
        if lanes == 1:
            return self.extract(x, start)
        return self.shuffle(x, None, range(start, start + lanes))

    def widen(self, x: Value, lanes: int) -> Value:
        """`x` followed by zeros."""
        have = x.type.lanes
        if have == lanes:
            return x
        if have == 1:
            return self.insert(self.const(x.type.x(lanes), 0), x, 0)
        return self.shuffle(x, self.const(x.type, 0), [min(i, have) for i in range(lanes)])

    def concat(self, parts: Sequence[Value]) -> Value:
        if len(parts) == 1:
            return parts[0]
        middle = (len(parts) + 1) // 2
        x, y = self.concat(parts[:middle]), self.concat(parts[middle:])
        first, second = x.type.lanes, y.type.lanes
        width = max(first, second, 2)
        picks = [*range(first), *range(width, width + second)]
        return self.shuffle(self.widen(x, width), self.widen(y, width), picks)

    def extract(self, x: Value, lane: Index) -> Value:
        if x.type.lanes == 1:
            return x
        return self.pure(x.type.element, f"extractelement {x}, {self.index(lane)}")

    def insert(self, x: Value, item: Value, lane: Index) -> Value:
        return self.pure(x.type, f"insertelement {x}, {item}, {self.index(lane)}")

    def lane_mask(self, lanes: int, count: Index) -> Value:
        """True in the first `count` lanes; `count` may be negative or above `lanes`."""
        if isinstance(count, int):
            return self.vector(BOOL, [lane < count for lane in range(lanes)])
        limit = self.convert(self.clamp(count, 0, lanes), I32)
        return self.vector(I32, range(lanes)) < limit
