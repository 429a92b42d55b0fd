"""Learners of a function of a row's features and a target's features."""
