"""From a user's model to one that is ready to run: the rules, then the backend."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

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
from rewrite.engine.language.load import BUILT_IN_SETS, load_rules, rule_files
from rewrite.engine.pipeline import FOR_THE_BACKEND, optimise
from rewrite.engine.placement.hosting import hosted_nodes
from rewrite.engine.placement.request import Request
from rewrite.grammar.errors import RewriteError

MAX_THREADS = 1024

RuleFiles = Sequence[str | os.PathLike[str]]


def open_model(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
    threads: int = 1,
    isa: str | None = None,
    placement: str = "optimal",
    rules: RuleFiles = (),
    inspect: bool = False,
) -> Runner:
    check_threads(threads)
    request = Request(placement, native_check=native_check)
    extra = _listed(rules)
    target = target_for(isa, int(threads))
    target.require_runnable()
    snapshot = None
    if isinstance(source, str | os.PathLike) and not inspect:
        snapshot = Snapshot(checked_path(source), _files_of(extra), target, placement)
    with collector_paused():
        if snapshot is not None and (runner := snapshot.restore()):
            return runner
        rule_set = load_rules([*FOR_THE_BACKEND, *extra])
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


def _listed(rules: RuleFiles) -> RuleFiles:
    alone = isinstance(rules, str) or not isinstance(rules, Iterable | None)
    listed: list[Any] = [rules] if alone else list(rules or ())
    if not all(isinstance(each, str | os.PathLike) for each in listed):
        raise RewriteError(f"rules are a list of files or folders, not {rules!r}")
    return listed


def _files_of(sources: RuleFiles) -> list[Path]:
    own = (source for source in sources if source not in BUILT_IN_SETS)
    return [path for source in own for path in rule_files(checked_path(source))]


def _parsed(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise RewriteError("the bytes are not an ONNX model, or are truncated") from error
