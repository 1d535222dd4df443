"""The lower-case functions of the rule language. Importing a module enters its functions."""

from rewrite.engine.language.functions import arrays, costs, facts, lists, numbers, shapes, types
from rewrite.engine.language.functions.table import FUNCTIONS

__all__ = ["FUNCTIONS", "arrays", "costs", "facts", "lists", "numbers", "shapes", "types"]
