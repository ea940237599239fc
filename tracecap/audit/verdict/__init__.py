"""From scored windows to a verdict: episodes, coverage and rules."""
