"""YAML as a tree of raw text with source spans.

Scalars stay text, so `on` is no boolean and `1e-5` loses no digits; the reader of each kind of
file decides what they mean. JSON is read too.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from rewrite.grammar.errors import RewriteError, Source, Span, did_you_mean
from rewrite.grammar.json_events import is_json, json_events

MAX_BYTES = 32 << 20
MAX_DEPTH = 32
MAX_ALIASED = 4 << 20  # characters that aliases may add to a file

_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
# Pasted from a web page, where YAML needs a space: in the indentation, or after a key.
_ODD_SPACE = re.compile(r"(?m)^[ -]*(?:[\w-]+:)?([^\S\x00-\x7f])")
_KEY_THEN_BRACKET = re.compile(r"\s*(-\s+|[\w-]+:\s+)+\[")


@dataclass(frozen=True, eq=False)
class Scalar:
    value: str
    span: Span

    def part(self, start: int, end: int) -> Span:
        """Where `value[start:end]` stands in the file."""
        places = self._places
        first = places[min(start, len(self.value))]
        last = places[min(end, len(self.value)) - 1] + 1 if end > start else first
        return Span(self.span.source, first, max(first, last))

    @cached_property
    def _places(self) -> "range | list[int]":
        written = self.span.text
        if written == self.value:
            return range(self.span.start, self.span.end + 1)
        # Quotes, indentation and folded lines only add to the text, so align what is left.
        at = written.find("\n") + 1 if written[:1] in "|>" else int(written[:1] in "'\"")
        places = []
        for char in self.value:
            found = -1 if char.isspace() else written.find(char, at)
            places.append(self.span.start + (at if found < 0 else found))
            at = max(at, found + 1)
        return [*places, self.span.start + at]


@dataclass(frozen=True, eq=False)
class Sequence:
    items: "tuple[Node, ...]"
    span: Span


@dataclass(frozen=True, eq=False)
class Mapping:
    entries: "dict[str, Node]"
    keys: dict[str, Scalar]
    span: Span

    def allow(self, known: Collection[str], what: str) -> None:
        """Refuse any key that is not in `known`; `what` is, say, "a rule"."""
        for key, written in self.keys.items():
            if key not in known:
                hint = did_you_mean(key, known) or f"; its keys are {', '.join(known)}"
                raise RewriteError(f"unknown key '{key}' in {what}{hint}", written.span)

    def require(self, key: str, what: str) -> "Node":
        if key not in self.entries:
            raise RewriteError(f"{what} needs '{key}:'", self.span)
        return self.entries[key]

    def section(self, key: str) -> "Mapping":
        """The mapping under `key`, which is empty if there is none."""
        return as_mapping(self.entries.get(key, Mapping({}, {}, self.span)), key)

    def listed(self, key: str) -> "tuple[Node, ...]":
        return as_items(self.entries[key], key) if key in self.entries else ()

    def one_or_more(self, key: str, what: str) -> tuple[Scalar, ...]:
        node = self.entries.get(key, Sequence((), self.span))
        items = node.items if isinstance(node, Sequence) else (node,)
        return tuple(as_scalar(item, what) for item in items)


Node = Scalar | Sequence | Mapping


def as_scalar(node: Node, what: str) -> Scalar:
    if isinstance(node, Scalar):
        return node
    if node.span.text.startswith("["):
        hint = "YAML reads text that starts with '[' as a list, so put it in quotes"
    elif isinstance(node, Mapping):
        hint = "YAML reads text that holds ': ' as a mapping"
    else:
        hint = "this is a list"
    raise RewriteError(f"{what} must be text: {hint}", node.span)


def as_items(node: Node, what: str) -> tuple[Node, ...]:
    """The items of a list. A key with nothing after it is an empty list."""
    if isinstance(node, Sequence):
        return node.items
    if isinstance(node, Scalar) and not node.value:
        return ()
    raise RewriteError(f"{what} must be a list, each item starting with '- '", node.span)


def as_mapping(node: Node, what: str) -> Mapping:
    """`node` as a mapping. A key with nothing after it is an empty mapping."""
    if isinstance(node, Mapping):
        return node
    if isinstance(node, Scalar) and not node.value:
        return Mapping({}, {}, node.span)
    raise RewriteError(f"{what} must be a mapping of 'key: value' lines", node.span)


def read_document(path: Path) -> Node:
    return parse_document(read_source(path))


def read_source(path: Path) -> Source:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RewriteError(f"{path}: the file is over the limit of {MAX_BYTES >> 20} MB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RewriteError(f"{path}: cannot read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RewriteError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from error
    return Source(str(path), text)


def parse_document(source: Source) -> Node:
    return _Composer(source).document()


class _Composer:
    """Builds the tree from parser events, so that limits apply before anything grows."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.lines = [0, *(found.end() for found in _LINE_BREAK.finditer(source.text))]
        self.events: Iterator[yaml.Event] = (
            json_events(source.text)
            if is_json(source.text)
            else yaml.parse(source.text, yaml.CSafeLoader)
        )
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.aliased = 0

    def document(self) -> Node:
        try:
            next(self.events)
            if isinstance(next(self.events), yaml.StreamEndEvent):
                raise RewriteError(f"{self.source.name}: the file is empty")
            root = self.node(next(self.events), 0)
            next(self.events)
            for event in self.events:
                if isinstance(event, yaml.NodeEvent) and self.span(event).text:
                    raise RewriteError("a file holds one YAML document", self.span(event))
            return root
        except yaml.MarkedYAMLError as error:
            raise self.syntax_error(error) from error
        except yaml.reader.ReaderError as error:
            at = len(self.source.text.encode()[: error.position].decode(errors="ignore"))
            raise RewriteError(
                f"not YAML: {error.reason}", Span(self.source, at, at + 1)
            ) from error

    def syntax_error(self, error: yaml.MarkedYAMLError) -> RewriteError:
        at = self.offset(error.problem_mark)
        line = self.source.text[self.source.text.rfind("\n", 0, at) + 1 : at + 1]
        hint = ""
        if "\t" in line:
            hint = "; indent with spaces, not tabs"
        elif _KEY_THEN_BRACKET.match(line):
            hint = "; text that starts with '[' needs quotes"
        elif odd := _ODD_SPACE.search(self.source.text, 0, at + 1):
            message = f"not YAML: U+{ord(odd[1]):04X} is no plain space; type one in its place"
            return RewriteError(message, Span(self.source, *odd.span(1)))
        elif error.context:
            hint = f" ({error.context})"
        return RewriteError(f"not YAML: {error.problem}{hint}", Span(self.source, at, at + 1))

    def offset(self, mark: object) -> int:
        line, column = getattr(mark, "line", 0), getattr(mark, "column", 0)
        return self.lines[line] + column if line < len(self.lines) else len(self.source.text)

    def span(self, first: yaml.Event, last: yaml.Event | None = None) -> Span:
        return Span(
            self.source, self.offset(first.start_mark), self.offset((last or first).end_mark)
        )

    def node(self, event: yaml.Event, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        if depth > MAX_DEPTH:
            raise RewriteError(f"YAML is nested over {MAX_DEPTH} deep", self.span(event))
        if (tag := getattr(event, "tag", None)) and not tag.endswith(":str"):
            message = "YAML reads text that starts with '!' as a tag; for a negation write 'not'"
            raise RewriteError(message, self.span(event))
        aliased = self.aliased
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = Scalar(event.value, self.span(event))
        else:
            children = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                children.append(self.node(inner, depth + 1))
            span = self.span(event, inner)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Sequence(tuple(children), span) if is_list else _mapping(children, span)
        if anchor := getattr(event, "anchor", None):
            self.anchors[anchor] = node, node.span.end - node.span.start + self.aliased - aliased
        return node

    def alias(self, event: yaml.AliasEvent) -> Node:
        if event.anchor not in self.anchors:
            message = f"the alias '*{event.anchor}' has no finished anchor before it"
            raise RewriteError(
                f"{message}; text that starts with '*' needs quotes", self.span(event)
            )
        node, size = self.anchors[event.anchor]
        self.aliased += size
        if self.aliased > MAX_ALIASED:
            message = f"YAML aliases expand past the limit of {MAX_ALIASED >> 20} MB"
            raise RewriteError(message, self.span(event))
        return node


def _mapping(children: list[Node], span: Span) -> Mapping:
    mapping = Mapping({}, {}, span)
    for written, value in zip(children[::2], children[1::2], strict=True):
        key = as_scalar(written, "a key")
        if first := mapping.keys.get(key.value):
            message = f"duplicate key '{key.value}'; the first is on line {first.span.line}"
            raise RewriteError(message, key.span)
        mapping.keys[key.value] = key
        mapping.entries[key.value] = value
    return mapping
