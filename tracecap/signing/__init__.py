"""Keys, signed chains of recordings, and evidence bundles."""
