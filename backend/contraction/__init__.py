"""Kernels for convolutions and matrix products, built on declared instructions."""

from rewrite.backend.contraction.anchor import OPS
from rewrite.backend.contraction.explain import why_unused
from rewrite.backend.contraction.lowering import lower

__all__ = ["OPS", "lower", "why_unused"]
