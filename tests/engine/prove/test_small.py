"""Small integers as logic, against plain arithmetic."""

import itertools
from random import Random

from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.small import as_logic
from tests.engine.prove.evaluation import Evaluation

A, B = t.apply("a", low=-3, high=2), t.apply("b", low=0, high=3)


def number(random, depth):
    if not depth:
        return random.choice([A, B, random.randint(-2, 3)])
    x, y = number(random, depth - 1), number(random, depth - 1)
    return random.choice(
        [t.add(x, y), t.subtract(x, y), t.modulo(x, 3), t.ite(claim(random, depth - 1), x, y)]
    )


def claim(random, depth):
    return random.choice([t.equal, t.at_least])(number(random, depth), number(random, depth))


def test_a_comparison_keeps_its_meaning():
    random = Random(0)
    claims = [claim(random, 2) for _ in range(100)]
    assert sum(as_logic(each) is not each for each in claims) > 50
    for a, b in itertools.product(range(-3, 3), range(4)):
        value = Evaluation({"a": lambda a=a: a, "b": lambda b=b: b})
        assert [value(as_logic(each)) for each in claims] == list(map(value, claims))
