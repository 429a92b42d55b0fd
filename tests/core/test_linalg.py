import re

import jax
import numpy as np
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax.core import linalg


def test_mapped_factorisations_agree_with_numpy(rng):
    roots = rng.normal(size=(2, 3, 30, 60))
    matrices = roots @ roots.swapaxes(2, 3)
    found = jax.jit(jax.vmap(jax.vmap(linalg.cholesky)))(matrices)
    assert_allclose(found, np.linalg.cholesky(matrices), atol=1e-4)


def test_no_large_batch_reaches_lapack(problem, key):
    """Two such batches at once hang jaxlib on a machine with two cores."""
    x, y, _ = problem
    program = jax.jit(lambda x: mtp.cross_predict(mtp.auto(), x, y, key=key)).lower(x).as_text()
    calls = re.findall(r"custom_call @lapack.* : \(tensor<([\dx]+)xf32", program)
    shapes = [tuple(map(int, call.split("x"))) for call in calls]
    assert len(shapes) > 4
    assert all(len(s) == 2 or np.prod(s) * min(s[-2:]) < 10_000 for s in shapes), shapes
