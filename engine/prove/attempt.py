"""One attempt at a proof, at one precision: every path must end in equal results."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field

from onnx_ir import DataType

from rewrite.engine.fuzz.cases import Case
from rewrite.engine.language.rule import Rewrite, Rule
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.call import PRODUCT, Trait
from rewrite.engine.prove.building import Building
from rewrite.engine.prove.equality import Prover, is_thorough
from rewrite.engine.prove.graph import Container, Node, Precision, Unproved, Value, graph
from rewrite.engine.prove.lazy.dtypes import Arithmetic
from rewrite.engine.prove.lazy.reductions import any_index
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Dead, Unsupported, explore, path
from rewrite.engine.prove.logic.solver import solver
from rewrite.engine.prove.logic.terms import Formula
from rewrite.engine.prove.patterns import general_match
from rewrite.engine.prove.witness import witnesses

# After this share of its time, an attempt ends if its pace would take that many times as long.
_TRIAL, _HOPE = 0.1, 1.25


@dataclass
class Outcome:
    failure: str = ""  # why there is no proof
    loose: set[str] = field(default_factory=set)  # what more precision might mend that
    cases: int = 0
    corners: set[str] = field(default_factory=set)  # that are passed on, and left out of the proof
    doubts: tuple[Case, ...] = ()  # on which the rule may be wrong


def attempt(rule: Rule, precision: Precision, seconds: float, doubting: bool) -> Outcome:
    """With `doubting`, a last failure comes with the models that the solver suspects."""
    outcome, start = Outcome(), time.process_time()

    def case() -> None:
        whole = graph()
        whole.precision, whole.built_in = precision, rule.built_in
        arithmetic = path().store(Arithmetic)
        arithmetic.real, arithmetic.splits_axes = precision.real, precision.axes
        try:
            _prove(rule, outcome)
        except MemoryError:
            raise
        except Exception as error:
            if not _is_reached():
                raise Dead from None
            whole.loose |= {"axes"} if arithmetic.has_open_axes else set()
            outcome.failure, outcome.loose = _worded(error), whole.loose
            if doubting and isinstance(error, Unproved) and not whole.loose:
                with suppress(Exception):  # a guess that cannot be written down is no loss
                    outcome.doubts = tuple(witnesses(error.against))

    for _ in explore(case):
        spent = time.process_time() - start
        if not outcome.failure and min(spent / path().progress() / _HOPE, spent / _TRIAL) > seconds:
            outcome.failure = f"its cases would take over {seconds:g} seconds"
        if outcome.failure:
            break
    if not outcome.failure and not outcome.cases:
        outcome.failure = "no graph was found on which it fires"
    return outcome


def _is_reached() -> bool:
    hypotheses = path().knowledge.hypotheses
    if solver().check(hypotheses) is False:
        return False
    return not is_thorough(hypotheses) or solver(True).check(hypotheses, 300_000) is not False


def _worded(error: Exception) -> str:
    if isinstance(error, Unproved):
        return "; ".join([str(error), *dict.fromkeys(graph().gaps[:2])])
    if isinstance(error, Unsupported):
        return str(error)
    return f"it cannot be evaluated on terms: {type(error).__name__}: {error}"


def _prove(rule: Rule, outcome: Outcome) -> None:
    here, whole = path(), graph()
    builder = Building(general_match(rule))
    whole.replaced = whole.nodes[-1].outputs
    here.propagate()
    assert isinstance(rule.action, Rewrite)
    try:
        with here.demanding(lambda condition, problem: here.assume(condition)):
            for guard in rule.guards:
                builder.assume_known(guard)
            for claim in rule.assumptions:
                builder.assume_unless_false(claim)
            here.propagate()
            whole.join_axes()
            if whole.precision.real:
                _simplify_sizes()
            builder.build(rule.action)
    except Unknown:
        raise Dead from None
    replacements: dict[Value, Value] = builder.replacements  # type: ignore[assignment]
    whole.replaced = list(replacements)
    pairs = [pair for old, new in replacements.items() for pair in _tensors(old, new)]
    for old, new in pairs:
        whole.oblige(old.dims.equals(new.dims), "the result may have another shape")
    _discharge()
    for corner in whole.corners:
        if here.possible(t.not_(corner.condition)):
            what = f"a {corner.node.op[1]} that its entry does not model ({corner.problem})"
            if not corner.carried:
                raise Unproved(f"it may match {what}", t.not_(corner.condition))
            outcome.corners.add(what)
    if not outcome.cases and solver().check(here.knowledge.hypotheses) is False:
        raise Dead
    outcome.cases += 1
    if whole.precision.real:
        _check_range([new for _, new in pairs])
    _compare(*here.choose(pairs))


def _simplify_sizes() -> None:
    """Sums are compared by their ranges, so a size is best written in one way."""
    path().store(Arithmetic).simplifies = True
    for node in graph().nodes:
        if Trait.ELEMENTWISE in node.call.traits:
            given = {t.key(n) for x in node.inputs if x is not None for n in x.dims.padded(0)}
            for size in node.outputs[0].dims.padded(0):
                if t.key(size) not in given:
                    path().simplest(size)


def _tensors(old: Value, new: Value) -> list[tuple[Value, Value]]:
    """Those that must be equal."""
    if old.dtype != new.dtype or isinstance(old, Container) != isinstance(new, Container):
        raise Unproved("the result has another type")
    if not isinstance(old, Container) or not isinstance(new, Container):
        return [(old, new)]
    if (old.kind, len(old.members)) != (new.kind, len(new.members)):
        raise Unproved("the result may have other members")
    ours, theirs = ([Value.of(old.name, each) for each in x.members] for x in (old, new))
    return list(zip(ours, theirs, strict=True))


def _discharge(original: Formula = 0) -> None:
    """Prove the obligations so far, which can then be relied on."""
    whole, prover = graph(), Prover()
    if any(prover.has_folds(condition) for condition, _ in whole.obligations):
        prover.meet(original)
    while pending := whole.obligations:
        whole.obligations = []
        if not prover.holds(t.every(condition for condition, _ in pending)):
            for condition, reason in pending:
                for part in t.conjuncts(condition):
                    if not prover.holds(part):
                        raise _unproved(reason, prover)
        if not whole.corners and not path().frozen:
            parts = t.conjuncts(t.every(condition for condition, _ in pending))
            path().assume(t.every(part for part in parts if not t.branches(part)))


def _unproved(reason: str, prover: Prover) -> Unproved:
    ending = " (the solver gives up)" if prover.gave_up[-1:] == [True] else ""
    return Unproved(reason + ending, *(prover.failures or [()])[-1])


def _compare(old: Value, new: Value) -> None:
    here = path()
    index = any_index(old.dims)
    here.assume(old.dims.holds(index))
    here.assume(t.every(t.less(0, size) for size in old.dims.slots))
    here.propagate()
    arrays = old.data(), new.data()
    _discharge()
    here.frozen = True
    prover = Prover()
    # The shapes are equal, so a reshape is best read in the original's.
    a, b = (x.at(index) if x.flat is x else x.reshaped(old.dims).at(index) for x in arrays)
    if not prover.alike(a, b):
        raise _unproved("an element of the result may differ", prover)
    _discharge(a)


def _sums_alike(a: Node, b: Node) -> bool:
    return a.op == b.op or bool(a.call.passes == b.call.passes == PRODUCT)


def _check_range(results: list[Value]) -> None:
    """The inputs that `rounding` covers can overflow a float16 sum, which reals would hide."""
    nodes = graph().nodes
    for node in nodes:
        sums = not node.call.traits & (Trait.ELEMENTWISE | Trait.NEVER_ROUNDS | Trait.CONVERTS)
        is_new = not any(other.matched and _sums_alike(other, node) for other in nodes)
        if sums and is_new and node.outputs[0] not in results:
            if node.outputs[0].dtype == DataType.FLOAT16:
                graph().loose.clear()  # a closer look would not mend it
                raise Unproved(f"the new {node.op[1]} may overflow float16")
