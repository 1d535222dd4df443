"""Fold a float model, calibrate it on samples, and quantize it."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.annotate import infer_shapes
from rewrite.engine.graph.constants import tensor_of
from rewrite.engine.graph.editor import FOLDING, Editor
from rewrite.engine.graph.names import Names
from rewrite.engine.graph.prepare import convert_opset, inline_functions
from rewrite.engine.graph.walk import nested_nodes
from rewrite.engine.language.rule import RuleSet
from rewrite.engine.pipeline import Options, rewrite_model
from rewrite.engine.verify.distance import is_float
from rewrite.engine.verify.evaluator import Evaluator
from rewrite.engine.verify.models import Progress
from rewrite.engine.verify.operation import Data
from rewrite.engine.verify.oracle import CannotRun, Feed, Oracle
from rewrite.engine.workbench.quantize.insertion import Ranges, insert_quantizers
from rewrite.engine.workbench.quantize.selection import choose_nodes
from rewrite.grammar.errors import RewriteError

PER_CHANNEL_OPSET = 13


def quantize(
    model: ir.Model,
    rules: RuleSet,
    options: Options,
    samples: Sequence[Feed],
    exclude: Collection[str],
    step: Progress,
) -> list[ir.Node]:
    """Change `model` in place, and return the nodes that now work on 8 bits."""
    step("folding")
    if model.opset_imports.get("", PER_CHANNEL_OPSET) < PER_CHANNEL_OPSET:
        convert_opset(model, PER_CHANNEL_OPSET)
    rewrite_model(model, rules, options)
    inline_functions(model)
    infer_shapes(model)
    names = Names(node.name for node in nested_nodes(model.graph))
    for node in nested_nodes(model.graph):
        node.name = node.name or names.fresh(node.op_type)

    chosen = choose_nodes(model, exclude)
    if not (nodes := insert_quantizers(model, chosen, _ranges(model, samples, step))):
        raise RewriteError(
            "nothing to quantize: the samples reach no float32 convolution or matrix product with "
            "constant weights" + " that is not excluded" * bool(exclude)
        )
    editor = Editor(model, [FOLDING, "common-subexpressions"])
    editor.tidy()  # drops the float weights
    editor.finish()
    return nodes


def _ranges(model: ir.Model, samples: Sequence[Feed], step: Progress) -> Ranges:
    """The least and largest element of each value, taken with 0. Empty ranges are left out."""
    ranges: Ranges = {}

    def note(value: ir.Value, data: Data) -> Data:
        if is_float(data) and tensor_of(value) is None:
            low, high = ranges.get(value, (0.0, 0.0))
            ranges[value] = float(data.min(initial=low)), float(data.max(initial=high))
        return data

    try:
        evaluator = Evaluator(Oracle(model))
        for number, feed in enumerate(samples, 1):
            step(f"calibrating: {number}/{len(samples)}")
            evaluator.run(feed, watch=note)
    except CannotRun as error:
        raise RewriteError(f"ONNX Runtime cannot run the folded model: {error}") from error
    return {
        value: (low, high) for value, (low, high) in ranges.items() if 1e-30 < high - low < np.inf
    }
