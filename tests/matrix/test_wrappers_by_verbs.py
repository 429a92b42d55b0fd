"""Every wrapper, and the pairs that users write, through every verb, against `oracles.py`.

Each cell is right, or refuses in the words that the user wrote.
"""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax.core.paths import settings
from tests.matrix import oracles


@mtp.value
class Smoothed:
    sharpness: jax.Array
    x: jax.Array
    y: jax.Array
    weight: jax.Array

    def _nearness(self, x, given=None, factor=1):
        near = jnp.exp(-factor * self.sharpness * jnp.abs(x[:, None] - self.x).sum(2) / 2)
        return (
            near
            if given is None
            else near / (1 + jnp.nansum(self.weight * (given[:, None] - self.y) ** 2, 2))
        )

    def _average(self, near):
        return near @ (self.weight * self.y) / (near @ self.weight)

    def predict(self, x):
        return self._average(self._nearness(x))

    def condition(self, x, given, key):
        return self._average(self._nearness(x, given))

    def distribution(self, x, given, key):
        points = jnp.broadcast_to(self.y * (self.weight > 0), (len(x), *self.y.shape))
        if given is not None:
            points = jnp.where(jnp.isnan(given)[:, None], points, given[:, None])
        return mtp.Points.of(points, self._nearness(x, given) * self.weight.max(1))

    def predict_members(self, x):
        return jnp.stack([self._average(self._nearness(x, None, k)) for k in (0.5, 2)], 1)

    def out_of_bag(self, x):
        return self._average(self._nearness(x) * (1 - jnp.eye(len(x))))


@mtp.value
class Smoother:
    sharpness: float = 1.0

    def fit(self, x, y, weight, key):
        return Smoothed(jnp.asarray(self.sharpness), x, y, weight)


@mtp.value
class Tanh:
    def draw(self, x, weight, key):
        return self

    def __call__(self, x):
        return jnp.tanh(x)


@mtp.value
class Alike:
    """Says that it is random, so that an ensemble takes it, and is not."""

    base: object
    random = True

    def fit(self, *problem):
        return self.base.fit(*problem)


@mtp.value
class StretchedModel(mtp.Wrapper):
    base: object

    def y_in(self, y):
        return jnp.arcsinh(y)

    def y_out(self, y):
        return jnp.sinh(y)


@mtp.value
class Stretched:
    base: object

    def fit(self, x, y, weight, key):
        return StretchedModel(self.base.fit(x, jnp.arcsinh(y), weight, key))


class Pair(NamedTuple):
    learner: object
    oracle: object
    labels: bool


GRID, FOLDS = [0.05, 0.6, 5.0], {"folds": oracles.FOLDS}
BASES = {
    "Ridge": Pair(mtp.Ridge(), oracles.ridge, False),
    "Smoother": Pair(Smoother(), oracles.smoother, False),
    "Logistic": Pair(mtp.Logistic(), oracles.logistic, True),
    "Joint": Pair(mtp.ClassifierChain(mtp.Logistic()), oracles.chain(oracles.logistic, True), True),
    "Votes": Pair(Smoother(), oracles.smoother, True),  # a regressor that is fitted to labels
}


def innermost(learner):
    """The path of the number that a search varies."""
    path = next(p for p, _ in settings(learner) if re.search(r"(^|\.)(alpha|sharpness|c)$", p))
    return path


def tuned(inner, per_target=False):
    grid = {innermost(inner.learner): GRID}
    learner = mtp.Tuned(inner.learner, grid, per_target=per_target, **FOLDS)
    return learner, oracles.tuned(inner.oracle, GRID, per_target)


def tuned_variants(inner):
    """A grid of whole learners, which are static, so that the choice is among several models."""
    path, wrapped = innermost(inner.learner), Alike(inner.learner)
    grid = {"base": [mtp.replaced(inner.learner, {path: setting}) for setting in GRID]}
    return mtp.Tuned(wrapped, grid, **FOLDS), oracles.tuned(inner.oracle, GRID)


def second(inner):
    return BASES["Joint" if inner.labels else "Smoother"]


def blend(inner):
    other = BASES["Logistic" if inner.labels else "Smoother"]
    learner = mtp.Stacked((inner.learner, mtp.Projected(other.learner, Tanh())), **FOLDS)
    return learner, oracles.blend(inner.oracle, oracles.projected(other.oracle))


WRAPPERS = {
    "Standardized": lambda p: (
        mtp.Standardized(p.learner, not p.labels),
        oracles.standardized(p.oracle, not p.labels),
    ),
    "Projected": lambda p: (mtp.Projected(p.learner, Tanh()), oracles.projected(p.oracle)),
    "Trimmed": lambda p: (mtp.Trimmed(p.learner, 0.8), oracles.trimmed(p.oracle)),
    "Stretched": lambda p: (Stretched(p.learner), oracles.stretched(p.oracle)),
    "Tuned": tuned,
    "TunedEach": functools.partial(tuned, per_target=True),
    "TunedVariants": tuned_variants,
    "Independent": lambda p: (mtp.Independent(p.learner), oracles.independent(p.oracle)),
    "Ensemble": lambda p: (mtp.Ensemble(Alike(p.learner), 2), oracles.ensemble(p.oracle)),
    "Stacked": lambda p: (
        mtp.Stacked(p.learner, second(p).learner, **FOLDS),
        oracles.stacked(p.oracle, second(p).oracle),
    ),
    "StackedBlend": blend,
    "Chain": lambda p: (mtp.Chain(p.learner), oracles.chain(p.oracle, False)),
    "ClassifierChain": lambda p: (mtp.ClassifierChain(p.learner), oracles.chain(p.oracle, True)),
    "Hierarchical": lambda p: (
        mtp.Hierarchical(p.learner, mtp.Hierarchy.from_parents(oracles.PARENTS)),
        oracles.hierarchical(p.oracle),
    ),
    "Thresholded": lambda p: (
        mtp.Thresholded(p.learner, "macro", **FOLDS),
        oracles.thresholded(p.oracle),
    ),
}
FOR_LABELS = ["ClassifierChain", "Hierarchical", "Thresholded"]
FOR_ANY = [name for name in WRAPPERS if name not in (*FOR_LABELS, "Stretched")]
QUICK = [
    *(f"{name} Smoother" for name in (*FOR_ANY, "Stretched")),
    *(f"{name} Logistic" for name in ("TunedEach", "StackedBlend", "Chain", "Hierarchical")),
    "Thresholded Votes",
    "Ensemble Thresholded Votes",
    "Projected TunedVariants Smoother",
]
SINGLES = [
    *(f"{name} Ridge" for name in (*FOR_ANY, "Stretched")),
    *(f"{name} {base}" for name in (*FOR_ANY, *FOR_LABELS) for base in ("Logistic", "Joint")),
    *(f"{name} Votes" for name in FOR_LABELS),
]
PAIRS = [
    *(f"{name} Tuned Smoother" for name in FOR_ANY if not name.startswith("Tuned")),
    *(f"{name} Standardized Smoother" for name in FOR_ANY if name != "Standardized"),
    *(f"{name} Thresholded Logistic" for name in ("Standardized", "Tuned", "TunedEach")),
    *(f"{name} Thresholded Logistic" for name in ("Independent", "Ensemble", *FOR_LABELS[:2])),
    *(f"{name} TunedEach Logistic" for name in ("Ensemble", "Stacked", "Chain", *FOR_LABELS)),
    *(f"Ensemble {name} Joint" for name in ("TunedVariants", "TunedEach", "Stacked")),
    *(f"{name} Ensemble Logistic" for name in ("Projected", "Independent", *FOR_LABELS)),
    *(f"{name} Hierarchical Logistic" for name in ("Standardized", "Tuned", "Thresholded")),
    *(f"Standardized {name} Smoother" for name in ("Stacked", "StackedBlend", "Stretched")),
    "Ensemble Chain Trimmed Ridge",
    "Stacked Projected Tuned Ridge",
    "Stretched Independent Smoother",
]
CASES = [
    *QUICK,
    *(pytest.param(case, marks=pytest.mark.wide) for case in SINGLES + PAIRS if case not in QUICK),
]


def built(case):
    *wrappers, base = case.split()
    pair = BASES[base]
    for name in reversed(wrappers):
        pair = Pair(*WRAPPERS[name](pair), pair.labels)
    return pair


def data(labels):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(oracles.ROWS + 16, 2)) * [1, 2] + [0.5, -1]
    y = x @ [[1, 1.5, 0.1], [0.3, 0.3, 0.05]] + rng.normal(size=(len(x), 3)) * [0.3, 0.6, 1]
    y += rng.normal(size=(len(x), 1))
    if labels:
        y = 1.0 * (y > [-0.2, 0.4, 0.3])
        y[:, 1] *= y[:, 0]  # as the hierarchy has it
    weight = rng.uniform(0.5, 1.5, oracles.ROWS)
    return x[: oracles.ROWS], y[: oracles.ROWS], weight, x[oracles.ROWS :], y[oracles.ROWS :]


def moments(points, weights):
    """Each row's means, and its products of every two targets."""
    weighted = weights[..., None] * points
    return weighted.sum(1), weighted.swapaxes(1, 2) @ points


def verbs_and_answers(want, labels, known, x_train, x, y):
    """For each verb, a call of it and the oracle's answer, which is None for a refusal."""
    given = np.where(np.arange(3) == known, y, np.nan)

    def kept(y_hat):
        return np.where(np.isnan(given), y_hat, given)

    def of_cloud(model, given=None):
        found = mtp.distribution(model, x, given=given)
        return moments(found.points, found.weights) if want.exact_cloud else found.weights.sum(1)

    def cloud_of(given):
        return moments(*want.cloud(x, given)) if want.exact_cloud else np.ones(len(x))

    yield lambda m: mtp.predict(m, x), lambda: want.predict(x)
    yield (
        lambda m: mtp.predict(m, x, pairs=([3, 0], [2, 1])),
        lambda: want.predict(x)[[3, 0], [2, 1]],
    )
    yield (
        lambda m: mtp.predict(m, x, given=given),
        want.condition and (lambda: kept(want.condition(x, given))),
    )
    yield lambda m: mtp.predict_members(m, x), want.members and (lambda: want.members(x))
    yield (
        lambda m: mtp.out_of_bag(m, x_train),
        want.out_of_bag and (lambda: want.out_of_bag(x_train)),
    )
    yield of_cloud, (lambda: cloud_of(None)) if want.forecasts else None
    if want.forecasts and (want.condition or want.label_sets):
        yield lambda m: of_cloud(m, given), lambda: cloud_of(given)
    if want.exact_cloud:
        yield (
            lambda m: mtp.predict(m, x, decoder=mtp.decode.Mean()),
            want.cloud and (lambda: cloud_of(None)[0]),
        )
    if labels:
        yield lambda m: mtp.marginals(m, x), lambda: want.mean(x, None)
        can_condition = want.condition or want.label_sets or None
        yield (
            lambda m: mtp.marginals(m, x, given=given),
            can_condition and (lambda: kept(want.mean(x, given))),
        )
    table = want.cloud(x, None)[1] if want.label_sets else None
    some_labels, listed = 1.0 * (y > 0), want.label_sets or None
    index = (some_labels @ [4, 2, 1]).astype(int)
    yield (
        lambda m: jnp.exp(mtp.log_prob(m, x, some_labels)),
        listed and (lambda: table[np.arange(len(x)), index]),
    )
    yield lambda m: mtp.top_k(m, x, 2).masses, listed and (lambda: -np.sort(-table)[:, :2])


@pytest.mark.parametrize("case", CASES)
def test_right_or_refused(case, key):
    learner, oracle, labels = built(case)
    x, y, weight, x_new, y_new = data(labels)
    model = mtp.fit(learner, x, y, weight=weight, key=key)
    want = oracle(x, y, np.tile(weight[:, None], 3))
    # A regressor chain's definition is exact only if the known target comes first.
    known = 0 if "Chain" in case and not labels else 2
    cells = list(verbs_and_answers(want, labels, known, x, x_new, y_new))

    def draw(model):
        return mtp.sample(model, x_new, 4000, key=key)

    refused = [verb for verb, answer in cells if answer is None] + [draw] * (not want.forecasts)
    for verb in refused:
        with pytest.raises(
            mtp.Unsupported, match=rf"^{type(learner).__name__}\(.*\. [A-Z]"
        ) as error:
            verb(model)
        assert "Model" not in str(error.value)

    verbs, answers = zip(*(cell for cell in cells if cell[1] is not None), strict=True)
    found, draws = jax.jit(lambda m: ([verb(m) for verb in verbs], want.forecasts and draw(m)))(
        model
    )
    for number, (ours, answer) in enumerate(zip(found, answers, strict=True)):
        close = functools.partial(assert_allclose, rtol=1e-3, atol=2e-3, err_msg=f"verb {number}")
        jax.tree.map(close, ours, answer())
    if want.forecasts and want.exact_cloud:
        mean, products = moments(*want.cloud(x_new, None))
        variance = np.maximum(np.diagonal(products, 0, 1, 2) - mean**2, 0)
        assert (np.abs(draws.mean(0) - mean) < 5 * np.sqrt(variance / len(draws)) + 2e-3).all()
