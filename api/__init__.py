"""Declarative, fuzzed rewrite rules for ONNX models."""
