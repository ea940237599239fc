"""Commands that prepare, run and check audits."""
