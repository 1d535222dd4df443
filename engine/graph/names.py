"""Unique names for values and nodes."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from rewrite.engine.graph.walk import nested_graphs


class Names:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: Iterable[str | None] = ()) -> None:
        self._taken = set(taken)
        self._next: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self._taken:
            number = self._next[hint] = self._next.get(hint, 0) + 1
            name = f"{hint}_{number}"
        self._taken.add(name)
        return name


def defined_values(graph: ir.Graph) -> Iterator[ir.Value]:
    yield from graph.inputs
    yield from graph.initializers.values()
    for node in graph:
        yield from node.outputs


def make_names_unique(root: ir.Graph) -> None:
    """Rename what shares a name, in subgraphs too. The inputs and outputs of `root` keep theirs."""
    graphs = list(nested_graphs(root))
    values = dict.fromkeys([*root.inputs, *root.outputs])
    for graph in graphs:
        values.update(dict.fromkeys(defined_values(graph)))
        _rename_repeats(list(graph))
    _rename_repeats(list(values))


def _rename_repeats(items: list[ir.Value] | list[ir.Node]) -> None:
    names = Names(item.name for item in items)
    seen = set()
    for item in items:
        name = item.name or ""
        if name in seen:
            item.name = names.fresh(name)
        elif name:
            seen.add(name)
