"""Python functions from the caller, for what no expression can say."""

import inspect
import os
import runpy
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.sizes import Symbol
from rewrite.engine.language import values as v
from rewrite.engine.language.functions.table import Function
from rewrite.engine.language.values import Array, Ref, Unknown
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

Functions = Mapping[str, Callable[..., Any]]

_MODULE = "rewrite_functions"


@dataclass(frozen=True, eq=False)
class CallersCall(s.Call):
    """Its `callee` is a name that no built-in function has, now or later."""

    function: Function

    @staticmethod
    def of(call: s.Call, arguments: tuple[s.Syntax, ...], run: Callable[..., Any]) -> s.Call:
        name = call.callee
        callee = s.Name(name.span, f"{name.text}()")
        return CallersCall(call.span, callee, arguments, Function(name.text, run))

    def run(self, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """It is not called with anything unknown."""
        given, named = _for_python(arguments), _for_python(keywords)
        name = self.function.name
        try:
            result = self.function.run(*given, **named)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise RewriteError(f"{name}() raised {_told(error)}", self.span) from error
        try:
            return _from_python(result)
        except (TypeError, RecursionError) as error:
            raise RewriteError(f"{name}() returned {error}", self.span) from None


def checked_functions(functions: object) -> Functions:
    if not isinstance(functions, Mapping):
        raise RewriteError(f"functions are a dict from names to callables, not {functions!r}")
    for name, run in functions.items():
        if not _can_be_called(name):
            raise RewriteError(f"{name!r} cannot name a function: only ops start with a capital")
        if not callable(run):
            raise RewriteError(f"the function '{name}' is {run!r}, which cannot be called")
    return functions


def read_functions(path: Path) -> Functions:
    """Run a Python file. It gives the names in its `__all__`, or else its own public functions."""
    if not path.is_file():
        raise RewriteError(f"{path}: cannot read: there is no such file")
    try:
        names = runpy.run_path(os.fspath(path), run_name=_MODULE)
    except SyntaxError as error:
        raise RewriteError(f"{error.filename or path}:{error.lineno or 1}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise RewriteError(f"{path}: running it raised {_told(error)}") from error
    if "__all__" in names:
        return checked_functions({name: names.get(name) for name in names["__all__"]})
    return {
        name: each
        for name, each in names.items()
        if _can_be_called(name) and not name.startswith("_") and callable(each)
        if getattr(each, "__module__", None) == _MODULE and not inspect.isclass(each)
    }


def _can_be_called(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not name[0].isupper()


def _told(error: BaseException) -> str:
    """With the last line that it passed in the first file of the caller's."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)[1:]
        if "runpy" not in frame.filename
    ]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}{place}" + (f": {error}" if str(error) else "")


def _for_python(value: Any) -> Any:
    match value:
        case Ref() | Array():
            whole = v.array(value)
            data = (whole.data if whole.dtype is None else v.convert(whole, whole.dtype)).view()
            data.setflags(write=False)
            return data
        case ir.DataType():
            return value.numpy()
        case list():
            return [_for_python(item) for item in value]
        case dict():
            return {key: _for_python(item) for key, item in value.items()}
        case Unknown() | Symbol() | ir.Graph():
            raise v.unusable(value)
    return value


def _from_python(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic():
            data = np.array(value)
            ir.DataType.from_numpy(data.dtype)  # refuses what no tensor can hold
            return v.element(v.stored(data)) if v.kind(data.dtype) or data.ndim else data.item()
        case None | int() | float() | str():
            return value
        case np.dtype():
            return ir.DataType.from_numpy(value)
        case list() | tuple():
            return [_from_python(item) for item in value]
        case dict():
            return {str(key): _from_python(item) for key, item in value.items()}
    raise TypeError(f"a {type(value).__name__}; rules take numbers, text, arrays, lists and dicts")
