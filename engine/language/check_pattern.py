"""Turn the lines of a `match:` into checked patterns."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rewrite.engine.language import patterns as p
from rewrite.engine.language import schemas
from rewrite.engine.language.check_datum import WORDS, check_attribute_type, datum, near
from rewrite.engine.language.dtypes import DTYPES, FAMILIES
from rewrite.engine.language.rule import Kind, Variable
from rewrite.engine.language.vocabulary import NamedPattern, Vocabulary
from rewrite.engine.ops.schemas import attributes_of, has_variadic_outputs, today
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError, Span, did_you_mean

MAX_PARTS = 10_000
MAX_DEPTH = 100

ABSENT = ("none", "None")
TYPE_WORDS = (*DTYPES, *FAMILIES, "any")
READERS = ("readers", "all_readers")
_READERS_FORM = "readers are matched on a rule's last line, as in: *ys = readers(x, Relu(x))"


class CheckedMatch(NamedTuple):
    root: p.Pattern
    others: tuple[p.Pattern, ...]  # the lines that the root does not lead to
    variables: dict[str, Variable]
    readers: p.Readers | None


@dataclass(eq=False)
class _Argument:
    """What was passed to a named pattern; it is checked in the caller's scope, when first used."""

    tree: s.Syntax
    scope: _Scope
    pattern: p.Pattern | None = None


@dataclass(eq=False)
class _Scope:
    vocabulary: Vocabulary
    use: p.Use | None = None
    suffix: str = ""
    arguments: dict[str, _Argument] = field(default_factory=dict)
    defined: dict[str, p.Pattern | p.Rest] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)


def check_match(
    lines: tuple[s.Line, ...], vocabulary: Vocabulary, remade: Collection[str] = ()
) -> CheckedMatch:
    """`remade` are the op lists (and `Any`) that the rule's `rewrite:` calls."""
    checker = _Checker(vocabulary, remade)
    root, others = checker.lines(lines, checker.top)
    for pattern in (root, *others):
        if not any(isinstance(part, p.Node) for part in p.walk(pattern)):
            raise RewriteError("this matches no node; name an op, as in Relu(x)", pattern.span)
    for use in checker.reentered:
        _mark_recursion(use)
    if (readers := checker.readers) and readers.value not in _names(root):
        raise RewriteError(f"this does not read '{readers.value}'", root.span)
    return CheckedMatch(root, _in_search_order(root, others), checker.top.variables, readers)


def _names(pattern: p.Pattern) -> set[str]:
    parts = p.walk(pattern)
    return {part.name for part in parts if isinstance(part, p.Tensor | p.Output) and part.name}


def _mark_recursion(use: p.Use) -> None:
    below = list(p.walk(use.body))
    nodes = [part for part in below if isinstance(part, p.Node)]
    if use in p.walk(use.body, stop=nodes):
        raise RewriteError(f"'{use.name}' calls itself before it matches any op", use.span)
    use.recursive = use in below


def _in_search_order(root: p.Pattern, others: list[p.Pattern]) -> tuple[p.Pattern, ...]:
    """Order the other lines so that each can be found from a value that is already bound."""
    bound, ordered = _names(root), []
    while others:
        linked = next((other for other in others if _names(other) & bound), None)
        if linked is None:
            raise RewriteError("this line shares no value with the last one", others[0].span)
        others.remove(linked)
        ordered.append(linked)
        bound |= _names(linked)
    return tuple(ordered)


class _Checker:
    def __init__(self, vocabulary: Vocabulary, remade: Collection[str]) -> None:
        self.remade = remade
        self.top = _Scope(vocabulary)
        self.readers: p.Readers | None = None
        self.uses: dict[tuple[object, ...], p.Use] = {}
        self.reentered: set[p.Use] = set()
        self.depths: dict[p.Input, int] = {}
        self.depth = 0

    def lines(self, lines: tuple[s.Line, ...], scope: _Scope) -> tuple[p.Pattern, list[p.Pattern]]:
        checked = [self.line(line, scope) for line in lines[:-1]]
        gathers = scope is self.top and _gathers(lines[-1].value, scope)
        checked.append(self.each_reader(lines[-1]) if gathers else self.line(lines[-1], scope))
        reached = set(p.walk(root := checked.pop()))
        others = []
        for pattern in reversed(checked):
            if pattern not in reached:
                others.append(pattern)
                reached.update(p.walk(pattern))
        return root, others[::-1]

    def line(self, line: s.Line, scope: _Scope) -> p.Pattern:
        pattern = self.pattern(line.value, scope)
        for name in map(s.name_of, line.targets):
            _check_unused(name, scope)
        match line.targets:
            case ():
                return pattern
            case (s.Name() as name,):
                named = self.measured(self.named(line.span, name, pattern, scope))
                if name.text != "_":
                    scope.defined[name.text] = named
                return named
        return self.outputs(line, pattern, scope)

    def named(self, span: Span, name: s.Name, pattern: p.Pattern, scope: _Scope) -> p.Named:
        named = p.Named(span, self.tensor(name, scope), pattern)
        if _is_constant(pattern):
            self.bind(name, scope, Kind.CONSTANT)
        return named

    def outputs(self, line: s.Line, pattern: p.Pattern, scope: _Scope) -> p.Node:
        if not isinstance(pattern, p.Node):
            raise RewriteError("only a node has several outputs", line.value.span)
        binds = tuple(self.output(target, scope) for target in line.targets)
        lists = sum(isinstance(bind, p.BindMany) for bind in binds)
        if lists > 2:
            raise RewriteError("at most two names of outputs have a '*'", line.span)
        optional = any(isinstance(bind, p.BindIfRead) for bind in binds)
        for op in pattern.ops:
            schemas.check_output_count(op, len(binds) - lists, line.span)
            if optional and has_variadic_outputs(op):
                message = f"no output of {op[1]} is optional; for any number of them, write *rest"
                raise RewriteError(message, line.span)
        node = self.measured(replace(pattern, outputs=binds))
        for name, bind in zip(map(s.name_of, line.targets), binds, strict=True):
            if bind.name and isinstance(bind, p.BindMany):
                scope.defined[name.text] = p.Rest(line.span, p.Tensor(name.span, bind.name), node)
            elif bind.name:
                scope.defined[name.text] = self.measured(p.Output(name.span, node, bind.name))
        return node

    def output(self, target: s.Target, scope: _Scope) -> p.Bind | p.BindMany:
        name = s.name_of(target)
        if isinstance(target, s.Star):
            return p.BindMany(self.bind(name, scope, Kind.VALUES))
        if name.text in ABSENT:
            return p.BindIfRead(None, refused=True)
        bound = self.bind(name, scope, Kind.VALUE)
        return p.BindIfRead(bound) if isinstance(target, s.Maybe) else p.Bind(bound)

    def each_reader(self, line: s.Line) -> p.Pattern:
        """The pattern for one reader. The names that it brings in become lists."""
        scope = self.top
        match line.targets, line.value:
            case (s.Star() as target,), s.Call(callee=callee, arguments=(first, second)):
                results = s.name_of(target)
            case _:
                raise RewriteError(_READERS_FORM, line.span)
        name = first if isinstance(first, s.Name) else getattr(first, "name", None)
        if not isinstance(name, s.Name) or "_" in (name.text, results.text):
            raise RewriteError(_READERS_FORM, line.span)
        value = self.pattern(first, scope)
        if name is not first:
            scope.defined[name.text] = value
        shared, before = tuple(scope.defined.values()), set(scope.variables)
        pattern = self.pattern(second, scope)
        _check_unused(results, scope)
        own = {k: x for k, x in scope.variables.items() if k not in before and x.kind != Kind.OP}
        for key, variable in own.items():
            values = variable.kind in (Kind.VALUE, Kind.CONSTANT)
            scope.variables[key] = Variable(Kind.VALUES if values else Kind.DATUM, variable.span)
        self.bind(results, scope, Kind.VALUES)
        common = tuple(x.source or x.tensor if isinstance(x, p.Rest) else x for x in shared)
        complete = callee.text == "all_readers"
        self.readers = p.Readers(
            line.value.span, results.text, name.text, complete, frozenset(own), common
        )
        return pattern

    def measured(self, pattern: p.P) -> p.P:
        """Hold a pattern to the limits, which named lines and patterns could otherwise evade."""
        below = (self.depths.get(part, 0) for part in p.parts(pattern))
        self.depths[pattern] = max(below, default=0) + isinstance(pattern, p.Node | p.Choice)
        if self.depths[pattern] > MAX_DEPTH or len(self.depths) > MAX_PARTS:
            limits = f"{MAX_DEPTH} ops deep and {MAX_PARTS} parts"
            raise RewriteError(f"the pattern is over the limit of {limits}", pattern.span)
        return pattern

    def bind(self, name: s.Name, scope: _Scope, kind: Kind) -> str | None:
        """Declare a variable, and return what the matcher calls it."""
        if argument := scope.arguments.get(name.text):
            if not isinstance(argument.tree, s.Name):
                message = f"'{name.text}' is {kind.value} in its pattern, so pass a plain name"
                raise RewriteError(message, argument.tree.span)
            return self.bind(argument.tree, argument.scope, kind)
        if name.text == "_":
            return None
        if name.text in (*TYPE_WORDS, *ABSENT, *WORDS, "const"):
            raise RewriteError(f"'{name.text}' is a reserved word, not a name", name.span)
        known = scope.variables.setdefault(name.text, Variable(kind, name.span))
        if {known.kind, kind} == {Kind.VALUE, Kind.CONSTANT}:
            scope.variables[name.text] = Variable(Kind.CONSTANT, known.span)
        elif known.kind != kind:
            message = f"'{name.text}' is {kind.value} here, but {known.kind.value} elsewhere"
            raise RewriteError(message, name.span)
        if scope.use:
            scope.use.fresh.add(name.text + scope.suffix)
        return name.text + scope.suffix

    def datum(self, tree: s.Syntax, scope: _Scope) -> p.Datum:
        def variable(name: s.Name) -> p.Datum:
            if argument := scope.arguments.get(name.text):
                return self.datum(argument.tree, argument.scope)
            return p.Bind(self.bind(name, scope, Kind.DATUM))

        return datum(tree, variable)

    def pattern(self, tree: s.Syntax, scope: _Scope) -> p.Pattern:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            hint = "a recursive pattern must pass on its parameters unchanged"
            raise RewriteError(f"patterns are nested over {MAX_DEPTH} deep; {hint}", tree.span)
        pattern = self.unmeasured(tree, scope)
        self.depth -= 1
        return pattern if isinstance(pattern, p.Use) else self.measured(pattern)

    def unmeasured(self, tree: s.Syntax, scope: _Scope) -> p.Pattern:
        match tree:
            case s.Name(text=text) if text in WORDS:
                return p.Literal(tree.span, WORDS[text])
            case s.Name():
                return self.reference(tree, scope) or self.tensor(tree, scope)
            case s.Declaration(name=name):
                if name and (known := self.reference(name, scope)):
                    if _is_variable(known):
                        return self.tensor(tree, scope)  # a parameter that was given a plain name
                    return p.Named(tree.span, self.tensor(replace(tree, name=None), scope), known)
                return self.tensor(tree, scope)
            case s.Number():
                return p.Literal(tree.span, tree.value)
            case s.ListOf():
                items = self.datum(tree, scope)
                assert isinstance(items, tuple)
                return p.Literal(tree.span, items)
            case s.Choice():
                return p.Choice(tree.span, tuple(self.pattern(o, scope) for o in tree.options))
            case s.Keyword():
                return self.named(tree.span, tree.name, self.pattern(tree.value, scope), scope)
            case s.Called():
                inner, called = self.pattern(tree.value, scope), _called(tree.names, scope)
                if isinstance(inner, p.Node) and isinstance(tree.value, s.Call):
                    return replace(inner, span=tree.span, called=called)
                return p.Named(tree.span, p.Tensor(tree.span, called=called), inner)
            case s.Call(callee=s.Name(text=text)) if text in scope.vocabulary.patterns:
                return self.use(tree, scope.vocabulary.patterns[text], tree.arguments, scope)
            case s.Call() if _gathers(tree, scope):
                raise RewriteError(_READERS_FORM, tree.span)
            case s.Call(callee=s.Name(text="near")):
                return p.Literal(tree.span, near(tree))
            case s.Call():
                return self.node(tree, scope)
        raise RewriteError("a value is expected here: a name, a constant or a node", tree.span)

    def reference(self, name: s.Name, scope: _Scope) -> p.Pattern | None:
        """The pattern that `name` stands for, unless it is only a variable."""
        if argument := scope.arguments.get(name.text):
            argument.pattern = argument.pattern or self.pattern(argument.tree, argument.scope)
            return argument.pattern
        if isinstance(defined := scope.defined.get(name.text), p.Rest):
            raise RewriteError(f"'{name.text}' is a list; write *{name.text}", name.span)
        definition = scope.vocabulary.patterns.get(name.text)
        if definition and not definition.parameters and not defined:
            return self.use(name, definition, (), scope)
        return defined

    def tensor(self, tree: s.Syntax, scope: _Scope, many: bool = False) -> p.Tensor:
        if isinstance(tree, s.Name):
            tree = s.Declaration(tree.span, (), None, tree)
        if not isinstance(tree, s.Declaration):
            raise RewriteError("a name is expected here", tree.span)
        words, name = list(tree.words), tree.name
        if name and name.text in (*TYPE_WORDS, "const") and not tree.shape:
            words, name = [*words, name], None
        const = bool(words) and words[0].text == "const"
        dtypes = None
        for position, word in enumerate(words[const:]):
            if position or word.text not in TYPE_WORDS:
                hint = did_you_mean(word.text, (*TYPE_WORDS, "const"))
                if position or word.text == "const":
                    hint = "; the order is: const float[N, 3] name"
                raise RewriteError(f"'{word.text}' is not a type{hint}", word.span)
            dtypes = FAMILIES.get(word.text)
            if word.text in DTYPES:
                dtypes = frozenset({DTYPES[word.text]})
        shape = self.datum(tree.shape, scope) if tree.shape else None
        assert shape is None or isinstance(shape, tuple)
        if shape and any(
            isinstance(d, str | float) or (isinstance(d, int) and d < 0) for d in shape
        ):
            raise RewriteError("a size is a whole number, a name, '_' or '...'", tree.span)
        kind = Kind.VALUES if many else Kind.CONSTANT if const else Kind.VALUE
        bound = self.bind(name, scope, kind) if name else None
        return p.Tensor(tree.span, bound, const, dtypes, shape)

    def use(
        self, call: s.Syntax, definition: NamedPattern, trees: tuple[s.Syntax, ...], scope: _Scope
    ) -> p.Use:
        name, parameters = definition.name.text, definition.parameters
        if len(trees) != len(parameters):
            message = (
                f"the pattern {name}({', '.join(parameters)}) is given {len(trees)} argument(s)"
            )
            raise RewriteError(message, call.span)
        arguments = [
            (isinstance(tree, s.Name) and scope.arguments.get(tree.text)) or _Argument(tree, scope)
            for tree in trees
        ]
        key = (definition, *("_" if a.tree.span.text == "_" else a for a in arguments))
        if use := self.uses.get(key):
            self.reentered.add(use)
            return use
        use = self.uses[key] = p.Use(call.span, name, ())
        use.body = p.Choice(call.span, ())  # what a recursive call sees while the body is checked
        given = dict(zip(parameters, arguments, strict=True))
        inner = _Scope(definition.home, use, f"#{len(self.uses)}", given)
        use.body, others = self.lines(definition.lines, inner)
        if others:
            raise RewriteError(f"the last line of '{name}' does not use this", others[0].span)
        use.arguments = tuple(argument.pattern for argument in arguments if argument.pattern)
        return self.measured(use)

    def node(self, call: s.Call, scope: _Scope) -> p.Node:
        callee, vocabulary = call.callee.text, scope.vocabulary
        if callee in vocabulary.ops:
            ops = vocabulary.ops[callee]
        elif schemas.names_an_op(callee):
            ops = (schemas.resolve_op(call.callee, tuple(vocabulary.ops)),)
        else:
            known = [*vocabulary.patterns, *vocabulary.ops, *schemas.standard_ops()]
            hint = did_you_mean(callee, known)
            raise RewriteError(f"unknown op or pattern '{callee}'{hint}", call.callee.span)
        if callee == "Constant":
            message = "a constant is no node to a rule; match it as 'const c', or by its value"
            raise RewriteError(message, call.callee.span)
        node = p.Node(call.span, () if callee == "Any" else ops, (), {}, {}, None)
        inputs = []
        for tree in call.arguments:
            match tree:
                case s.DoubleStar(value=s.Name() as name) if node.rest is None:
                    node = replace(node, rest=p.Bind(self.bind(name, scope, Kind.ATTRIBUTES)))
                case s.DoubleStar():
                    raise RewriteError("one '**name' binds all other attributes", tree.span)
                case s.Keyword() if not _names_a_value(tree, node):
                    self.attribute(node, tree, scope)
                case _:
                    inputs.append(self.input(tree, scope))
        for op in ops:
            schemas.check_input_count(op, *p.input_counts(inputs), call.span)
        if callee in self.remade:
            self.top.variables[callee] = Variable(Kind.OP, call.callee.span)
        return replace(node, inputs=tuple(inputs), label=callee if callee in self.remade else None)

    def attribute(self, node: p.Node, tree: s.Keyword, scope: _Scope) -> None:
        if tree.name.text in node.attributes:
            raise RewriteError(f"'{tree.name.text}' is given twice", tree.name.span)
        wanted = node.attributes[tree.name.text] = self.datum(tree.value, scope)
        node.attribute_spans[tree.name.text] = tree.span
        hint = f"; to name an input, write ({tree.name.text} = {tree.value.span.words})"
        for op in node.ops:
            if formal := schemas.check_attribute(op, tree.name, hint):
                check_attribute_type(formal, wanted, tree.value.span)

    def input(self, tree: s.Syntax, scope: _Scope) -> p.Input:
        match tree:
            case s.Maybe():
                return self.measured(p.Optional(tree.span, self.pattern(tree.value, scope)))
            case s.Name(text=text) if text in ABSENT:
                return p.Optional(tree.span, p.Choice(tree.span, ()))
            case s.Star(value=s.Name(text=text)) if isinstance(scope.defined.get(text), p.Rest):
                return scope.defined[text]
            case s.Star():
                return p.Rest(tree.span, self.tensor(tree.value, scope, many=True))
        return self.pattern(tree, scope)


def _check_unused(name: s.Name, scope: _Scope) -> None:
    if name.text in scope.variables or name.text in scope.arguments:
        message = f"'{name.text}' is already in use; name a value once, before its readers"
        raise RewriteError(message, name.span)


def _gathers(tree: s.Syntax, scope: _Scope) -> bool:
    callee = tree.callee.text if isinstance(tree, s.Call) else ""
    return callee in READERS and callee not in scope.vocabulary.patterns


def _called(tree: s.Syntax, scope: _Scope) -> tuple[str, ...]:
    if isinstance(tree, s.Name) and (argument := scope.arguments.get(tree.text)):
        return _called(argument.tree, argument.scope)
    items = tree.items if isinstance(tree, s.ListOf) else (tree,)
    names = tuple(item.value for item in items if isinstance(item, s.String))
    if not names or len(names) < len(items):
        raise RewriteError("'@' takes a name in quotes, or a list of one or more", tree.place)
    return names


def _is_constant(pattern: p.Pattern) -> bool:
    if isinstance(pattern, p.Choice):
        return bool(pattern.options) and all(map(_is_constant, pattern.options))
    return isinstance(pattern, p.Literal) or (isinstance(pattern, p.Tensor) and pattern.const)


def _names_a_value(keyword: s.Keyword, node: p.Node) -> bool:
    """Among a node's arguments, `c = Conv(...)` and `(c = 0)` are inputs, not attributes."""
    known = (
        name for schema in filter(None, map(today, node.ops)) for name in attributes_of(schema)
    )
    if isinstance(keyword, s.Enclosed) and keyword.name.text not in known:
        return True
    return any(
        isinstance(part, s.Declaration | s.Called)
        or (isinstance(part, s.Call) and part.callee.text != "near")
        for part in s.walk(keyword.value)
    )


def _is_variable(pattern: p.Pattern) -> bool:
    return isinstance(pattern, p.Tensor) and bool(pattern.name) and pattern.span.text.isidentifier()
