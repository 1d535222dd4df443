"""Apply one rule, as written, to one case, and judge the result."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_ir as ir

from rewrite.engine.fuzz.assumptions import vouched_for
from rewrite.engine.fuzz.cases import Case
from rewrite.engine.fuzz.dtypes import CARRIERS, RARE
from rewrite.engine.fuzz.meanings import knowing, runnable
from rewrite.engine.fuzz.randomness import alike_in_distribution, seeded
from rewrite.engine.fuzz.report import undeclared
from rewrite.engine.graph.editor import FOLDING, MERGING, Editor
from rewrite.engine.io.files import to_proto
from rewrite.engine.language.rule import Rule
from rewrite.engine.language.values import describe
from rewrite.engine.ops.schemas import STRAYS, kernel_types
from rewrite.engine.rewriting.attempt import Firing, attempt
from rewrite.engine.rewriting.functions import FusedFunctions
from rewrite.engine.rewriting.match import Match
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.meanings import spell_out
from rewrite.engine.rewriting.miss import Cause, Miss
from rewrite.engine.verify.comparison import Broken, Comparison, Holds
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle, one_line
from rewrite.grammar.errors import RewriteError

# Called before each step that could take the process down. False: it did, so leave the step out.
Checkpoint = Callable[[], bool]
Watch = Callable[[Match], object]  # sees the match that fires, before the graph changes

_RECENT_OPSET = 18
_NEW_TYPES = {*CARRIERS, ir.DataType.STRING}  # that few schemas take

CRASHES = "the result crashes ONNX Runtime, or never ends"


@dataclass(frozen=True)
class Counted:
    """The rule fired and kept its promise. `drift` is quantized values up less those down."""

    drift: int = 0
    feed: Feed | None = None  # an input on which values moved that way
    rewritten: onnx.ModelProto | None = None


@dataclass(frozen=True)
class Skipped:
    reason: str
    noteworthy: bool = False


@dataclass(frozen=True)
class Refuted:
    reason: str
    feed: Feed
    rewritten: onnx.ModelProto | None = None


Outcome = Counted | Skipped | Refuted


def first_firing(
    editor: Editor, rule: Rule, root: str | None = None, as_written: bool = True
) -> Firing | list[Miss]:
    matcher, functions = Matcher(editor, rule), FusedFunctions(editor.model)
    misses: list[Miss] = []
    for node in reversed(list(editor.nodes())):
        if root is None or any(output.name == root for output in node.outputs):
            if isinstance(outcome := attempt(matcher, node, functions, as_written), Firing):
                return outcome
            misses += outcome
    return misses


def trial(
    rule: Rule, case: Case, checkpoint: Checkpoint = lambda: True, watch: Watch = lambda _: None
) -> Outcome:
    try:
        return _trial(rule, case, checkpoint, watch)
    except MemoryError:
        return Skipped("some cases needed more memory than a worker may have", True)


def _trial(rule: Rule, case: Case, checkpoint: Checkpoint, watch: Watch) -> Outcome:
    try:
        model = runnable(rule, case.model)
        if rule.assumptions and not (case := _as_assumed(rule, case, model, checkpoint)).feeds:
            return Skipped("no input is as the rule assumes")
    except (RewriteError, CannotRun) as error:
        return Skipped(f"the original cannot run: {error}")
    try:
        rewritten = _rewritten(rule, case, watch)
    except MemoryError:
        raise
    except Exception as error:  # a fault of the rule or the engine, unless the case is invalid
        whose = "" if isinstance(error, RewriteError) else f"{type(error).__name__}: "
        rewritten = Refuted(f"applying the rule fails: {whose}{error}", case.feeds[0])
    if isinstance(rewritten, Skipped):
        return rewritten
    if not checkpoint():
        return Skipped("the original crashes ONNX Runtime")
    is_random = not isinstance(rewritten, Refuted) and (pair := seeded(model, rewritten))
    if is_random and pair:
        model, rewritten = pair.original, pair.rewritten
    try:
        original = Oracle(model)
        runs = _runs(original, case)
    except CannotRun as error:
        return Skipped(f"the original cannot run: {error}")
    if isinstance(rewritten, Refuted):
        outcome: Outcome = rewritten
    elif not checkpoint():
        outcome = Refuted(CRASHES, runs[0][0], rewritten)
    else:
        outcome = _judge(rule, case, original, rewritten, runs, bool(is_random), checkpoint)
    if isinstance(outcome, Refuted) and (fault := _invalid(_sized(model, outcome.feed))):
        return Skipped(f"the original is invalid: {fault}")
    return outcome


def editor_of(rule: Rule, case: Case) -> Editor:
    return Editor(knowing(rule, ir.from_proto(case.model)), (FOLDING, MERGING))


def _as_assumed(rule: Rule, case: Case, model: onnx.ModelProto, checkpoint: Checkpoint) -> Case:
    with suppress(RewriteError):  # it comes again when the rule is applied
        if isinstance(firing := first_firing(editor_of(rule, case), rule, case.root), Firing):
            if firing.assumed:
                feeds = tuple(vouched_for(firing.match, model, case.feeds)) if checkpoint() else ()
                first = bool(feeds) and feeds[0] is case.feeds[0]
                return replace(case, feeds=feeds, shapes=case.shapes if first else ())
    return case


def _rewritten(rule: Rule, case: Case, watch: Watch) -> onnx.ModelProto | Skipped | Refuted:
    editor = editor_of(rule, case)
    firing = first_firing(editor, rule, case.root)
    if isinstance(firing, Firing):
        watch(firing.match)
        for old, new in firing.replacements.items():  # the cast of an output would hide this
            if old.dtype in CARRIERS and new.dtype not in (None, old.dtype):
                change = f"was {describe(old.dtype)} and becomes {describe(new.dtype)}"
                return Refuted(f"{old.name} {change}", case.feeds[0])
        if not firing.commit():
            return Skipped("the rewrite changes nothing")
        editor.tidy()
        editor.finish()
        try:
            spell_out(editor.model)
        except RewriteError as error:
            return Skipped(error.message)
        return to_proto(editor.model)
    for miss in firing:
        if miss.cause == Cause.INVALID and (rare := _types_in(case.model) & _NEW_TYPES):
            why = f"it is skipped on some {describe(ir.DataType(min(rare)))} tensors"
            return Skipped(f"its result is not always valid: {why}, as {miss.reason}", True)
        if miss.cause == Cause.INVALID:
            return Refuted(f"the result is invalid: {miss.reason}", case.feeds[0])
    return Skipped(firing[0].reason if firing else "the pattern does not match")


def _runs(original: Oracle, case: Case) -> list[tuple[Feed, list[Array]]]:
    """The original's results. Only the first feed is sure to suit it."""
    first, *others = case.feeds
    runs = [(first, original.run(first))]
    if not all(isinstance(output, np.ndarray) for output in runs[0][1]):
        raise CannotRun("an output is no tensor, and only tensors are compared")
    if case.shapes and tuple(array.shape for array in runs[0][1]) != case.shapes:
        raise CannotRun("ONNX Runtime gives it a shape that its schema does not")
    for feed in others:
        try:
            runs.append((feed, original.run(feed)))
        except CannotRun:
            continue
    return runs


def _judge(
    rule: Rule,
    case: Case,
    original: Oracle,
    rewritten: onnx.ModelProto,
    runs: list[tuple[Feed, list[Array]]],
    is_random: bool,
    checkpoint: Checkpoint,
) -> Outcome:
    fault = _invalid(rewritten)
    try:
        # Without its declared outputs, an invalid result may yet show what it computes instead.
        result = Oracle(undeclared(rewritten) if fault else rewritten)
    except CannotRun as error:
        if not fault and error.lacks_kernel and _seldom_met(case.model, error):
            return Skipped(f"ONNX Runtime has no kernel for some of its results: {error}", True)
        reason = f"is invalid: {fault}" if fault else f"does not load in ONNX Runtime: {error}"
        return Refuted(f"the result {reason}", runs[0][0], rewritten)
    results = []
    for feed, _ in runs:
        try:
            results.append(result.run(feed))
        except CannotRun as error:
            return Refuted(f"the result does not run: {error}", feed, rewritten)
    if not checkpoint():
        return Skipped("some cases took too long to judge", True)
    comparison = Comparison(original, result, rule.equivalence)
    drifts: list[tuple[int, Feed]] = []
    why = ""
    for (feed, want), got in zip(runs, results, strict=True):
        finding = comparison.check(feed, want, got)
        if is_random and not isinstance(finding, Holds):
            finding = alike_in_distribution(original, result, feed)
        match finding:
            case Broken(reason):
                return Refuted(reason, feed, rewritten)
            case Holds(up, down):
                drifts.append((up - down, feed))
            case void:
                why = void.reason
    if fault:
        return Refuted(f"the result is invalid: {fault}", runs[0][0], rewritten)
    if not drifts:
        return Skipped(why)
    drift = sum(each for each, _ in drifts)
    return Counted(drift, max(drifts, key=lambda pair: pair[0] * drift)[1], rewritten)


def _invalid(model: onnx.ModelProto) -> str:
    if any((node.domain, node.op_type) in STRAYS for node in model.graph.node):
        return ""  # ONNX's checker knows nothing of it
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return one_line(error)
    return ""


def _sized(model: onnx.ModelProto, feed: Feed) -> onnx.ModelProto:
    """A copy whose inputs have the sizes of that feed, which may not suit it."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for value in (value for value in copy.graph.input if value.name in feed):
        for dim, size in zip(
            value.type.tensor_type.shape.dim, feed[value.name].shape, strict=False
        ):
            dim.dim_value = size
    return copy


def _seldom_met(model: onnx.ModelProto, error: CannotRun) -> bool:
    """Whether a missing kernel is a gap of ONNX Runtime's that few users would fall into."""
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    named = re.search(r"(\w+)\((\d+)\)", str(error))
    no_type_at_all = named is not None and not kernel_types("", named[1], int(named[2]))
    return no_type_at_all or opset < _RECENT_OPSET or bool(_types_in(model) & RARE.keys())


def _types_in(model: onnx.ModelProto) -> set[int]:
    graph = model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    attributes = [each for node in graph.node for each in node.attribute]
    types |= {each.i for each in attributes if each.name in ("to", "output_dtype")}
    return types | {each.data_type for each in (*graph.initializer, *(x.t for x in attributes))}
