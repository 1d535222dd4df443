"""A quick pass over everything built in, so that no rule lands untested."""

from rewrite.testing import fuzz_tests

test_built_in = fuzz_tests(cases=8)
