"""Jobs of a size that suits a GPU, beside the same peers on all the machine's cores.

Each job starts from NumPy arrays on the host and ends with predictions. The linear algebra is also
timed in CuPy, on the same GPU, so this script needs it.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import baselines
import cupy
import jax
import numpy as np
import pairwise
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.multioutput import MultiOutputRegressor, RegressorChain
from sklearn.svm import SVR
from timing import once, regression_data, timed

import mtpjax as mtp
from mtpjax.kernels import RBF


def line(job: str, ours: Callable[[], Any], peers: dict[str, Any], truth: Any) -> Iterator[str]:
    """A line of the table for each peer, with both sides' squared distances from `truth`."""
    mine = timed(ours, 0.5)
    for name, peer in peers.items():
        theirs = timed(peer, 0, compiles=name == "CuPy")
        errors = [
            np.square(np.reshape(side.result, truth.shape) - truth).mean()
            for side in (mine, theirs)
        ]
        times = f"{mine.cold:.1f} | {mine.warm:.3g} | {name} | {theirs.warm:.3g}"
        ratios = f"{theirs.warm / mine.cold:.2g} | {theirs.warm / mine.warm:.3g}"
        yield f"| {job} | {times} | {ratios} | {errors[0]:.3g} / {errors[1]:.3g} |"


def beside(name: str, learner: Any, peer: Any, shape: tuple[int, int, int]) -> Iterator[str]:
    x, y, x_new, y_new = (a.astype(np.float32) for a in regression_data(*shape, seed=23))
    key = jax.random.key(0)
    return line(
        "{}, {:,} × {} → {}".format(name, *shape),
        lambda: np.asarray(mtp.predict(mtp.fit(learner, x, y, key=key), x_new)),
        {"scikit-learn": lambda: peer.fit(x, y.squeeze()).predict(x_new)},
        y_new,
    )


def chains_of(link: Any) -> Any:
    return baselines.Averaged(RegressorChain(link, order="random"))


def forests() -> Iterator[str]:
    forest, extra = RandomForestRegressor(n_jobs=-1), ExtraTreesRegressor(n_jobs=-1)
    yield from beside("erc(Forest())", mtp.erc(mtp.Forest()), chains_of(forest), (8000, 24, 4))
    yield from beside("Forest()", mtp.Forest(), forest, (50_000, 30, 4))
    extra_trees = mtp.Forest(bootstrap=False, splits="random")
    yield from beside("extra-trees", extra_trees, extra, (50_000, 30, 4))


def kernels() -> Iterator[str]:
    ridge = mtp.KernelRidge(RBF(0.02), intercept=False)
    yield from beside("KernelRidge", ridge, KernelRidge(kernel="rbf", gamma=0.02), (15_000, 30, 20))
    svr = MultiOutputRegressor(SVR(gamma=0.05), n_jobs=-1)
    yield from beside("SVR", mtp.SVR(RBF(0.05)), svr, (10_000, 10, 16))


def chains() -> Iterator[str]:
    learner = mtp.Ensemble(mtp.Chain(mtp.Ridge(), "random"), 10)
    return beside("10 ridge chains", learner, chains_of(Ridge()), (20_000, 200, 16))


def kronecker() -> Iterator[str]:
    for rows, targets in (2000, 1000), (6000, 3000):
        arrays = pairwise.data(rows, targets)
        peers = {
            "NumPy": lambda a=arrays: pairwise.in_numpy(*a),
            "CuPy": lambda a=arrays: pairwise.in_numpy(*map(cupy.asarray, a)).get(),
        }
        yield from line(
            f"Kronecker path, {rows:,} × {targets:,}",
            lambda a=arrays: np.asarray(pairwise.in_mtpjax(*a)),
            peers,
            truth=once(peers["CuPy"])[1],
        )


if __name__ == "__main__":
    groups = {group.__name__: group for group in (forests, kronecker, kernels, chains)}
    print(jax.devices()[0].device_kind)
    print(
        "| job | cold s | warm s | peer | peer s | cold × | warm × | error |\n" + "|---" * 8 + "|"
    )
    for name in sys.argv[1:] or groups:
        for text in groups[name]():
            print(text, flush=True)
