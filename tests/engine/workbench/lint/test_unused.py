from rewrite.engine.language.load import BUILT_IN_SETS, load_rules
from rewrite.engine.workbench.lint.unused import unused_names
from tests.rulekit import rule, rules


def test_inputs_attributes_and_lets():
    (mine,) = rules(rule("Conv(x, w, b?, **attrs)", "ConvTranspose(x, w)", let="{k: 2}")).rules
    assert {each.message.split("'")[1] for each in unused_names(mine)} == {"b", "attrs", "k"}


def test_the_name_of_what_is_replaced_is_not_unused():
    (mine,) = rules(rule("y, none = Dropout(x, ratio)", "x")).rules
    assert {each.message.split("'")[1] for each in unused_names(mine)} == {"ratio"}


def test_no_built_in_rule_has_an_unused_name():
    built_in = load_rules(BUILT_IN_SETS).rules
    assert [str(warning) for each in built_in for warning in unused_names(each)] == []
