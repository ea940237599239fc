"""Hiding training from a model, and fitting models against that."""
