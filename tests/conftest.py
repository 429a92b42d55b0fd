import os
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from mtpjax.runtime import platforms

collect_ignore = ["devices/on_a_mesh.py"]
SLOW = set(Path(__file__).with_name("slow.txt").read_text(encoding="utf-8").splitlines())


def pytest_itemcollected(item):
    """CI runs the tests in slow.txt, but they would take `make test` past ten minutes."""
    if item.nodeid in SLOW:
        item.add_marker("slow")
        item.add_marker("wide")


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def problem(rng):
    """x (120, 4), y (120, 3) and 30 new rows. Tests that share these shapes share compilations."""
    x = rng.normal(size=(150, 4))
    y = np.sin(x @ rng.normal(size=(4, 3))) + 0.2 * rng.normal(size=(150, 3))
    return x[:120], y[:120], x[120:]


@pytest.fixture(scope="session")
def public():
    if "MTPJAX_DATA" not in os.environ:
        pytest.skip("needs the public data: set MTPJAX_DATA to its folder")
    return Path(os.environ["MTPJAX_DATA"])


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    seen = []

    def listener(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listener)


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Compiled programs hold memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()


@pytest.fixture
def pretend_accelerator(monkeypatch):
    """A function that makes the library see an accelerator, and with `use_it` run its forms."""

    def pretend(use_it):
        monkeypatch.setattr(platforms, "backends", lambda: {"cpu": None, "cuda": None})
        if use_it:
            always = SimpleNamespace(platform_dependent=lambda cpu, default: default())
            monkeypatch.setattr(platforms, "lax", always)
        jax.clear_caches()

    yield pretend
    jax.clear_caches()
