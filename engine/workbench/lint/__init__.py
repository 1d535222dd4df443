"""Mistakes in rule files that are no errors at load: unused names, shadows and cycles."""
