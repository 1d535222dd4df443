from rewrite.engine.workbench.lint.spelling import misspelt_names
from tests.rulekit import rule, rules


def test_misspelt_names_in_onnx_runtimes_domain():
    (mine,) = rules(rule("com.microsoft.QuikGelu(x)", "com.microsoft.QuickGelu(x, alfa=1)")).rules
    op, attribute = (each.message for each in misspelt_names(mine))
    assert op.endswith("no op 'QuikGelu'; did you mean 'QuickGelu'?")
    assert attribute == "QuickGelu has no attribute 'alfa'; did you mean 'alpha'?"


def test_a_text_that_op_never_gives():
    guard = """op(x) not in ["Nge", "Relu", "", "acme.Own"] and op(x) in "ReluNeg" """
    (mine,) = rules(rule("Abs(x)", "x", where=guard)).rules
    assert [x.message for x in misspelt_names(mine)] == [
        "there is no op 'Nge'; did you mean 'Neg'?"
    ]
