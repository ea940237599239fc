"""Trace files, their amendments, and corpora."""
