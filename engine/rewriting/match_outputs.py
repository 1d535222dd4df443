"""The ways in which a node's outputs fit the names that a pattern gives them."""

from collections.abc import Iterator

import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.walk import is_used
from rewrite.engine.language import patterns as p
from rewrite.engine.language.values import Ref
from rewrite.engine.ops import schemas
from rewrite.engine.rewriting.match_data import Bindings
from rewrite.engine.rewriting.view import View


def bound_outputs(pattern: p.Node, view: View, editor: Editor) -> Iterator[Bindings]:
    outputs, wanted = view.node.outputs, pattern.outputs
    lists = sum(isinstance(bind, p.BindMany) for bind in wanted)
    # How many outputs a Split has decides what each of them is.
    if not lists and pattern.ops and schemas.has_variadic_outputs(view.op):
        if len(outputs) != max(1, len(wanted)):
            return
    spare = max(0, len(outputs) - (len(wanted) - lists))
    for first in range(spare + 1) if lists > 1 else [spare]:
        lengths, left = [spare - first, first], list(reversed(outputs))
        bindings: Bindings = {}
        for bind in wanted:
            if isinstance(bind, p.BindMany):
                bound: object = [Ref(left.pop(), editor) for _ in range(lengths.pop())]
            elif _fits(bind, value := _present(bind, left.pop() if left else None)):
                bound = value and Ref(value, editor)
            else:
                break
            if bind.name:
                bindings[bind.name] = bound
        else:
            yield bindings


def _present(bind: p.Bind, value: ir.Value | None) -> ir.Value | None:
    return None if value is None or (type(bind) is p.BindIfRead and not is_used(value)) else value


def _fits(bind: p.Bind, value: ir.Value | None) -> bool:
    if isinstance(bind, p.BindIfRead):
        return value is None or not bind.refused
    return value is not None
