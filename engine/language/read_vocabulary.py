"""Read all of a rule file but its rules: what it imports, and the names that it gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.resources import files
from pathlib import Path
from typing import Any

from rewrite.engine.language import schemas
from rewrite.engine.language.check_expression import check_with_nodes
from rewrite.engine.language.check_pattern import TYPE_WORDS
from rewrite.engine.language.defined_ops import add_defined, read_defined
from rewrite.engine.language.evaluate import NAMED_CONSTANTS
from rewrite.engine.language.expand import Expander, NamedExpression
from rewrite.engine.language.functions.callers import Functions
from rewrite.engine.language.params import Settings, read_param
from rewrite.engine.language.patterns import Op
from rewrite.engine.language.phases import read_order
from rewrite.engine.language.rule import Kind
from rewrite.engine.language.vocabulary import NamedPattern, Vocabulary
from rewrite.engine.ops.registry import ops_with
from rewrite.engine.ops.schemas import history
from rewrite.grammar import syntax as s
from rewrite.grammar.document import (
    Mapping,
    Node,
    Scalar,
    as_items,
    as_mapping,
    as_scalar,
    parse_document,
    read_source,
)
from rewrite.grammar.errors import (
    ManyErrors,
    RewriteError,
    Source,
    Span,
    collected,
    did_you_mean,
    raise_all,
)
from rewrite.grammar.parser import parse_expression, parse_patterns

VERSION = 1
NAMING_KEYS = ("import", "params", "ops", "patterns", "expressions", "define", "phases")
FILE_KEYS = ("version", "phase", *NAMING_KEYS, "rules", "devices", "intrinsics")
PRELUDE = "prelude"
MAX_IMPORTS = 1000  # files read for one file
MAX_IMPORT_DEPTH = 32


@dataclass
class Reading:
    """What the reading of one file shares with that of its imports."""

    settings: Settings = field(default_factory=dict)
    functions: Functions = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # of the imports, by absolute path
    params: dict[str, Span] = field(default_factory=dict)
    _known: dict[tuple[Path, str], Vocabulary] = field(default_factory=dict)
    _open: list[Path] = field(default_factory=list)

    def expander(self, vocabulary: Vocabulary) -> Expander:
        return Expander(vocabulary.params, vocabulary.expressions, self.functions, vocabulary.ops)

    def vocabulary(self, file: Mapping, path: Path, given: Settings | None = None) -> Vocabulary:
        """`given` are the values of the parameters that the importing files state again."""
        errors: list[RewriteError] = []
        own, given = Vocabulary(), {**(given or {}), **self.settings}
        params = file.section("params")
        for name, key in params.keys.items():
            with collected(errors):
                _check_name(name, key, "a parameter")
                own.params[name] = read_param(name, params.entries[name], given)
        raise_all(errors)
        self.params.update((name, key.span) for name, key in params.keys.items())
        given |= {name: param.value for name, param in own.params.items()}
        self._open.append(path)
        imports = []
        for item in file.one_or_more("import", "an import"):
            with collected(errors):
                if item.value:
                    imports.append((item, self._imported(item, path.parent, given)))
        self._open.pop()
        raise_all(errors)
        _take_in(own, imports, _own_names(file))
        _read_names(file, own, self.expander(own))
        return own

    def _imported(self, item: Scalar, folder: Path, given: Settings) -> Vocabulary:
        if item.value == PRELUDE:
            return _prelude()
        path = folder / item.value
        if "\0" in item.value or not _is_file(path):
            near = [PRELUDE, *(x.name for x in folder.glob("*.y*ml") if x not in self._open)]
            message = f"cannot import '{item.value}': there is no file {path}"
            raise RewriteError(message + did_you_mean(item.value, near), item.span)
        real, chain = path.resolve(), [each.resolve() for each in self._open]
        if real in chain:
            cycle = " imports ".join(map(str, [*self._open[chain.index(real) :], path]))
            raise RewriteError(f"the imports form a cycle: {cycle}", item.span)
        if (key := (real, repr(sorted(given.items())))) not in self._known:
            if len(self._open) > MAX_IMPORT_DEPTH or len(self._known) >= MAX_IMPORTS:
                limits = f"{MAX_IMPORTS} files and {MAX_IMPORT_DEPTH} deep"
                raise RewriteError(f"the imports are over the limit of {limits}", item.span)
            self._known[key] = Vocabulary()  # so that a faulty file is read only once
            try:
                source = read_source(path)
                self.texts[str(path.absolute())] = source.text
                file = rule_file(parse_document(source))
            except RewriteError as error:
                if error.span or isinstance(error, ManyErrors):
                    raise
                raise RewriteError(f"cannot import it: {error}", item.span) from None
            self._known[key] = self.vocabulary(file, path, given)
        return self._known[key]


def rule_file(document: Node, errors: list[RewriteError] | None = None) -> Mapping:
    """With `errors`, an unknown key is noted there, so that it hides no other mistake."""
    file = as_mapping(document, "a rule file")
    if "version" in file.entries:
        version = as_scalar(file.entries["version"], "version")
        if version.value != str(VERSION):
            message = f"this release reads rule files of version {VERSION}, not '{version.value}'"
            raise RewriteError(message, version.span)
    try:
        file.allow(FILE_KEYS, "a rule file")
        if file.entries.keys() <= {"version", "phase"}:
            file.require("rules", "a rule file")
    except RewriteError as error:
        if errors is None:
            raise
        errors.append(error)
    return file


def prelude_source() -> Source:
    text = files("rewrite.rules").joinpath("prelude.yaml").read_text(encoding="utf-8")
    return Source("rules/prelude.yaml", text)


@cache
def _prelude() -> Vocabulary:
    return Reading().vocabulary(rule_file(parse_document(prelude_source())), Path(PRELUDE))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name that is too long, or a folder that is closed to us
        return False


def _own_names(file: Mapping) -> set[str]:
    heads = [key for table in Vocabulary().tables() for key in file.section(table).keys]
    return {head.partition("(")[0].strip() for head in heads}


def _take_in(own: Vocabulary, imports: list[tuple[Scalar, Vocabulary]], hidden: set[str]) -> None:
    """A file's own names hide those that it imports, and all hide the prelude's."""
    givers: dict[tuple[str, str], Scalar] = {}
    for item, theirs in sorted(imports, key=lambda pair: pair[0].value == PRELUDE):
        for table, entries in theirs.tables().items():
            mine = own.tables()[table]
            for name in entries.keys() - hidden:
                first, entry = givers.setdefault((table, name), item), entries[name]
                if _origin(mine.setdefault(name, entry)) != _origin(entry):
                    if _is_from_prelude(table, name, mine[name]):
                        mine[name] = entry
                    elif not _is_from_prelude(table, name, entry):
                        message = f"'{name}' differs between {first.value} and {item.value}"
                        raise RewriteError(f"{message}; state it here under '{table}:'", item.span)
        add_defined(own.defined, theirs.defined.values())
        own.orders.extend(order for order in theirs.orders if order not in own.orders)


def _is_from_prelude(table: str, name: str, entry: object) -> bool:
    return _prelude().tables()[table].get(name) is entry


def _origin(entry: Any) -> object:
    """Equal for an entry that arrives by two ways."""
    if isinstance(entry, NamedPattern):
        return entry.name.span.source.text, tuple(map(s.structure, entry.lines))
    if isinstance(entry, NamedExpression):
        return entry.parameters, s.structure(entry.body)
    return entry


def _check_name(name: str, key: Scalar, what: str) -> None:
    if not name.isidentifier() or name in (*NAMED_CONSTANTS, *TYPE_WORDS, "const", "_"):
        raise RewriteError(f"'{name}' cannot name {what}", key.span)


def _read_names(file: Mapping, own: Vocabulary, expander: Expander) -> None:
    errors: list[RewriteError] = []
    lists, patterns = file.section("ops"), file.section("patterns")
    for name, key in lists.keys.items():
        with collected(errors):
            if not name.isidentifier() or name == "Any" or history(("", name)):
                raise RewriteError(f"'{name}' cannot name a list of ops", key.span)
            own.ops[name] = _op_list(lists.entries[name], own)
    for head, key in patterns.keys.items():
        with collected(errors):
            called, parameters = _head(key, "a pattern", "tail(anchor)")
            if called.text in (*own.patterns, *own.ops) or history(("", called.text)):
                raise RewriteError(f"the name '{called.text}' is taken", key.span)
            lines = parse_patterns(as_scalar(patterns.entries[head], "a pattern"))
            lines = expander.patterns(lines, parameters)
            own.patterns[called.text] = NamedPattern(called, parameters, lines, own)
    with collected(errors):
        _read_expressions(file.section("expressions"), own, expander)
        if order := read_order(file):
            own.orders.append(order)
    raise_all(errors)
    for node in file.listed("define"):
        with collected(errors):
            add_defined(own.defined, [read_defined(as_mapping(node, "a definition"), expander)])
    raise_all(errors)


def _op_list(node: Node, vocabulary: Vocabulary) -> tuple[Op, ...]:
    """An item is an op, the name of an earlier list, or a trait that ops have."""
    ops: list[Op] = []
    for item in as_items(node, "a list of ops"):
        text = as_scalar(item, "an op").value
        named = vocabulary.ops.get(text) or ops_with(text)
        ops += named or [schemas.resolve_op(s.Name(item.span, text))]
    if not ops:
        raise RewriteError("this list of ops is empty", node.span)
    return tuple(dict.fromkeys(ops))


def _head(key: Scalar, what: str, example: str) -> tuple[s.Name, tuple[str, ...]]:
    match parse_expression(key):
        case s.Name() as name:
            return name, ()
        case s.Call(callee=name, arguments=arguments):
            parameters = [each.text for each in arguments if isinstance(each, s.Name)]
            if len(set(parameters)) == len(arguments):
                return name, tuple(parameters)
    raise RewriteError(f"{what}'s key is its name and parameters: {example}", key.span)


def _read_expressions(section: Mapping, own: Vocabulary, expander: Expander) -> None:
    errors: list[RewriteError] = []
    written: dict[str, NamedExpression] = {}
    for head, key in section.keys.items():
        with collected(errors):
            name, parameters = _head(key, "an expression", "is_small(w)")
            _check_name(name.text, key, "an expression")
            if schemas.names_an_op(name.text):
                raise RewriteError("only ops start with a capital", key.span)
            if name.text in written or name.text in own.params:
                raise RewriteError(f"the name '{name.text}' is taken", key.span)
            body = parse_expression(as_scalar(section.entries[head], "an expression"))
            written[name.text] = NamedExpression(name, parameters, body)
    raise_all(errors)
    for each in _callees_first(written):
        sealed = own.expressions[each.name.text] = expander.sealed(
            each.name, each.parameters, each.body
        )
        remade = {call.callee.text for call in s.calls(sealed.body)} & {*own.ops, "Any"}
        with collected(errors):
            names = dict.fromkeys(remade, Kind.OP) | dict.fromkeys(each.parameters, Kind.DATUM)
            check_with_nodes(sealed.body, names)
    raise_all(errors)


def _callees_first(written: dict[str, NamedExpression]) -> Iterable[NamedExpression]:
    def used(each: NamedExpression) -> list[str]:
        parts = list(s.walk(each.body))
        keywords = {part.name for part in parts if isinstance(part, s.Keyword)}
        local = [t for part in parts if isinstance(part, s.Clause) for t in part.targets]
        bound = {*each.parameters, *(s.name_of(target).text for target in local)}
        names = [x.text for x in parts if isinstance(x, s.Name) and x not in keywords]
        callees = [call.callee.text for call in s.calls(each.body)]
        return [
            name for name in names if name in written and (name in callees or name not in bound)
        ]

    try:
        order = list(TopologicalSorter({k: used(x) for k, x in written.items()}).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"an expression cannot call itself: {' calls '.join(cycle)}"
        raise RewriteError(message, written[cycle[0]].name.span) from None
    return map(written.__getitem__, order)
