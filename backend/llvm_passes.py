"""LLVM's way from IR to machine code, for several threads at once."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

MAX_THREADS = 8


class _Seats:
    """A thread has one while in LLVM. A fork takes all, so no child inherits half a change."""

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(
            before=self._clear, after_in_parent=self._reopen, after_in_child=self._renew
        )

    def _renew(self) -> None:
        self.free, self._clearing = threading.Semaphore(MAX_THREADS), threading.Lock()

    def _clear(self) -> None:
        self._clearing.acquire()
        for _ in range(MAX_THREADS):
            self.free.acquire()

    def _reopen(self) -> None:
        self.free.release(MAX_THREADS)
        self._clearing.release()


_seats, _this_thread = _Seats(), threading.local()


def seat() -> threading.Semaphore:
    """Hold it around all work with LLVM."""
    return _seats.free


class Module:
    """IR in a context of its own, which is what lets LLVM work on several at once."""

    def __init__(self, parsed: Any, context: Any, machine: Any) -> None:
        self._module, self._context, self._machine = parsed, context, machine

    def optimise(self, hoisted: bool) -> None:
        # Generators unroll and vectorise for themselves; LLVM's attempts only add compile time.
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_interleaving = False
        tuning.loop_vectorization = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._machine, tuning)
        passes = _few_passes() if hoisted else builder.getModulePassManager()
        _unlocked("RunNewModulePassManager")(passes, self._module, builder)

    def take_in(self, bitcode: bytes, symbol: str, name: str) -> None:
        """Link another module in, and hide its function `symbol` under `name`."""
        self._module.link_in(llvm.parse_bitcode(bitcode, self._context))
        function = self._module.get_function(symbol)
        function.linkage, function.name = "internal", name

    def bitcode(self) -> bytes:
        return bytes(self._module.as_bitcode())

    def assembly(self) -> str:
        return str(self._machine.emit_assembly(self._module))

    def object_code(self) -> bytes:
        calls = llvm.ffi.lib
        with llvm.ffi.OutputString() as error:
            code = _unlocked("TargetMachineEmitToMemory")(self._machine, self._module, 1, error)
            if not code:
                raise RuntimeError(str(error))
        data = ctypes.string_at(calls.LLVMPY_GetBufferStart(code), calls.LLVMPY_GetBufferSize(code))
        calls.LLVMPY_DisposeMemoryBuffer(code)
        return data


@contextmanager
def module_of(text: str, triple: str, cpu: str, features: frozenset[str]) -> Iterator[Module]:
    with seat(), llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        machine = _machine(triple, cpu, features)
        parsed.triple, parsed.data_layout = triple, str(machine.target_data)
        parsed.verify()
        yield Module(parsed, context, machine)


def _unlocked(name: str) -> Any:
    """llvmlite has one lock for all calls, since by default all modules share a context."""
    return getattr(llvm.ffi.lib, f"LLVMPY_{name}")._cfn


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


def _machine(triple: str, cpu: str, features: frozenset[str]) -> Any:
    """Threads cannot share one."""
    machines = vars(_this_thread)
    listed = ",".join(f"+{name}" for name in sorted(features))
    if (key := f"{triple} {cpu} {listed}") not in machines:
        initialise(triple)
        machines[key] = llvm.Target.from_triple(triple).create_target_machine(
            cpu=cpu, features=listed, opt=2, reloc="pic", codemodel="small"
        )
    return machines[key]


@cache
def initialise(triple: str) -> None:
    if triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
