"""Recording from instruments: drivers, their emulators, health checks and campaigns."""
