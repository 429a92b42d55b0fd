"""Checking and converting what users pass."""
