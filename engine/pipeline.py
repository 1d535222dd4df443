"""From a loaded model and the names of rule sets to a rewritten and placed model."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from rewrite.engine.graph.editor import MECHANISMS, Editor
from rewrite.engine.graph.prepare import convert_opset, set_input_shapes
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.language.load import RuleSource, load_rules
from rewrite.engine.language.rule import Phase, Rule, RuleSet
from rewrite.engine.placement import pins
from rewrite.engine.placement.devices import read_devices
from rewrite.engine.placement.hosting import SESSION_DEVICES
from rewrite.engine.placement.place import place
from rewrite.engine.placement.plan import Plan
from rewrite.engine.placement.request import Request
from rewrite.engine.placement.rulebook import Rulebook
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import REWRITING_PHASES, Observer, Report, run_rules
from rewrite.engine.rewriting.functions import FusedFunctions
from rewrite.grammar.errors import RewriteError, did_you_mean

FOR_THE_BACKEND = ("fold", "fuse", "lower")


@dataclass(frozen=True)
class Options:
    disable: Collection[str] = ()
    opset: int | None = None
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    stop_after: int | None = None
    placement: Request = field(default_factory=Request)


def prepare_model(model: ir.Model, options: Options) -> ir.Model:
    """Fix the input shapes and convert the opset, as `options` ask."""
    if options.input_shapes:
        set_input_shapes(model, options.input_shapes)
    return model if options.opset is None else convert_opset(model, options.opset)


def rewrite_model(
    model: ir.Model, rules: RuleSet, options: Options, observer: Observer | None = None
) -> Report:
    """Run every phase before placement, in place, on a prepared model."""
    known = [*(rule.name for rule in rules.rules), *MECHANISMS]
    for name in options.disable:
        if name not in known:
            raise RewriteError(f"no loaded rule is named '{name}'{did_you_mean(name, known)}")
    pinned = options.placement.pins
    devices = [device.name for device in read_devices(rules)]
    if _places(rules, options):
        pins.name_nodes(model)
    # A pin file replaces the pins that an earlier run left in the model.
    stored = pins.recall_stored(model, () if pinned else None)
    if pinned is None:
        report = _run(model, rules.rules, options, observer, Report())
    else:
        pinner = pins.Pinner(model, pinned)
        pinner.check_devices(devices)
        free = REWRITING_PHASES[: REWRITING_PHASES.index(pinned.after) + 1] if pinned.after else ()
        early = [rule for rule in rules.rules if rule.phase in free]
        report = _run(model, early, options, observer, Report())
        pins.name_nodes(model)
        pinner.mark(model.graph)
        late = [rule for rule in rules.rules if rule.phase not in free]
        report = _run(model, late, options, _Pinning(pinner, observer or Observer()), report)
    if stored:
        pins.store(model)
    return report


def place_model(model: ir.Model, rules: RuleSet, options: Options) -> Plan | None:
    """Place a rewritten model and record the plan in it. None if nothing speaks of devices."""
    if not _places(rules, options):
        return None
    loaded = {rule.phase for rule in rules.rules}
    after = next((phase for phase in reversed(REWRITING_PHASES) if phase in loaded), None)
    with collector_paused():
        return place(model, Rulebook(rules, options.disable), options.placement, after)


def optimise(model: ir.Model, rules: RuleSet | Iterable[RuleSource] = FOR_THE_BACKEND) -> ir.Model:
    """Rewrite `model` in place for the backend, dropping pins to other devices; return it."""
    loaded = rules if isinstance(rules, RuleSet) else load_rules(rules)
    pins.recall_stored(model, SESSION_DEVICES)
    run_rules(model, loaded.rules)
    return model


def _places(rules: RuleSet, options: Options) -> bool:
    placing = any(rule.phase == Phase.PLACE for rule in rules.rules)
    return bool(placing or rules.devices or options.placement.pins)


def _run(
    model: ir.Model,
    rules: Sequence[Rule],
    options: Options,
    observer: Observer | None,
    before: Report,
) -> Report:
    """Run `rules`, and report on them together with what ran `before`."""
    limit = None if options.stop_after is None else options.stop_after - before.fired.total()
    disabled = frozenset(options.disable)
    report = run_rules(model, rules, disabled=disabled, stop_after=limit, observer=observer)
    report.fired = before.fired + report.fired
    report.mechanisms = before.mechanisms + report.mechanisms
    report.needs_opset = before.needs_opset | report.needs_opset
    report.stopped_early |= before.stopped_early
    return report


class _Pinning(Observer):
    """Pins the nodes that rules make, before any other rule can join them to a neighbour."""

    def __init__(self, pinner: pins.Pinner, inner: Observer) -> None:
        self._pinner, self._inner = pinner, inner

    def phase_starts(self, phase: Phase, editor: Editor, functions: FusedFunctions) -> None:
        self._inner.phase_starts(phase, editor, functions)

    def phase_ends(self, phase: Phase, editor: Editor, functions: FusedFunctions) -> None:
        self._inner.phase_ends(phase, editor, functions)

    def firing(self, firing: Firing) -> Callable[[], None]:
        theirs = self._inner.firing(firing)

        def done() -> None:
            self._pinner.mark(firing.nodes)
            if theirs:
                theirs()

        return done
