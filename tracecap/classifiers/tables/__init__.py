"""Tables of features, as input in place of traces."""
