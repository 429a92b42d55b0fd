import jax
import numpy as np
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax.runtime import batching


def test_the_budget_changes_results_by_rounding_only(problem, key, monkeypatch):
    x, y, _ = problem
    learner = mtp.Ensemble(mtp.Chain(mtp.KernelRidge(), "random"), 7)
    whole = mtp.predict(mtp.fit(learner, x, y, key=key), x)
    monkeypatch.setattr(batching, "CPU_BYTES", 200_000)
    jax.clear_caches()
    assert_allclose(mtp.predict(mtp.fit(learner, x, y, key=key), x), whole, atol=1e-5)
    jax.clear_caches()


def test_rows_run_under_the_budget():
    def kernel_sums(rows):
        return jax.numpy.exp(rows[:, None] - jax.numpy.arange(10_000.0)).cumsum(1)[:, -1]

    program = jax.jit(lambda rows: batching.map_rows(kernel_sums, rows)).lower(np.ones(100_003))
    assert program.compile().memory_analysis().temp_size_in_bytes < 8 * batching.budget()


def test_equal_weights_still_get_a_gradient_each(problem):
    x, y, x_new = problem

    def total(weight, y):
        return mtp.predict(mtp.fit(mtp.Ridge(), x, y, weight=weight), x_new).sum()

    together = jax.grad(total)(np.ones_like(y), y)
    assert_allclose(together[:, 2], jax.grad(total)(np.ones(len(y)), y[:, 2]), atol=1e-5)
