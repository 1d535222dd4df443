"""Typed rules: what a rule file means, checked against the ONNX schemas."""
