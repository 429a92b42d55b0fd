"""A learner and its peers through each interface. The error is the squared one on new rows."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from cases import CASES, Setup
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from timing import OURS, Job, once, regression_data

import mtpjax as mtp
from mtpjax.sklearn import Classifier, Regressor

FOLDS, STEPS = 3, np.array([0.3, 1, 3, 10])


def sides(name: str, size: str) -> list[str]:
    return [OURS, *CASES[name].build(*getattr(CASES[name], size)).peers]


def described(name: str, size: str) -> str:
    return "{:,} × {:,} → {:,}".format(*getattr(CASES[name], size))


def jobs(name: str, size: str, side: str) -> Iterator[Job]:
    shape = getattr(CASES[name], size)
    setup = CASES[name].build(*shape)
    x, y, x_new, y_new = (
        a.astype(np.float32) for a in regression_data(*shape, seed=11, correlated=True)
    )
    if setup.labels:
        y, y_new = np.split(setup.labels(np.vstack([y, y_new])), 2)
    way = (Ours if side == OURS else Peer)(setup, side, x, y.squeeze())

    def error(y_hat: Any, truth: Any = y_new) -> float:
        return float(np.square(np.reshape(y_hat, truth.shape) - truth).mean())

    yield Job("fit", way.fit, lambda model: error(way.predict(model, x_new)))
    model = way.fit()
    yield Job("predict", lambda: way.predict(model, x_new), error)
    yield Job("one row", lambda: way.predict(model, x_new[:1]), lambda a: error(a, y_new[:1]))
    yield Job("cross_predict", way.cross_predict, lambda y_hat: error(y_hat, y))
    if setup.grid:
        yield Job("Tuned", way.tuned, lambda model: error(way.predict(model, x_new)))
        if not setup.labels:
            yield Job("grad", way.slope(x_new, y_new), float)
    if setup.t is None:
        yield Job("adapter", lambda: way.estimator().fit(x, way.y).predict(x_new), error)


class Ours:
    def __init__(self, setup: Setup, _: str, x: Any, y: Any) -> None:
        self.setup, self.x, self.y = setup, x, y
        self.options = {"t": setup.t, "key": jax.random.key(0)}
        self.predict = mtp.predict

    def fit(self, learner: Any = None) -> Any:
        return mtp.fit(learner or self.setup.learner, self.x, self.y, **self.options)

    def cross_predict(self) -> Any:
        return mtp.cross_predict(self.setup.learner, self.x, self.y, folds=FOLDS, **self.options)

    def tuned(self) -> Any:
        path, _, middle = self.setup.grid
        return self.fit(mtp.Tuned(self.setup.learner, {path: middle * STEPS}, folds=FOLDS))

    def slope(self, x_new: Any, y_new: Any) -> Any:
        """The held-out error's derivative in the logarithm of a hyper-parameter."""
        path, _, middle = self.setup.grid

        @jax.jit
        @jax.grad
        def slope(factor: Any, x: Any, y: Any, x_new: Any, y_new: Any) -> Any:
            learner = mtp.replaced(self.setup.learner, {path: middle * factor})
            return mtp.metrics.mse(
                y_new, mtp.predict(mtp.fit(learner, x, y, **self.options), x_new)
            )

        return lambda: slope(1.0, self.x, self.y, x_new, y_new)

    def estimator(self) -> Any:
        return (Classifier if self.setup.labels else Regressor)(self.setup.learner)


class Peer:
    def __init__(self, setup: Setup, side: str, x: Any, y: Any) -> None:
        self.setup, self.peer, self.x, self.y = setup, setup.peers[side], x, y
        self.split = {"cv": PredefinedSplit(np.arange(len(x)) % FOLDS)}
        self.fit()
        # Worker processes pay only when the fits are long, and do not use every core themselves.
        seconds, cpu = once(self.fit)[0], once(self.fit, clock="process_time")[0]
        self.split["n_jobs"] = -1 if seconds > 0.02 and 0.7 < cpu / seconds < 1.3 else None

    def estimator(self) -> Any:
        return clone(self.peer)

    def fit(self, **settings: Any) -> Any:
        return self.estimator().set_params(**settings).fit(self.x, self.y)

    def predict(self, model: Any, x: Any) -> Any:
        return getattr(model, "best_estimator_", model).predict(x)

    def cross_predict(self) -> Any:
        return cross_val_predict(self.peer, self.x, self.y, **self.split)

    def tuned(self) -> Any:
        _, path, middle = self.setup.grid
        grid, scoring = {path: (middle * STEPS).tolist()}, "neg_mean_squared_error"
        return GridSearchCV(self.peer, grid, scoring=scoring, **self.split).fit(self.x, self.y)

    def slope(self, x_new: Any, y_new: Any) -> Any:
        """By central differences, which is the cheapest way for one hyper-parameter."""
        _, path, middle = self.setup.grid

        def error(factor: float) -> float:
            y_hat = self.fit(**{path: middle * factor}).predict(x_new)
            return np.square(y_hat - y_new).mean(dtype=float)

        return lambda: (error(1.1) - error(0.9)) / 0.2
