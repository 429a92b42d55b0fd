"""A user who has made JAX's promotion of ranks and dtypes strict gets the same results."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax import decode, kernels, losses, metrics, penalties
from mtpjax.testing.trial import Trial
from mtpjax.testing.verbs import check_verbs
from tests.test_contract import LEARNERS, TREE

pytestmark = pytest.mark.wide


def strictly(function):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        return function()


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_traces_under_vmap_and_grad(name):
    learner, options = LEARNERS[name]
    trial = Trial.of(learner, options.get("labels", False), options.get("t"))

    def total(x, weight):
        return trial._replace(x=x, weight=weight).outputs().sum()

    refuses_gradients = name in (
        "modal",
        "network",
        "own network",
        "mixture",
        "boosted",
        "end to end",
    )
    function = total if refuses_gradients else jax.grad(total, (0, 1))
    stacked = np.stack([trial.x] * 2), np.stack([trial.weight] * 2)
    strictly(lambda: jax.jit(jax.vmap(function)).lower(*stacked))


@pytest.mark.parametrize("name", ["chain", "extra trees", "classifier chain", "kronecker"])
def test_every_verb(name):
    learner, options = LEARNERS[name]
    strictly(lambda: check_verbs(Trial.of(learner, options.get("labels", False), None), 1e-3))


@pytest.mark.parametrize("traced", [False, True])
def test_functions_that_users_call_themselves(problem, key, traced):
    x, y, _ = problem
    on, scores = 1.0 * (y > 0), jax.nn.sigmoid(x[:, :3])
    cloud, labels = mtp.Points.of(x.reshape(8, 20, 3)), mtp.IndependentLabels(jax.numpy.asarray(y))

    def results(x, y, on, scores, cloud, labels):
        yield [
            f(y, scores)
            for f in (metrics.mse, metrics.r2, metrics.arrmse, metrics.ucf, metrics.c_index)
        ]
        yield [f(on, scores) for f in (metrics.auc, metrics.average_precision, metrics.rank_loss)]
        yield [
            f(on, on[::-1], TREE)
            for f in (metrics.h_loss, metrics.hmc_loss, metrics.hierarchical_f1)
        ]
        yield metrics.f1(on, on[::-1], "macro"), metrics.hamming(on, on), losses.soft_ucf(y, scores)
        yield [
            k(x, x)
            for k in (
                kernels.RBF(),
                kernels.Laplacian(),
                kernels.Polynomial() + 1,
                kernels.Tanimoto(),
                kernels.Identity(),
            )
        ]
        yield [f(y[0], scores[0]) for f in (losses.Huber(), losses.SoftUCF(), losses.Correntropy())]
        yield [f(y) for f in (penalties.Graph(TREE), penalties.TraceNorm(), penalties.Group())]
        yield TREE.close(on), decode.HLoss(TREE)(scores), decode.HMCLoss(TREE)(scores)
        yield [f(cloud) for f in (decode.Mean(), decode.Mode(), decode.LargestCluster())]
        yield [
            f(labels)
            for f in (decode.Exact(), decode.Beam(2), decode.ExampleF1(), decode.Hamming())
        ]
        yield (
            cloud.quantile([0.1, 0.9]),
            cloud.variance(),
            cloud.sample(2, key),
            labels.quantile(0.5),
        )
        yield mtp.leave_one_out(mtp.Ridge(), x, y)
        yield mtp.cross_validate(
            mtp.Logistic(), x, on, metrics=[metrics.auc, metrics.arrmse], folds=2
        ).scores

    def run():
        listed = lambda *arrays: list(results(*arrays))  # noqa: E731
        return (jax.jit(listed) if traced else listed)(x, y, on, scores, cloud, labels)

    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), strictly(run), run())


def test_synthetic_data(key):
    assert_allclose(strictly(lambda: mtp.data.multimodal(key)).y, mtp.data.multimodal(key).y)
