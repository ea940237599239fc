"""Checking the operator's telemetry against an external sensor."""
