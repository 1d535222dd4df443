"""The lower-case functions of the rule language. Importing a module enters its functions."""

from rewrite.engine.language.functions import (  # noqa: F401
    arrays,
    costs,
    facts,
    graphs,
    lists,
    numbers,
    reductions,
    shapes,
    strings,
    types,
)
from rewrite.engine.language.functions.table import FUNCTIONS

__all__ = ["FUNCTIONS"]
