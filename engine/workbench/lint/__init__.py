"""Mistakes in rule files that are no errors at load: failures, unused names, shadows and cycles."""
