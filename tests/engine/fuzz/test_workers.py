import os
import signal

from rewrite.engine.fuzz import trial
from rewrite.engine.fuzz.campaign import Task
from rewrite.engine.fuzz.workers import fuzz_rules
from tests.rulekit import rule, rules


def report_with_crashes(monkeypatch, crashes):
    class Crashing(trial.Oracle):
        def __init__(self, model):
            if crashes(model):
                os.kill(os.getpid(), signal.SIGKILL)
            super().__init__(model)

    monkeypatch.setattr(trial, "Oracle", Crashing)
    (report,) = fuzz_rules([Task(rules(rule("Abs(Neg(floating x))", "Abs(x)")).rules[0], 12)])
    return report


def has_neg(model):
    return any(node.op_type == "Neg" for node in model.graph.node)


def test_a_crash_on_the_original_does_not_count(monkeypatch):
    report = report_with_crashes(monkeypatch, lambda model: model.opset_import[0].version < 14)
    assert (report.verdict, report.cases) == ("passed", 12)


def test_a_crash_on_the_result_refutes(monkeypatch):
    report = report_with_crashes(monkeypatch, lambda model: not has_neg(model))
    assert (report.verdict, report.reason) == ("refuted", trial.CRASHES)


def test_crashes_without_end_are_given_up_on(monkeypatch):
    assert report_with_crashes(monkeypatch, has_neg).verdict == "unsupported"
