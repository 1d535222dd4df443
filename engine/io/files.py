"""Loading and saving models."""

from rewrite.engine.io.loading import load_model
from rewrite.engine.io.saving import save_model, to_proto

__all__ = ["load_model", "save_model", "to_proto"]
