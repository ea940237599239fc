"""Commands that record or simulate traces."""
