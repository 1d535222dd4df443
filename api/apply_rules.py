"""`rewrite.apply`."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx

from rewrite.engine.graph.files import load_model, to_proto
from rewrite.engine.graph.prepare import inline_functions
from rewrite.engine.language.load import RuleSource, load_rules
from rewrite.engine.pipeline import Options, prepare_model, rewrite_model


@dataclass(frozen=True)
class Result:
    model: onnx.ModelProto
    fired: dict[str, int]


def apply(
    model: str | os.PathLike[str] | onnx.ModelProto,
    rules: RuleSource | Iterable[RuleSource] = ("fold",),
    *,
    disable: Collection[str] = (),
    opset: int | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    inline: bool = False,
) -> Result:
    """Rewrite a model, which is left unchanged. Bad input raises `rewrite.RewriteError`.

    Each of `rules` is a built-in set, a rule file or a folder of them.
    """
    loaded = load_rules([rules] if isinstance(rules, str | os.PathLike) else rules)
    options = Options([disable] if isinstance(disable, str) else disable, opset, input_shapes or {})
    graph = prepare_model(load_model(model), options)
    report = rewrite_model(graph, loaded, options)
    if inline:
        inline_functions(graph)
    return Result(to_proto(graph), dict(report.fired))
