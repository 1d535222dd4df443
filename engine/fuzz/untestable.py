"""What in a rule's text no constructed case can reach."""

from functools import cache

from rewrite.engine.fuzz import signatures
from rewrite.engine.fuzz.dtypes import DTYPES
from rewrite.engine.fuzz.meanings import DRAWN_KINDS
from rewrite.engine.fuzz.node import drawable, schema_at
from rewrite.engine.fuzz.unfolding import can_make
from rewrite.engine.graph.walk import FUSED_DOMAIN
from rewrite.engine.language import patterns as p
from rewrite.engine.language.defined_ops import Defined, attribute_kinds, ops_made
from rewrite.engine.language.rule import Rule
from rewrite.engine.ops.schemas import CONTRIB_DOMAIN, described


def without_meaning(rule: Rule, defined: Defined) -> str:
    """Why nothing can run what the rule makes; "" if something can."""
    for op in ops_made(rule):
        if op in defined:
            if inner := without_meaning(defined[op].rule, defined):
                return inner
        elif not described(op) and op[0] not in (FUSED_DOMAIN, CONTRIB_DOMAIN):
            return f"it is untestable: {p.op_name(op)} has no meaning; give it one under 'define:'"
    return ""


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
                    kinds = attribute_kinds(op, rule.defined) if op in rule.defined else {}
                    for key in rule.defined[op].defaults if kinds else ():
                        if kinds[key] not in DRAWN_KINDS and (
                            pattern.rest or key in pattern.attributes
                        ):
                            return f"the attribute '{key}' of {name} cannot be generated"
                    if drawable(name) and not schema_at(name, signatures.opsets()[-1]):
                        return f"ONNX Runtime has no opset with {p.op_name(op)}"
            case p.Tensor(dtypes=frozenset() as dtypes) if dtypes.isdisjoint(DTYPES):
                return f"ONNX Runtime computes with no {min(dtypes).name.lower()} tensors"
    return ""
