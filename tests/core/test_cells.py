import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import mtpjax as mtp


def test_cells_with_repeats_reach_any_learner(problem, rng):
    x, _, x_new = problem
    cells = mtp.Cells(rng.integers(120, size=200), rng.integers(3, size=200), rng.random(200), 3)
    weight = rng.uniform(0, 2, 200)

    def fitted(cells):
        return mtp.predict(mtp.fit(mtp.Ridge(), x, cells, weight=weight), x_new)

    for j in range(3):
        own = cells.targets == j
        peer = Ridge().fit(x[cells.rows[own]], cells.values[own], weight[own])
        assert_allclose(fitted(cells)[:, j], peer.predict(x_new), atol=1e-5)
    traced = jax.jit(fitted)
    assert_allclose(traced(cells), fitted(cells), atol=1e-5)
    assert np.isnan(traced(mtp.Cells(cells.rows + 1, cells.targets, cells.values, 3))).all()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (mtp.Cells([1, 120], [0, 1], [1, 2]), "start at 1"),
        (mtp.Cells([0, 1], [0, 0.5], [1, 2]), "whole numbers"),
        (mtp.Cells([0, 1], [0, 1], [1]), "one length"),
        (mtp.Cells([0, 1], [0, 10**8], [1, 2]), "limited to"),
    ],
)
def test_bad_cells_are_refused(problem, cells, message):
    with pytest.raises(ValueError, match=message):
        mtp.fit(mtp.Ridge(), problem[0], cells)
