import jax
import numpy as np
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans

import mtpjax as mtp


def decoded(points, k):
    return jax.jit(lambda p: mtp.decode.LargestCluster(k)(mtp.Points.of(p)))(
        np.asarray(points, float)
    )


def test_matches_kmeans_on_separate_clusters(rng):
    label = rng.permuted(np.tile([0] * 5 + [1] * 3 + [2] * 2, (20, 1)), axis=1)
    points = 10 * np.eye(3)[label] + rng.normal(size=(20, 10, 3))
    for row, found in zip(points, decoded(points, 3), strict=True):
        kmeans = KMeans(3, n_init=5, random_state=0).fit(row)
        assert_allclose(
            found, kmeans.cluster_centers_[np.bincount(kmeans.labels_).argmax()], atol=1e-5
        )


def test_fewer_distinct_points_than_clusters_and_nan():
    points = np.array([[1, 7, 7, 1, 7, 7], [3] * 6, [1, 1, 1, 1, 1, np.nan]])[..., None]
    assert_allclose(decoded(points, 5)[:, 0], [7, 3, np.nan], rtol=1e-6)


def test_rounding_does_not_break_a_tie(rng):
    points = rng.normal(size=(200, 2, 3))
    assert_allclose(decoded(points, 5), points[:, 0], atol=1e-6)
