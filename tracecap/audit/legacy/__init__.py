"""Policy 1, kept only to recompute the bundles that it made. Nothing here may change a result."""
