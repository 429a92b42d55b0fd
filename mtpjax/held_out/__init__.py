"""Predictions for training cells from fits that did not see them, and their scores."""
