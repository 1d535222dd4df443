"""From a kernel's LLVM IR to code in this process, by way of the kernel cache, or in a file."""

import ctypes
import hashlib
import itertools
import mmap
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from rewrite import rules
from rewrite.backend.kernel import ENTRY, Kernel
from rewrite.backend.llvm_passes import MAX_THREADS, initialise, module_of, seat
from rewrite.backend.target import Target
from rewrite.engine import cache as disk
from rewrite.engine.resources import usable_cores
from rewrite.grammar.errors import RewriteError

COMPILER_BYTES, LINKER_BYTES = 32 << 20, 4 << 20  # room for LLVM to work on one kernel

_SOURCES = (".py", ".lark", ".yaml")
_libc = ctypes.CDLL(None, use_errno=True)
_serials = itertools.count()


def symbol_of(kernel: Kernel, target: Target) -> str:
    """The name of the kernel's function in its object file."""
    return f"{ENTRY}_{digest_of(kernel, target)}"


def compiled(kernel: Kernel, target: Target, symbol: str) -> Callable[[], bytes]:
    """Generates the IR now, unless the cache has the code. The result can be had on any thread."""
    features, name = target.features | kernel.features, digest_of(kernel, target) + disk.KERNEL
    if missing := features - target.available:
        raise RewriteError(f"this CPU lacks {', '.join(sorted(missing))}")
    if parts := disk.fetch(name):
        return parts[0].tobytes
    text, hoisted = _text(kernel, symbol), kernel.hoisted

    def emit() -> bytes:
        _require_executable_memory(COMPILER_BYTES)
        with module_of(text, target.triple, target.cpu, features) as module:
            module.optimise(hoisted)
            code = module.object_code()
        disk.store(name, [code])
        return code

    return emit


class Compilation(ExitStack):
    """LLVM works on threads of its own, while the caller generates IR and packs weights."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target
        self._workers = ThreadPoolExecutor(min(usable_cores(), MAX_THREADS), "rewrite-compiler")
        self._objects: dict[str, Future[bytes]] = {}
        self.callback(self._workers.shutdown, cancel_futures=True)

    def add(self, kernel: Kernel) -> str:
        """Returns its symbol."""
        if (symbol := symbol_of(kernel, self._target)) not in self._objects:
            self._objects[symbol] = self._workers.submit(self._job(kernel, symbol))
        return symbol

    def objects(self, symbols: Iterable[str]) -> list[bytes]:
        return [self._objects[symbol].result() for symbol in symbols]

    def _job(self, kernel: Kernel, symbol: str) -> Callable[[], bytes]:
        return compiled(kernel, self._target, symbol)


class Linking(Compilation):
    """For an object file, on any target. Its `objects` are bitcode, for `object_file` to join."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.features = target.features  # all that the kernels so far need

    def _job(self, kernel: Kernel, symbol: str) -> Callable[[], bytes]:
        self.features |= kernel.features
        text, hoisted = _text(kernel, symbol), kernel.hoisted
        features = self._target.features | kernel.features

        def optimise() -> bytes:
            with module_of(text, self._target.triple, self._target.cpu, features) as module:
                module.optimise(hoisted)
                return module.bitcode()

        return optimise

    def object_file(self, main: str, parts: Mapping[str, bytes], names: Mapping[str, str]) -> bytes:
        """The IR `main`, with the bitcode of the symbols that it calls, hidden under `names`."""
        with module_of(main, self._target.triple, self._target.cpu, self.features) as module:
            for symbol, part in parts.items():
                module.take_in(part, symbol, names[symbol])
            return module.object_code()


class Library:
    """Code in this process, which lasts as long as this object."""

    def __init__(self, symbols: Sequence[str], objects: Sequence[bytes]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for symbol in symbols:
            builder.export_symbol(symbol)
        with seat():
            _require_executable_memory(LINKER_BYTES)
            self._linked = builder.link(_engine(), f"library {next(_serials)}") if symbols else {}
        self.addresses = [int(self._linked[symbol]) for symbol in symbols]

    def function(self, number: int, result: Any, *arguments: Any) -> Any:
        """One of the symbols, as a function of these C types. It keeps the library."""
        function: Any = ctypes.CFUNCTYPE(result, *arguments)(self.addresses[number])
        function.library = self
        return function


def load(kernel: Kernel, target: Target, result: Any, *arguments: Any) -> Any:
    """One kernel as a function of these C types."""
    symbol = symbol_of(kernel, target)
    return Library([symbol], [compiled(kernel, target, symbol)()]).function(0, result, *arguments)


def assembly(kernel: Kernel, target: Target) -> str:
    """The kernel as it would be compiled; `target` need not be runnable here."""
    features = target.features | kernel.features
    with module_of(_text(kernel, ENTRY), target.triple, target.cpu, features) as module:
        module.optimise(kernel.hoisted)
        return module.assembly()


def digest_of(kernel: Kernel, target: Target) -> str:
    """A name for everything that the kernel's code depends on."""
    return _digest(describe(target), kernel.features, kernel.hoisted, kernel.key)


@lru_cache(maxsize=4096)
def _digest(target: str, features: frozenset[str], hoisted: bool, key: Hashable) -> str:
    text = f"{target} {sorted(features)} {hoisted} {key!r}"
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def describe(target: Target) -> str:
    """What all kernels for `target` depend on."""
    return f"{_toolchain()} {_described(target)}"


def source_digest(*folders: Path) -> str:
    """Of the code, grammars and rules below `folders`."""
    state = hashlib.sha256()
    for folder in folders:
        for place, below, names in os.walk(folder):
            below[:] = sorted(set(below) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(_SOURCES)):
                state.update(Path(place, name).read_bytes())
    return state.hexdigest()


def _require_executable_memory(size: int) -> None:
    """Ask for what LLVM is about to, since it aborts the process when it is refused."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as pages:
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
        if _libc.mprotect(start, ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_EXEC):
            cause = os.strerror(ctypes.get_errno())
            raise RewriteError(
                f"kernels need executable memory, which is denied ({cause}); "
                "look for MemoryDenyWriteExecute, SELinux's execmem or a seccomp filter"
            )


@lru_cache(maxsize=16)
def _described(target: Target) -> str:
    sizes = target.vector_bytes, target.registers, target.l1, target.l2, target.core, target.threads
    features = sorted(target.features), sorted(target.available), target.has_halves
    return f"{target.isa} {target.triple} {target.cpu} {features} {sizes} {target.instructions}"


@cache
def _toolchain() -> str:
    """LLVM's version, the CPU, and the source of every generator."""
    sources = source_digest(Path(__file__).parent, Path(rules.__file__).parent / "intrinsics")
    host = llvm.get_process_triple(), llvm.get_host_cpu_name()
    return f"{llvm.llvm_version_info} {host} {sources}"


def _text(kernel: Kernel, symbol: str) -> str:
    return str(kernel.generate()).replace(f"@{ENTRY}(", f"@{symbol}(")


@cache
def _engine() -> Any:
    initialise(llvm.get_process_triple())
    return llvm.create_lljit_compiler(use_jit_link=True)
