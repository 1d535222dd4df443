"""Matching rules against a graph and applying them."""
