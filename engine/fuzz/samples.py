"""Cases that are given, not constructed: a rule's inline examples, and matches in a real model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from rewrite.engine.fuzz.cases import FEEDS, Case
from rewrite.engine.fuzz.meanings import knowing, runnable
from rewrite.engine.fuzz.trial import first_firing
from rewrite.engine.fuzz.values import Numbers
from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.walk import subgraphs
from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.language.rule import Rule
from rewrite.engine.rewriting.attempt import Firing
from rewrite.engine.rewriting.match import Match, failed_guard
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.meanings import spelt_out
from rewrite.engine.verify.oracle import Array, CannotRun, Feed, Oracle, one_line
from rewrite.grammar.document import Scalar
from rewrite.grammar.errors import RewriteError

EXAMPLE_OPSET = 23  # of an example that has no header
MOST_MATCHES = 24  # taken from a model, for one rule


@dataclass(frozen=True)
class Sample:
    """A model in which a rule fires. `real` are inputs that it is known to run on."""

    model: onnx.ModelProto
    root: str | None = None
    real: Feed = field(default_factory=dict)

    def case(self, numbers: Numbers, as_given: bool) -> Case:
        """The sample with new inputs and, unless `as_given`, with some float weights redrawn."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for tensor in () if as_given else model.graph.initializer:
            old = numpy_helper.to_array(tensor)
            if old.dtype.kind == "f" and numbers.random.random() < 0.3:
                new = numbers.array(old.dtype, old.shape)
                tensor.CopyFrom(numpy_helper.from_array(new, tensor.name))
        feeds = [self._feed(numbers, tame=turn == 0) for turn in range(FEEDS)]
        return Case(
            model, (self.real, *feeds) if self.real and as_given else tuple(feeds), self.root
        )

    def _feed(self, numbers: Numbers, tame: bool) -> Feed:
        feed = _tame_feed(self.model, numbers.random) | dict(self.real)
        for name, array in feed.items():
            # Wide integers are mostly indices and shapes, which few values suit.
            if array.dtype.kind in "fb" or array.itemsize == 1 or not tame:
                feed[name] = numbers.array(array.dtype, array.shape)
        return feed


def _tame_feed(model: onnx.ModelProto, random: Random) -> dict[str, Array]:
    """Inputs that most models accept: normal floats, and integers that are 0 or 1."""
    generator = np.random.default_rng(random.getrandbits(64))
    sizes: dict[str, int] = {}
    feed = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        if not tensor.elem_type:
            raise RewriteError(f"the input '{value.name}' is no tensor, so it cannot be generated")
        shape = [
            dim.dim_value
            if dim.HasField("dim_value")
            else sizes.setdefault(dim.dim_param, random.randint(1, 4))
            for dim in tensor.shape.dim
        ]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data = (
            generator.normal(size=shape) if dtype.kind == "f" else generator.integers(2, size=shape)
        )
        feed[value.name] = np.asarray(data).astype(dtype)
    return feed


def example_model(text: Scalar) -> ir.Model:
    header = f'<ir_version: 10, opset_import: ["" : {EXAMPLE_OPSET}]>\n'
    has_header = re.match(r"(\s|#.*)*+<", text.value)
    try:
        return load_model(
            onnx.parser.parse_model(text.value if has_header else header + text.value)
        )
    except (onnx.parser.ParseError, RewriteError, RuntimeError, ValueError, IndexError) as error:
        raise RewriteError(f"this is no model in ONNX text: {one_line(error)}", text.span) from None


def fires_on(rule: Rule, text: Scalar) -> tuple[bool, str]:
    """Whether the rule would fire in an example and, if not, why."""
    outcome = first_firing(Editor(knowing(rule, example_model(text))), rule, as_written=False)
    if isinstance(outcome, Firing):
        return True, ""
    return False, outcome[0].reason if outcome else "the pattern does not match"


def real_samples(model: ir.Model, rules: Sequence[Rule]) -> dict[str, list[Sample]]:
    """For each rule, some of its matches in the model, each cut out as a model of its own."""
    for rule in rules:
        knowing(rule, model)
    editor = Editor(model)
    editor.tidy()
    editor.finish()
    matches = {rule.name: _spread(list(_matches(editor, rule))) for rule in rules}
    edges = {
        value: None
        for found in matches.values()
        for match in found
        for value in _edge(match)
        if not editor.is_constant(value)
    }
    observed = _observe(model, list(edges))
    samples = {name: [_cut(editor, m, observed) for m in found] for name, found in matches.items()}
    return {name: [sample for sample in found if sample] for name, found in samples.items()}


def _matches(editor: Editor, rule: Rule) -> Iterator[Match]:
    matcher = Matcher(editor, rule)
    for node in editor.model.graph:
        for match in matcher.matches(node):
            if not any(map(subgraphs, match.nodes)) and not failed_guard(
                match, match.scope(), wishes=False
            ):
                yield match
                break


def _spread(matches: list[Match]) -> list[Match]:
    return matches[:: -(-len(matches) // MOST_MATCHES) or 1]


def _edge(match: Match) -> list[ir.Value]:
    """The values that the matched nodes read from outside."""
    read = dict.fromkeys(value for node in match.nodes for value in node.inputs)
    return [value for value in read if value is not None and value.producer() not in match.nodes]


def _observe(model: ir.Model, values: list[ir.Value]) -> dict[str, Array]:
    """What the values are in one run of the model; nothing if it does not run."""
    if not values:
        return {}
    proto = to_proto(spelt_out(model))
    feed = _tame_feed(proto, Random(0))
    for tensor in proto.graph.initializer:
        feed.pop(tensor.name, None)
    names = [value.name or "" for value in values if value.name not in feed]
    if not names:
        return feed
    del proto.graph.output[:]
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    try:
        return feed | dict(zip(names, Oracle(proto).run(feed), strict=True))
    except CannotRun:
        return {}


def _cut(editor: Editor, match: Match, observed: dict[str, Array]) -> Sample | None:
    constants, inputs, real = [], [], {}
    for value in _edge(match):
        name, array = value.name or "", observed.get(value.name or "")
        if (constant := editor.constant(value)) is not None:
            constants.append(numpy_helper.from_array(constant, name))
        elif isinstance(array, np.ndarray):
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, dtype, array.shape))
            real[name] = array
        elif value.shape is not None and isinstance(value.type, ir.TensorType):
            inputs.append(ir.to_proto(value))
        else:
            return None
    nodes = [ir.to_proto(node) for node in match.nodes]
    results = [value.name or "" for root in match.roots for value in root.outputs if value.name]
    model = helper.make_model(
        helper.make_graph(nodes, "match", inputs, [], constants),
        opset_imports=[helper.make_opsetid(*entry) for entry in editor.model.opset_imports.items()],
        ir_version=max(editor.model.ir_version, 8),
    )
    if any(node.op_identifier() in editor.model.functions for node in match.nodes):
        model.functions.extend(map(ir.to_proto, editor.model.functions.values()))
    # Only running an op of another domain tells its outputs' types.
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    try:
        arrays = Oracle(runnable(match.rule, model)).run(_tame_feed(model, Random(0)) | real)
    except (CannotRun, RewriteError):
        return None
    for output, array in zip(model.graph.output, arrays, strict=True):
        if not isinstance(array, np.ndarray):
            return None
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        output.CopyFrom(helper.make_tensor_value_info(output.name, dtype, [None] * array.ndim))
    return Sample(model, match.value.name, real)
