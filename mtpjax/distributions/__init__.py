"""Predictive distributions: weighted points, and distributions over label sets."""
