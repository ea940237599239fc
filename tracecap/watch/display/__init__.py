"""A watch's status, for a terminal and for Prometheus."""
