"""Proves rules with an SMT solver, from their text and the entries of their ops."""
