"""Evaluates the guards and costs of placement rules."""

import math
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from rewrite.engine.graph.sizes import Symbol
from rewrite.engine.language import values as v
from rewrite.engine.language.evaluate import Scope
from rewrite.engine.language.values import Array, Ref, Unknown
from rewrite.engine.placement import effort
from rewrite.engine.placement.sizes import AssumedSizes, Sizes
from rewrite.engine.rewriting.match import Match
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError

if TYPE_CHECKING:
    from rewrite.engine.placement.survey import Survey

NODE_FUNCTIONS = ("operations", "traffic", "outer_traffic", "nodes_run", "native")
_MAX_SECONDS = 1e100  # so that sums stay finite


class PlaceScope(Scope):
    """With assumed sizes, nothing is dynamic."""

    def __init__(
        self, survey: "Survey", sizes: Sizes, names: dict[str, Any], match: Match | None = None
    ) -> None:
        self._survey, self._sizes = survey, sizes
        names = {name: self._fixed(bound) for name, bound in names.items()}
        super().__init__(
            names, match.rule.lets if match else None, len(match.nodes) if match else 0
        )

    def seconds(self, cost: s.Syntax, what: str) -> float:
        """The value of a cost; `what` says whose it is."""
        try:
            value = self.value(cost)
            if isinstance(value, Array | Ref):
                value = v.scalar(value)
        except Unknown as unknown:
            raise RewriteError(f"{what} has no value: {unknown}", cost.span) from None
        except RewriteError as error:
            raise RewriteError(f"{what}: {error.message}", error.span) from None
        if type(value) not in (int, float):
            problem = "a number of seconds"
        elif not 0 <= value <= _MAX_SECONDS:
            problem = "0 or more" if -math.inf < value < 0 else "finite"
        else:
            return float(value)
        raise RewriteError(f"{what} is {v.describe(value)}, but must be {problem}", cost.span)

    def call(self, tree: s.Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        name, sizes = tree.callee.text, self._sizes
        match [*arguments, *keywords.values()]:
            case [Ref(value=value)] if name in NODE_FUNCTIONS:
                if (node := value.producer()) is None:
                    raise TypeError(f"{name}() takes a node's result, and no node makes this")
                return self._about(name, node)
            case [other] if name in NODE_FUNCTIONS:
                raise v.unusable(other)
            case [Ref(value=value)] if isinstance(sizes, AssumedSizes):
                match name:
                    case "shape":
                        return list(sizes.shape(value))
                    case "rank":
                        return len(sizes.shape(value))
                    case "size":
                        return sizes.size(value)
                    case "bytes":
                        return sizes.bytes(value)
                    case "elements" if (elements := sizes.fact(value).elements) is not None:
                        return self._fixed(list(elements))
        return super().call(tree, arguments, keywords)

    def _about(self, name: str, node: ir.Node) -> int | bool:
        survey, sizes = self._survey, self._sizes
        if name == "native":
            return survey.is_native(node)
        if name == "nodes_run":
            return effort.nodes_run(node, sizes)
        if name == "operations" and (body := survey.body(node)):
            inner = sizes.inside(body.model, body.arguments)
            return sum(effort.operations(each, inner) for each in body.nodes)
        if name == "operations":
            return effort.operations(node, sizes)
        return effort.traffic(node, sizes, outer=name == "outer_traffic" and survey.is_fused)

    def _fixed(self, bound: Any) -> Any:
        if isinstance(bound, list):
            return [self._fixed(each) for each in bound]
        if isinstance(bound, Symbol) and isinstance(self._sizes, AssumedSizes):
            return self._sizes.number(bound)
        return bound
