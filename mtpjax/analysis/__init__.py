"""Comparing learners, and finding which features a model uses."""
