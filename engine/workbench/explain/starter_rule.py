"""The graph around a node, written as a rule to start from."""

import math
import re
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.names import Names
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import is_used, subgraphs
from rewrite.engine.language.patterns import op_name
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.language.values import Array, describe
from rewrite.engine.ops import schemas
from rewrite.engine.ops.call import PRODUCT
from rewrite.engine.rewriting.miss import label
from rewrite.engine.rewriting.view import View, view_of
from rewrite.engine.rewriting.work import work

MAX_NODES = 60
_LONGEST_LITERAL = 8


def starter_rule(editor: Editor, root: ir.Node, depth: int) -> str:
    """A rule file whose pattern ends at `root`, with a node a line so that lines can be deleted."""
    nodes = _cone(root, depth)
    writer = _Writer(editor)
    lines = [writer.line(node, last=node is root) for node in nodes]
    readers = dict.fromkeys(label(each) for value in root.outputs for each in value.consumers())
    notes = [f"ends at {label(root)}", *writer.notes]
    if readers:
        notes.append(f"its result is read by {', '.join(list(readers)[:4])}")
    return "\n".join(
        [
            *(f"# {' '.join(note.split())}" for note in notes),
            "version: 1",
            "rules:",
            "  - name: my-rule",
            "    match: |",
            *(f"      {line}" for line in lines),
            "    fuse: MyFusion  # or rewrite: what should replace the last line",
        ]
    )


def _cone(root: ir.Node, depth: int) -> list[ir.Node]:
    """The nodes that only `root` needs, producers first. It stops at convolutions and products."""
    depths = {root: 1}
    queue = [root]
    for node in queue:
        if depths[node] >= depth or (node is not root and work(node) >= PRODUCT):
            continue
        for producer in filter(None, (value.producer() for value in node.inputs if value)):
            if producer in depths or producer.graph is not root.graph or len(depths) == MAX_NODES:
                continue
            private = all(
                not value.is_graph_output() and all(each in depths for each in value.consumers())
                for value in producer.outputs
            )
            if private and producer.op_type != "Constant" and not subgraphs(producer):
                readers = (each for value in producer.outputs for each in value.consumers())
                depths[producer] = 1 + max(depths[each] for each in readers)
                queue.append(producer)
    return queue[::-1]


class _Writer:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.notes: list[str] = []
        self._names: dict[ir.Value, str] = {}
        self._unused = Names(("x", "c", "t"))

    def line(self, node: ir.Node, last: bool) -> str:
        view = view_of(self.editor, node)
        if view.problem:
            self.notes.append(f"no rule can match {label(node)} as it is: {view.problem}")
        arguments = [*map(self._input, view.inputs), *self._attributes(view)]
        call = f"{_callee(view)}({', '.join(arguments)})"
        outputs = list(node.outputs)
        while len(outputs) > 1 and not (
            is_used(outputs[-1]) or schemas.has_variadic_outputs(view.op)
        ):
            outputs.pop()
        if last and len(outputs) == 1:
            return call
        self._names.update({value: self._unused.fresh("t") for value in outputs})
        return f"{', '.join(self._shown(value) for value in outputs)} = {call}"

    def _shown(self, value: ir.Value) -> str:
        return self._names[value].replace("_", "")

    def _input(self, value: ir.Value | None) -> str:
        if value is None:
            return "none"
        if value in self._names:
            return self._shown(value)
        constant = self.editor.is_constant(value)
        if constant and (literal := self._literal(value)):
            return literal
        self._names[value] = self._unused.fresh("c" if constant else "x")
        shape = shape_of(value)
        typed = describe(value.dtype) + ("" if shape is None else describe(shape))
        self.notes.append(f"{self._shown(value)} is '{value.name}', {typed}")
        return "const " * constant + self._shown(value)

    def _literal(self, value: ir.Value) -> str | None:
        shape = shape_of(value) or []
        if len(shape) > 1 or (shape and not 0 < int(str(shape[0])) <= _LONGEST_LITERAL):
            return None
        data = self.editor.constant(value)
        if data is None or data.dtype.kind not in ("iu" if data.ndim else "iuf"):
            return None
        return _datum(data.tolist() if data.ndim else data[()])

    def _attributes(self, view: View) -> list[str]:
        stated = {k: x for k, x in sorted(view.attributes.items()) if not view.at_default(k)}
        if not all(map(str.isidentifier, stated)):
            return ["**_"]
        return [f"{name}={_datum(value) or '_'}" for name, value in stated.items()]


def _callee(view: View) -> str:
    name = op_name(view.op)
    spellable = re.fullmatch(r"[^\W\d]\w*(\.\w+)*", name) and names_an_op(name)
    return name if spellable else "Any"


def _datum(value: Any) -> str | None:
    """A literal that matches `value`, if the language has one."""
    match value:
        case Array() if value.data.ndim == 0 and value.dtype is not None:
            return _datum(value.data.astype(value.dtype)[()])
        case int() | np.integer():
            return str(value)
        case np.floating() if math.isfinite(value):
            return str(value).removesuffix(".0")
        case str() if re.fullmatch(r"[\w .,>-]*", value):
            return f'"{value}"'
        case list() if len(value) <= 4 * _LONGEST_LITERAL:
            items = list(filter(None, map(_datum, value)))
            return f"[{', '.join(items)}]" if len(items) == len(value) else None
    return None
