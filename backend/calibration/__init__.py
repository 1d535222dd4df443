"""Fits the costs of the built-in `place` set to this machine, by timing small networks."""
