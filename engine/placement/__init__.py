"""Decides which device runs each node, at the least total of compute and transfers."""
