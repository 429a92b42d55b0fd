"""Importing the optional libraries."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an error that says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This needs {error.name}. Install it with pip install ".[{extra}]" in the mtpjax '
            "folder, or on its own."
        ) from error
