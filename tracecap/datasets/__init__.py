"""The trace store, corpora, grouped splits and readers of foreign formats."""
