"""Speed targets and long studies. Run each as `python -m benchmarks.NAME`."""
