"""Bringing other tools' files into a corpus."""
