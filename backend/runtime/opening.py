"""From a user's model to one that is ready to run: the rules, then the backend."""

import copy
import dataclasses
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from rewrite.backend import tensorize
from rewrite.backend.planning.compiler import Compiler
from rewrite.backend.planning.host_models import whole_model
from rewrite.backend.runtime.executable import NO_PINS, Executable, Pins
from rewrite.backend.runtime.host import HostSettings
from rewrite.backend.runtime.runner import Planned, Resort, Runner
from rewrite.backend.runtime.session_options import Wishes, fix_sizes, wishes_of
from rewrite.backend.runtime.signature import Signature
from rewrite.backend.runtime.snapshot import Snapshot
from rewrite.backend.runtime.switches import set_switches
from rewrite.backend.target import target_for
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
from rewrite.engine.ops.call import Trait
from rewrite.engine.ops.registry import has_trait
from rewrite.engine.pipeline import FOR_THE_BACKEND, is_for_kernels, optimise
from rewrite.engine.placement.hosting import plan_hosting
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
    return Opening(source, threads, isa, placement, rules, params, functions, inspect).runner()


class Opening:
    """Can make the model's programs later too, from the model as it is now.

    Its file is kept open, so that it may be replaced or removed.
    """

    def __init__(
        self,
        source: Source,
        threads: int,
        isa: str | None,
        placement: str,
        rules: Sequence[RuleSource],
        params: object,
        functions: object,
        inspect: bool = False,
    ) -> None:
        check_threads(threads)
        Request(placement)  # refuses a wrong name
        self.target = target_for(isa, int(threads))
        self.target.require_runnable()
        self.source = checked_path(source) if isinstance(source, str | os.PathLike) else source
        self.rules = listed_sources(() if rules is None else rules)
        self.isa, self.placement, self.inspect = isa, placement, inspect
        self.params, self.functions = params, functions
        self.wishes = Wishes(HostSettings(int(threads)), {})
        self._rule_set: RuleSet | None = None
        self._held: DataFile | None = None
        self._snapshot: Snapshot | None = None

    def heed(self, options: Any, withheld: Iterable[str]) -> None:
        """Take up a caller's SessionOptions, if there are any. Raises OnlyForOnnxRuntime."""
        host = self.wishes.host._replace(withheld=tuple(withheld))
        self.wishes = wishes_of(options, self.source, host)

    def runner(self) -> Runner:
        if isinstance(self.source, Path):
            named = [each for given in self.rules for each in _named(given)]
            files = [self.source, *(each for each in named if isinstance(each, Path))]
            settings = sorted(checked_settings({} if self.params is None else self.params).items())
            asked = self.placement, named, settings, self.wishes.sizes
            self._snapshot = Snapshot(files, self.target, asked)
        planned = self.planned(NO_PINS)
        self.rules = list(map(_anchored, self.rules))
        if isinstance(self.source, onnx.ModelProto):
            self.source = copy.deepcopy(self.source)
        elif isinstance(self.source, Path):
            self.source = self.source.absolute()
            self._held = DataFile(self.source)
        return Runner(planned, self.target, Resort(self.planned, self._original, self.wishes.host))

    def planned(self, pins: Pins) -> Planned:
        cached = None if self.inspect or self.functions else self._snapshot  # functions may change
        with collector_paused():
            if cached is not None and (executable := cached.restore(pins)):
                return Planned(executable)
            planned = self._compiled(pins)
            if cached is not None:
                cached.save(planned.executable, pins)
            return planned

    def _compiled(self, pins: Pins) -> Planned:
        rule_set = self._loaded_rules()
        switches = set_switches(model := self._loaded(), pins.off)
        model = optimise(model, rule_set)
        compiler = Compiler(model, self.target, pins, self.inspect)
        request = Request(self.placement, native_check=compiler.native_check)
        (hosted, below), whole = plan_hosting(model, rule_set, request), None
        if below and pins == NO_PINS and not self.inspect:
            whole = whole_model(folded := self._for_the_host(), below)
            if whole is None:
                request = dataclasses.replace(request, strategy="qualifying")
                hosted, _ = plan_hosting(model, rule_set, request)
            elif below == math.inf:
                rounds = any(has_trait(n, Trait.QUANTIZES) for n in folded.graph.all_nodes())
                return Planned(Executable(Signature.of(model), whole=whole, quantizes=rounds))
        planned = compiler.compiled(hosted)
        planned.executable.whole, planned.executable.switches = whole, switches
        return planned

    def __reduce__(self) -> tuple[Any, ...]:
        """It holds the model itself, unless that has external data."""
        source, contents = self.source, None
        if self._held and ORIGIN not in (model := self._loaded()).meta:
            if str(source).lower().endswith(TEXT_SUFFIX):
                source = to_proto(model)
            else:
                contents = self._held.read(0, self._held.size).tobytes()
        wishes = self.wishes._replace(host=self.wishes.host._replace(given=None))
        given = self.isa, self.placement, self.rules, self.params, self.functions
        return _reopened, (source, contents, wishes, *given)

    def _loaded_rules(self) -> RuleSet:
        if self._rule_set is None:
            rule_set = load_rules([*FOR_THE_BACKEND, *self.rules], self.params, self.functions)
            if self._snapshot is not None:
                self._snapshot.depend_on(map(Path, rule_set.imported))
            self.target = dataclasses.replace(self.target, intrinsics=rule_set.intrinsics)
            if self.target.intrinsics:
                tensorize.available(self.target)
            self._rule_set = rule_set
        return self._rule_set

    def _loaded(self) -> ir.Model:
        source = self.source
        if self._held and self._snapshot and (changed := self._snapshot.changed()):
            if changed != [str(source)] or str(source).lower().endswith(TEXT_SUFFIX):
                raise RewriteError(f"{changed[-1]}: it is needed again, but it has changed")
            source = self._held.read(0, self._held.size).tobytes()
        model = load_model(_parsed(source) if isinstance(source, bytes) else source)
        if self._snapshot is not None and ORIGIN in model.meta:
            self._snapshot.depend_on(model.meta[ORIGIN].named)
        fix_sizes(model, self.wishes.sizes)
        return model

    def _for_the_host(self) -> ir.Model:
        rule_set = self._loaded_rules()
        left_out = {rule.name for rule in rule_set.rules if is_for_kernels(rule)}
        return optimise(self._loaded(), rule_set.without(left_out))

    def _original(self) -> bytes | str:
        """But for the user's rules, which may give it its meaning."""
        model = self._for_the_host() if self.rules else self._loaded()
        if ORIGIN in model.meta and not self.rules:
            return str(self.source)
        return to_proto(model).SerializeToString()


def _reopened(source: Source, contents: bytes | None, wishes: Wishes, *given: Any) -> Opening:
    """By its path while the file is the same, since only that finds it in the cache."""
    if isinstance(source, Path) and contents is not None:
        same = source.is_file() and source.stat().st_size == len(contents)
        source = source if same and source.read_bytes() == contents else contents
    opening = Opening(source, wishes.host.threads, *given)
    opening.wishes = wishes
    return opening


def _anchored(source: RuleSource) -> RuleSource:
    """So that it means the same in any working directory."""
    if isinstance(source, Rules) or (isinstance(source, str) and source in BUILT_IN_SETS):
        return source
    return checked_path(source).absolute()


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
