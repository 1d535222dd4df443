"""Raises a model's opset, rewriting the ops whose form or meaning changed on the way."""

from collections.abc import Callable
from functools import partial

import onnx
import onnx_ir as ir

from rewrite.engine.graph.annotate import ANNOTATED, Annotator, infer_shapes
from rewrite.engine.graph.finish import finish_model
from rewrite.engine.graph.inference import Scope
from rewrite.engine.graph.inlining import inline_calls
from rewrite.engine.graph.node_checks import check_form
from rewrite.engine.graph.sizes import shape_of
from rewrite.engine.graph.walk import describe, nested_nodes, root_graphs
from rewrite.engine.ops.call import InvalidNode
from rewrite.engine.ops.early import CHANGES, HINTS
from rewrite.engine.ops.registry import entry_of
from rewrite.engine.ops.schemas import at_opset, attributes_of
from rewrite.engine.ops.upgrade import Upgrade
from rewrite.grammar.errors import RewriteError

OLDEST_OPSET = 7


def leave_early_opsets(model: ir.Model) -> None:
    """No rule speaks of the ops before OLDEST_OPSET, and ONNX Runtime runs few of them."""
    if model.opset_imports.get("", OLDEST_OPSET) < OLDEST_OPSET:
        raise_opset(model, OLDEST_OPSET)


def raise_opset(model: ir.Model, opset: int) -> None:
    newest, current = onnx.defs.onnx_opset_version(), model.opset_imports.get("", opset)
    if not OLDEST_OPSET <= opset <= newest:
        raise RewriteError(f"opset {opset} is not one of {OLDEST_OPSET} to {newest}")
    if all(graph.opset_imports.get("", opset) == opset for graph in root_graphs(model)):
        return
    for graph in root_graphs(model):
        _check_convertible(graph, opset)

    # How an op is upgraded can depend on its attributes and types, which differ between calls.
    affected = {f for f in model.functions.values() if _needs_upgrades(f.graph, opset)}
    while more := {
        function
        for function in model.functions.values()
        if function not in affected
        and any(
            model.functions.get(n.op_identifier()) in affected for n in nested_nodes(function.graph)
        )
    }:
        affected |= more
    inline_calls(model, affected)
    if _needs_upgrades(model.graph, opset):
        infer_shapes(model)
        annotator, scope = Annotator(model), Scope({**model.opset_imports, "": opset})
        for node in list(nested_nodes(model.graph)):
            _upgrade(node, current, opset)
            if current < OLDEST_OPSET:  # little was inferred, and the next upgrade may need a rank
                added = (x.producer() for x in node.inputs if x is not None and shape_of(x) is None)
                for each in filter(None, (*added, node)):
                    annotator.refresh(each, scope)
    for graph in root_graphs(model):
        if "" in graph.opset_imports:
            graph.opset_imports[""] = opset
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, needed)
    model.meta[ANNOTATED] = False
    finish_model(model, prune=False)


def _check_convertible(graph: ir.Graph, opset: int) -> None:
    current = graph.opset_imports.get("", opset)
    for node in nested_nodes(graph) if opset < current else ():
        now, then = (at_opset(("", node.op_type), version) for version in (current, opset))
        if not node.domain and now and (then is None or then.since_version != now.since_version):
            raise RewriteError(
                f"cannot lower the opset from {current} to {opset}: "
                f"{node.op_type} changed in opset {now.since_version}"
            )


def _needs_upgrades(graph: ir.Graph, opset: int) -> bool:
    versions = range(graph.opset_imports.get("", opset) + 1, opset + 1)
    ops = {node.op_type for node in nested_nodes(graph) if not node.domain}
    return any(_changes(op, version) for op in ops for version in versions)


def _changes(name: str, version: int) -> list[Callable[[Upgrade], object]]:
    """What to do to a node of the version before."""
    entry, op = entry_of(("", name)), ("", name)
    own = entry.upgrades.get(version)
    old, new = (attributes_of(s) if (s := at_opset(op, v)) else {} for v in (version - 1, version))
    moves: list[Callable[[Upgrade], object]] = [
        partial(Upgrade.move, name=key) for key in entry.moved if key in old and key not in new
    ]
    moves += [partial(Upgrade.take, name=key) for key in HINTS if key in old and key not in new]
    return [*filter(None, [CHANGES.get((name, version))]), *moves, *filter(None, [own])]


def _upgrade(node: ir.Node, current: int, opset: int) -> None:
    if node.domain or at_opset(("", node.op_type), current) is None:
        return
    what = describe(node)
    try:
        for version in range(current + 1, opset + 1):
            for change in _changes(node.op_type, version):
                change(Upgrade(node, opset))
        check_form(node, opset)
    except InvalidNode as error:
        raise RewriteError(f"cannot convert {what} to opset {opset}: {error}") from error
