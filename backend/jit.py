"""From a kernel's LLVM IR to code in this process, by way of the kernel cache."""

import ctypes
import hashlib
import mmap
import os
import threading
from collections.abc import Hashable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from rewrite import rules
from rewrite.backend.kernel import ENTRY, Kernel
from rewrite.backend.target import Target, is_x86
from rewrite.engine import cache as disk
from rewrite.grammar.errors import RewriteError

# Held while planning or compiling, and across a fork, so that no child inherits half a change.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

COMPILER_BYTES, LINKER_BYTES = 32 << 20, 4 << 20  # room for LLVM to work on one kernel

# Whose instruction timings LLVM schedules for. Each has no feature that its users lack.
_X86_MODELS = {"avx512f": "x86-64-v4", "avx2": "x86-64-v3"}
_SOURCES = (".py", ".lark", ".yaml")
_libc = ctypes.CDLL(None, use_errno=True)
_libraries: dict[str, Any] = {}  # never unloaded: plans hold bare addresses


def load(kernel: Kernel, target: Target) -> int:
    """The address of the kernel's function."""
    return address_of(compiled(kernel, target))


def compiled(kernel: Kernel, target: Target) -> str:
    """Bring the kernel into this process, and return its digest."""
    features = target.features | kernel.features
    if missing := features - target.available:
        raise RewriteError(f"this CPU lacks {', '.join(sorted(missing))}")
    digest = digest_of(kernel, target)
    with LOCK:
        if not restore(digest):
            _require_executable_memory(COMPILER_BYTES)
            code = _machine(features).emit_object(_optimised(kernel, features))
            disk.store(digest + disk.KERNEL, [code])
            _link(digest, code)
    return digest


def restore(digest: str) -> bool:
    """Whether the kernel is in this process, or could be brought in from the cache."""
    with LOCK:
        if digest not in _libraries and (parts := disk.fetch(digest + disk.KERNEL)):
            _link(digest, parts[0].tobytes())
        return digest in _libraries


def address_of(digest: str) -> int:
    return int(_libraries[digest][ENTRY])


def assembly(kernel: Kernel, target: Target) -> str:
    """The kernel as it would be compiled; `target` need not be runnable here."""
    features = target.features | kernel.features
    with LOCK:
        return str(_machine(features).emit_assembly(_optimised(kernel, features)))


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


def _link(digest: str, code: bytes) -> None:
    _require_executable_memory(LINKER_BYTES)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    _libraries[digest] = builder.export_symbol(ENTRY).link(_engine(), digest)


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
    return f"{target.isa} {sorted(target.features)} {sorted(target.available)} {sizes}"


@cache
def _toolchain() -> str:
    """LLVM's version, the CPU, and the source of every generator."""
    sources = source_digest(Path(__file__).parent, Path(rules.__file__).parent / "intrinsics")
    host = llvm.get_process_triple(), llvm.get_host_cpu_name()
    return f"{llvm.llvm_version_info} {host} {sources}"


def _optimised(kernel: Kernel, features: frozenset[str]) -> Any:
    machine = _machine(features)
    module = llvm.parse_assembly(str(kernel.generate()))
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    # Generators unroll and vectorise for themselves; LLVM's attempts only add compile time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_interleaving = False
    tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    (_few_passes() if kernel.hoisted else passes.getModulePassManager()).run(module, passes)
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
def _machine(features: frozenset[str]) -> Any:
    _initialise()
    foreign = features and not is_x86()  # only to read the assembly
    triple = "x86_64-unknown-linux-gnu" if foreign else llvm.get_process_triple()
    model = next((model for feature, model in _X86_MODELS.items() if feature in features), "")
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=model,
        features=",".join(f"+{name}" for name in sorted(features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@cache
def _engine() -> Any:
    _initialise()
    return llvm.create_lljit_compiler(use_jit_link=True)


@cache
def _initialise() -> None:
    if is_x86():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:  # x86 assembly can still be read
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
