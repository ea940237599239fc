"""Spreading a model over the ranks of a process group."""
