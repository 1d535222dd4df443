"""Lowering, tensorizing, code generation and the runtime."""
