"""Runs a planned program, natively and on the host."""
