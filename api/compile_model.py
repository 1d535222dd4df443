"""`rewrite.compile`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx

from rewrite import arguments
from rewrite.backend.export.folder import compile_model
from rewrite.engine.io.paths import checked_path
from rewrite.engine.language.load import RuleSource, listed_sources
from rewrite.engine.resources import reporting_memory


@reporting_memory()
def compile(
    model: str | os.PathLike[str] | onnx.ModelProto,
    folder: str | os.PathLike[str],
    *,
    target: str | None = None,
    threads: int = 1,
    prefix: str = "model",
    input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    rules: RuleSource | Iterable[RuleSource] = (),
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> None:
    """Write `model.o`, `model.h`, `model.weights` and `run.c` into a folder.

    The arguments are the flags of `rewrite compile`. Bad input, and a model with nodes that have
    no kernel, raise `rewrite.RewriteError`.
    """
    shapes = arguments.shapes("input_shapes", input_shapes, named=True)
    sources = listed_sources(rules)
    compile_model(
        model, checked_path(folder), target, threads, prefix, shapes, sources, params, functions
    )
