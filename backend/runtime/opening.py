"""From a user's model to one that is ready to run: the rules, then the backend."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from rewrite.backend import tensorize
from rewrite.backend.runtime.runner import Runner, native_check
from rewrite.backend.runtime.snapshot import Snapshot
from rewrite.backend.target import target_for
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.io.files import load_model
from rewrite.engine.io.loading import ORIGIN
from rewrite.engine.io.paths import checked_path
from rewrite.engine.language.load import (
    BUILT_IN_SETS,
    Rules,
    RuleSource,
    listed_sources,
    load_rules,
    rule_files,
)
from rewrite.engine.language.params import checked_settings
from rewrite.engine.pipeline import FOR_THE_BACKEND, optimise
from rewrite.engine.placement.hosting import hosted_nodes
from rewrite.engine.placement.request import Request
from rewrite.grammar.errors import RewriteError

MAX_THREADS = 1024


def open_model(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
    threads: int = 1,
    isa: str | None = None,
    placement: str = "optimal",
    rules: Sequence[RuleSource] = (),
    inspect: bool = False,
    params: object = None,
    functions: object = None,
) -> Runner:
    check_threads(threads)
    request = Request(placement, native_check=native_check)
    extra = listed_sources(() if rules is None else rules)
    target = target_for(isa, int(threads))
    target.require_runnable()
    snapshot = None
    if isinstance(source, str | os.PathLike) and not inspect and not functions:  # those may change
        named = [each for given in extra for each in _named(given)]
        files = [each for each in named if isinstance(each, Path)]
        settings = sorted(checked_settings({} if params is None else params).items())
        snapshot = Snapshot(checked_path(source), files, target, f"{placement} {named} {settings}")
    with collector_paused():
        if snapshot is not None and (runner := snapshot.restore()):
            return runner
        rule_set = load_rules([*FOR_THE_BACKEND, *extra], params, functions)
        if snapshot is not None:
            snapshot.depend_on(map(Path, rule_set.imported))
        target = dataclasses.replace(target, intrinsics=rule_set.intrinsics)
        if target.intrinsics:
            tensorize.available(target)
        model = load_model(_parsed(source) if isinstance(source, bytes) else source)
        if snapshot is not None and ORIGIN in model.meta:
            snapshot.depend_on(model.meta[ORIGIN].named)
        model = optimise(model, rule_set)
        runner = Runner(model, target, hosted_nodes(model, rule_set, request), inspect)
        if snapshot is not None:
            snapshot.save(runner)
        return runner


def check_threads(threads: int) -> None:
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise RewriteError(
            f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}"
        )


def _named(source: RuleSource) -> Sequence[Path | str]:
    """The files that a source stands for, or else all that there is to say of it."""
    if isinstance(source, Rules):
        return [repr((source.path, source.text))]
    return (
        [source]
        if isinstance(source, str) and source in BUILT_IN_SETS
        else rule_files(checked_path(source))
    )


def _parsed(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise RewriteError("the bytes are not an ONNX model, or are truncated") from error
