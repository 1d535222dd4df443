"""What makes a node of each op valid. Importing a module enters its ops in the table."""

from rewrite.engine.fuzz.ops import (  # noqa: F401
    contrib,
    elementwise,
    indexing,
    layout,
    linear,
    reducing,
    sequences,
    windows,
)
from rewrite.engine.fuzz.ops.table import TABLE, Op

__all__ = ["TABLE", "Op"]
