"""Checking what a GPU did against what its operator declared."""
