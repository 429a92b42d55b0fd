"""Learners that are built from other learners: chains, ensembles and wrappers."""
