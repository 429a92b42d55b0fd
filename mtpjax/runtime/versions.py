"""Refusing the installations of JAX that would give wrong numbers, or silently lose the GPU.

pyproject.toml excludes the same releases, but a later `pip install` can bring one back.
"""

import contextlib
from importlib import metadata

import jax
import jaxlib

MISCOMPILING = "0.10.2"  # it gets some sums wrong on a CPU (jax#39103)
EXCLUDED = (MISCOMPILING, "0.11.1")  # the second is right but very slow in loops (jax#40101)
_PLUGINS = {"jax-cuda12-plugin": "cuda12", "jax-cuda13-plugin": "cuda13"}


def check_installation() -> None:
    """Raise `ImportError`, with the command that mends it."""
    version = jaxlib.__version__
    excluded = ",".join(f"!={release}" for release in EXCLUDED)
    if version.partition("+")[0] == MISCOMPILING:
        raise ImportError(
            f"jaxlib {version} miscompiles some sums and gives wrong numbers silently. Install "
            f'another release: pip install --upgrade "jax{excluded}" "jaxlib{excluded}". For a '
            "GPU, write jax[cuda12] or jax[cuda13] in place of jax."
        )
    if jax.config.jax_platforms == "cpu":  # type: ignore[attr-defined]
        return
    # To meet the exclusion, pip replaces jaxlib and leaves its plugin, which JAX then ignores.
    for plugin, extra in _PLUGINS.items():
        with contextlib.suppress(metadata.PackageNotFoundError):
            if (found := metadata.version(plugin)) in EXCLUDED and found != version:
                raise ImportError(
                    f"{plugin} {found} does not match jaxlib {version}, so JAX would not use the "
                    f'GPU. Run pip install "jax[{extra}]=={version}", or set JAX_PLATFORMS=cpu.'
                )
