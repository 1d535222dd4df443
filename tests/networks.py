"""A Hypothesis strategy for graphs of several ops: a random pattern, solved by the fuzzer."""

from dataclasses import replace

from hypothesis import strategies as st

from rewrite.engine.fuzz.strategies import cases
from rewrite.engine.language.load import load_rules
from tests.rulekit import rule, rules

# `{0}` is the latest value and `{1}` any earlier one. No op jumps as its input moves by a rounding.
STEPS = (
    *(f"{op}({{0}}, **_)" for op in ("Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "LeakyRelu")),
    *(f"{op}({{0}}, {{1}})" for op in ("Add", "Sub", "Mul", "Max")),
    *(f"{op}({{0}}, const _)" for op in ("Add", "Sub", "Mul", "Div", "MatMul", "Min")),
    *(f"{op}({{0}}, const _, **_)" for op in ("Reshape", "Unsqueeze", "Gather", "Expand", "Pad")),
    *(f"{op}({{0}}, const _, keepdims=_)" for op in ("ReduceMean", "ReduceSum", "ReduceMax")),
    *(f"{op}({{0}}, const _, const _?, **_)" for op in ("Conv", "Conv", "Gemm", "ConvTranspose")),
    *(f"{op}({{0}}, **_)" for op in ("Transpose", "Transpose", "Flatten", "Softmax", "Identity")),
    *(f"{op}({{0}}, **_)" for op in ("MaxPool", "AveragePool", "GlobalAveragePool")),
    "Clip({0}, 0, 6)",
    "Concat({0}, {1}, axis=_)",
    "MatMul({0}, _)",
    "Slice({0}, const _, const _, const _?, const _?)",
    "Where(_, {0}, {1})",
    "BatchNormalization({0}, const _, const _, const _, const _, epsilon=_)",
    "LayerNormalization({0}, const _, const _?, axis=_)",
)


@st.composite
def networks(draw, longest=7):
    values, lines = ["x"], []
    for step in draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=longest)):
        latest = values[-1] if lines else "float x"
        lines.append(f"v{len(values)} = " + step.format(latest, draw(st.sampled_from(values))))
        values.append(f"v{len(values)}")
    text = rule("\n".join(lines), "fuse: F", where="not static(x)", equivalence="rounding")
    return draw(cases(rules(text).rules[0]))


def matches_of(*sets):
    """A built-in rule's case, on the values that every rule's contract covers."""
    bounded = [replace(each, equivalence="rounding") for each in load_rules(sets).rules]
    return st.sampled_from([each for each in bounded if each.name != "dropout"]).flatmap(cases)
