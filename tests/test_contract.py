"""Every learner keeps the contract. A new one joins with one line."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mtpjax as mtp
from mtpjax.testing import _equations, check

pytestmark = pytest.mark.usefixtures("quick_compilation")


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


NO_GRADIENT_CHECK = {"gradients": False}  # covered through the parts; it would only cost time
LEARNERS = {
    "ridge": (mtp.Ridge(0.5), {}),
    "kernel ridge": (mtp.KernelRidge(mtp.kernels.RBF(), 0.3), {}),
    "svr": (mtp.SVR(mtp.kernels.RBF(0.4)), {}),
    "tree": (mtp.Tree(leaf_size=2), {}),
    "extra trees": (mtp.Forest(3, features=2, splits="random"), NO_GRADIENT_CHECK),
    "chain": (mtp.Standardized(mtp.Chain(mtp.Ridge(), (1, 2, 0)), targets=True), {}),
    "trimmed": (mtp.Independent(mtp.Trimmed(mtp.KernelRidge(), 0.63)), {}),
    "mmerc": (mtp.mmerc(mtp.Forest(2), 4), NO_GRADIENT_CHECK),
    "own learner": (mtp.Ensemble(mtp.Chain(ShrunkMean(), inputs="cv"), 3, bootstrap=True), {}),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_contract(name):
    learner, options = LEARNERS[name]
    check(learner, **options)


def test_check_catches_a_learner_that_ignores_weights():
    @mtp.value
    class Careless:
        def fit(self, x, y, weight, key):
            return MeanModel(y.mean(0))

    with pytest.raises(AssertionError, match="Weight 0 equals deleting"):
        check(Careless())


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

        return len(list(_equations(jax.make_jaxpr(run)(np.ones((60, 2))).jaxpr)))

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
