"""What in a rule's text no constructed case can reach."""

from functools import cache

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.ops.runtime import schema_at
from rewrite.engine.fuzz.sketch import DTYPES
from rewrite.engine.fuzz.unfolding import in_table, is_any
from rewrite.engine.language import patterns as p
from rewrite.engine.language.rule import Rule


@cache
def untestable(rule: Rule) -> str:
    """The first such thing, in words; "" if there is none."""
    for pattern in p.walk(rule.pattern, *rule.others):
        match pattern:
            case p.Node() if not is_any(pattern):
                for op in pattern.ops:
                    if not in_table(op):
                        return f"{p.op_name(op)} is not in the table of op constraints"
                    if not schema_at(p.op_name(op), signatures.opsets()[-1]):
                        return f"ONNX Runtime has no opset with {p.op_name(op)}"
            case p.Tensor(dtypes=frozenset() as dtypes) if dtypes.isdisjoint(DTYPES):
                return f"no {min(dtypes).name.lower()} tensors are generated"
    return ""
