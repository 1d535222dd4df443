"""Each op's `draw` makes nodes that run, and give the shapes that it predicts."""

from contextlib import suppress
from random import Random

import pytest

from rewrite.engine.fuzz.cases import write_case
from rewrite.engine.fuzz.choices import Choices
from rewrite.engine.fuzz.construction import NoInstance, construct
from rewrite.engine.fuzz.node import drawable_ops, schema_at
from rewrite.engine.fuzz.signatures import opsets
from rewrite.engine.language.patterns import op_name
from rewrite.engine.ops import schemas
from rewrite.engine.ops.registry import ENTRIES
from rewrite.engine.ops.sequences import MAKERS, READERS
from rewrite.engine.verify.oracle import CannotRun, Oracle
from tests.rulekit import rule, rules

# ONNX has newer ops than the runtime, and spells SwiGLU with one that the runtime lacks.
OPS = [op for op in drawable_ops() if schema_at(op, opsets()[-1]) and op != "SwiGLU"]


def assert_runs(match, wanted=2):
    (alone,) = rules(rule(match, "fuse: F", equivalence="rounding")).rules
    for seed in range(80):
        with suppress(NoInstance, CannotRun):
            case = write_case(construct(alone, Choices(Random(seed))), plain=True)
            shapes = tuple(each.shape for each in Oracle(case.model).run(case.feeds[0]))
            if all(map(all, shapes)):  # about empty results, the runtime has views of its own
                assert case.shapes in ((), shapes)
                if not (wanted := wanted - 1):
                    return
    pytest.fail("too few of its nodes run")


@pytest.mark.parametrize("op", OPS)
def test_instances_run(op):
    assert_runs(f"{op}(*_, **_)")


@pytest.mark.parametrize("maker", MAKERS)
def test_what_is_made_can_be_read(maker):
    readers = [each for each in READERS if READERS[each] == MAKERS[maker]]
    for reader in ["SequenceInsert"] if maker == "SequenceEmpty" else readers[:2]:
        assert_runs(f"{reader}({maker}(*_, **_), *_, **_)", wanted=1)


def test_every_op_that_has_a_kernel_or_an_entry_can_be_drawn():
    standard = {op for op in schemas.histories() if not op[0] and op in schemas._kernels()}
    known = {op_name(op) for op in (*standard, *ENTRIES) if schemas.described(op, opsets()[-1])}
    # No pattern can match these: one is a constant to a rule, and the other has no form today.
    assert known - set(drawable_ops()) == {"Constant", "Upsample"}
