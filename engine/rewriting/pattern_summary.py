"""What can be told about a rule's pattern before any graph is seen."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from rewrite.engine.language import patterns as p
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.rule import Rule

MAX_REACH = 32

Ops = frozenset[Op] | None  # None: anything, or no node at all
_Nodes = frozenset[p.Node]


@dataclass(frozen=True)
class Outline:
    size: int  # the nodes that every match has, so a general pattern yields to a specific one
    reach: int  # how far below the root a change can matter
    roots: tuple[p.Node, ...]  # the patterns that the root node is matched with
    needs: tuple[frozenset[Op], ...]  # the graph must hold an op of each of these sets
    recursive: bool
    # For a recursive pattern: all its ops, and those of which each match has one.
    ops: Ops
    anchors: Ops
    # For the nodes of a recursive pattern: the ops that could read them from within a match.
    readers: dict[p.Node, frozenset[Op]]


_outlines: WeakKeyDictionary[Rule, Outline] = WeakKeyDictionary()


def outline(rule: Rule) -> Outline:
    return _outlines.get(rule) or _outlines.setdefault(rule, _outline(rule))


def heads(pattern: p.Input) -> list[p.Input]:
    """The nodes, tensors and literals that a value is first compared with."""
    if type(pattern) in (p.Node, p.Tensor, p.Literal):
        return [pattern]
    found: list[p.Input] = []
    stack, seen = [pattern], set()
    while stack:
        if (part := stack.pop()) in seen:
            continue
        seen.add(part)
        if isinstance(part, p.Named):
            stack.append(part.pattern)
        elif isinstance(part, p.Choice | p.Use | p.Output):
            stack += reversed(p.parts(part))
        else:
            found.append(part)
    return found


def ops_of(patterns: list[p.Input]) -> Ops:
    """The ops of these patterns, if each is a node that names its ops."""
    ops: set[Op] = set()
    for each in patterns:
        if not isinstance(each, p.Node) or not each.ops or any(map(p.is_open, each.ops)):
            return None
        ops.update(each.ops)
    return frozenset(ops)


def _outline(rule: Rule) -> Outline:
    lines = (rule.pattern, *rule.others)
    parts = list(p.walk(*lines))
    recursions = [each for each in parts if type(each) is p.Use and each.recursive]
    size = written = sum([type(each) is p.Node for each in parts])
    certain = parts
    if optional := [each for each in parts if type(each) in (p.Choice, p.Optional)]:
        known: dict[p.Input, _Nodes | None] = {}
        size = len(_Nodes().union(*(_smallest(line, known) or () for line in lines)))
        certain = list(p.walk(*lines, stop=optional))
    needs = {ops_of(heads(each)) for each in certain if type(each) not in (p.Tensor, p.Literal)}
    given = dict.fromkeys(ops_of(heads(each)) for use in recursions for each in use.arguments)
    anchors = next((x for x in given if x and not _can_match_without(rule.pattern, x)), None)
    needs.add(anchors)
    readers = {}
    for use in recursions:
        outside = [each for each in p.walk(*lines, stop=use.arguments) if isinstance(each, p.Node)]
        if (ops := ops_of(list(outside))) is not None:
            own = (each for each in p.walk(use, stop=use.arguments) if isinstance(each, p.Node))
            readers.update(dict.fromkeys(own, ops))
    return Outline(
        size=max(1, size),
        reach=MAX_REACH if recursions else min(written, MAX_REACH),
        roots=tuple(each for each in heads(rule.pattern) if isinstance(each, p.Node)),
        needs=tuple(ops for ops in needs if ops is not None),
        recursive=bool(recursions),
        ops=ops_of([each for each in parts if type(each) is p.Node]) if recursions else None,
        anchors=anchors,
        readers=readers,
    )


def _can_match_without(pattern: p.Pattern, ops: frozenset[Op]) -> bool:
    parts = [*p.walk(pattern)][::-1]
    able = {each for each in parts if type(each) in (p.Optional, p.Rest)}
    barred = {x for x in parts if type(x) is p.Node and x.ops and ops.issuperset(x.ops)}
    count = -1
    while count < (count := len(able)):
        for each in parts:
            enough = any if type(each) is p.Choice else all
            if each not in barred and enough(part in able for part in p.parts(each)):
                able.add(each)
    return pattern in able


def _smallest(pattern: p.Input, known: dict[p.Input, _Nodes | None]) -> _Nodes | None:
    """The nodes of the pattern's smallest match; None inside a recursion that has yet to end."""
    if pattern not in known:
        known[pattern] = None
        parts = () if isinstance(pattern, p.Optional) else p.parts(pattern)
        below = [nodes for part in parts if (nodes := _smallest(part, known)) is not None]
        if isinstance(pattern, p.Choice):
            known[pattern] = min(below, key=len, default=None)
        elif len(below) == len(parts):
            known[pattern] = _Nodes([pattern] if isinstance(pattern, p.Node) else ()).union(*below)
    return known[pattern]
