"""The first rewrite that changes a model's outputs, and a small model that shows it."""
