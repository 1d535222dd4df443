"""A rule with changes to its text: as YAML, as a diff, and loaded again."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import count
from pathlib import Path

import yaml

from rewrite.engine.language.functions.callers import checked_functions
from rewrite.engine.language.params import checked_settings
from rewrite.engine.language.read import read_rules
from rewrite.engine.language.read_vocabulary import NAMING_KEYS, PRELUDE, Reading
from rewrite.engine.language.rule import Rule
from rewrite.engine.language.schemas import names_an_op
from rewrite.grammar import document as d
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError, Source, Span, raise_all
from rewrite.grammar.parser import parse_patterns

_TEXT, _LIST, _MAP = (f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map"))

Edit = tuple[int, int, str]  # of the text of `match:`


@dataclass(frozen=True)
class Naming:
    """A name for a part of the pattern that has none."""

    name: str
    edits: tuple[Edit, ...]
    options: tuple[str, ...] = ()  # of an attribute, which the name then takes the place of


@dataclass(frozen=True)
class Draft:
    edits: tuple[Edit, ...] = ()
    conditions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loader:
    """With what the rules were loaded."""

    params: object = field(default_factory=dict)
    functions: object = None

    def load(self, rule: Rule, draft: Draft) -> Rule:
        path, errors = _path(rule), list[RewriteError]()
        text = Source(f"{rule.name}, mended", file_text([(rule, draft)], path.parent))
        reading = Reading(checked_settings(self.params), checked_functions(self.functions or {}))
        found = read_rules(text, path, reading, errors)
        raise_all(errors)
        kept = ("built_in", "steering", "phases", "defined")
        return replace(found.rules[0], **{key: getattr(rule, key) for key in kept})


def as_scalar(text: str) -> d.Scalar:
    return d.Scalar(text, Span(Source("", text), 0, len(text)))


def namings(rule: Rule) -> list[Naming]:
    """For its root, inner nodes, literals and blanks."""
    taken = set(re.findall(r"\w+", rule.span.source.text))
    text = _match(rule)
    lines = parse_patterns(as_scalar(text))

    def fresh(hint: str) -> str:
        name = next(
            n for n in (f"{hint}{at if at > 1 else ''}" for at in count(1)) if n not in taken
        )
        taken.add(name)
        return name

    def instead(part: s.Syntax, hint: str, options: tuple[str, ...] = ()) -> Naming:
        return Naming(name := fresh(hint), ((part.span.start, part.span.end, name),), options)

    def of_argument(part: s.Syntax) -> Iterator[Naming]:
        start, end = part.span.start, part.span.end
        match part:
            case s.Keyword(value=s.Name(text="_") as blank):
                yield instead(blank, f"its_{part.name.text}")
            case s.Keyword(value=s.Choice(options=options)) if all(
                isinstance(each, s.Number | s.String) for each in options
            ):
                yield instead(
                    part.value, f"its_{part.name.text}", tuple(x.span.text for x in options)
                )
            case s.DoubleStar(value=s.Name(text="_") as blank):
                yield instead(blank, "others")
            case s.Name(text="_") as blank:
                yield instead(blank, "operand")
            case s.Declaration(name=s.Name(text="_") as blank):
                yield instead(blank, "operand")
            case s.Maybe():
                yield from of_argument(part.value)
            case s.Number() | s.Call():
                name = fresh("literal" if isinstance(part, s.Number) else "inner")
                yield Naming(name, ((start, start, f"({name} = "), (end, end, ")")))

    calls = [call for call in s.calls(*lines) if names_an_op(call.callee.text)]
    found = [each for call in calls for part in call.arguments for each in of_argument(part)]
    if not (root := lines[-1]).targets:
        name = fresh("result")
        found.append(Naming(name, ((root.span.start, root.span.start, f"{name} = "),)))
    return found


def diff(rule: Rule, draft: Draft) -> str:
    texts = (_dumped(yaml.SequenceNode(_LIST, [_rule(rule, each)])) for each in (Draft(), draft))
    before, after = (text.splitlines() for text in texts)
    lines = difflib.unified_diff(before, after, str(rule.span), "mended", n=len(after), lineterm="")
    return "\n".join(lines)


def file_text(mended: Sequence[tuple[Rule, Draft]], folder: Path) -> str:
    """A rule file for that folder, with all that the rules' own files name."""
    sections: dict[str, dict[str, yaml.Node]] = {key: {} for key in NAMING_KEYS}
    rules = []
    for rule, draft in mended:
        file = d.as_mapping(d.parse_document(rule.span.source), "a rule file")
        for key, name, node in _vocabulary(file, _path(rule).parent, folder):
            if _dumped(sections[key].setdefault(name, node)) != _dumped(node):
                problem = f"the files of the mended rules differ about '{name}' under '{key}:'"
                raise RewriteError(f"{problem}; mend them one at a time")
        rules.append(node := _rule(rule, draft))
        if "phase" in file.entries and "phase" not in rule.written.entries:
            node.value.insert(1, (_text("phase"), _text(str(rule.phase))))
    entries: dict[str, yaml.Node] = {"version": _text("1")}
    for key, section in ((key, section) for key, section in sections.items() if section):
        listed = key in ("import", "define", "phases")
        entries[key] = (
            yaml.SequenceNode(_LIST, [*section.values()]) if listed else _mapping(section)
        )
    return _dumped(_mapping(entries | {"rules": yaml.SequenceNode(_LIST, rules)}))


def _vocabulary(file: d.Mapping, home: Path, folder: Path) -> Iterator[tuple[str, str, yaml.Node]]:
    for item in file.one_or_more("import", "an import"):
        moved = os.path.relpath((home / item.value).resolve(), folder.resolve())
        if item.value:
            yield "import", (name := PRELUDE if item.value == PRELUDE else moved), _text(name)
    for key in ("define", "phases"):
        yield from ((key, _dumped(_node(each)), _node(each)) for each in file.listed(key))
    for key in ("params", "ops", "patterns", "expressions"):
        yield from ((key, name, _node(each)) for name, each in file.section(key).entries.items())


def _path(rule: Rule) -> Path:
    path = Path(rule.span.source.name)
    return Path(str(files("rewrite.rules")), *path.parts[1:]) if rule.built_in else path


def _match(rule: Rule) -> str:
    return d.as_scalar(rule.written.entries["match"], "match").value


def _rule(rule: Rule, draft: Draft) -> yaml.MappingNode:
    entries: dict[str, yaml.Node] = {}
    for key, node in rule.written.entries.items():
        entries[key] = _node(node)
        if key == "match" and draft.conditions:
            entries.setdefault("where", _text(""))
    entries["match"].value = _edited(_match(rule), draft.edits)
    if draft.conditions:
        old = rule.written.one_or_more("where", "a condition")
        where = [*map(_node, old), *map(_text, draft.conditions)]
        entries["where"] = yaml.SequenceNode(_LIST, where) if where[1:] else where[0]
    return _mapping(entries)


def _edited(text: str, edits: Iterable[Edit]) -> str:
    for start, end, new in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _text(text: str) -> yaml.Node:
    return yaml.ScalarNode(_TEXT, text)


def _mapping(entries: dict[str, yaml.Node], flow: bool = False) -> yaml.MappingNode:
    return yaml.MappingNode(_MAP, [(_text(k), x) for k, x in entries.items()], flow_style=flow)


def _node(node: d.Node) -> yaml.Node:
    """In the style in which it is written."""
    first = node.span.text[:1]
    match node:
        case d.Sequence():
            return yaml.SequenceNode(_LIST, [*map(_node, node.items)], flow_style=first == "[")
        case d.Mapping():
            return _mapping({key: _node(x) for key, x in node.entries.items()}, first == "{")
    return yaml.ScalarNode(
        _TEXT, node.value, style=first if first in ("|", ">", "'", '"') else None
    )


class _Dumper(yaml.BaseDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _dumped(node: yaml.Node) -> str:
    return str(yaml.serialize(node, Dumper=_Dumper, width=1 << 20, allow_unicode=True))
