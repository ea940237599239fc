"""Running a workload in real time. `loop` needs torch only once it has something to load."""
