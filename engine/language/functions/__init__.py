"""The lower-case functions of the rule language. Importing a module enters its functions."""

from rewrite.engine.language.functions import arrays, facts, lists, numbers, shapes
from rewrite.engine.language.functions.table import FUNCTIONS

__all__ = ["FUNCTIONS", "arrays", "facts", "lists", "numbers", "shapes"]
