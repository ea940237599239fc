"""Reference workloads."""
