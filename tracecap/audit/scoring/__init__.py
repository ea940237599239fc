"""What is measured of each window, and how honest work calibrates it."""
