"""Graphs made to match a rule."""

from collections.abc import Iterator
from random import Random

import onnx
import onnx_ir as ir

from rewrite.engine.fuzz.cases import write_case
from rewrite.engine.fuzz.choices import Choices
from rewrite.engine.fuzz.construction import NoInstance, construct
from rewrite.engine.fuzz.meanings import knowing
from rewrite.engine.fuzz.samples import example_model
from rewrite.engine.fuzz.unfolding import NotDrawable
from rewrite.engine.io.files import to_proto
from rewrite.engine.language.rule import Rule
from rewrite.engine.workbench.lint.pattern_graph import pattern_graph

_ATTEMPTS = 120


def graphs_for(rule: Rule) -> Iterator[onnx.ModelProto]:
    """Its examples, then the fuzzer's graphs or, where that has none, the bare pattern."""
    for text in rule.examples.match:
        yield to_proto(example_model(text))
    random = Random(rule.name)
    for attempt in range(_ATTEMPTS):
        try:
            graph = construct(rule, Choices(Random(random.random())), 60 + 2 * attempt)
        except NoInstance:
            continue
        except NotDrawable:
            if bare := pattern_graph(rule):
                yield bare
            return
        yield write_case(graph, plain=True, feeds=0).model


def with_less_known(case: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """With dynamic sizes, then with no rank: some rules are there for just such models."""
    for keeps_rank in (True, False):
        copy = onnx.ModelProto.FromString(case.SerializeToString())
        for tensor in (value.type.tensor_type for value in (*copy.graph.input, *copy.graph.output)):
            for size in tensor.shape.dim:
                size.Clear()
            if not keeps_rank and tensor.HasField("shape"):
                tensor.ClearField("shape")
        yield copy


def opened(case: onnx.ModelProto, rule: Rule) -> ir.Model:
    return knowing(rule, ir.from_proto(onnx.ModelProto.FromString(case.SerializeToString())))
