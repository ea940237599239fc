"""What `Trace` delegates to. Each module takes a `Signal`, and so need not import `Trace`."""
