"""Marks pinned nodes. Rewrites never join nodes whose marks differ, and new nodes inherit them."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import onnx_ir as ir

from rewrite.engine.graph.names import Names
from rewrite.engine.graph.walk import nested_nodes, subgraphs
from rewrite.engine.language.patterns import op_name
from rewrite.engine.placement.devices import unknown_device
from rewrite.engine.placement.pin_file import Pin, Pins
from rewrite.engine.rewriting.origin import origin_of
from rewrite.engine.rewriting.view import op_of
from rewrite.engine.rewriting.work import work
from rewrite.grammar.errors import RewriteError, did_you_mean, raise_all

PIN_KEY = "rewrite.pin"  # in a node's metadata, so that the pin outlives the run
_MARK, _SOURCE, _USED = "pin", "pin source", "rewrite.pins used"  # in `meta`
_MAX_ERRORS = 10
_MAX_HINTED = 5000  # names to look through for a near one


def pin_of(node: ir.Node) -> str | None:
    return node.meta.get(_MARK) if node._metadata else None


def source_of(node: ir.Node) -> Pin | None:
    return node.meta.get(_SOURCE)


def pinned_by(node: ir.Node) -> str:
    pin = source_of(node)
    return pin.key.span.source.name if pin else "the model's metadata"


def name_nodes(model: ir.Model) -> None:
    """Give each node a name of its own; one that has none takes that of its first output."""
    names, seen = Names(node.name for node in model.graph), set()
    for node in model.graph:
        if not node.name or node.name in seen:
            made = (value.name for value in node.outputs if value.name)
            node.name = names.fresh(node.name or next(made, node.op_type))
        seen.add(node.name)


def recall_stored(model: ir.Model, only: Collection[str] | None = None) -> bool:
    """Mark the nodes that an earlier run pinned, to `only` these devices. True if there are any."""
    found = False
    for node in model.graph:
        if node._metadata_props and (device := node.metadata_props.get(PIN_KEY)):
            if only is None or device in only:
                node.meta[_MARK], found = device, True
            else:
                del node.metadata_props[PIN_KEY]
    return found


def store(model: ir.Model) -> None:
    for node in model.graph:
        if device := pin_of(node):
            node.metadata_props[PIN_KEY] = device


class Pinner:
    """Applies one pin file to one model, and remembers in the model which pins found a node."""

    def __init__(self, model: ir.Model, pins: Pins) -> None:
        self._model, self._pins = model, pins
        self._used: set[Pin] = model.meta.setdefault(_USED, set())
        self._globs = [
            (re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", name))), pin)
            for name, pin in pins.nodes.items()
            if "*" in name
        ]

    def check_devices(self, known: list[str]) -> None:
        wrong = {pin.device.value: pin for pin in self._all() if pin.device.value not in known}
        raise_all([unknown_device(p.device, known) for p in islice(wrong.values(), _MAX_ERRORS)])

    def mark(self, nodes: Iterable[ir.Node]) -> None:
        """A name counts before a pattern with `*`, and that before an op type."""
        for node in nodes:
            if node.graph is not self._model.graph or (node._metadata and node.meta.get("group")):
                continue
            name = node.name or ""
            exact = self._pins.nodes.get(name)
            found = [
                exact,
                *(pin for glob, pin in self._globs if glob.fullmatch(name)),
                *map(self._pins.ops.get, self._ops(node) if self._pins.ops else ()),
            ]
            pins = [pin for pin in found if pin]
            if pins and (pin_of(node) is None or (exact and exact not in self._used)):
                node.meta.update({_MARK: pins[0].device.value, _SOURCE: pins[0]})
            self._used.update(pins)

    def calls_to_open(self) -> list[ir.Node]:
        """The calls whose ops are pinned one by one, under the names that they take when opened."""
        nodes = {node.name: node for node in self._model.graph}
        lost = (name for name, pin in self._pins.nodes.items() if pin not in self._used)
        heads = {name[:at] for name in lost for at, char in enumerate(name) if char == "/"}
        return [
            node
            for name, node in nodes.items()
            if name in heads and node.op_identifier() in self._model.functions
        ]

    def check_all_used(self) -> None:
        unused = (pin for pin in self._all() if pin not in self._used)
        raise_all([self._unused(pin) for pin in islice(unused, _MAX_ERRORS)])

    def _all(self) -> Iterator[Pin]:
        yield from dict.fromkeys((*self._pins.nodes.values(), *self._pins.ops.values()))

    def _ops(self, node: ir.Node) -> list[str]:
        """The node's op and then, if it calls a function, the ops of that, the anchor first."""
        body = self._model.functions.get(node.op_identifier()) or ()
        nodes = [node, *sorted(body, key=work, reverse=True)]
        return [name for each in nodes for name in (each.op_type, op_name(op_of(each)))]

    def _unused(self, pin: Pin) -> RewriteError:
        key, graph = pin.key.value, self._model.graph
        by_name, by_op = self._pins.nodes.get(key) is pin, self._pins.ops.get(key) is pin
        what = f"the pin of '{key}' matches no node"
        for node in graph:
            inner = (each for body in subgraphs(node) for each in nested_nodes(body))
            if any(
                (by_op and key == each.op_type) or (by_name and key == each.name) for each in inner
            ):
                hint = f": it is inside '{node.name}', which is placed whole, so pin that"
                return RewriteError(what + hint, pin.key.span)
            if by_name and (after := self._pins.after) and key in origin_of(node):
                hint = f": it is part of '{node.name}' by the time of 'after: {after.value}'"
                return RewriteError(what + hint, pin.key.span)
        names = {node.name or "" for node in graph}
        ops = {op for node in graph for op in self._ops(node)}
        if key in (names if by_op else ops):
            return RewriteError(
                f"{what}; put it under '{'nodes' if by_op else 'ops'}:'", pin.key.span
            )
        near = [*sorted(ops if by_op else ()), *sorted(names if by_name else ())][:_MAX_HINTED]
        return RewriteError(what + did_you_mean(key, near), pin.key.span)
