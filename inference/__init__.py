"""Studies of inference: against reference posteriors, and by simulation-based calibration."""
