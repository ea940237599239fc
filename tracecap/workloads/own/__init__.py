"""A user's own workloads and strategies. Only `names` imports code, and only what a user named."""
