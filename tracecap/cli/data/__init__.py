"""Commands that read, convert and show traces."""
