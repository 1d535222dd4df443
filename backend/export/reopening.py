"""A compiled folder in a session. It goes through the C interface, as any other caller does."""

import ctypes
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import onnx_ir as ir

from rewrite.backend import jit
from rewrite.backend.body import Array
from rewrite.backend.export.interface import (
    CAPACITY,
    DATA,
    MESSAGE_BYTES,
    OBJECT,
    RANK,
    SHAPE,
    TYPE,
    WEIGHTS,
    Status,
)
from rewrite.backend.export.weights import description_in
from rewrite.backend.kernel import SLACK
from rewrite.backend.runtime.host import HostSession, HostSettings
from rewrite.backend.runtime.memory import address, has_slack
from rewrite.backend.runtime.opening import Opening
from rewrite.backend.runtime.pool import cores_used
from rewrite.backend.runtime.runner import CountedDispatch, Dispatch, Runner
from rewrite.backend.runtime.signature import Metadata, Parameter, Signature, describe
from rewrite.engine.io.paths import checked_path
from rewrite.grammar.errors import RewriteError

_POINTER = ctypes.c_void_p
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "open": (ctypes.c_int, ctypes.c_char_p, ctypes.c_int, _POINTER, _POINTER),
    "run": (ctypes.c_int, _POINTER, _POINTER, _POINTER, _POINTER),
    "release": (None, _POINTER),
    "close": (None, _POINTER),
}


def is_folder(source: object) -> bool:
    with suppress(OSError):  # the loader of models explains it
        return isinstance(source, str | os.PathLike) and checked_path(source).is_dir()
    return False


class FolderOpening(Opening):
    source: Path

    def heed(self, options: Any, withheld: Iterable[str]) -> None:
        """Of a caller's options only the threads count, since nothing runs in ONNX Runtime."""

    def runner(self) -> Runner:
        if self.rules or self.params or self.functions:
            raise RewriteError(f"{self.source}: it is compiled already, so it takes no rules")
        runner = _FolderRunner(self.source, self.target.threads, self.isa)
        self.source = self.source.absolute()
        return runner

    def __reduce__(self) -> tuple[Any, ...]:
        given = self.source, self.target.threads, self.isa, self.placement
        return FolderOpening, (*given, (), None, None)


class _FolderRunner(Runner):
    """It has just what a session uses."""

    def __init__(self, folder: Path, threads: int, isa: str | None) -> None:
        try:
            code = (folder / OBJECT).read_bytes()
            stored = description_in(folder / WEIGHTS, code)
        except OSError as error:
            raise RewriteError(
                f"{folder}: it is a folder, but not one that `rewrite compile` has written "
                f"({Path(error.filename or '').name}: {error.strerror})"
            ) from error
        if isa not in (None, stored["target"]):
            raise RewriteError(f"{folder}: it is compiled for {stored['target']}, not {isa!r}")
        there, here = (each.split("-") for each in (stored["triple"], llvm.get_process_triple()))
        if there[0] != here[0] or "linux" not in here:
            raise RewriteError(f"{folder}: this machine cannot run code for {stored['triple']}")
        inputs = {each["name"]: Parameter.of(_value(each)) for each in stored["inputs"]}
        outputs = [describe(_value(each)) for each in stored["outputs"]]
        self.signature = Signature(inputs, outputs, Metadata(**stored["metadata"]))
        self.original = HostSession(_no_model, HostSettings(1))
        self._types = [each["type"] for each in stored["inputs"]]
        self._dtypes = [ir.DataType(each["type"]).numpy() for each in stored["outputs"]]
        self._words = SHAPE + stored["max_rank"]
        self._dispatches = stored["dispatches"]
        self._has_run = False

        library = jit.Library([f"{stored['prefix']}_{name}" for name in _FUNCTIONS], [code])
        opener, self._run, self._release, close = (
            library.function(number, *types) for number, types in enumerate(_FUNCTIONS.values())
        )
        self._handle = _POINTER()
        path = os.fsencode(folder / WEIGHTS)
        _call(opener, path, cores_used(threads), ctypes.byref(self._handle))
        weakref.finalize(self, close, self._handle).atexit = False

    def run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], seconds: Any = None
    ) -> list[Any]:
        wanted = self.signature.wanted(names)
        arrays = [np.asarray(x, order="C") for x in self.signature.arguments(feeds).values()]
        inputs = np.zeros((len(arrays), self._words), np.int64)
        for tensor, array, type in zip(inputs, arrays, self._types, strict=True):
            tensor[DATA] = start = address(array)
            tensor[CAPACITY] = array.nbytes + SLACK * has_slack(start + array.nbytes)
            tensor[TYPE], tensor[RANK] = type, array.ndim
            tensor[SHAPE : SHAPE + array.ndim] = array.shape
        outputs = np.zeros((len(self._dtypes), self._words), np.int64)
        try:
            _call(self._run, self._handle, address(inputs), address(outputs))
        finally:
            memories = [_Memory(tensor, self._release) for tensor in outputs]
        self._has_run = True
        results = zip(self.signature.outputs, outputs.tolist(), self._dtypes, memories, strict=True)
        found = {
            arg.name: np.ndarray(words[SHAPE : SHAPE + words[RANK]], dtype, np.asarray(memory))
            for arg, words, dtype, memory in results
        }
        return [found[n].copy() if n in wanted[:at] else found[n] for at, n in enumerate(wanted)]

    @property
    def steps(self) -> list[CountedDispatch]:
        listed = self._dispatches * self._has_run
        return [CountedDispatch(Dispatch(name, "native", tuple(kinds))) for name, kinds in listed]


class _Memory:
    """An output's bytes, which are released when no array lies in them any more."""

    def __init__(self, tensor: Array, release: Any) -> None:
        self._tensor, self._release = tensor, release
        shape, data = (int(tensor[CAPACITY]),), (int(tensor[DATA]), False)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": shape, "data": data}

    def __del__(self) -> None:
        self._release(self._tensor.ctypes.data)


def _no_model() -> bytes:
    raise RewriteError("that needs ONNX Runtime, and a compiled folder has no model for it")


def _value(stored: Mapping[str, Any]) -> ir.Value:
    kind = ir.TensorType(ir.DataType(stored["type"]))
    return ir.Value(name=stored["name"], type=kind, shape=ir.Shape(stored["shape"]))


def _call(function: Any, *arguments: Any) -> None:
    message = ctypes.create_string_buffer(MESSAGE_BYTES)
    if status := function(*arguments, message):
        kind = MemoryError if status == Status.MEMORY else RewriteError
        raise kind(message.value.decode(errors="replace").removeprefix("out of memory: "))
