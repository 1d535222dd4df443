"""The IR builder: memory access and control flow, on top of the plain instructions.

b = Builder("avx2")
with b.kernel(args) as frame:
    source, target, size = frame.args
    with b.loop(0, size, 8, carry=[b.const(F32.x(8), 0)]) as loop:
        x = b.load(F32.x(8), source, loop.index, count=size - loop.index)
        loop.carried = [loop.carried[0] + x]
    b.store(b.reduce(loop.carried[0], operator.add), target)
b.module()
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rewrite.backend.codegen.instructions import Instructions
from rewrite.backend.codegen.types import BOOL, I8, I32, I64, PTR, U8, Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.kernel import ENTRY, Arg, Entropy, Param, Upcoming
from rewrite.backend.target import Target

_ATTRIBUTES = (
    'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" '
    'alignstack(64) "stackrealign"'  # or every spilt vector straddles two cache lines
)
_NO_EFFECTS = "nounwind willreturn memory(none)"
# Loops are unrolled and vectorised here, by design; LLVM is told to leave them alone.
_METADATA = """!0 = !{}
!1 = !{!"llvm.loop.unroll.disable"}
!2 = !{!"llvm.loop.isvectorized", i32 1}"""


@dataclass
class Loop:
    """Inside the loop, read `carried` and assign it the next values; after, it is the result."""

    index: Index
    carried: list[Value]


@dataclass(frozen=True)
class Frame:
    """What a kernel is called with."""

    args: list[Value]  # a pointer or an i64 for each of `Kernel.args`
    first: Value
    end: Value
    scratch: Value


class Builder(Instructions):
    """One LLVM module. Offsets count elements, not bytes, and no access assumes alignment."""

    def __init__(self, target: Target | str) -> None:
        super().__init__(target)
        self._block = ""
        self._entry = 0
        self._loops = 0

    def module(self) -> str:
        loops = [f"!{n} = distinct !{{!{n}, !1, !2}}" for n in range(3, 3 + self._loops)]
        return "\n".join([*self.lines, *self.declarations.values(), _METADATA, *loops, ""])

    @contextmanager
    def kernel(self, args: Sequence[Arg]) -> Iterator[Frame]:
        """Define the entry point that `rewrite.backend.kernel` describes."""
        with self._define(f"i32 @{ENTRY}", (PTR, I64, I64, PTR), "") as (slots, *rest):
            yield Frame([self._argument(slots, n, arg) for n, arg in enumerate(args)], *rest)
            self.lines.append("  ret i32 0")

    def _argument(self, slots: Value, number: int, arg: Arg) -> Value:
        is_number = isinstance(arg, Param | Entropy) or arg == Upcoming("bytes")
        return self.load(I64 if is_number else PTR, slots, number)

    def fail_if(self, condition: Value, fault: int = 1) -> None:
        """End the kernel, reporting `Kernel.faults[fault - 1]`."""
        failed, after = self.fresh("b"), self.fresh("b")
        self._branch(condition, failed, after)
        self.lines += [f"{failed}:", f"  ret i32 {fault}"]
        self._start(after)

    @contextmanager
    def function(self, name: str, *types: Type) -> Iterator[list[Value]]:
        """Define a helper, before the kernel, that is never inlined. Call it with `call_void`."""
        self.declarations[name] = ""
        with self._define(f"internal void @{name}", types, "noinline") as parameters:
            yield parameters
            self.lines.append("  ret void")

    @contextmanager
    def _define(self, head: str, types: Sequence[Type], extra: str) -> Iterator[list[Value]]:
        parameters = [Value(self, type, self.fresh()) for type in types]
        listed = ", ".join(map(str, parameters))
        self.lines.append(f"define {head}({listed}) {extra} {_ATTRIBUTES} {{")
        self._start(self.fresh("b"))
        self._entry = len(self.lines)
        with self._scope():
            yield parameters
        self.lines.append("}")

    def _start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self._block = block

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """Forget, on leaving, the instructions that do not dominate what follows."""
        size = len(self._known)
        yield
        while len(self._known) > size:
            self._known.popitem()

    def _branch(self, condition: Value, yes: str, no: str, note: str = "") -> None:
        self.lines.append(f"  br {condition}, label %{yes}, label %{no}{note}")

    def _phi(self, *sources: tuple[Value, str]) -> Value:
        type = sources[0][0].type
        edges = ", ".join(f"[{value.text}, %{block}]" for value, block in sources)
        return self.emit(type, f"phi {type} {edges}")

    @contextmanager
    def loop(
        self,
        start: Index,
        stop: Index,
        step: Index = 1,
        carry: Sequence[Value] = (),
        nonempty: bool = False,
    ) -> Iterator[Loop]:
        """`for index in range(start, stop, step)`, upwards. A single known trip is no loop.

        `nonempty` promises that `start < stop`, which saves the test on entry.
        """
        if isinstance(start, int) and isinstance(stop, int) and start < stop:
            nonempty = True
            if isinstance(step, int) and start + step >= stop:
                yield Loop(start, list(carry))
                return
        before, body, after = self._block, self.fresh("b"), self.fresh("b")
        first = [self.index(start), *carry]
        if nonempty:
            self.lines.append(f"  br label %{body}")
        else:
            self._branch(first[0] < stop, body, after)
        self._start(body)
        phis = [Value(self, value.type, self.fresh()) for value in first]
        slot = len(self.lines)
        self.lines.append("")
        loop = Loop(phis[0], phis[1:])
        with self._scope():
            yield loop
            following = [self.emit(I64, f"add nsw {phis[0]}, {self.index(step).text}")]
            following += loop.carried
            self._branch(following[0] < stop, body, after, f", !llvm.loop !{3 + self._loops}")
        self._loops += 1
        last = self._block
        self.lines[slot] = "\n".join(
            f"  {phi.text} = phi {phi.type} [{old.text}, %{before}], [{new.text}, %{last}]"
            for phi, old, new in zip(phis, first, following, strict=True)
        )
        self._start(after)
        if not nonempty:
            pairs = zip(carry, loop.carried, strict=True)
            loop.carried = [self._phi((old, before), (new, last)) for old, new in pairs]

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        """`if condition:`"""
        if condition is True:
            yield
            return
        then, after = self.fresh("b"), self.fresh("b")
        self._branch(self.const(BOOL, 0) if condition is False else condition, then, after)
        self._start(then)
        with self._scope():
            yield
        self.lines.append(f"  br label %{after}")
        self._start(after)

    def choose(
        self,
        condition: Value | bool,
        yes: Callable[[], Sequence[Value] | None],
        no: Callable[[], Sequence[Value] | None],
    ) -> list[Value]:
        """`yes() if condition else no()`, as a branch."""
        if isinstance(condition, bool):
            return list((yes if condition else no)() or ())
        blocks, after = (self.fresh("b"), self.fresh("b")), self.fresh("b")
        self._branch(condition, *blocks)
        arms = []
        for block, arm in zip(blocks, (yes, no), strict=True):
            self._start(block)
            with self._scope():
                arms.append([(value, self._block) for value in arm() or ()])
            self.lines.append(f"  br label %{after}")
        self._start(after)
        return [self._phi(*sources) for sources in zip(*arms, strict=True)]

    def stack(self, size: int) -> Value:
        """A pointer to `size` bytes on the stack, aligned to 64."""
        name = self.fresh()
        self.lines[self._entry - 1] += f"\n  {name} = alloca [{size} x i8], align 64"
        return Value(self, PTR, name)

    def offset(self, pointer: Value, offset: Index, element: Type = I8) -> Value:
        """`&pointer[offset]`, by default in bytes."""
        if isinstance(offset, int) and offset == 0:
            return pointer
        if isinstance(offset, Value) and offset.parts:
            base, offset = offset.parts
            pointer = self.offset(pointer, base, element)
        unit = f"i{8 * element.itemsize}"
        return self.pure(PTR, f"getelementptr {unit}, {pointer}, {self.index(offset)}")

    def load(
        self,
        type: Type,
        pointer: Value,
        offset: Index = 0,
        count: Index | None = None,
        constant: bool = False,
    ) -> Value:
        """`pointer[offset : offset + lanes]`. Lanes from `count` on are zero, and are not read.

        `constant` promises that the memory does not change while the kernel runs.
        """
        if type.kind == "bool":
            return self.convert(self.load(U8.x(type.lanes), pointer, offset, count, constant), BOOL)
        address = self.offset(pointer, offset, type)
        if count is None or (isinstance(count, int) and count >= type.lanes):
            if constant:
                return self.pure(type, f"load {type}, {address}, align 1, !invariant.load !0")
            return self.emit(type, f"load {type}, {address}, align 1")
        if isinstance(count, int) and count <= 0:
            return self.const(type, 0)
        if isinstance(count, int) and not self._has_masks(type):
            return self.widen(self.load(type.x(count), address, constant=constant), type.lanes)
        if type.lanes == 1:
            present = self.index(count) > 0
            zero = self.const(type, 0)
            return self.choose(present, lambda: [self.load(type, address)], lambda: [zero])[0]
        return self.masked_load(type, address, self.lane_mask(type.lanes, count), constant)

    def masked_load(self, type: Type, address: Value, mask: Value, constant: bool = False) -> Value:
        name = f"llvm.masked.load.{type.suffix}.p0"
        return self.call(name, type, address, mask, self.const(type, 0), pure=constant)

    def store(
        self, value: Value, pointer: Value, offset: Index = 0, count: Index | None = None
    ) -> None:
        """`pointer[offset : offset + lanes] = value`. Lanes from `count` on are not written."""
        if value.type.kind == "bool":
            value = self.convert(value, U8)
        type = value.type
        address = self.offset(pointer, offset, type)
        if count is None or (isinstance(count, int) and count >= type.lanes):
            self.lines.append(f"  store {value}, {address}, align 1")
        elif isinstance(count, int) and count <= 0:
            return
        elif isinstance(count, int) and (count.bit_count() <= 2 or not self._has_masks(type)):
            # Plain stores, where few will do: a later load of the masked-off bytes would stall.
            self.store(self.slice(value, 0, count), address)
        elif type.lanes == 1:
            with self.when(self.index(count) > 0):
                self.store(value, address)
        else:
            self.masked_store(value, address, self.lane_mask(type.lanes, count))

    def masked_store(self, value: Value, address: Value, mask: Value) -> None:
        if self.avx512 and value.type.is_integer:
            # LLVM 22 writes a whole untruncated element for a truncating store whose mask it can
            # see to have one lane. An empty asm statement hides the mask from it.
            word = Type("uint", mask.type.lanes)
            bits = self.convert(self.bitcast(mask, word), I64)
            hidden = self.pure(I64, f'call i64 asm "", "=r,0"({bits}) {_NO_EFFECTS}')
            mask = self.bitcast(self.convert(hidden, word), BOOL)
        self.call_void(f"llvm.masked.store.{value.type.suffix}.p0", value, address, mask)

    def _has_masks(self, type: Type) -> bool:
        return self.avx512 and type.lanes & (type.lanes - 1) == 0

    def load_strided(
        self, type: Type, pointer: Value, offset: Index, stride: Index, count: Index | None = None
    ) -> Value:
        """As `load`, with `stride` elements from lane to lane."""
        if type.lanes == 1 or (isinstance(stride, int) and stride == 1):
            return self.load(type, pointer, offset, count)
        if isinstance(stride, int) and stride == 0:
            return self.splat(self.load(type.element, pointer, offset), type.lanes)
        offsets = self.vector(I64, range(type.lanes)) * stride
        return self.gather(type, self.offset(pointer, offset, type), offsets, count)

    def gather(
        self, type: Type, pointer: Value, offsets: Value, count: Index | None = None
    ) -> Value:
        """`pointer[offsets]`, lane by lane."""
        if type.kind == "bool":
            return self.convert(self.gather(U8.x(type.lanes), pointer, offsets, count), BOOL)
        addresses, mask = self._scattered(type, pointer, offsets, count)
        name = f"llvm.masked.gather.{type.suffix}.v{type.lanes}p0"
        return self.call(name, type, addresses, mask, self.const(type, 0), pure=False)

    def store_strided(
        self, value: Value, pointer: Value, offset: Index, stride: Index, count: Index | None = None
    ) -> None:
        """As `store`, with `stride` elements from lane to lane."""
        if value.type.lanes == 1 or (isinstance(stride, int) and stride == 1):
            self.store(value, pointer, offset, count)
            return
        if value.type.kind == "bool":
            value = self.convert(value, U8)
        type = value.type
        offsets = self.vector(I64, range(type.lanes)) * stride
        addresses, mask = self._scattered(type, self.offset(pointer, offset, type), offsets, count)
        self.call_void(f"llvm.masked.scatter.{type.suffix}.v{type.lanes}p0", value, addresses, mask)

    def _scattered(
        self, type: Type, pointer: Value, offsets: Value, count: Index | None
    ) -> tuple[Value, Value]:
        text = f"getelementptr i{8 * type.itemsize}, {pointer}, {offsets}"
        mask = self.lane_mask(type.lanes, type.lanes if count is None else count)
        return self.pure(PTR.x(type.lanes), text), mask

    def reduce(self, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine a power of two of lanes into a scalar, pairwise."""
        while x.type.lanes > 1:
            half = x.type.lanes // 2
            x = combine(self.slice(x, 0, half), self.slice(x, half, half))
        return x

    def any(self, mask: Value) -> Value:
        if mask.type.lanes == 1:
            return mask
        return self.call(f"llvm.vector.reduce.or.{mask.type.suffix}", BOOL, mask)

    def prefetch(self, pointer: Value, offset: Index = 0, level: int = 1) -> None:
        """Ask for the line `offset` bytes on in cache level 1, 2 or 3. Any address will do."""
        read, locality, data = (self.const(I32, number) for number in (0, 4 - level, 1))
        self.call_void("llvm.prefetch.p0", self.offset(pointer, offset), read, locality, data)

    def memset(self, pointer: Value, byte: Value | int, size: Index) -> None:
        fill = byte if isinstance(byte, Value) else self.const(I8, byte)
        self.call_void("llvm.memset.p0.i64", pointer, fill, self.index(size), self.const(BOOL, 0))

    def memcpy(self, target: Value, source: Value, size: Index) -> None:
        arguments = target, source, self.index(size), self.const(BOOL, 0)
        self.call_void("llvm.memcpy.p0.p0.i64", *arguments)

    def unravel(self, flat: Index, sizes: Sequence[Index]) -> list[Index]:
        """The row-major coordinates of position `flat` in a grid of `sizes`."""
        coordinates: list[Index] = []
        for size in reversed(sizes[1:]):
            if isinstance(size, int) and size == 1:
                coordinates.append(0)
            elif isinstance(flat, int) and isinstance(size, int):
                flat, rest = divmod(flat, size)
                coordinates.append(rest)
            else:
                quotient = self.pure(I64, f"udiv {self.index(flat)}, {self.index(size).text}")
                coordinates.append(flat - quotient * size)
                flat = quotient
        return [flat, *reversed(coordinates)][: len(sizes)]
