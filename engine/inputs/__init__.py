"""Inputs for a model: the user's, from an .npz file, or generated ones."""
