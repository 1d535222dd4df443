"""Put parameters, named expressions and the caller's functions in the place of their names.

What comes out is an ordinary tree, so nothing later needs to know of them.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from rewrite.engine.language.functions.callers import CallersCall, Functions
from rewrite.engine.language.params import Param, literal
from rewrite.engine.language.patterns import Op, op_name
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError, Span
from rewrite.grammar.parser import check_extent

MAX_ADDED = 10_000

_Bound = Mapping[str, s.Syntax | None]  # what stands for a name; None if it stays


@dataclass(frozen=True, eq=False)
class NamedExpression:
    """An entry of `expressions:`. Its body is expanded, and captures no name of its caller."""

    name: s.Name
    parameters: tuple[str, ...]
    body: s.Syntax


@dataclass(frozen=True, eq=False)
class Expander:
    params: Mapping[str, Param] = field(default_factory=dict)
    expressions: Mapping[str, NamedExpression] = field(default_factory=dict)
    functions: Functions = field(default_factory=dict)
    ops: Mapping[str, tuple[Op, ...]] = field(default_factory=dict)

    def expression(self, tree: s.Syntax, names: Collection[str] = ()) -> s.Syntax:
        """`names` are bound where it stands, so they hide what else is called so."""
        if not (self.params or self.expressions or self.functions or self.ops):
            return tree
        expanded = _Expansion(self, tree.span).of(tree, dict.fromkeys(names))
        check_extent([expanded], tree.span)
        return expanded

    def statements(self, lines: tuple[s.Line, ...], names: Collection[str]) -> tuple[s.Line, ...]:
        bound, expanded = set(names), []
        for line in lines:
            expanded.append(replace(line, value=self.expression(line.value, bound)))
            bound.update(s.name_of(target).text for target in line.targets)
        return tuple(expanded)

    def patterns(self, lines: tuple[s.Line, ...], own: Collection[str] = ()) -> tuple[s.Line, ...]:
        """In a pattern, a parameter is the literal that it holds."""
        params = {name: each for name, each in self.params.items() if name not in own}
        for part in (part for line in lines for part in s.walk(line)) if params else ():
            for name in _declared(part):
                if name.text in params:
                    raise RewriteError(f"'{name.text}' is a parameter, not a new name", name.span)
        return Expander(params).statements(lines, ())

    def sealed(self, name: s.Name, parameters: tuple[str, ...], body: s.Syntax) -> NamedExpression:
        suffix = f"#{name.span}"
        expanded = _Expansion(self, body.span, suffix).of(body, dict.fromkeys(parameters))
        check_extent([expanded], body.span)
        return NamedExpression(name, parameters, expanded)


def _declared(part: s.Syntax) -> list[s.Name]:
    match part:
        case s.Line():
            return list(map(s.name_of, part.targets))
        case s.Declaration(name=s.Name() as name) | s.Enclosed(name=name):
            return [name]
        case s.Star(value=s.Name() as name) | s.DoubleStar(value=s.Name() as name):
            return [name]
    return []


class _Expansion:
    """With a `suffix`, the variables of comprehensions get names that nobody can write."""

    def __init__(self, expander: Expander, whole: Span, suffix: str = "") -> None:
        self.expander, self.whole, self.suffix = expander, whole, suffix
        self.added = 0

    def of(self, tree: s.Syntax, bound: _Bound, sealed: bool = False) -> s.Syntax:
        """In a `sealed` body, only the names in `bound` are left to replace."""
        self.added += sealed
        if self.added > MAX_ADDED:
            message = f"named expressions add over the limit of {MAX_ADDED} parts to this"
            raise RewriteError(message, self.whole)
        expander = _NOTHING if sealed else self.expander
        match tree:
            case s.Name(text=text):
                if text in bound:
                    return bound[text] or tree
                if text in expander.params:
                    return literal(expander.params[text].value, tree.span)
                if text in expander.expressions:
                    return self._use(expander.expressions[text], (), tree.span)
                if text in expander.ops:
                    return literal([*map(op_name, expander.ops[text])], tree.span)
                return tree
            case s.Keyword():
                return replace(tree, value=self.of(tree.value, bound, sealed))
            case s.Call(callee=s.Name(text=text)):
                arguments = tuple(self.of(each, bound, sealed) for each in tree.arguments)
                if text in expander.expressions:
                    return self._use(expander.expressions[text], arguments, tree.span)
                if text in expander.functions:
                    return CallersCall.of(tree, arguments, expander.functions[text])
                return replace(tree, arguments=arguments)
            case s.Comprehension() if not sealed:
                return self._comprehension(tree, dict(bound))
            case s.Declaration():
                expanded = s.mapped(tree, lambda part: self.of(part, bound))
                if wrong := next((x for x in expanded.words if not isinstance(x, s.Name)), None):
                    raise RewriteError(f"'{wrong.span.text}' is not a type", wrong.span)
                return expanded
        return s.mapped(tree, lambda part: self.of(part, bound, sealed))

    def _comprehension(self, tree: s.Comprehension, bound: dict[str, s.Syntax | None]) -> s.Syntax:
        clauses = []
        for clause in tree.clauses:
            source = self.of(clause.source, bound)
            for name in map(s.name_of, clause.targets):
                bound[name.text] = (
                    replace(name, text=name.text + self.suffix) if self.suffix else None
                )
            inner = s.mapped(
                replace(clause, source=s.Dots(clause.span)), lambda x: self.of(x, bound)
            )
            clauses.append(replace(inner, source=source))
        return replace(tree, element=self.of(tree.element, bound), clauses=tuple(clauses))

    def _use(self, named: NamedExpression, arguments: tuple[s.Syntax, ...], at: Span) -> s.Syntax:
        plain = [x for x in arguments if not isinstance(x, s.Keyword | s.Star | s.DoubleStar)]
        given = dict(zip(named.parameters, plain, strict=False))
        given |= {x.name.text: x.value for x in arguments if isinstance(x, s.Keyword)}
        if len(given) != len(arguments) or given.keys() != set(named.parameters):
            usage = f"{named.name.text}({', '.join(named.parameters)})"
            raise RewriteError(f"the expression {usage} takes one argument for each name", at)
        return replace(self.of(named.body, given, sealed=True), via=at)


_NOTHING = Expander()
