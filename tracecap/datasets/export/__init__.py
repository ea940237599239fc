"""Writing traces for other tools."""
