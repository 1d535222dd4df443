"""One attempt at a proof, at one precision: every path must end in equal results."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from onnx_ir import DataType

from rewrite.engine.fuzz.cases import Case
from rewrite.engine.language.rule import Rewrite, Rule
from rewrite.engine.language.values import Unknown
from rewrite.engine.ops.call import Trait
from rewrite.engine.prove.building import Building
from rewrite.engine.prove.equality import Prover, is_thorough
from rewrite.engine.prove.graph import Precision, Unproved, Value, graph
from rewrite.engine.prove.lazy.dtypes import Arithmetic
from rewrite.engine.prove.lazy.reductions import any_index
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import Dead, Unsupported, explore, path
from rewrite.engine.prove.logic.solver import solver
from rewrite.engine.prove.patterns import general_match
from rewrite.engine.prove.witness import witnesses


@dataclass
class Outcome:
    failure: str = ""  # why there is no proof
    loose: set[str] = field(default_factory=set)  # what more precision might mend that
    cases: int = 0
    corners: set[str] = field(default_factory=set)  # that are passed on, and left out of the proof
    doubts: tuple[Case, ...] = ()  # on which the rule may be wrong


def attempt(rule: Rule, precision: Precision, doubting: bool) -> Outcome:
    """With `doubting`, a last failure comes with the models that the solver suspects."""
    outcome = Outcome()

    def case() -> None:
        whole = graph()
        whole.precision, whole.built_in = precision, rule.built_in
        path().store(Arithmetic).real = precision.real
        try:
            _prove(rule, outcome)
        except MemoryError:
            raise
        except Exception as error:
            if not _is_reached():
                raise Dead from None
            outcome.failure, outcome.loose = _worded(error), whole.loose
            if doubting and isinstance(error, Unproved) and not whole.loose:
                with suppress(Exception):  # a guess that cannot be written down is no loss
                    outcome.doubts = tuple(witnesses(error.against))

    for _ in explore(case):
        if outcome.failure:
            break
    if not outcome.failure and not outcome.cases:
        outcome.failure = "no graph was found on which it fires"
    return outcome


def _is_reached() -> bool:
    hypotheses = path().knowledge.hypotheses
    solvers = [solver(), solver(exact=True)][: 1 + is_thorough(hypotheses)]
    return all(each.check(hypotheses, 300_000) is not False for each in solvers)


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
            for node in whole.nodes if whole.precision.real else ():
                if Trait.ELEMENTWISE in node.call.traits:
                    for size in node.outputs[0].dims.slots:
                        here.simplest(size)
            builder.build(rule.action)
    except Unknown:
        raise Dead from None
    pairs: list[tuple[Value, Value]] = list(builder.replacements.items())  # type: ignore[arg-type]
    whole.replaced = [old for old, _ in pairs]
    for old, new in pairs:
        if old.dtype != new.dtype:
            raise Unproved("the result has another type")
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


def _discharge() -> None:
    """Prove the obligations so far, which can then be relied on."""
    whole, prover = graph(), Prover()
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
    a, b = (each.at(index) for each in arrays)
    if not prover.alike(a, b):
        raise _unproved("an element of the result may differ", prover)
    _discharge()


def _check_range(results: list[Value]) -> None:
    """The inputs that `rounding` covers can overflow a float16 sum, which reals would hide."""
    nodes = graph().nodes
    for node in nodes:
        sums = not node.call.traits & (Trait.ELEMENTWISE | Trait.NEVER_ROUNDS | Trait.CONVERTS)
        is_new = not any(other.matched and other.op == node.op for other in nodes)
        if sums and is_new and node.outputs[0] not in results:
            if node.outputs[0].dtype == DataType.FLOAT16:
                raise Unproved(f"the new {node.op[1]} may overflow float16")
