"""Functions that measure the node that makes `y`. Placement computes them; here are their names."""

from typing import Any, NoReturn

from rewrite.engine.language.functions.table import function
from rewrite.engine.language.values import Unknown


def _only_in_placement(name: str) -> NoReturn:
    raise Unknown(f"{name}() has a value only while nodes are placed")


@function
def operations(y: Any) -> int:
    """Its arithmetic: two for each multiply-add, else one for each element that it visits."""
    _only_in_placement("operations")


@function
def traffic(y: Any) -> int:
    """The bytes that it reads and writes."""
    _only_in_placement("traffic")


@function
def outer_traffic(y: Any) -> int:
    """As `traffic`, but without the tensors that stay inside a fused node."""
    _only_in_placement("outer_traffic")


@function
def nodes_run(y: Any) -> int:
    """Itself, and each node of its subgraphs as often as that runs."""
    _only_in_placement("nodes_run")


@function
def native(y: Any) -> bool:
    """Whether the backend has kernels for it."""
    _only_in_placement("native")
