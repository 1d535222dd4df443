"""New nodes take the names, marks and metadata of those they replace, and record their origin."""

from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from rewrite.engine.language.rule import Fuse
from rewrite.engine.rewriting.match import Match
from rewrite.engine.rewriting.work import staying, work

RULES_KEY = "rewrite.rules"
ORIGIN_KEY = "rewrite.origin"
MAX_LISTED = 32
_SEPARATOR = "\n"


def origin_of(node: ir.Node) -> list[str]:
    """The names of the original nodes that `node` stands for, up to MAX_LISTED of them."""
    return _listed(node, ORIGIN_KEY) or [node.name or node.op_type]


def has_fired_at(match: Match) -> bool:
    """Whether the rule made a root of the match or a node that it stands for, or fired there."""
    return any(match.rule.name in _listed(node, RULES_KEY) for node in match.roots)


def _listed(node: ir.Node, key: str) -> list[str]:
    text = node.metadata_props.get(key)
    return text.split(_SEPARATOR) if text else []


def _joined(items: list[str]) -> str:
    return _SEPARATOR.join(list(dict.fromkeys(items))[:MAX_LISTED])


def inherit(
    match: Match,
    nodes: list[ir.Node],
    replacements: Collection[ir.Value],
    forebears: dict[ir.Node, ir.Node],
) -> None:
    for root in match.roots if match.rule.once else ():  # it may stay, with the new nodes after it
        root.metadata_props[RULES_KEY] = _joined([match.rule.name, *_listed(root, RULES_KEY)])
    if not nodes:
        return
    for new, old in forebears.items():
        inherit(replace(match, roots=(old,), nodes=(old,)), [new], old.outputs, {})
    if forebears:
        others = set(match.nodes).difference(forebears.values())
        match = replace(match, nodes=tuple(node for node in match.nodes if node in others))
        nodes = [node for node in nodes if node not in forebears]
    matched = sorted(match.nodes, key=work, reverse=True)  # the anchor first
    record = {
        ORIGIN_KEY: _joined([name for node in matched for name in origin_of(node)]),
        RULES_KEY: _joined([*(r for n in matched for r in _listed(n, RULES_KEY)), match.rule.name]),
    }
    kept = staying(match.nodes, replacements, nodes)
    leaving = [node for node in matched if node not in kept]
    fuses = isinstance(match.rule.action, Fuse)
    for node in nodes:
        if forebear := next((n for n in leaving if fuses or n.op_type == node.op_type), None):
            leaving.remove(forebear)
            node.name, node.doc_string = forebear.name, forebear.doc_string
            node.metadata_props.update(forebear.metadata_props)
        node.metadata_props.update(record)
        if match.root._metadata:
            node.meta.update(match.root.meta)
