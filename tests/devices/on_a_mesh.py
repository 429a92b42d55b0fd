"""Run on four devices by test_processes.py."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax.runtime import batching

AUTO = jax.make_mesh((2, 2), ("hosts", "cards"), (AxisType.Auto,) * 2)
EXPLICIT = jax.make_mesh((4,), ("cards",), (AxisType.Explicit,))
KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def _whole_shares(monkeypatch):
    """A device's share is one batch, so that its size shows in the program."""
    monkeypatch.setattr(batching, "_enough", lambda total, cost: total)


def shares(array):
    return [len(shard.data) for shard in array.addressable_shards]


def stacks_on_a_device(function, argument, shape):
    """Check a result against one device's. Returns how many arrays of `shape` a device stacks."""
    expected = jax.jit(function)(argument)
    with jax.set_mesh(AUTO):
        program = jax.jit(function).lower(argument).compile()
        assert_allclose(program(argument), expected, atol=2e-5)
    return max(map(int, re.findall(rf"f32\[(\d+),{shape}\]", program.as_text())))


@pytest.mark.parametrize("mesh", [AUTO, EXPLICIT], ids=["auto", "explicit"])
def test_each_device_holds_its_members_and_rows(mesh, problem, tmp_path):
    x, y, _ = problem
    learner = mtp.Ensemble(mtp.Ridge(), 8, bootstrap=True)
    expected = mtp.distribution(mtp.fit(learner, x, y, key=KEY), x)
    with jax.set_mesh(mesh):
        rows = jax.device_put(x, P(mesh.axis_names))
        model = mtp.fit(learner, rows, y, key=KEY)
        y_hat, median = mtp.predict(model, rows), mtp.distribution(model, rows).quantile(0.5)
        few = mtp.predict(model, x[:1])
        with pytest.raises(ValueError, match=r"NaN in 1 cells, first at \[119, 3\]"):
            mtp.predict(model, jax.device_put(np.where(x == x[-1, -1], np.nan, x), rows.sharding))
    assert shares(model.members.coef) == [2] * 4 and shares(y_hat) == [30] * 4
    mtp.save(tmp_path / "model", model)
    for found in y_hat, mtp.predict(model, x), mtp.predict(mtp.load(tmp_path / "model"), x):
        assert_allclose(found, expected.mean(), atol=1e-5)
    assert_allclose(few, expected.mean()[:1], atol=1e-5)
    assert_allclose(median, expected.quantile(0.5), atol=1e-5)


def test_each_device_grows_its_trees(problem):
    x, y, x_new = problem
    expected = mtp.predict(mtp.fit(mtp.Forest(8), x, y, key=KEY), x_new)
    with jax.set_mesh(EXPLICIT):
        model = mtp.fit(mtp.Forest(8), x, y, key=KEY)
        assert_allclose(mtp.predict(model, x_new), expected, atol=1e-6)
    assert shares(model.structure.threshold) == [2] * 4


def test_folds_that_do_not_divide_evenly(problem):
    x, y, _ = problem
    assert (
        stacks_on_a_device(
            lambda x: mtp.cross_predict(mtp.KernelRidge(), x, y, folds=7), x, "103,103"
        )
        == 2
    )


def test_grid_points(problem):
    x, y, _ = problem
    learner = mtp.Tuned(mtp.KernelRidge(), {"kernel.gamma": np.geomspace(0.03, 1, 12)})
    assert stacks_on_a_device(lambda x: mtp.fit(learner, x, y).scores, x, "120,120") == 3


def test_gradients_pass_through_the_devices(problem):
    x, y, x_new = problem

    def total(alpha):
        model = mtp.fit(mtp.Ensemble(mtp.Ridge(alpha), 7, bootstrap=True), x, y, key=KEY)
        return mtp.predict(model, x_new).sum()

    assert stacks_on_a_device(jax.grad(total), 5.0, "120,4") == 2


@pytest.mark.parametrize(
    "learner",
    [mtp.Standardized(mtp.Ridge()), mtp.Logistic(), mtp.Linear(mtp.losses.Huber())],
    ids=repr,
)
def test_no_device_gathers_the_rows_of_a_linear_fit(learner, rng):
    x = rng.normal(size=(1004, 5)).astype(np.float32)
    y = (x[:, :2] + rng.normal(size=(1004, 2)) > 0).astype(np.float32)

    def marginals(x, y):
        model = mtp.fit(learner, x, y)
        return (mtp.marginals if isinstance(learner, mtp.Logistic) else mtp.predict)(model, x)

    expected = marginals(x, y)
    with jax.set_mesh(AUTO):
        rows = jax.device_put((x, y), P(AUTO.axis_names))
        program = jax.jit(marginals).lower(*rows).compile()
        assert_allclose(program(*rows), expected, atol=1e-4)
    assert "[251,5]" in program.as_text()
    assert not re.search(r"\[1004,[2-9]|[2-9],1004\]", program.as_text())
