"""Rules that shadow or undo each other, found by running all rules on graphs made for each.

The graphs come from the fuzzer, so guards count, and a cycle that is reported is a real one.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import onnx

from rewrite.engine.language.read import as_wanted
from rewrite.engine.language.rule import Phase, Rewrite, Rule
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.driver import Observer, run_rules
from rewrite.engine.workbench.lint.graphs import graphs_for, opened, with_less_known
from rewrite.grammar.errors import RewriteError

CYCLE_CASES = 6
SHADOW_CASES = 30  # a rule is shadowed only if it loses on all of them
_ENDLESS = 150  # rewrites, on a graph of a few nodes


class _Log(Observer):
    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self.growth = 0

    def firing(self, firing: Firing) -> Callable[[], None]:
        def done() -> None:
            self.rules.append(firing.match.rule)
            gone = sum(not firing.editor.alive(node) for node in firing.match.nodes)
            self.growth += sum(map(firing.editor.alive, firing.nodes)) - gone

        return done


def shadows_and_cycles(
    rule: Rule, rules: Sequence[Rule], reported: set[frozenset[Rule]]
) -> Iterator[RewriteError]:
    """What is wrong between `rule` and `rules`. `reported` gathers the cycles found so far."""
    rivals = [each for each in rules if each.phase != Phase.PLACE]
    winners: Counter[Rule] = Counter()
    fires, tried = False, 0
    for case in graphs_for(as_wanted(rule)):
        log = _run(case, rivals)
        if len(log.rules) >= _ENDLESS:
            cycle = list(dict.fromkeys(log.rules[_ENDLESS // 2 :]))
            if frozenset(cycle) not in reported:
                reported.add(frozenset(cycle))
                yield _endless(cycle, log.growth, case)
            return
        vaguer = (_run(each, rivals) for each in with_less_known(case))
        if rule in log.rules or (not fires and any(rule in each.rules for each in vaguer)):
            fires = True
        elif log.rules and _run(case, [rule]).rules:
            winners[log.rules[0]] += 1
        else:
            continue
        tried += 1
        enough = CYCLE_CASES if isinstance(rule.action, Rewrite) else 1
        if tried >= (enough if fires else SHADOW_CASES):
            break
    if winners and not fires:
        yield _shadowed(rule, winners)


def _run(case: onnx.ModelProto, rules: Sequence[Rule]) -> _Log:
    log = _Log()
    try:
        model = opened(case, max(rules, key=lambda rule: len(rule.defined)))
        run_rules(model, rules, stop_after=_ENDLESS, observer=log)
    except RewriteError:  # of an expression, on this graph; `failing` reports those
        return _Log()
    return log


def _endless(cycle: list[Rule], growth: int, case: onnx.ModelProto) -> RewriteError:
    names = " and ".join(f"'{rule.name}'" for rule in cycle)
    if growth > _ENDLESS // 4:
        what = f"grow{'s' * (len(cycle) == 1)} the graph for ever"
    else:
        what = "undo each other" if len(cycle) > 1 else "matches its own result for ever"
    ops = ", ".join(node.op_type for node in case.graph.node)
    return RewriteError(f"{names} {what}, on a graph of {ops}; add a guard", cycle[-1].span)


def _shadowed(rule: Rule, winners: Counter[Rule]) -> RewriteError:
    names = " or ".join(f"'{each.name}' ({each.span})" for each, _ in winners.most_common(3))
    graphs = f"all {winners.total()} graphs" if winners.total() > 1 else "the graph"
    message = f"'{rule.name}' is shadowed: {names} gets there first on {graphs} made to match it"
    return RewriteError(message, rule.span)
