"""The IR builder, for plain functions that call the C library."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
from numpy.typing import ArrayLike

from rewrite.backend.codegen.builder import Builder, Loop
from rewrite.backend.codegen.types import I32, I64, PTR, Type
from rewrite.backend.codegen.values import Index, Value
from rewrite.backend.export.interface import MESSAGE_BYTES, Status

# They run before the CPU has been checked, or after it has failed the check.
_ANY_CPU = '"target-cpu"="generic" "target-features"=""'


class Routines(Builder):
    """Records are arrays of 64-bit words. A Python int as an argument is an i64."""

    def __init__(self) -> None:
        super().__init__("generic")
        self.null = self.const(PTR, 0)
        self._texts: dict[str, Value] = {}

    @contextmanager
    def routine(
        self, name: str, result: Type | None, *types: Type, public: bool = False
    ) -> Iterator[list[Value]]:
        """At its end it returns 0, which is also `Status.OK` and null."""
        self.declarations[name], self._result = "", result
        linkage = "dso_local" if public else "internal"
        with self._define(f"{linkage} {result or 'void'} @{name}", types, _ANY_CPU) as parameters:
            yield parameters
            self.give(0)
            self.lines.append("  unreachable")

    def give(self, value: Value | int = 0) -> None:
        """`return value`"""
        if self._result is None:
            self.lines.append("  ret void")
        else:
            given = value if isinstance(value, Value) else self.const(self._result, value)
            self.lines.append(f"  ret {given}")
        self._start(self.fresh("b"))

    def give_if(self, condition: Value, value: Value | int = 0) -> None:
        with self.when(condition):
            self.give(value)

    def forever(self, first: Value) -> AbstractContextManager[Loop]:
        """A loop that carries one value, and ends only by returning."""
        return self.loop(0, 2**63 - 1, carry=[first])

    def pass_on(self, status: Value) -> None:
        """Return a status, unless it is OK."""
        self.give_if(self.differs(status, Status.OK), status)

    def refuse_if(
        self, condition: Value, status: Status, message: Value, format: str, *arguments: Index
    ) -> None:
        with self.when(condition):
            self.report(message, self.text(format), arguments)
            self.give(status)

    def report(self, message: Value, format: Value, arguments: Sequence[Index]) -> None:
        """Word the caller's `message`, which may be null."""
        self.declarations["snprintf"] = "declare i32 @snprintf(ptr, i64, ptr, ...)"
        given = ", ".join(map(str, map(self.index, (message, MESSAGE_BYTES, format, *arguments))))
        with self.when(self.differs(message, 0)):
            self.emit(I32, f"call i32 (ptr, i64, ptr, ...) @snprintf({given})")

    def c(self, name: str, result: Type, *arguments: Index) -> Value:
        return self.call(name, result, *map(self.index, arguments), pure=False)

    def do(self, name: str, *arguments: Index) -> None:
        self.call_void(name, *map(self.index, arguments))

    def int32(self, number: int) -> Value:
        return self.const(I32, number)

    def equals(self, a: Value, b: Value | int) -> Value:
        return self.compare("==", a, b)

    def differs(self, a: Value, b: Value | int) -> Value:
        return self.compare("!=", a, b)

    def word(self, record: Value, at: Index = 0) -> Value:
        return self.load(I64, record, at)

    def pointer(self, record: Value, at: Index = 0) -> Value:
        return self.load(PTR, record, at)

    def put(self, record: Value, at: Index, value: Index) -> None:
        self.store(self.index(value), record, at)

    def part(self, record: Value, at: Index) -> Value:
        """`&record[at]`"""
        return self.offset(record, at, I64)

    def number(self, pointer: Value) -> Value:
        return self.pure(I64, f"ptrtoint {pointer} to i64")

    def text(self, text: str) -> Value:
        if text not in self._texts:
            self._texts[text] = self.data(text.encode(errors="backslashreplace") + b"\0")
        return self._texts[text]

    def data(self, content: bytes) -> Value:
        escaped = "\\" + content.hex("\\") if content else ""
        return self._constant(f'[{len(content)} x i8] c"{escaped}"')

    def table(self, words: ArrayLike) -> Value:
        return self.data(np.asarray(words, "<i8").tobytes())

    def record(self, words: Sequence[Index]) -> Value:
        """A table that holds addresses too."""
        values = list(map(self.index, words))
        types = ", ".join(str(value.type) for value in values)
        return self._constant(f"{{{types}}} {{{', '.join(map(str, values))}}}")

    def symbol(self, name: str) -> Value:
        return Value(self, PTR, f"@{name}")

    def _constant(self, initializer: str) -> Value:
        name = self.fresh("data.")
        self.declarations[name] = f"@{name} = private constant {initializer}, align 8"
        return self.symbol(name)
