"""Models: fitting, calibration, evaluation and model files."""
