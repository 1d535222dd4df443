"""Check that expressions and rewrites use only names, functions and ops that exist."""

from collections.abc import Mapping

from rewrite.engine.language import schemas
from rewrite.engine.language.dtypes import DTYPES
from rewrite.engine.language.evaluate import NAMED_CONSTANTS
from rewrite.engine.language.functions import FUNCTIONS
from rewrite.engine.language.functions.callers import CallersCall
from rewrite.engine.language.functions.graphs import MAKE_NODES
from rewrite.engine.language.rule import Kind
from rewrite.engine.ops.schemas import attributes_of, split_op, today
from rewrite.grammar import syntax as s
from rewrite.grammar.errors import RewriteError, did_you_mean

Names = Mapping[str, Kind]

_OP_FOR = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "@": "MatMul"}


def check_expression(tree: s.Syntax, names: Names) -> None:
    """Check a guard, a `let` or a cost, which may use `names` and makes no nodes."""
    _check(tree, names, nodes=False)


def check_with_nodes(tree: s.Syntax, names: Names) -> None:
    _check(tree, names, nodes=True)


def check_rewrite(lines: tuple[s.Line, ...], names: Names) -> None:
    known = dict(names)
    replaces = False
    for line in lines:
        check_with_nodes(line.value, known)
        if not line.targets and line is not lines[-1]:
            raise RewriteError("only the last line may stand without 'name ='", line.span)
        lists = [s.name_of(each).text for each in line.targets if isinstance(each, s.Star)]
        if isinstance(line.value, s.Call) and line.value.callee.text not in names:
            op = split_op(line.value.callee.text)
            schemas.check_output_count(op, len(line.targets) - len(lists), line.span)
        if sum(name not in names for name in lists) > 1:
            raise RewriteError("only one new name on a line can have a '*'", line.span)
        for target in line.targets:
            name = s.name_of(target).text
            kind = Kind.VALUES if isinstance(target, s.Star) else Kind.VALUE
            if names.get(name, kind) != kind:
                how = f"; write *{name} =" if names[name] == Kind.VALUES else ""
                message = f"'{name}' is {names[name].value}, so it cannot be replaced{how}"
                raise RewriteError(message, target.span)
            replaces |= name in names
            known[name] = kind if name in names else Kind.DATUM
    if lines[-1].targets and not replaces:
        message = "this replaces nothing: assign a name from 'match:', or end with a bare value"
        raise RewriteError(message, lines[-1].span)


def input_counts(call: s.Call) -> tuple[int, int | None]:
    """The fewest and the most inputs that a call gives to its node."""
    inputs = [each for each in call.arguments if not isinstance(each, s.Keyword | s.DoubleStar)]
    least = sum(not isinstance(each, s.Star) for each in inputs)
    return least, least if least == len(inputs) else None


def _check(tree: s.Syntax, names: Names, nodes: bool) -> None:
    match tree:
        case s.Name(text=text) if text not in names and text not in NAMED_CONSTANTS:
            hint = did_you_mean(text, names) or "; bind it in 'match:' or an earlier 'let:'"
            raise RewriteError(f"unbound variable '{text}'{hint}", tree.span)
        case s.Comprehension():
            for clause in tree.clauses:
                _check(clause.source, names, nodes)
                if not all(isinstance(target, s.Name) for target in clause.targets):
                    raise RewriteError("'for' takes plain names", clause.span)
                names = {**names, **{s.name_of(each).text: Kind.DATUM for each in clause.targets}}
                for condition in clause.conditions:
                    _check(condition, names, nodes)
            _check(tree.element, names, nodes)
        case s.Call():
            if names.get(tree.callee.text) == Kind.OP or schemas.names_an_op(tree.callee.text):
                _check_node(tree, names, nodes)
            else:
                _check_function(tree, nodes)
            for argument in tree.arguments:
                _check(
                    argument.value if isinstance(argument, s.Keyword) else argument, names, nodes
                )
        case _:
            if nodes and isinstance(tree, s.Binary):
                _check_computable(tree, names)
            if isinstance(tree, s.Logic):
                _check_logic(tree)
            for child in s.children(tree):
                _check(child, names, nodes)


def _check_computable(tree: s.Binary, names: Names) -> None:
    for operand in (tree.left, tree.right):
        match operand:
            case s.Name(text=text) if names.get(text) == Kind.VALUE:
                problem = f"'{text}' is not const"
            case s.Call() if schemas.names_an_op(operand.callee.text):
                problem = "this is a node"
            case _:
                continue
        hint = f"; to make a node, write {op}(a, b)" if (op := _OP_FOR.get(tree.operator)) else ""
        message = f"'{tree.operator}' computes on constants, but {problem}{hint}"
        raise RewriteError(message, operand.span)


def _check_logic(tree: s.Logic) -> None:
    """In Python `b or 0` is one of its operands. Here it would be true or false."""
    for operand in (each for each in tree.operands if not each.via):
        match operand.operand if isinstance(operand, s.Unary) else operand:
            case s.Number() | s.String() | s.ListOf() | s.Name(text="inf"):
                raise _no_fallback(tree)
            case s.Call(callee=callee) if schemas.names_an_op(callee.text):
                raise _no_fallback(tree)


def _no_fallback(tree: s.Logic) -> RewriteError:
    message = f"'{tree.operator}' gives true or false; for a fallback, write default(b, 0)"
    return RewriteError(message, tree.span)


def _check_function(call: s.Call, nodes: bool) -> None:
    name = call.callee.text
    function = call.function if isinstance(call, CallersCall) else FUNCTIONS.get(name)
    if function is None:
        hint = did_you_mean(name, [*(schemas.standard_ops() if nodes else ()), *FUNCTIONS])
        hint = hint or "; name it under 'expressions:', or give it with --functions"
        raise RewriteError(f"unknown function '{name}'{hint}", call.callee.span)
    if name in MAKE_NODES and not nodes:
        raise RewriteError(f"{name} makes nodes, so it belongs in 'rewrite:'", call.callee.span)
    if any(isinstance(argument, s.Star | s.DoubleStar) for argument in call.arguments):
        return
    keywords = {each.name.text: each for each in call.arguments if isinstance(each, s.Keyword)}
    positional = [each for each in call.arguments if not isinstance(each, s.Keyword)]
    try:
        function.signature.bind(*positional, **keywords)
    except TypeError as error:
        raise RewriteError(f"{function.usage}: {error}", call.span) from None


def _check_node(call: s.Call, names: Names, nodes: bool) -> None:
    callee = call.callee
    if not nodes:
        hint = did_you_mean(callee.text, FUNCTIONS)
        raise RewriteError(f"nodes are made only in 'rewrite:'{hint}", callee.span)
    for argument in call.arguments:
        match argument:
            case s.Logic(operands=parts) if any(isinstance(each, s.Name) for each in parts):
                raise _no_fallback(argument)
            case s.Name(text=text) if text in DTYPES and text not in names:
                raise RewriteError(f"'{text}' is a type, and an input is a value", argument.span)
    keywords = [each.name for each in call.arguments if isinstance(each, s.Keyword)]
    given = [name.text for name in keywords]
    for position, name in enumerate(keywords):
        if name.text in given[:position]:
            raise RewriteError(f"'{name.text}' is given twice", name.span)
    if names.get(callee.text) == Kind.OP:
        return
    op = schemas.resolve_op(callee)
    if op[1] == "Any":
        raise RewriteError(f"'{callee.text}' is not in 'match:', so it is no op here", callee.span)
    schemas.check_input_count(op, *input_counts(call), call.span)
    for name in keywords:
        schemas.check_attribute(op, name)
    schema = today(op)
    if schema and not any(isinstance(each, s.DoubleStar) for each in call.arguments):
        for key, formal in attributes_of(schema).items():
            if formal.required and key not in given:
                raise RewriteError(f"{callee.text} needs the attribute '{key}'", call.span)
