"""What in a rule's text no constructed case can reach."""

from functools import cache

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.node import drawable, schema_at
from rewrite.engine.fuzz.sketch import DTYPES
from rewrite.engine.fuzz.unfolding import can_make
from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rule
from rewrite.engine.ops.sequences import MAKERS, READERS


@cache
def untestable(rule: Rule) -> str:
    """The first such thing, in words; "" if there is none."""
    for pattern in p.walk(rule.pattern, *rule.others):
        match pattern:
            case p.Node():
                for op in pattern.ops:
                    if not can_make(op, rule):
                        return f"{p.op_name(op)} is an op that cannot be generated"
                    name = p.op_name(op)
                    if drawable(name) and not schema_at(name, signatures.opsets()[-1]):
                        return f"ONNX Runtime has no opset with {p.op_name(op)}"
            case p.Tensor(dtypes=frozenset() as dtypes) if dtypes.isdisjoint(DTYPES):
                return f"no {min(dtypes).name.lower()} tensors are generated"
    nodes = [part for part in p.walk(rule.pattern, *rule.others) if isinstance(part, p.Node)]
    ops = {p.op_name(op) for node in nodes for op in node.ops}
    if ops.isdisjoint(MAKERS) != ops.isdisjoint(READERS):
        return "no sequence is generated unless the pattern both makes and reads it"
    return ""
