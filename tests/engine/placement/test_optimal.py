"""`optimal` against brute force, on each of the solver's paths."""

import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rewrite
from rewrite.engine.placement import cut, integer, strategies
from rewrite.engine.placement.formulation import Formulation
from rewrite.engine.placement.network import Network
from rewrite.engine.placement.problem import OUTSIDE, Infeasible, Option, Problem, Tensor
from tests.support import parse

OPS = ("Add", "Sub", "Mul", "Max", "Min", "Div")
microseconds = st.integers(0, 40)


@st.composite
def graphs(draw, devices):
    """Each node has an op of its own, so that rules can give it costs of its own."""
    values, nodes = ["x"], []
    for op in OPS[: draw(st.integers(2, len(OPS)))]:
        operands = [draw(st.sampled_from([*values, "k"])), draw(st.sampled_from(values))]
        costs = {d: draw(microseconds) for d in devices if d == "host" or draw(st.integers(0, 3))}
        pin = draw(st.sampled_from([*costs, *[None] * 8]))
        nodes.append((f"v{len(nodes)}", op, operands, costs, pin))
        values.append(nodes[-1][0])
    outputs = {values[-1], *draw(st.lists(st.sampled_from(values[1:]), max_size=2))}
    prices = {d: (draw(st.integers(0, 15)), draw(st.integers(0, 15))) for d in devices[1:]}
    return nodes, sorted(outputs), {"host": (0, 0), **prices}


def cost_by_the_book(nodes, outputs, prices, where):
    total = sum(costs[where[name]] for name, _, _, costs, _ in nodes)
    for value, source in {"x": "host", **where}.items():
        readers = {where[name] for name, _, operands, _, _ in nodes if value in operands}
        elsewhere = (readers | ({"host"} if value in outputs else set())) - {source}
        if elsewhere:
            total += prices[source][1] + sum(prices[device][0] for device in elsewhere)
    return total * 1e-6


@pytest.mark.parametrize("devices", [("host", "a"), ("host", "a", "b")], ids=["two", "three"])
@settings(max_examples=60)
@given(data=st.data())
def test_optimal_is_brute_force_from_rule_file_to_report(tmp_path_factory, devices, data):
    nodes, outputs, prices = data.draw(graphs(devices))
    body = "\n".join(f"{name} = {op}({', '.join(operands)})" for name, op, operands, *_ in nodes)
    results = ", ".join(f"float[2] {name}" for name in outputs)
    model = parse(f"g (float[2] x) => ({results}) <float[2] k = {{1, 2}}> {{ {body} }}")
    folder = tmp_path_factory.getbasetemp()
    text = "devices:\n"
    for device in devices[1:]:
        enter, leave = prices[device]
        text += f"  {device}: {{in: bytes(t) / 8 * {enter}e-6, out: {leave}e-6}}\n"
    text += "rules:\n"
    for _, op, _, costs, _ in nodes:
        for device, cost in costs.items():
            text += f"- {{name: {op}-{device}, match: '{op}(p, q)', "
            text += f"place: {device}, cost: {cost}e-6}}\n"
    (folder / "devices.yaml").write_text(text)
    pins = "".join(f"  {name}: {pin}\n" for name, *_, pin in nodes if pin)
    (folder / "pins.yaml").write_text(f"nodes:\n{pins}")

    plan = rewrite.apply(model, folder / "devices.yaml", pin=folder / "pins.yaml").placement

    names = [name for name, *_ in nodes]
    legal = [[pin] if pin else list(costs) for *_, costs, pin in nodes]
    plans = [dict(zip(names, each, strict=True)) for each in itertools.product(*legal)]
    where = {name: about["device"] for name, about in plan["nodes"].items()}
    assert where in plans
    least = min(cost_by_the_book(nodes, outputs, prices, each) for each in plans)
    assert cost_by_the_book(nodes, outputs, prices, where) == pytest.approx(least, abs=1e-15)
    assert plan["seconds"] == pytest.approx(least, abs=1e-15)
    parts = [each["seconds"] for each in (*plan["devices"].values(), *plan["transfers"])]
    assert sum(parts) == pytest.approx(least, abs=1e-15)
    assert not any("time ran out" in about["reason"] for about in plan["nodes"].values())


def random_problem(seed, nodes, devices, groups=0, fan_in=3, window=10**9):
    rng = random.Random(seed)
    choices = [
        [Option(d, (n,), rng.random() * 1e-5) for d in range(devices) if rng.random() < 0.9]
        or [Option(0, (n,), 1e-6)]
        for n in range(nodes)
    ]
    for _ in range(groups):
        members = tuple(sorted(rng.sample(range(nodes), rng.randint(2, 3))))
        group = Option(rng.randrange(devices), members, rng.random() * 1e-5)
        for node in members:
            kept = [o for o in choices[node] if o.device != group.device or rng.random() < 0.5]
            choices[node] = [*(kept + [o for o in choices[node] if o not in kept and o.nodes[1:]])]
            choices[node].append(group)
    readers = {n: {} for n in range(OUTSIDE, nodes)}
    readers[nodes - 1][OUTSIDE] = None
    for node in range(nodes):
        for _ in range(fan_in):
            readers[rng.randrange(max(OUTSIDE, node - window), node)][node] = None

    def prices():
        return (0.0, *(rng.random() * 3e-6 for _ in range(1, devices)))

    tensors = [Tensor(n, tuple(them), prices(), prices()) for n, them in readers.items() if them]
    return Problem(choices, tensors)


def brute_force(problem):
    def covers(chosen):
        free = next((n for n in range(len(problem.choices)) if n not in chosen), None)
        if free is None:
            yield [chosen[n] for n in sorted(chosen)]
            return
        for option in problem.choices[free]:
            if chosen.keys().isdisjoint(option.nodes):
                yield from covers(chosen | dict.fromkeys(option.nodes, option))

    return min(map(problem.seconds, covers({})), default=math.inf)


def solve(problem, time_limit=60):
    known = min(strategies.faster(problem), strategies.qualifying(problem), key=lambda s: s.seconds)
    return strategies.optimal(problem, known, time_limit)


def assert_is_a_plan(problem, chosen):
    for node, option in enumerate(chosen):
        assert option in problem.choices[node]
        assert all(chosen[other] == option for other in option.nodes)


@pytest.mark.slow
@pytest.mark.parametrize("folding", [True, False], ids=["folded", "solver alone"])
@pytest.mark.parametrize(("devices", "nodes"), [(2, 8), (3, 6), (5, 4)])
def test_overlapping_groups_and_shared_tensors(monkeypatch, devices, nodes, folding):
    if not folding:
        monkeypatch.setattr(Network, "_fold", lambda *_: False)
    for seed in range(20):
        problem = random_problem(seed, nodes, devices, groups=seed % 5)
        if (least := brute_force(problem)) == math.inf:
            with pytest.raises(Infeasible):
                solve(problem)
            continue
        solution = solve(problem)
        assert_is_a_plan(problem, solution.chosen)
        assert solution.seconds == pytest.approx(least, rel=1e-9)
        assert solution.gap == 0


def test_the_minimum_cut_is_brute_force():
    problems = [random_problem(seed, 8, 2, groups=seed % 2) for seed in range(80)]
    cuts = [(each, brute_force(each)) for each in problems if cut.is_cut(each)]
    assert any(len(o.nodes) > 1 for each, _ in cuts for options in each.choices for o in options)
    for problem, least in cuts:
        if least < math.inf:
            chosen = cut.cheapest(problem, 2 * strategies.faster(problem).seconds)
            assert_is_a_plan(problem, chosen)
            assert problem.seconds(chosen) == pytest.approx(least, rel=1e-12)


def test_the_cut_tells_nanoseconds_apart_beside_hours():
    options = [[Option(0, (n,), 2e-9), Option(1, (n,), (1 + 2 * (n % 2)) * 1e-9)] for n in range(6)]
    problem = Problem([*options, [Option(0, (6,), 3600.0), Option(1, (6,), 7200.0)]])
    assert [each.device for each in cut.cheapest(problem, 8000.0)] == [1, 0, 1, 0, 1, 0, 0]


def test_the_cut_and_the_integer_program_agree_on_a_tangled_graph(monkeypatch):
    problem = random_problem(1, 300, 2)
    assert max(map(len, Formulation(problem).network.shrink())) > strategies._SMALL_TANGLE
    with monkeypatch.context() as patch:
        patch.delattr(integer, "label")
        by_cut = solve(problem)
    monkeypatch.setattr(cut, "is_cut", lambda _: False)
    assert by_cut.seconds == pytest.approx(solve(problem).seconds, rel=1e-9)
    assert by_cut.seconds < strategies.faster(problem).seconds


def test_a_time_limit_gives_a_plan_and_a_true_gap():
    problem = random_problem(2, 40, 3)
    hurried, best = solve(problem, time_limit=0), solve(problem)
    assert_is_a_plan(problem, hurried.chosen)
    assert best.gap == 0 < hurried.gap < 1
    assert hurried.seconds * (1 - hurried.gap) <= best.seconds <= hurried.seconds
    assert hurried.seconds < 1.05 * best.seconds < strategies.faster(problem).seconds
