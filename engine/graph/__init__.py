"""Inspecting and editing ONNX graphs."""
