"""From a user's model to one that is ready to run: the rules, then the backend."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from rewrite.backend import tensorize
from rewrite.backend.planning.compiler import Compiler
from rewrite.backend.runtime.executable import NO_PINS, Pins
from rewrite.backend.runtime.runner import Planned, Resort, Runner
from rewrite.backend.runtime.snapshot import Snapshot
from rewrite.backend.target import Target, target_for
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.io.loading import ORIGIN, TEXT_SUFFIX
from rewrite.engine.io.paths import checked_path
from rewrite.engine.io.storage import DataFile
from rewrite.engine.language.load import (
    BUILT_IN_SETS,
    Rules,
    RuleSource,
    listed_sources,
    load_rules,
    rule_files,
)
from rewrite.engine.language.params import checked_settings
from rewrite.engine.language.rule import RuleSet
from rewrite.engine.pipeline import FOR_THE_BACKEND, optimise
from rewrite.engine.placement.hosting import hosted_nodes
from rewrite.engine.placement.request import Request
from rewrite.grammar.errors import RewriteError

MAX_THREADS = 1024

Source = str | os.PathLike[str] | bytes | onnx.ModelProto


def open_model(
    source: Source,
    threads: int = 1,
    isa: str | None = None,
    placement: str = "optimal",
    rules: Sequence[RuleSource] = (),
    inspect: bool = False,
    params: object = None,
    functions: object = None,
) -> Runner:
    check_threads(threads)
    Request(placement)  # refuses a wrong name
    target = target_for(isa, int(threads))
    target.require_runnable()
    rule_sources = listed_sources(() if rules is None else rules)
    opening = _Opening(source, target, placement, rule_sources, params, functions, inspect)
    planned = opening.planned(NO_PINS)
    resort = None if planned.executable.takes_all else opening.resort()
    return Runner(planned, opening.target, resort)


@dataclass
class _Opening:
    """Can make the model's programs later too, from the model as it is now."""

    source: Source
    target: Target
    placement: str
    rules: Sequence[RuleSource]
    params: object
    functions: object
    inspect: bool

    def __post_init__(self) -> None:
        self._rule_set: RuleSet | None = None
        self._held: DataFile | None = None
        self._snapshot = None
        if isinstance(self.source, str | os.PathLike):
            self.source = checked_path(self.source)
            named = [each for given in self.rules for each in _named(given)]
            files = [self.source, *(each for each in named if isinstance(each, Path))]
            settings = sorted(checked_settings({} if self.params is None else self.params).items())
            self._snapshot = Snapshot(files, self.target, (self.placement, named, settings))

    def planned(self, pins: Pins) -> Planned:
        cached = None if self.inspect or self.functions else self._snapshot  # functions may change
        with collector_paused():
            if cached is not None and (executable := cached.restore(pins)):
                return Planned(executable)
            rule_set = self._rule_set = self._rule_set or self._loaded_rules()
            model = optimise(self._loaded(), rule_set)
            compiler = Compiler(model, self.target, pins, self.inspect)
            request = Request(self.placement, native_check=compiler.native_check)
            planned = compiler.compiled(hosted_nodes(model, rule_set, request))
            if cached is not None:
                cached.save(planned.executable, pins)
            return planned

    def resort(self) -> Resort:
        """A file is kept open, so that it may be replaced or removed."""
        if isinstance(self.source, onnx.ModelProto):
            self.source = copy.deepcopy(self.source)
        elif isinstance(self.source, Path):
            self.source = self.source.absolute()
            self._held = DataFile(self.source)
        return Resort(self.planned, self._original)

    def _loaded_rules(self) -> RuleSet:
        rule_set = load_rules([*FOR_THE_BACKEND, *self.rules], self.params, self.functions)
        if self._snapshot is not None:
            self._snapshot.depend_on(map(Path, rule_set.imported))
        self.target = dataclasses.replace(self.target, intrinsics=rule_set.intrinsics)
        if self.target.intrinsics:
            tensorize.available(self.target)
        return rule_set

    def _loaded(self) -> ir.Model:
        source = self.source
        if self._held and self._snapshot and (changed := self._snapshot.changed()):
            if changed != [str(source)] or str(source).lower().endswith(TEXT_SUFFIX):
                raise RewriteError(f"{changed[-1]}: these inputs need it again, but it has changed")
            source = self._held.read(0, self._held.size).tobytes()
        model = load_model(_parsed(source) if isinstance(source, bytes) else source)
        if self._snapshot is not None and ORIGIN in model.meta:
            self._snapshot.depend_on(model.meta[ORIGIN].named)
        return model

    def _original(self) -> bytes | str:
        model = self._loaded()
        return str(self.source) if ORIGIN in model.meta else to_proto(model).SerializeToString()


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
