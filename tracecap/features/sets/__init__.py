"""The feature sets, and the statistics that they share."""
