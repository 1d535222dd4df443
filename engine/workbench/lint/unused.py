"""Names that a rule binds and never reads: often an input or attribute that it forgot."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeGuard

from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Kind, Rewrite, Rule
from rewrite.grammar import syntax as s
from rewrite.grammar.document import Mapping, as_scalar
from rewrite.grammar.errors import RewriteError
from rewrite.grammar.parser import parse_patterns


def unused_names(rule: Rule) -> Iterator[RewriteError]:
    action = rule.action
    read = _mentions(rule.expressions)
    if isinstance(lets := rule.written.entries.get("let"), Mapping):
        for name, key in lets.keys.items():
            if not read[name] and not name.startswith("_"):
                yield RewriteError(f"'{name}' is never used", key.span)
    if not isinstance(action, Rewrite):
        return  # the matched nodes stay as they are, so names only describe them
    in_pattern = _mentions(parse_patterns(as_scalar(rule.written.entries["match"], "match")))
    describing = _size_names(rule) | _result_names(rule)
    for name, variable in rule.variables.items():
        exempt = variable.kind == Kind.OP or name in describing or name.startswith("_")
        if not (exempt or read[name] or in_pattern[name] > 1):
            message = f"'{name}' is never used; if the rewrite does not need it, write _"
            yield RewriteError(message, variable.span)


def _mentions(trees: Iterable[s.Syntax]) -> Counter[str]:
    """The names in `trees`, but for those of attributes and functions."""
    parts = [part for tree in trees for part in s.walk(tree)]
    calls = [part for part in parts if isinstance(part, s.Call)]
    other = {call.callee for call in calls}
    other |= {a.name for call in calls for a in call.arguments if _is_attribute(a)}
    return Counter(part.text for part in parts if isinstance(part, s.Name) and part not in other)


def _is_attribute(argument: s.Syntax) -> TypeGuard[s.Keyword]:
    """`name=value`, as against `(name = pattern)`."""
    if not isinstance(argument, s.Keyword) or isinstance(argument, s.Enclosed):
        return False
    return not any(
        isinstance(part, s.Call) and part.callee.text != "near" for part in s.walk(argument)
    )


def _size_names(rule: Rule) -> set[str | None]:
    """`float[N, C, H, W] x` says the rank in a readable way."""
    tensors = (each for each in p.walk(rule.pattern, *rule.others) if isinstance(each, p.Tensor))
    sizes = (size for tensor in tensors for size in tensor.shape or ())
    return {size.name for size in sizes if isinstance(size, p.Bind | p.BindMany)}


def _result_names(rule: Rule) -> set[str | None]:
    """In `y, none = Dropout(x)` as the last line, `y` is what the rewrite replaces."""
    match rule.pattern:
        case p.Node(outputs=(first, *_)):
            return {first.name}
        case p.Output(name=name):
            return {name}
    return set()
