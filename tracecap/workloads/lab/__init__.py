"""The PyTorch side of the workloads: running them on a device, and tracing them on `meta`."""
