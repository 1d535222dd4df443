"""Load as much of some rule files as can be, so that one mistake hides no other."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rewrite.engine.language.load import BUILT_IN_SETS, load_rules, rule_files
from rewrite.engine.language.read import FILE_KEYS, read_rules
from rewrite.engine.language.rule import Rule, RuleSet
from rewrite.engine.workbench.catalogue import is_built_in
from rewrite.grammar import document as yaml
from rewrite.grammar.errors import ManyErrors, RewriteError


def load_leniently(sources: Sequence[str]) -> tuple[RuleSet, list[RewriteError]]:
    """The rules that are whole, and the errors in the others."""
    try:
        return load_rules(sources), []
    except RewriteError as error:
        errors = [error]
    parts = []
    for source in sources:
        if source in BUILT_IN_SETS:
            parts.append(load_rules([source]))
            continue
        try:
            paths = rule_files(Path(source))
        except RewriteError as error:
            errors.append(error)
            continue
        for path in paths:
            try:
                parts += _salvaged(yaml.read_document(path), errors)
            except RewriteError as error:
                errors.append(error)
    return _joined(parts, errors), errors


def _salvaged(document: yaml.Node, errors: list[RewriteError]) -> list[RuleSet]:
    """Read the file once for each of its rules."""
    file = yaml.as_mapping(document, "a rule file")
    with suppress(RewriteError):
        return [read_rules(file)]
    entries = {key: node for key, node in file.entries.items() if key in FILE_KEYS}
    keys = {key: file.keys[key] for key in entries}
    try:
        file.allow(FILE_KEYS, "a rule file")
    except RewriteError as error:
        errors.append(error)

    def holding(*rules: yaml.Node) -> yaml.Mapping:
        return yaml.Mapping({**entries, "rules": yaml.Sequence(rules, file.span)}, keys, file.span)

    parts = [read_rules(holding())]
    for rule in yaml.as_items(entries["rules"], "rules") if "rules" in entries else ():
        try:
            parts.append(RuleSet(read_rules(holding(rule)).rules))
        except RewriteError as error:
            errors.append(error)
    return parts


def _joined(parts: list[RuleSet], errors: list[RewriteError]) -> RuleSet:
    by_name: dict[str, Rule] = {}
    for rule in (rule for part in parts for rule in part.rules):
        first = by_name.setdefault(rule.name, rule)
        if is_built_in(first):
            by_name[rule.name] = rule
        elif str(first.span) != str(rule.span) and not is_built_in(rule):
            message = f"a rule named '{rule.name}' is already at {first.span}"
            errors.append(RewriteError(message, rule.span))
    return RuleSet(
        tuple(by_name.values()),
        tuple(node for part in parts for node in part.devices),
        tuple(node for part in parts for node in part.intrinsics),
    )


def each_once(errors: Sequence[RewriteError]) -> list[RewriteError]:
    """The single errors, by file and line."""
    flat = (e for x in errors for e in (x.errors if isinstance(x, ManyErrors) else [x]))
    distinct = {str(error): error for error in flat}.values()
    return sorted(distinct, key=lambda e: (e.span.source.name, e.span.start) if e.span else ("", 0))
