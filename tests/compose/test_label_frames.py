import numpy as np
import pandas as pd

import mtpjax as mtp


def test_a_hierarchy_meets_a_frame_by_name_and_its_distribution_is_points(rng):
    tree = mtp.Hierarchy.from_paths(["a/b", "c"])
    x = rng.normal(size=(60, 3))
    y = np.asarray(tree.close(x > 0))
    learner, decoder = mtp.Hierarchical(mtp.Logistic(), tree), mtp.decode.HLoss(tree)
    plain = mtp.fit(learner, x, y)
    named = mtp.fit(learner, x, pd.DataFrame(y, columns=tree.names).iloc[:, ::-1])
    found = mtp.distribution(named, x)
    assert isinstance(found, mtp.Points)
    np.testing.assert_allclose(found.mean()[:, ::-1], mtp.marginals(plain, x), atol=1e-4)
    np.testing.assert_array_equal(
        mtp.predict(named, x, decoder=decoder)[:, ::-1], mtp.predict(plain, x, decoder=decoder)
    )
