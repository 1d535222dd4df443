"""`rewrite.apply`."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir

from rewrite.engine.io.files import load_model, to_proto
from rewrite.engine.io.paths import checked_path
from rewrite.engine.language.load import RuleSource, listed_sources, load_rules
from rewrite.engine.pipeline import Options, prepare_model, transform_model
from rewrite.engine.placement.pin_file import read_pins
from rewrite.engine.placement.request import Request
from rewrite.engine.resources import reporting_memory
from rewrite.grammar.errors import RewriteError


@dataclass(frozen=True)
class Result:
    model: onnx.ModelProto
    fired: dict[str, int]
    placement: dict[str, Any] | None = None  # as `rewrite apply --json` has it
    assumptions: list[dict[str, Any]] = field(default_factory=list)  # likewise


@reporting_memory()
def apply(
    model: str | os.PathLike[str] | onnx.ModelProto,
    rules: RuleSource | Iterable[RuleSource] = ("fold",),
    *,
    disable: Collection[str] = (),
    opset: int | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    inline: bool = False,
    placement: str = "optimal",
    pin: str | os.PathLike[str] | None = None,
    assume_shapes: Mapping[str, Sequence[int]] | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Result:
    """Rewrite a model, which is left unchanged. Bad input raises `rewrite.RewriteError`.

    Each of `rules` is a built-in set, a rule file, a folder of them or `Rules`. `params` sets
    their parameters, and they may call `functions`. If they declare devices, the nodes are placed,
    by the strategy `placement` and the pin file `pin`. `assume_shapes` gives costs the sizes that
    the model leaves dynamic.
    """
    loaded = load_rules(listed_sources(rules), params, functions)
    pins = None if pin is None else read_pins(checked_path(pin))
    request = Request(placement, pins, assume_shapes or {}, native_check=native_check)
    disabled = [disable] if isinstance(disable, str) else disable
    options = Options(disabled, opset, input_shapes or {}, placement=request, inline=inline)
    graph = prepare_model(load_model(model), options)
    report, plan = transform_model(graph, loaded, options)
    if plan is None and (placement != "optimal" or assume_shapes):
        raise RewriteError("placement and assume_shapes need a device file among the rules")
    placed = plan.as_json() if plan else None
    return Result(to_proto(graph), dict(report.fired), placed, report.assumptions(loaded.rules))


def native_check(model: ir.Model) -> Callable[[ir.Node], bool]:
    """Loads the backend, so it is called only when a rule asks `native(y)`."""
    from rewrite.backend.planning import compiler

    return compiler.native_check(model)
