"""From samples to one row of numbers per window."""
