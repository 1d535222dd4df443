import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from rewrite.engine.fuzz import campaign, trial, workers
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
    monkeypatch.setattr(workers, "MOST_CRASHES", 3)
    assert report_with_crashes(monkeypatch, has_neg).verdict == "unsupported"


def spin():
    while True:
        pass


def test_a_step_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(workers, "STEP_SECONDS", 0.2)
    report = report_with_crashes(monkeypatch, lambda model: spin())
    assert (report.verdict, "keep taking over 0.2 seconds" in report.reason) == (
        "unsupported",
        True,
    )


def test_a_judgement_that_hangs_refutes_nothing(monkeypatch):
    monkeypatch.setattr(workers, "STEP_SECONDS", 0.2)
    monkeypatch.setattr(trial.Comparison, "check", lambda *_: spin())
    assert report_with_crashes(monkeypatch, lambda model: False).verdict == "unsupported"


def test_a_case_that_needs_too_much_memory_is_left_out(monkeypatch):
    def greedy(model):
        return model.opset_import[0].version < 14 and np.empty(workers.MOST_BYTES + (1 << 30), "B")

    report = report_with_crashes(monkeypatch, greedy)
    assert (report.verdict, report.cases) == ("passed", 12)
    assert "more memory" in report.notes[0]


def test_a_rule_is_stopped_at_its_limit_of_time(monkeypatch):
    monkeypatch.setattr(campaign, "SECONDS_A_CASE", 0)
    report = report_with_crashes(monkeypatch, lambda model: False)
    assert (report.verdict, report.reason) == ("unsupported", campaign.OUT_OF_TIME)


def test_an_interrupt_during_a_fork_ends_the_new_worker(monkeypatch):
    def fork_with_a_hook(fork=os.fork):
        if pid := fork():
            with suppress(KeyboardInterrupt):  # as Python does
                signal.raise_signal(signal.SIGINT)
        return pid

    monkeypatch.setattr(os, "fork", fork_with_a_hook)
    with pytest.raises(KeyboardInterrupt):
        report_with_crashes(monkeypatch, lambda model: False)
    assert not multiprocessing.active_children()


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    try:
        return "zombie" not in status.read_text()
    except OSError:
        return False


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_no_worker_outlives_the_command(ending):
    program = "from rewrite.cli.main import main; main()"
    words = ["fuzz", "fold", "--cases=1000000", "--jobs=2"]
    with subprocess.Popen(
        [sys.executable, "-c", program, *words], stderr=subprocess.PIPE
    ) as command:
        children = Path(f"/proc/{command.pid}/task/{command.pid}/children")
        while len(started := children.read_text().split()) < 2:
            assert command.poll() is None
            time.sleep(0.05)
        command.send_signal(ending)
        try:
            assert b"Traceback" not in command.communicate(timeout=120)[1]
        finally:
            command.kill()
    for _ in range(200):
        time.sleep(0.05 * any(map(is_running, started)))
    assert not any(map(is_running, started))
