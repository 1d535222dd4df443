"""A second copy of `engine.ops`, compiled from the same source, that computes with terms.

Python lets no object redefine `and`, `in`, `is` or `a if c else b`, so those become calls into
`python_subset`. numpy becomes `numpy_subset`, and sizes become integer terms. An entry therefore
runs as it does on fixed sizes, for all sizes at once.
"""

import ast
import importlib
import inspect
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

from rewrite.engine.graph import symbols
from rewrite.engine.prove.lazy import lists, numpy_subset, python_subset
from rewrite.engine.prove.logic import terms as t
from rewrite.engine.prove.logic.paths import explore

_PACKAGE = "rewrite.engine.ops"
_AS_THEY_ARE = {f"{_PACKAGE}.{name}" for name in ("schemas", "drawing", "upgrade")}
_SIZES = {
    "nonnegative": lambda size: t.at_least(size, 0),
    "same": t.equal,
    "minimum": t.minimum,
    "maximum": t.maximum,
    "product": lists.elements_in,
    "broadcast": lambda a, b: t.ite(t.equal(a, 1), b, a),
    "first_nonzero": lambda a, b: t.ite(t.equal(a, 0), b, a),
    "unknowns": lambda size: set(),
}
_STAND_INS: dict[str, Any] = {
    "numpy": numpy_subset,
    "importlib": SimpleNamespace(import_module=lambda scipy: numpy_subset),
    symbols.__name__: SimpleNamespace(**vars(symbols) | _SIZES),
}
# Helpers that say nothing about an op, and whose own text would split a proof into many cases.
_HELPERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(numpy_subset, name) for name in ("strided", "scattered", "over_indices")},
    "with_size": lists.with_item,
    "_share": lambda whole, parts: t.floor_divide(*map(lists.elements_in, (whole, parts))),
}
_MUTATORS = {"append", "extend", "insert", "remove", "pop", "clear", "update", "setdefault", "sort"}
_RUNTIME = "python_subset_"


def _call(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name(_RUNTIME, ast.Load()), name, ast.Load()), list(args), [])


def _thunk(body: ast.expr, captured: Iterable[str] = ()) -> ast.expr:
    names = list(captured)
    defaults: list[ast.expr] = [ast.Name(name, ast.Load()) for name in names]
    return ast.Lambda(
        ast.arguments([], list(map(ast.arg, names)), None, [], [], None, defaults), body
    )


def _changed(tree: ast.AST) -> set[str]:
    """The names whose objects the code changes. A `:=` counts as the name ""."""
    found = set()
    for node in ast.walk(tree):
        target: ast.AST | None = None
        match node:
            case ast.NamedExpr():
                found.add("")
            case ast.Call(func=ast.Attribute(attr=method)) if method in _MUTATORS:
                target = node.func
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                target = node
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if target is not None:
            found.add(target.id if isinstance(target, ast.Name) else "")
    return found


def _only_calls(body: list[ast.stmt]) -> bool:
    calls = (isinstance(x, ast.Expr) and isinstance(x.value, ast.Call) for x in body)
    return all(calls) and not any(map(_changed, body))


class _Lift(ast.NodeTransformer):
    """Rewrites the functions of a module. What runs at import stays as it is."""

    def __init__(self) -> None:
        self._receivers: list[str] = []  # the first parameter of each enclosing function

    def visit(self, node: ast.AST) -> Any:
        if self._receivers or isinstance(node, ast.FunctionDef | ast.Lambda):
            return super().visit(node)
        return self.generic_visit(node)

    def _inside(self, node: ast.FunctionDef | ast.Lambda) -> None:
        self._receivers.append(node.args.args[0].arg if node.args.args else "")
        self.generic_visit(node)
        self._receivers.pop()

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self._inside(node)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        makes_entries = node.name.startswith("__init") or node.name in ("variant", "elementwise")
        if makes_entries or any("Drawn" in ast.unparse(each) for each in node.args.args):
            return node
        own = {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and type(x.ctx) is ast.Store}
        yields = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))
        safe = _changed(node) - {""} <= own - parameters and not yields
        self._inside(node)
        wrapper = _call("merging" if safe else "refused")
        node.decorator_list.append(wrapper.func)  # type: ignore[attr-defined]
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        changes = _changed(node.body) | _changed(node.orelse)
        self.generic_visit(node)
        return (
            node if changes else _call("branch", node.test, _thunk(node.body), _thunk(node.orelse))
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        changes = any(map(_changed, node.values[1:]))
        self.generic_visit(node)
        *firsts, result = node.values
        for first in reversed(firsts):
            result = _call(
                "both" if isinstance(node.op, ast.And) else "one_of", first, _thunk(result)
            )
        return node if changes else result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("negation", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            sides = [node.left, *node.comparators]
            texts = [
                ast.unparse(ast.Compare(a, [op], [b]))
                for a, op, b in zip(sides, node.ops, sides[1:], strict=False)
            ]
            links = [ast.parse(text, mode="eval").body for text in texts]
            return (
                self.generic_visit(node)
                if _changed(node)
                else self.visit(ast.BoolOp(ast.And(), links))
            )
        self.generic_visit(node)
        names = {ast.Eq: "equal", ast.NotEq: "unequal", ast.Is: "identical", ast.In: "contains"}
        opposites = {ast.IsNot: ast.Is, ast.NotIn: ast.In}
        kind: Any = type(node.ops[0])
        if kind in opposites:
            return _call("negation", _call(names[opposites[kind]], node.left, *node.comparators))
        return _call(names[kind], node.left, *node.comparators) if kind in names else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        plain = isinstance(node.slice, ast.Slice | ast.Tuple | ast.Constant)
        loads = isinstance(node.ctx, ast.Load)
        return _call("get", node.value, node.slice) if loads and not plain else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        match node.targets:
            case [ast.Subscript(value=container, slice=ast.Name() as key)]:
                return ast.Expr(_call("put", container, key, node.value))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Name(id="super"), args=[]):  # it may now stand in a lambda
                node.args = [
                    ast.Name(name, ast.Load()) for name in ("__class__", self._receivers[0])
                ]
            case ast.Call(func=ast.Name(id=name)) if name in python_subset.CALLED:
                node.func = ast.Name(f"{name}_of_terms", ast.Load())
            case ast.Call(
                func=ast.Attribute(value=items, attr="count" | "index" as name), args=[x]
            ):
                return _call(name, items, x)
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        changes = _changed(node)
        self.generic_visit(node)
        *outer, last = node.generators
        if changes or len(last.ifs) != 1:
            return ast.ListComp(node.elt, node.generators)
        targets = (x for each in node.generators for x in ast.walk(each.target))
        names = dict.fromkeys(x.id for x in targets if isinstance(x, ast.Name))
        pair = ast.Tuple([last.ifs[0], _thunk(node.elt, names)], ast.Load())
        unfiltered = ast.comprehension(last.target, last.iter, [], 0)
        return _call("comprehension", ast.ListComp(pair, [*outer, unfiltered]))

    visit_GeneratorExp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        self.generic_visit(node)
        pair = ast.Tuple([node.key, node.value], ast.Load())
        return _call("table", ast.ListComp(pair, node.generators))

    def visit_For(self, node: ast.For) -> ast.AST:
        checks = _only_calls(node.body)
        self.generic_visit(node)
        if checks:
            node.target = ast.Tuple([node.target, ast.Name("guard_", ast.Store())], ast.Store())
            node.iter = _call("guarded", node.iter)
            node.body = [ast.With([ast.withitem(ast.Name("guard_", ast.Load()))], node.body)]
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        checks = _only_calls(node.body) and not node.orelse
        self.generic_visit(node)
        match node:
            case ast.If(
                body=[ast.Raise(exc=ast.Call(func=ast.Name(id="Opaque")) as error)], orelse=[]
            ):
                return ast.Expr(_call("unless", node.test, _thunk(error)))
        if not checks:
            return node
        calls = ast.Tuple([each.value for each in node.body], ast.Load())  # type: ignore[attr-defined]
        nothing = ast.Constant(None)
        body = ast.BoolOp(ast.And(), [calls, nothing])
        return ast.Expr(_call("branch", node.test, _thunk(body), _thunk(nothing)))


def _import(name: str, _: Any = None, __: Any = None, wanted: Any = (), ___: int = 0) -> Any:
    if name in _STAND_INS:
        return _STAND_INS[name]
    if name == _PACKAGE:
        return SimpleNamespace(**{x: _import(f"{name}.{x}", wanted=["*"]) for x in wanted})
    if name.startswith(f"{_PACKAGE}.") and name not in _AS_THEY_ARE:
        return lifted(name)
    return __import__(name, fromlist=wanted or ())


@cache
def lifted(name: str) -> ModuleType:
    original, module = importlib.import_module(name), ModuleType(name)
    tree, names = ast.parse(inspect.getsource(original)), vars(module)
    names["__builtins__"] = python_subset.BUILTINS | {"__import__": _import}
    names[_RUNTIME] = python_subset
    names.update({f"{key}_of_terms": each for key, each in python_subset.CALLED.items()})
    for node in [x for x in tree.body if isinstance(x, ast.ClassDef | ast.FunctionDef)]:
        own = getattr(original, node.name)
        shared = isinstance(own, type) and issubclass(own, Enum | BaseException)
        if shared or node.name in _HELPERS:
            names[node.name] = _HELPERS.get(node.name, own)
            tree.body.remove(node)
    tree = ast.fix_missing_locations(_Lift().visit(tree))
    exec(compile(tree, str(original.__file__), "exec"), names)
    return module


@cache
def registry() -> Any:
    (module,) = explore(lambda: lifted(f"{_PACKAGE}.registry"))  # its functions need a path
    return module
