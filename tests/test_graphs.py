import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.sparse import csgraph
from sklearn.neighbors import kneighbors_graph

import mtpjax as mtp
from mtpjax import graphs
from mtpjax.penalties import L2, Graph, Group

laplacian = jax.jit(graphs.TargetGraph.laplacian)


@pytest.mark.parametrize("density", [0.02, 0.9])
def test_matrices_match_scipy(rng, density):
    ties = rng.random((50, 50)) * (rng.random((50, 50)) < density)
    ties[0], ties[:, 0] = 0, 0
    both = (ties + ties.T) / 2
    graph = graphs.from_matrix(ties)
    assert_allclose(laplacian(graph), csgraph.laplacian(both), atol=1e-5)
    sparse = graphs.normalized(scipy.sparse.csr_array(ties))
    assert_allclose(laplacian(sparse), csgraph.laplacian(both, normed=True), atol=1e-5)
    found = np.asarray(jax.jit(lambda graph: graphs.resolved(graph, 50).component)(graph))
    expected = csgraph.connected_components(both)[1]
    assert ((found == found[:, None]) == (expected == expected[:, None])).all()


def test_other_sources(rng):
    t = rng.normal(size=(12, 2))
    ties = kneighbors_graph(t, 3).toarray()
    assert_allclose(laplacian(graphs.nearest(t + 1e7, 3)), csgraph.laplacian((ties + ties.T) / 2))
    assert_allclose(laplacian(graphs.alike(4)), np.eye(4) - 0.25)
    # Minimising over the root, which is last here, leaves the Schur complement.
    rooted = np.asarray(laplacian(graphs.from_edges([(0, 1), (0, 2), (4, 0), (4, 3)], 5)))
    tree = mtp.Hierarchy.from_paths(["a/b", "a/c", "d"])
    expected = rooted[:4, :4] - np.outer(rooted[4, :4], rooted[4, :4]) / rooted[4, 4]
    assert_allclose(laplacian(graphs.from_hierarchy(tree)), expected)
    turned = graphs.from_hierarchy(tree).for_targets(tree.names[::-1])
    assert_allclose(laplacian(turned), expected[::-1, ::-1])


def test_penalties_follow_their_formulas(rng):
    left, right, ties = rng.normal(size=(5, 2)), rng.normal(size=(2, 4)), rng.random((4, 4))
    coef = left @ right
    gaps = ((coef[:, None] - coef[..., None]) ** 2).sum(0)
    for penalty, expected in (
        (Graph(ties, 3), 3 * (ties * gaps).sum()),
        (Group(3), 3 * np.linalg.norm(coef, axis=1).sum()),
        (L2(3), 3 * (coef**2).sum()),
    ):
        found = jax.jit(lambda p: (p(coef), p.on_factors(left, right)))(penalty)
        assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph([[0, -1], [-1, 0]]), "negative"),
        (lambda: Graph(scipy.sparse.csr_array([[0, -1], [1, 0]])), "negative"),
        (lambda: mtp.GraphRidge([[0, 1], [1, 2], [2, 3]]), "from_edges"),
        (lambda: graphs.from_edges([(1, 3)], 3), "from 0 to 2"),
        (lambda: graphs.from_edges([(0, 1, 0.5)], 3), r"shape \(E, 2\)"),
        (lambda: graphs.nearest(np.eye(3), 3), "from 1 to 2"),
    ],
)
def test_bad_graphs_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
