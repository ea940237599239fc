"""Cutting live readings into sealed, chained segments."""
