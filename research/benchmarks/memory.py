"""Time and peak memory of one large job: mmerc, mode, pairwise or auto."""

import resource
import sys
from typing import Any

import jax
import numpy as np
from timing import once, regression_data

import mtpjax as mtp

KEY = jax.random.key(0)


def mmerc() -> Any:
    data = mtp.data.load("rf1")
    return mtp.fit(mtp.mmerc(mtp.Forest()), data.x, data.y, key=KEY).info


def mode() -> Any:
    x, y, x_new, y_new = regression_data(100_000, 4, 2)
    y_hat = mtp.predict(mtp.fit(mtp.modal(1.0), x, y, key=KEY), x_new[:10_000])
    return mtp.metrics.ucf(y_new[:10_000], y_hat, 1.0, y.std(0))


def pairwise() -> Any:
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(10_000, 10)), rng.normal(size=(2000, 10))
    y = np.sin(x @ t.T / 3).astype(np.float32)
    model = mtp.fit(mtp.KroneckerRidge(mtp.kernels.RBF(0.1), alpha=10), x, y, t=t)
    return mtp.metrics.r2(y[:500], mtp.predict(model, x[:500]))


def auto() -> Any:
    x, y, x_new, y_new = regression_data(100_000, 10, 3)
    return mtp.metrics.arrmse(y_new, mtp.predict(mtp.fit(mtp.auto(), x, y, key=KEY), x_new))


if __name__ == "__main__":
    seconds, result = once(
        {job.__name__: job for job in (mmerc, mode, pairwise, auto)}[sys.argv[1]]
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{sys.argv[1]}: {seconds:.0f} s, peak {peak:.2f} GB, result {result}")
