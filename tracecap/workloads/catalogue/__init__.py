"""Which workloads exist, and the schedule of each."""
