from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import explore, path
from tests.engine.prove.evaluation import Evaluation


def test_a_merged_function_takes_every_way_though_one_of_them_settles_a_question():
    a, b = t.apply("a", low=0, high=1), t.apply("b")

    def function():
        if path().decide(t.equal(a, 0)):
            return path().concrete(a)
        return 10 if path().decide(t.less(0, b)) else 20

    def case():
        result = path().merged(function)
        given = [{"a": lambda: path().resolved(a), "b": lambda n=n: n} for n in (0, 1)]
        return path().resolved(a), [Evaluation(each)(result) for each in given]

    assert dict(explore(case)) == {0: [0, 0], 1: [20, 10]}
