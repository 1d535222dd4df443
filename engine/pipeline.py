"""The one place where phases are put together: prepare, rewrite, place."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import onnx_ir as ir

from rewrite.engine.graph.editor import MECHANISMS, Editor
from rewrite.engine.graph.prepare import convert_opset, inline_functions, without_kernels
from rewrite.engine.graph.walk import FUSED_DOMAIN, collector_paused
from rewrite.engine.interface.surgery import Surgery, operate
from rewrite.engine.language.defined_ops import ops_made, ops_matched
from rewrite.engine.language.load import RuleSource, load_rules
from rewrite.engine.language.phases import phases_of
from rewrite.engine.language.rule import Phase, Rule, RuleSet
from rewrite.engine.language.schemas import standard_ops
from rewrite.engine.ops.registry import call_of, entry_of
from rewrite.engine.ops.schemas import described, split_op
from rewrite.engine.placement import pins
from rewrite.engine.placement.devices import devices_hint, read_devices
from rewrite.engine.placement.hosting import SESSION_DEVICES
from rewrite.engine.placement.plan import Plan
from rewrite.engine.placement.request import Request
from rewrite.engine.placement.rulebook import Rulebook
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer, Report, run_rules
from rewrite.engine.rewriting.meanings import attach, spell_out
from rewrite.engine.rewriting.observers import Several
from rewrite.engine.verify.oracle import why_refused
from rewrite.grammar.errors import RewriteError, did_you_mean

FOR_THE_BACKEND = ("fold", "fuse", "lower")
# The first has all the ops that the built-in rules make. ONNX Runtime lacks some after the second.
SESSION_OPSETS = (23, 21)


@dataclass(frozen=True)
class Options:
    disable: Collection[str] = ()
    opset: int | None = None
    surgery: Surgery = field(default_factory=Surgery)
    stop_after: int | None = None
    placement: Request = field(default_factory=Request)
    inline: bool = False
    shallow: Collection[Rule] = ()  # rules that keep to the main graph


def prepare_model(model: ir.Model, options: Options) -> ir.Model:
    """What `options` ask for before any rule runs, in place."""
    operate(model, options.surgery)
    return convert_model(model, options)


def convert_model(model: ir.Model, options: Options) -> ir.Model:
    """The part of `prepare_model` that leaves what the model computes, and so can be checked."""
    if options.inline:  # inside a function, the weights that it is given are no constants
        inline_functions(model, keep_domain=FUSED_DOMAIN)
    return model if options.opset is None else convert_opset(model, options.opset)


def transform_model(
    model: ir.Model, rules: RuleSet, options: Options, *observers: Observer
) -> tuple[Report, Plan | None]:
    """All that follows `prepare_model`, in place."""
    report = rewrite_model(model, rules, options, *observers)
    plan = place_model(model, rules, options)
    if options.inline:
        inline_functions(model)
        opset = model.opset_imports.get("")
        spell_out(model)
        if opset and (needed := model.opset_imports[""]) > opset:
            raise RewriteError(
                f"at opset {opset}, a meaning cannot be inlined; pass --opset {needed}"
            )
    return report, plan


def rewrite_model(
    model: ir.Model, rules: RuleSet, options: Options, *observers: Observer
) -> Report:
    """Run every phase before placement, in place, on a prepared model."""
    known = [*(rule.name for rule in rules.rules), *MECHANISMS]
    for name in options.disable:
        if name not in known and not described(split_op(name)):
            hint = did_you_mean(name, [*known, *standard_ops()])
            raise RewriteError(f"no loaded rule is named '{name}'{hint}")
    attach(model, rules.defined)
    pinned = options.placement.pins
    devices = [device.name for device in read_devices(rules)]
    if (wanted := options.placement.require) is not None and wanted not in devices:
        raise RewriteError(f"cannot require '{wanted}'{devices_hint(devices)}")
    if _places(rules, options):
        pins.name_nodes(model)
    # A pin file replaces the pins that an earlier run left in the model.
    stored = pins.recall_stored(model, () if pinned else None)
    if pinned is None:
        report = _run(model, rules.rules, options, observers, Report())
    else:
        pinner = pins.Pinner(model, pinned)
        pinner.check_devices(devices)
        phases, after = phases_of(rules.rules)[:-1], pinned.after
        if after and after.value not in phases:
            message = f"'after:' is one of {', '.join(phases)}, not '{after.value}'"
            raise RewriteError(message, after.span)
        free = phases[: phases.index(after.value) + 1] if after else ()
        early = [rule for rule in rules.rules if rule.phase in free]
        report = _run(model, early, options, observers, Report())
        pins.name_nodes(model)
        pinner.mark(model.graph)
        late = [rule for rule in rules.rules if rule.phase not in free]
        report = _run(model, late, options, [_Pinning(pinner), *observers], report)
    if stored:
        pins.store(model)
    return report


def place_model(model: ir.Model, rules: RuleSet, options: Options) -> Plan | None:
    """Place a rewritten model and record the plan in it. None if nothing speaks of devices."""
    if not _places(rules, options):
        return None
    from rewrite.engine.placement.place import place

    loaded = {rule.phase for rule in rules.rules}
    after = next(
        (phase for phase in reversed(phases_of(rules.rules)[:-1]) if phase in loaded), None
    )
    with collector_paused():
        return place(model, Rulebook(rules, options.disable), options.placement, after)


def optimise(model: ir.Model, rules: RuleSet | Iterable[RuleSource] = FOR_THE_BACKEND) -> ir.Model:
    """The model that the backend runs; `model` is used up. Pins to other devices are dropped.

    Once a rule or a kernel needs a newer opset, it starts again there, if every node survives that.
    """
    loaded = rules if isinstance(rules, RuleSet) else load_rules(rules)
    attach(model, loaded.defined)
    pins.recall_stored(prepare_model(model, Options(inline=True)), SESSION_DEVICES)
    observers: list[_RaisingOpset] = []
    if model.opset_imports.get("", SESSION_OPSETS[0]) < SESSION_OPSETS[0]:
        with collector_paused():  # constants are folded once, for both runs
            (editor := Editor(model)).tidy()
            editor.finish()
        observers.append(_RaisingOpset(model.clone()))
    try:
        for raising in observers:
            for opset in _opsets_for_outdated_nodes(model):
                raising.needs_opset(opset)
        _run_for_backend(model, loaded, observers)
    except _StartAgain as again:
        pins.recall_stored(model := again.model, SESSION_DEVICES)
        _run_for_backend(model, loaded, [])
    return model


def _opsets_for_outdated_nodes(model: ir.Model) -> list[int]:
    """Kernels take only today's form of an op, which some nodes get only by conversion."""
    changed = (node for node in model.graph if entry_of((node.domain, node.op_type)).upgrades)
    calls = (call_of(node, model.opset_imports.get(node.domain)) for node in changed)
    return sorted({max(call.upgrades) for call in calls if call.outdated}, reverse=True)


def _run_for_backend(model: ir.Model, loaded: RuleSet, observers: Sequence[Observer]) -> None:
    """Once the rules that speak of defined ops are done, the others start on their meanings."""
    rules = [rule for rule in loaded.rules if rule.phase != Phase.PLACE]
    # Subgraphs run on the host, which is slow on what is meant for the kernels.
    options = Options(shallow=set(filter(is_for_kernels, rules)))
    if loaded.defined:
        own = [
            r for r in rules if not loaded.defined.keys().isdisjoint(ops_made(r) + ops_matched(r))
        ]
        turn = phases_of(rules).index
        last = max((turn(rule.phase) for rule in own), default=-1)
        _run(model, [r for r in rules if turn(r.phase) <= last], options, observers, Report())
        spell_out(model)
        rules = [rule for rule in rules if rule not in own]
    _run(model, rules, options, observers, Report())


def is_for_kernels(rule: Rule) -> bool:
    return rule.built_in and rule.span.source.name.startswith(("rules/fuse/", "rules/lower/"))


def _places(rules: RuleSet, options: Options) -> bool:
    placing = any(rule.phase == Phase.PLACE for rule in rules.rules)
    return bool(placing or rules.devices or options.placement.pins or options.placement.require)


def _run(
    model: ir.Model,
    rules: Sequence[Rule],
    options: Options,
    observers: Sequence[Observer],
    before: Report,
) -> Report:
    """Run `rules`, and report on them together with what ran `before`."""
    limit = None if options.stop_after is None else options.stop_after - before.fired.total()
    disabled, observer = frozenset(options.disable), Several(observers)
    return before + run_rules(
        model,
        rules,
        disabled=disabled,
        stop_after=limit,
        observer=observer,
        shallow=options.shallow,
    )


@dataclass
class _StartAgain(Exception):
    model: ir.Model


class _RaisingOpset(Observer):
    """Keeps the model as it came, since a rule may take apart what a newer op would stand for."""

    def __init__(self, given: ir.Model) -> None:
        self._given = given
        self._tried: set[int] = set()

    def needs_opset(self, needed: int) -> None:
        for opset in (*SESSION_OPSETS, needed):
            if needed <= opset <= SESSION_OPSETS[0] and opset not in self._tried:
                self._tried.add(opset)
                if without_kernels(self._given, opset):
                    continue
                with suppress(RewriteError):  # a node has no counterpart there
                    if not why_refused(raised := convert_opset(self._given.clone(), opset)):
                        raise _StartAgain(raised)


class _Pinning(Observer):
    """Pins the nodes that rules make, before any other rule can join them to a neighbour."""

    def __init__(self, pinner: pins.Pinner) -> None:
        self._pinner = pinner

    def firing(self, firing: Firing) -> Callable[[], None]:
        return lambda: self._pinner.mark(firing.nodes)
