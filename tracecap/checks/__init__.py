"""Checks against a dishonest operator. They need no model, profile or declaration."""
