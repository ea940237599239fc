"""Miniatures of scientific GPU codes. Each function sets up its data, and returns its stages."""
