"""Saving and loading models."""

from mtpjax.storage.files import load, save

__all__ = ["load", "save"]
