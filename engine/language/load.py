"""Find rule files, by set name, file or folder, and load them into one set."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from rewrite.engine.io.paths import checked_path
from rewrite.engine.language.read import read_rules
from rewrite.engine.language.rule import Rule, RuleSet
from rewrite.engine.language.stored import checked_rules
from rewrite.grammar.document import parse_document, read_source
from rewrite.grammar.errors import RewriteError, Source, did_you_mean, raise_all

BUILT_IN_SETS = ("fold", "fuse", "lower", "place")
SUFFIXES = (".yaml", ".yml")

RuleSource = str | os.PathLike[str]


def load_rules(sources: Iterable[RuleSource]) -> RuleSet:
    """Load built-in sets, files and folders. A user's rule replaces its built-in namesake."""
    loaded: dict[object, RuleSet] = {}
    errors: list[RewriteError] = []
    for source in sources:
        if isinstance(source, str) and source in BUILT_IN_SETS:
            loaded[source] = _built_in(source)
            continue
        for path in rule_files(checked_path(source)):
            try:
                loaded[path.resolve()] = checked_rules(read_source(path))
            except RewriteError as error:
                errors.append(error)
    raise_all(errors)
    own = _merge(rules for key, rules in loaded.items() if isinstance(key, Path))
    replaced = {rule.name for rule in own.rules}
    return _merge(
        rules if isinstance(key, Path) else rules.without(replaced) for key, rules in loaded.items()
    )


def parse_rules(text: str, name: str = "rules.yaml") -> RuleSet:
    return _merge([read_rules(parse_document(Source(name, text)))])


@cache
def _built_in(name: str) -> RuleSet:
    paths = sorted(files("rewrite.rules").joinpath(name).iterdir(), key=lambda path: path.name)
    found = _merge(
        checked_rules(Source(f"rules/{name}/{path.name}", path.read_text(encoding="utf-8")))
        for path in paths
        if path.name.endswith(SUFFIXES)
    )
    return replace(found, rules=tuple(replace(rule, built_in=True) for rule in found.rules))


def rule_files(path: Path) -> list[Path]:
    if path.is_dir():
        if found := sorted(_below(path)):
            return found
        raise RewriteError(f"{path}: this folder holds no .yaml or .yml file")
    if not path.suffix and not path.exists():
        hint = did_you_mean(str(path), BUILT_IN_SETS) or f" ({', '.join(BUILT_IN_SETS)})"
        raise RewriteError(f"{path}: no such file, folder or built-in set{hint}")
    return [path]


def _below(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in SUFFIXES and not hidden and not path.is_dir():
            yield path


def _merge(sets: Iterable[RuleSet]) -> RuleSet:
    parts = list(sets)
    by_name: dict[str, Rule] = {}
    errors = []
    for rule in (rule for part in parts for rule in part.rules):
        if (first := by_name.setdefault(rule.name, rule)) is not rule:
            message = f"a rule named '{rule.name}' is already at {first.span}"
            errors.append(RewriteError(message, rule.span))
    raise_all(errors)
    return RuleSet(
        tuple(by_name.values()),
        tuple(node for part in parts for node in part.devices),
        tuple(node for part in parts for node in part.intrinsics),
    )
