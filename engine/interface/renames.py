"""Give values of the main graph other names."""

from collections.abc import Mapping

import onnx_ir as ir

from rewrite.engine.graph.names import Names, defined_values
from rewrite.engine.graph.walk import ANNOTATION, nested_graphs
from rewrite.engine.interface.lookup import values_named
from rewrite.grammar.errors import RewriteError


def rename(model: ir.Model, renames: Mapping[str, str]) -> None:
    """All at once, so that two values can swap their names."""
    if not renames:
        return
    values = values_named(model.graph, renames, "rename")
    everything = [value for graph in nested_graphs(model.graph) for value in defined_values(graph)]
    taken = {value.name for value in set(everything).difference(values)}
    for old, new in renames.items():
        if not new or not new.isprintable():
            raise RewriteError(f"cannot rename '{old}' to {new!r}: a name is one line of text")
        if new in taken:
            raise RewriteError(f"cannot rename '{old}' to '{new}': another value has that name")
        taken.add(new)
    spare = Names([*taken, *renames])
    for value in values:
        value.name = spare.fresh("renamed")
    for value, new in zip(values, renames.values(), strict=True):
        value.name = new
    for value in everything:
        if value._metadata and (names := value.meta.get(ANNOTATION)):
            value.meta[ANNOTATION] = {key: renames.get(name, name) for key, name in names.items()}
