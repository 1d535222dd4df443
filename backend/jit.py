"""From a kernel's LLVM IR to code in this process, by way of the kernel cache, or in a file."""

import ctypes
import hashlib
import itertools
import mmap
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from rewrite import rules
from rewrite.backend.kernel import ENTRY, Kernel
from rewrite.backend.target import Target
from rewrite.engine import cache as disk
from rewrite.grammar.errors import RewriteError

# Held while compiling or linking, and across a fork, so that no child inherits half a change.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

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
        with LOCK:
            _require_executable_memory(COMPILER_BYTES)
            machine = _machine(target.triple, target.cpu, features)
            code: bytes = machine.emit_object(_optimised(text, hoisted, machine))
        disk.store(name, [code])
        return code

    return emit


class Compilation(ExitStack):
    """LLVM works on a thread of its own, while the caller generates IR and packs weights."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target, self._worker = target, ThreadPoolExecutor(1, "rewrite-compiler")
        self._objects: dict[str, Future[bytes]] = {}
        self.callback(self._worker.shutdown, cancel_futures=True)

    def add(self, kernel: Kernel) -> str:
        """Returns its symbol."""
        if (symbol := symbol_of(kernel, self._target)) not in self._objects:
            self._objects[symbol] = self._worker.submit(self._job(kernel, symbol))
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
            with LOCK:
                machine = _machine(self._target.triple, self._target.cpu, features)
                return bytes(_optimised(text, hoisted, machine).as_bitcode())

        return optimise

    def object_file(self, main: str, parts: Mapping[str, bytes], names: Mapping[str, str]) -> bytes:
        """The IR `main`, with the bitcode of the symbols that it calls, hidden under `names`."""
        with LOCK:
            machine = _machine(self._target.triple, self._target.cpu, self.features)
            module = _parsed(main, machine)
            for symbol, part in parts.items():
                module.link_in(llvm.parse_bitcode(part))
                function = module.get_function(symbol)
                function.linkage, function.name = "internal", names[symbol]
            return bytes(machine.emit_object(module))


class Library:
    """Code in this process, which lasts as long as this object."""

    def __init__(self, symbols: Sequence[str], objects: Sequence[bytes]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for symbol in symbols:
            builder.export_symbol(symbol)
        with LOCK:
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
    with LOCK:
        machine = _machine(target.triple, target.cpu, target.features | kernel.features)
        return str(machine.emit_assembly(_optimised(_text(kernel, ENTRY), kernel.hoisted, machine)))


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


def _parsed(text: str, machine: Any) -> Any:
    module = llvm.parse_assembly(text)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    return module


def _optimised(text: str, hoisted: bool, machine: Any) -> Any:
    module = _parsed(text, machine)
    # Generators unroll and vectorise for themselves; LLVM's attempts only add compile time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_interleaving = False
    tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    (_few_passes() if hoisted else passes.getModulePassManager()).run(module, passes)
    return module


def _few_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_new_gvn_pass()
    passes.add_simplify_cfg_pass()
    return passes


@cache
def _machine(triple: str, cpu: str, features: frozenset[str]) -> Any:
    _initialise(triple)
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu,
        features=",".join(f"+{name}" for name in sorted(features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@cache
def _engine() -> Any:
    _initialise(llvm.get_process_triple())
    return llvm.create_lljit_compiler(use_jit_link=True)


@cache
def _initialise(triple: str) -> None:
    if triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
