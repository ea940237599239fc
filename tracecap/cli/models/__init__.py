"""Commands that fit, test and attack models."""
