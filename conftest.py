"""The names that the examples in docstrings may use without importing them."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mtpjax as mtp


@pytest.fixture(autouse=True)
def _example_names(request: pytest.FixtureRequest, doctest_namespace: dict[str, Any]) -> None:
    if not isinstance(request.node, pytest.DoctestItem):
        return
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 4))
    y = x[:, :3] + x[:, 3:] + 0.3 * rng.normal(size=(60, 3))
    folder: Path = request.getfixturevalue("tmp_path")
    doctest_namespace.update(jax=jax, jnp=jnp, np=np, mtp=mtp, folder=folder)
    doctest_namespace.update(x=x, y=y, labels=1.0 * (y > 0), key=jax.random.key(0))


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if isinstance(item, pytest.DoctestItem):  # nearly every example compiles a fit
            item.add_marker(pytest.mark.wide)
