"""Solvers, moments and the one optax loop."""
