"""A fixed corpus and fixed folds, on which detectors and attacks can be compared."""
