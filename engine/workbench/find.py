"""Where a pattern fits in a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from rewrite.engine.graph.constants import array_of
from rewrite.engine.graph.editor import Editor
from rewrite.engine.graph.symbols import Symbol
from rewrite.engine.graph.walk import collector_paused
from rewrite.engine.language.check_expression import check_expression
from rewrite.engine.language.check_pattern import check_match
from rewrite.engine.language.defined_ops import add_defined
from rewrite.engine.language.functions.callers import checked_functions
from rewrite.engine.language.load import BUILT_IN_SETS, Rules, RuleSource, load_rules, rule_files
from rewrite.engine.language.params import checked_settings
from rewrite.engine.language.patterns import op_name
from rewrite.engine.language.read_vocabulary import Reading, prelude_source, rule_file
from rewrite.engine.language.rule import Examples, Phase, Place, Rule
from rewrite.engine.language.values import Array, Ref, describe
from rewrite.engine.language.vocabulary import Vocabulary
from rewrite.engine.rewriting.match import Match, failed_guard
from rewrite.engine.rewriting.matcher import Matcher
from rewrite.engine.rewriting.meanings import attach
from rewrite.engine.rewriting.miss import Cause, label
from rewrite.grammar.document import Mapping, Scalar, parse_document, read_source
from rewrite.grammar.errors import Source, Span
from rewrite.grammar.parser import parse_expression, parse_patterns

_MAX_NEAR = 200  # misses, among which the nearest is sought
_MAX_ELEMENTS = 64  # of an attribute that is a tensor


@dataclass(frozen=True)
class Found:
    """A node with no name goes by its first output's."""

    nodes: list[str]  # producers first
    ops: list[str]  # of those nodes
    bindings: dict[str, Any]  # a value by its name; attributes and sizes as plain data

    def __repr__(self) -> str:
        more = f", and {len(self.nodes) - 4} more" * (len(self.nodes) > 4)
        return f"<match of {', '.join(repr(name[-60:]) for name in self.nodes[:4])}{more}>"


class Search:
    """`sources` lend the pattern their names and defined ops. None of their rules runs."""

    def __init__(
        self,
        pattern: str,
        conditions: Sequence[str] = (),
        sources: Sequence[RuleSource] = (),
        params: object = None,
        functions: object = None,
    ) -> None:
        self._defined = load_rules(sources, params, functions).defined
        reading = Reading(checked_settings(params or {}), checked_functions(functions or {}))
        self._rule = _rule(pattern, conditions, _vocabulary(sources, reading), reading)

    def matches(self, model: ir.Model) -> list[Found]:
        """The longest that ends at each node, in the graph's order. They may overlap."""
        found: dict[frozenset[ir.Node], Found] = {}
        with collector_paused():
            for ways in self._ways(model, lenient=False):
                if match := next((m for m in ways if not failed_guard(m, m.scope())), None):
                    found.setdefault(frozenset(match.nodes), _found(match))
        return list(found.values())

    def nearest_miss(self, model: ir.Model) -> str:
        """In words; empty if nothing comes near."""
        nearest = (ways[0] for ways in self._ways(model, lenient=True))
        misses = (m.misses or [*filter(None, [failed_guard(m, m.scope())])] for m in nearest)
        ranked = sorted(
            filter(None, islice(misses, _MAX_NEAR)),
            key=lambda each: (sum(miss.cause == Cause.OP for miss in each), len(each)),
        )
        if not ranked:
            return ""
        miss = ranked[0][0]
        mend = f"; {miss.mend}" if miss.cause in (Cause.UNMENTIONED, Cause.INPUTS) else ""
        return f"at {label(miss.node)}, {miss.reason}{mend}"

    def _ways(self, model: ir.Model, lenient: bool) -> Iterator[list[Match]]:
        attach(model, self._defined)
        editor = Editor(model)
        return filter(None, map(Matcher(editor, self._rule, lenient).matches, editor.nodes()))


def _vocabulary(sources: Sequence[RuleSource], reading: Reading) -> Vocabulary:
    """The prelude's names, and over those each file's."""
    texts = [(prelude_source(), Path())]
    for source in sources:
        if isinstance(source, Rules):
            texts.append((Source(source.name, source.text), source.path))
        elif source not in BUILT_IN_SETS:
            texts += [(read_source(path), path) for path in rule_files(Path(source))]
    names = Vocabulary()
    for text, path in texts:
        theirs = reading.vocabulary(rule_file(parse_document(text)), path)
        for table, entries in theirs.tables().items():
            names.tables()[table].update(entries)
        add_defined(names.defined, theirs.defined.values())
    return names


def _rule(pattern: str, conditions: Sequence[str], names: Vocabulary, reading: Reading) -> Rule:
    """It is a placement rule, since those match whatever else reads a value."""
    text, expander = _scalar("pattern", pattern), reading.expander(names)
    root, others, variables, readers = check_match(expander.patterns(parse_patterns(text)), names)
    kinds = {name: variable.kind for name, variable in variables.items()}
    guards = [expander.expression(parse_expression(_scalar("where", c)), kinds) for c in conditions]
    for guard in guards:
        check_expression(guard, kinds)
    return Rule(
        name="find",
        span=text.span,
        doc="",
        phase=Phase.PLACE,
        pattern=root,
        others=others,
        variables=variables,
        guards=tuple(guards),
        lets={},
        action=Place(text, parse_expression(_scalar("cost", "0"))),
        equivalence="exact",
        examples=Examples(),
        written=Mapping({}, {}, text.span),
        readers=readers,
    )


def _scalar(name: str, text: str) -> Scalar:
    text = text.replace("\r\n", "\n")
    return Scalar(text, Span(Source(f"<{name}>", text), 0, len(text)))


def _found(match: Match) -> Found:
    return Found(
        [node.name or node.outputs[0].name or "" for node in match.nodes],
        [op_name((node.domain, node.op_type)) for node in match.nodes],
        {name: _plain(bound) for name, bound in match.names().items()},
    )


def _plain(bound: Any) -> Any:
    match bound:
        case Ref(value=value):  # one with no name is an attribute of an older opset
            return value.name or _plain(array_of(value))
        case Array():
            return _plain(bound.rounded())
        case np.ndarray() if bound.size > _MAX_ELEMENTS:
            return f"{bound.dtype}{list(bound.shape)}"
        case np.ndarray():
            return [*map(_plain, bound)] if bound.ndim else _plain(bound[()])
        case np.floating():
            return float(str(bound))  # 0.1, and not 0.10000000149
        case np.generic():
            return _plain(bound.item())
        case list():
            return [*map(_plain, bound)]
        case dict():
            return {name: _plain(each) for name, each in bound.items()}
        case (str(domain), str(name)):
            return op_name((domain, name))
        case bytes():
            return bound.decode(errors="backslashreplace")
        case ir.DataType() | Symbol():
            return describe(bound)
        case None | int() | float() | str():
            return bound
    return describe(bound)
