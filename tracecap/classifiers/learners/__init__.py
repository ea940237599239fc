"""The classifiers themselves, without calibration or abstention."""
