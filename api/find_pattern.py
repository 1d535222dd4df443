"""`rewrite.find`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx

from rewrite import arguments
from rewrite.engine.io.files import load_model
from rewrite.engine.language.load import RuleSource, listed_sources
from rewrite.engine.resources import reporting_memory
from rewrite.engine.workbench.find import Found, Search

_SHOWN = 3


class Matches(list[Found]):
    def __repr__(self) -> str:
        more = [f"and {len(self) - _SHOWN:,} more"] * (len(self) > _SHOWN)
        return f"[{', '.join([*map(repr, self[:_SHOWN]), *more])}]"


@reporting_memory()
def find(
    model: str | os.PathLike[str] | onnx.ModelProto,
    pattern: str,
    *,
    where: str | Sequence[str] = (),
    rules: RuleSource | Iterable[RuleSource] = (),
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Matches:
    """A list of the places where `pattern` fits, each with its `nodes`, `ops` and `bindings`.

    The pattern and `where` are written as in a rule, and may use the names that `rules` give.
    """
    pattern, conditions = arguments.text("pattern", pattern), arguments.texts("where", where)
    search = Search(pattern, conditions, listed_sources(rules), params, functions)
    return Matches(search.matches(load_model(model)))
