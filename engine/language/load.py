"""Find rule files, by set name, file or folder, and load them into one set."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from rewrite.engine.io.paths import checked_path
from rewrite.engine.language.defined_ops import add_defined, check_meanings, check_uses
from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.functions.callers import Functions, checked_functions
from rewrite.engine.language.params import Settings, checked_settings
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.phases import total_order
from rewrite.engine.language.rule import DefinedOp, Phase, Rule, RuleSet
from rewrite.engine.language.schemas import names_an_op
from rewrite.engine.language.stored import checked_rules
from rewrite.grammar.document import MAX_BYTES, read_source
from rewrite.grammar.errors import RewriteError, Source, collected, did_you_mean, raise_all

USUAL_SETS = ("fold", "fuse", "lower", "place")  # each builds on those before it
BUILT_IN_SETS = (*USUAL_SETS, "unroll", "drop-casts")
SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Rules:
    """The text of a rule file, usable wherever such a file is. `Rules.parse` makes one."""

    name: str
    text: str = field(repr=False)
    path: Path = field(repr=False)  # where it would lie, which its imports are relative to

    @staticmethod
    def parse(text: str, *, name: str = "<rules>") -> "Rules":
        """Check `text`. Errors call it `name`, and its imports are found as from a file so named.

        Parameters and functions are given where the rules are used.
        """
        if not isinstance(text, str) or not isinstance(name, str):
            raise RewriteError("Rules.parse takes the text of a rule file, and its name as text")
        if len(text) > MAX_BYTES:
            raise RewriteError(f"{name}: the text is over the limit of {MAX_BYTES >> 20} MB")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        rules = Rules(name, text, checked_path(name).absolute())
        raise_all(_loaded([rules], {}, _FunctionsToCome())[1])
        return rules


class _FunctionsToCome(dict[str, Callable[..., Any]]):
    """Has every function that is not built in."""

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name not in FUNCTIONS and not names_an_op(name)

    def __missing__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments, **keywords: None


RuleSource = str | os.PathLike[str] | Rules


def load_rules(
    sources: Iterable[RuleSource], params: object = None, functions: object = None
) -> RuleSet:
    """Load built-in sets, files and folders. A user's rule replaces its built-in namesake."""
    rules, errors = load_what_is_whole(sources, params, functions)
    raise_all(errors)
    return rules


def load_what_is_whole(
    sources: Iterable[RuleSource], params: object = None, functions: object = None
) -> tuple[RuleSet, list[RewriteError]]:
    """The rules without mistakes, and the mistakes."""
    settings = checked_settings({} if params is None else params)
    rules, errors = _loaded(sources, settings, checked_functions(functions or {}))
    for name in () if errors else sorted(settings.keys() - rules.params):
        known = f"; they have {', '.join(sorted(rules.params))}" if rules.params else ""
        hint = did_you_mean(name, rules.params) or known
        places = [span for key, span in rules.params.items() if known == hint or f"'{key}'" in hint]
        message = f"the loaded rules have no parameter '{name}'{hint}"
        errors.append(RewriteError(message, places[0] if places else None))
    return rules, errors


def listed_sources(given: object) -> list[RuleSource]:
    """What a Python caller passes as `rules`: one source, or several."""
    alone = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    sources: list[Any] = [given] if alone else list(given)  # type: ignore[call-overload]
    if not all(isinstance(each, str | os.PathLike | Rules) for each in sources):
        raise RewriteError(f"rules are a list of files or folders, not {given!r}")
    return sources


def parse_rules(text: str, name: str = "rules.yaml") -> RuleSet:
    from rewrite.engine.language.read import read_rules
    from rewrite.engine.language.read_vocabulary import Reading

    errors: list[RewriteError] = []
    rules = _merge([read_rules(Source(name, text), Path(name), Reading(), errors)], errors)
    raise_all(errors)
    return rules


def _loaded(
    sources: Iterable[RuleSource], settings: Settings, functions: Functions
) -> tuple[RuleSet, list[RewriteError]]:
    loaded: dict[object, RuleSet] = {}
    errors: list[RewriteError] = []
    for source in sources:
        with collected(errors):
            if isinstance(source, Rules):
                text = Source(source.name, source.text)
                loaded[source] = checked_rules(text, source.path, settings, functions, errors)
            elif isinstance(source, str) and source in BUILT_IN_SETS:
                own = {k: x for k, x in settings.items() if k in _as_built_in(source).params}
                loaded[source] = _built_in(source, own) if own else _as_built_in(source)
            else:
                for path in rule_files(checked_path(source)):
                    with collected(errors):
                        rules = checked_rules(read_source(path), path, settings, functions, errors)
                        loaded[path.resolve()] = rules
    mine = (rules for key, rules in loaded.items() if key not in BUILT_IN_SETS)
    replaced = {rule.name for rules in mine for rule in rules.rules}
    parts = [x.without(replaced) if key in BUILT_IN_SETS else x for key, x in loaded.items()]
    return _merge(parts, errors), errors


@cache
def _as_built_in(name: str) -> RuleSet:
    return _built_in(name, {})


def _built_in(name: str, settings: Settings) -> RuleSet:
    errors: list[RewriteError] = []
    parts = []
    for path in sorted(Path(str(files("rewrite.rules")), name).glob("*.yaml")):
        source = Source(f"rules/{name}/{path.name}", path.read_text(encoding="utf-8"))
        parts.append(checked_rules(source, path, settings, {}, errors))
    found = _merge(parts, errors)
    raise_all(errors)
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


def _merge(parts: list[RuleSet], errors: list[RewriteError]) -> RuleSet:
    by_name: dict[str, Rule] = {}
    for rule in (rule for part in parts for rule in part.rules):
        if (first := by_name.setdefault(rule.name, rule)) is not rule:
            message = f"a rule named '{rule.name}' is already at {first.span}"
            errors.append(RewriteError(message, rule.span))
    orders = tuple(order for part in parts for order in part.orders)
    defined: dict[Op, DefinedOp] = {}
    rules = list(by_name.values())
    try:
        phases = total_order(orders) if orders else tuple(Phase)
        add_defined(defined, (each for part in parts for each in part.defined.values()))
        check_meanings(defined)
    except RewriteError as error:
        errors.append(error)
        return RuleSet()
    if orders or defined:
        rules = list(_among(rules, phases, defined, errors))
    return RuleSet(
        tuple(rules),
        tuple(each for part in parts for each in part.devices),
        tuple(node for part in parts for node in part.intrinsics),
        defined,
        orders,
        {name: span for part in parts for name, span in part.params.items()},
        {path: text for part in parts for path, text in part.imported.items()},
    )


def _among(
    rules: list[Rule],
    phases: tuple[str, ...],
    defined: Mapping[Op, DefinedOp],
    errors: list[RewriteError],
) -> Iterator[Rule]:
    """The rules, knowing what the other files say."""
    for rule in rules:
        with collected(errors):
            if not rule.built_in:
                check_uses(rule, defined)
            yield rule if rule.built_in else replace(rule, phases=phases, defined=defined)
