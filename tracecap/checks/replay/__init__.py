"""Finding recordings that repeat others."""
