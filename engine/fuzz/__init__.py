"""Test a rule from its own text: construct matches, apply the rule, judge, and shrink."""
