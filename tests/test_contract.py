"""Every learner keeps the contract. A new one joins with one line."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mtpjax as mtp
from mtpjax.core.values import parts
from mtpjax.kernels import RBF, Linear
from mtpjax.testing import check, check_coverage
from mtpjax.testing.contract import equations


@mtp.value
class MeanModel:
    mean: jax.Array

    def predict(self, x):
        return jnp.broadcast_to(self.mean, (len(x), len(self.mean)))


@mtp.value
class ShrunkMean:
    prior: float = 1.0

    def fit(self, x, y, weight, key):
        return MeanModel((weight * y).sum(0) / (weight.sum(0) + self.prior))


def init(key, features, outputs):
    return jax.random.normal(key, (features, outputs))


def apply(parameters, x):
    return jnp.tanh(x) @ parameters


NO_GRADIENTS = {"gradients": False}  # it refuses them, or they are checked through its parts
LABELS = {"labels": True}
TREE = mtp.Hierarchy.from_parents([-1, 0, -1])
BRIEFLY = mtp.Train(steps=30)
QUICK = {
    "own learner": (ShrunkMean(), {}),
    "ridge": (mtp.Ridge(0.5), {}),
}
WIDE = {
    "kernel ridge": (mtp.KernelRidge(RBF(), 0.3), {}),
    "svr": (mtp.SVR(RBF(0.4)), {}),
    "tree": (mtp.Tree(leaf_size=2), {}),
    "extra trees": (mtp.Forest(3, features=2, splits="random"), NO_GRADIENTS),
    "binned forest": (mtp.Forest(3, 3, bins=8), NO_GRADIENTS),
    "boosted": (mtp.Boosted(folds=2), NO_GRADIENTS),
    "modal": (mtp.ForestMode(1.0, mtp.Forest(3)), NO_GRADIENTS),
    "network": (mtp.MLP(4, optimizer=BRIEFLY), NO_GRADIENTS),
    "own network": (mtp.Network(init, apply, optimizer=BRIEFLY), NO_GRADIENTS),
    "mixture": (mtp.MLP(4, mtp.losses.Mixture(2, "full"), optimizer=BRIEFLY), NO_GRADIENTS),
    "end to end": (mtp.EndToEnd(mtp.Chain(mtp.Linear()), optimizer=BRIEFLY), NO_GRADIENTS),
    "linear": (mtp.Linear(penalty=mtp.penalties.L2(0.5)), {}),
    "log loss": (mtp.Linear(mtp.losses.LogLoss(), mtp.penalties.L2(0.5)), LABELS | NO_GRADIENTS),
    "graph": (mtp.GraphRidge(np.ones((3, 3)), 2.0), {}),  # its Laplacian repeats an eigenvalue
    "reduced rank": (mtp.ReducedRank(2, alpha=0.5), {}),
    "kronecker": (
        mtp.KroneckerRidge(Linear(), RBF(0.3)),
        {"t": np.cos(np.arange(8.0) ** 2).reshape(4, 2)},
    ),
    "two step": (mtp.TwoStepRidge(RBF(0.3)), NO_GRADIENTS),
    "kronecker sum": (mtp.KroneckerSum([(RBF(), RBF())]), NO_GRADIENTS),
    "chain": (mtp.Standardized(mtp.Chain(mtp.Ridge(), (1, 2, 0)), targets=True), {}),
    "trimmed": (mtp.Independent(mtp.Trimmed(mtp.KernelRidge(), 0.63)), {}),
    "projected": (mtp.Projected(mtp.Ridge(), mtp.Nystrom(size=8)), NO_GRADIENTS),
    "mmerc": (mtp.mmerc(mtp.Forest(2), 4), NO_GRADIENTS),
    "ensemble": (mtp.Ensemble(mtp.Chain(ShrunkMean(), inputs="cv"), 3, bootstrap=True), {}),
    "blend": (
        mtp.Stacked((mtp.Tuned(mtp.Ridge(), {"alpha": [1, 30]}), mtp.Ridge(3))),
        NO_GRADIENTS,
    ),
    "calibrated": (mtp.Calibrated(mtp.Ridge(0.5), 2), NO_GRADIENTS),
    "transformed": (mtp.Transformed(mtp.Ridge(0.5), (jnp.arcsinh, jnp.sinh), 2), {}),
    "classifier chain": (mtp.ClassifierChain(mtp.Logistic(), (2, 0, 1)), LABELS),
    "thresholds": (mtp.Thresholded(mtp.Hierarchical(mtp.Logistic(), TREE)), LABELS | NO_GRADIENTS),
}
LEARNERS = QUICK | WIDE


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.wide) for n in WIDE)])
def test_contract(name):
    learner, options = LEARNERS[name]
    check(learner, **options)


def test_every_built_in_learner_is_checked():
    public = [getattr(mtp, name) for name in mtp.__all__]
    covered = {type(part) for learner, _ in LEARNERS.values() for part in parts(learner)}
    assert {item for item in public if isinstance(item, type) and hasattr(item, "fit")} <= covered


FORECASTERS = {
    "kernel ridge": mtp.KernelRidge(),
    "forest": mtp.Forest(),
    "kronecker": mtp.KroneckerRidge(),
    "two step": mtp.TwoStepRidge(RBF()),
    "kronecker sum": mtp.KroneckerSum([(RBF(), RBF())]),
    "erc": mtp.erc(mtp.Ridge(), 3),
    "chain": mtp.Chain(mtp.KernelRidge()),
    "calibrated": mtp.Calibrated(ShrunkMean()),
    "transformed": mtp.Transformed(mtp.KernelRidge(), (jnp.arcsinh, jnp.sinh)),
    "linear Gaussian": mtp.Linear(mtp.losses.Gaussian()),
    "quantile network": mtp.MLP((16,), mtp.losses.Quantiles()),
    "auto": mtp.auto(),
}


@pytest.mark.wide
@pytest.mark.parametrize("name", FORECASTERS)
def test_intervals_hold_what_they_say(name):
    check_coverage(FORECASTERS[name])  # its own example checks `Ridge`


def test_check_coverage_catches_a_distribution_without_noise():
    @mtp.value
    class SureModel(mtp.Wrapper):
        base: object

        def distribution(self, x, given, key):
            return mtp.Points.of(self.predict(x)[:, None])

    fit = lambda self, *problem: SureModel(ShrunkMean().fit(*problem))  # noqa: E731
    with pytest.raises(AssertionError, match="90% interval"):
        check_coverage(mtp.value(type("Sure", (), {"fit": fit}))())


def mean_of(y, weight):
    return MeanModel((weight * y).sum(0) / weight.sum(0))


@pytest.mark.parametrize(
    ("fit", "flags", "rule"),
    [
        (lambda x, y, weight: MeanModel(y.mean(0)), {}, "A target of weight 0"),
        (lambda x, y, weight: MeanModel(y.mean(0)), {"random": True}, "A target of weight 0"),
        (lambda x, y, weight: mean_of(y, weight > 0), {"random": True}, "size of a weight"),
        (lambda x, y, weight: mean_of(y + x.mean(), weight), {}, "features of a row of weight 0"),
        (lambda x, y, weight: mean_of(y, weight**2), {}, "weight 2 equals repeating"),
        (lambda x, y, weight: mean_of(y + x, weight), {"shift_invariant": True}, "shift_invariant"),
        (lambda x, y, weight: mean_of(y + x, weight), {"fills_missing": True}, "fills_missing"),
    ],
)
def test_check_catches_a_careless_learner(fit, flags, rule):
    careless = mtp.value(type("Careless", (), flags | {"fit": lambda self, *a: fit(*a[:3])}))
    with pytest.raises(AssertionError, match=rule):
        check(careless())


def test_check_catches_a_distribution_that_ignores_given():
    @mtp.value
    class Deaf:
        base: object

        def fit(self, *problem):
            return Deaf(self.base.fit(*problem))

        def predict(self, x):
            return self.base.predict(x)

        def condition(self, x, given, key):
            return self.predict(x)

        def distribution(self, x, given, key):
            return mtp.Points.of(self.predict(x)[:, None])

    with pytest.raises(AssertionError, match="keeps a given target fixed"):
        check(Deaf(ShrunkMean()))


def test_check_catches_a_wrong_gradient():
    @mtp.value
    class Detached:
        def fit(self, x, y, weight, key):
            return ShrunkMean().fit(x, jax.lax.stop_gradient(y), weight, key)

    with pytest.raises(AssertionError, match="with respect to y"):
        check(Detached())


def test_program_size_does_not_grow(key):
    def size(targets, members, trees, folds):
        def run(x):
            learner, y = mtp.mmerc(mtp.Forest(trees), members), np.ones((60, targets))
            return mtp.cross_predict(learner, x, y, folds=folds, key=key)

        return len(list(equations(jax.make_jaxpr(run)(np.ones((60, 2))).jaxpr)))

    # Only the loops that batch the work appear.
    assert size(60, 40, 100, 20) < 1.1 * size(2, 5, 2, 2)


def test_import_starts_no_backend_and_no_extra():
    program = (
        "import os, sys, jax; before = dict(os.environ), dict(jax.config.values)\n"
        "import mtpjax; from jax._src import xla_bridge\n"
        "mtpjax.mmerc(mtpjax.SVR())\n"
        "assert not xla_bridge.backends_are_initialized()\n"
        "assert before[0] == dict(os.environ) and before[1].items() <= jax.config.values.items()\n"
        "assert not {'pandas', 'sklearn', 'matplotlib', 'pooch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
