"""Kronecker ridge beside the same formulas in float64 NumPy.

The job: choose among 20 alphas by leave-one-cell-out, then predict a block of new rows and targets.
"""

from typing import Any

import jax
import numpy as np
from timing import once, timed

import mtpjax as mtp
from mtpjax.kernels import Precomputed

ALPHAS = np.geomspace(1e-1, 1e3, 20)


def data(rows: int, targets: int) -> tuple[np.ndarray, ...]:
    """The two kernels, y, and the kernels of 500 new rows and 300 new targets."""
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(rows + 500, 10)), rng.normal(size=(targets + 300, 10))
    y = np.sin(x[:rows] @ t[:targets].T / 3) + 0.5 * rng.normal(size=(rows, targets))

    def rbf(a: np.ndarray, count: int) -> np.ndarray:
        squares = np.square(a).sum(1)
        return np.exp(0.1 * (2 * a @ a[:count].T - squares[:, None] - squares[:count]))

    k, g = rbf(x, rows), rbf(t, targets)
    return k[:rows], g[:targets], y, k[rows:], g[targets:]


def in_numpy(k: Any, g: Any, y: Any, k_new: Any, g_new: Any) -> np.ndarray:
    (s, u), (r, v) = np.linalg.eigh(k), np.linalg.eigh(g)
    z, products, u2, v2 = u.T @ y @ v, np.outer(s, r), u * u, v * v

    def loss(alpha: float) -> float:
        gain = 1 / (products + alpha)
        return np.square(u @ (z * gain) @ v.T / (u2 @ gain @ v2.T)).mean()

    return (k_new @ u) @ (z / (products + min(ALPHAS, key=loss))) @ (g_new @ v).T


def in_mtpjax(k: Any, g: Any, y: Any, k_new: Any, g_new: Any) -> Any:
    base = mtp.KroneckerRidge(Precomputed(), intercept=False)
    model = mtp.fit(mtp.Tuned(base, {"alpha": ALPHAS}, setting="cell"), k, y, t=g)
    return mtp.predict(model, k_new, t=g_new)


def tuning() -> None:
    arrays = data(2000, 1000)
    peer, expected = once(lambda: in_numpy(*arrays))
    for x64 in (False, True):
        with jax.enable_x64(x64):
            ours = timed(lambda: in_mtpjax(*arrays), 0)
        gap = np.abs(np.asarray(ours.result) - expected) / arrays[2].std()
        print(
            f"x64={x64}: cold {ours.cold:.2f} s, warm {ours.warm:.2f} s, NumPy {peer:.2f} s, "
            f"ratio {peer / ours.warm:.2f}, gap {np.mean(gap**2) ** 0.5:.1e} of the spread "
            f"(at most {gap.max():.1e})",
            flush=True,
        )


if __name__ == "__main__":
    tuning()
