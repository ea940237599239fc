"""Bringing the marks of a user's processes into the record, also from another machine."""
