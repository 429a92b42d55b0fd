"""What is built on held-out predictions: validation, tuning, stacking and thresholds."""
