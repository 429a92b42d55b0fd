import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as peer
from sklearn.linear_model import LogisticRegression

import mtpjax as mtp
from mtpjax import Hierarchy, decode, metrics

TREE = Hierarchy.from_parents([3, 0, 0, -1, 3, 1, -1])
DAG = Hierarchy.from_parents([3, [0, 4], [0, 6], None, 3, [1, 2], None])
SETS = np.array(list(itertools.product([0.0, 1.0], repeat=7)))


def closed_sets(hierarchy):
    parent, child = hierarchy.edges.T
    return SETS[(SETS[:, child] <= SETS[:, parent]).all(1)]


def h_losses(y, y_hat, hierarchy):
    wrong = y != y_hat
    first = [
        wrong[..., i] & ~wrong[..., list(up)].any(-1) for i, up in enumerate(hierarchy.ancestors)
    ]
    return np.stack(first, -1) @ hierarchy.costs()


def test_the_three_ways_to_write_a_hierarchy_agree():
    names = ["a/b", "a", "c"]
    expected = Hierarchy(((1,), (), ()), names)
    assert Hierarchy.from_paths(["c", "a/b"], names) == expected
    assert Hierarchy.from_edges([("a", "a/b")], names) == expected
    assert Hierarchy.from_parents({"a/b": "a", "a": None, "c": []}) == expected
    assert Hierarchy.from_parents(["a", None, None], names) == expected
    np.testing.assert_allclose(DAG.costs(), [1 / 4, 3 / 8, 5 / 8, 1 / 2, 1 / 4, 1, 1 / 2])


def test_cycles_and_unknown_labels_are_named():
    with pytest.raises(ValueError, match="cycle: a → b → a"):
        Hierarchy.from_edges([("a", "b"), ("b", "a")])
    with pytest.raises(ValueError, match="'c' is an unknown label"):
        Hierarchy.from_edges([("a", "c")], ["a", "b"])
    with pytest.raises(ValueError, match="7 labels, but y has 2"):
        mtp.fit(mtp.Hierarchical(mtp.Logistic(), TREE), np.eye(2), np.eye(2))
    with pytest.raises(ValueError, match="needs a tree"):
        decode.HLoss(DAG)


def test_the_h_loss_decoder_matches_brute_force(rng):
    sets = closed_sets(TREE)
    joint = rng.dirichlet(np.full(len(sets), 0.2), 300)
    risk = joint @ h_losses(sets[:, None], sets, TREE)
    found = np.asarray(jax.jit(decode.HLoss(TREE).__call__)(joint @ sets))
    np.testing.assert_allclose((joint * h_losses(sets, found[:, None], TREE)).sum(1), risk.min(1))


@pytest.mark.parametrize("hierarchy", [TREE, DAG])
def test_the_hmc_decoder_matches_brute_force_on_inconsistent_marginals(rng, hierarchy):
    sets, q = closed_sets(hierarchy), rng.random((2000, 7))
    gain = hierarchy.costs() * (1.5 * q - (1 - q))
    found = jax.jit(decode.HMCLoss(hierarchy, alpha=1.5).__call__)(q)
    np.testing.assert_array_equal(found, sets[(gain @ sets.T).argmax(1)])


def test_the_model_multiplies_conditionals_that_are_fitted_where_the_parents_are_on(rng, key):
    x, sets = rng.normal(size=(200, 3)), closed_sets(DAG)
    y = sets[(x @ rng.normal(size=(3, len(sets))) + rng.gumbel(size=(200, len(sets)))).argmax(1)]
    deepest = y.copy()
    for parent, child in DAG.edges:
        deepest[y[:, child] > 0, parent] = 0
    model = mtp.fit(mtp.Hierarchical(mtp.Logistic(), DAG), x, deepest)
    joint = np.ones((200, len(sets)))
    for i, parents in enumerate(map(list, DAG.parents)):
        rows = y[:, parents].all(1)
        p = LogisticRegression(tol=1e-9).fit(x[rows], y[rows, i]).predict_proba(x)
        joint *= np.where(sets[:, parents].all(1), p[:, sets[:, i].astype(int)], 1)
    found = np.asarray(mtp.marginals(model, x))
    np.testing.assert_allclose(found, joint @ sets, atol=2e-4)
    assert (found[:, DAG.edges[:, 1]] <= found[:, DAG.edges[:, 0]]).all()
    np.testing.assert_array_equal(mtp.predict(model, x), found > 0.5)
    modes = sets[joint.argmax(1)]
    np.testing.assert_array_equal(mtp.predict(model, x, decoder=decode.Exact()), modes)
    np.testing.assert_allclose(mtp.log_prob(model, x, modes), np.log(joint.max(1)), atol=1e-3)
    np.testing.assert_allclose(mtp.sample(model, x, 4000, key=key).mean(0), found, atol=0.04)
    given = np.tile([np.nan, 1, 0, *[np.nan] * 4], (200, 1))
    joint *= (sets[:, 1] == 1) & (sets[:, 2] == 0)
    expected = joint @ sets / joint.sum(1, keepdims=True)
    np.testing.assert_allclose(mtp.marginals(model, x, given=given), expected, atol=2e-4)


def test_hierarchical_metrics_follow_their_definitions(rng):
    y, y_hat = (rng.random((2, 40, 7)) < 0.3).astype(float)
    expected = h_losses(y, y_hat, TREE).mean()
    assert metrics.h_loss(y, y_hat, TREE) == pytest.approx(expected, 1e-5)
    shuffled = [pd.DataFrame(a).iloc[:, ::-1] for a in (y, y_hat)]
    assert metrics.h_loss(*shuffled, TREE) == pytest.approx(expected, 1e-5)
    expected = ((2 * (y > y_hat) + (y < y_hat)) @ DAG.costs()).mean()
    assert metrics.hmc_loss(y, y_hat, DAG, alpha=2) == pytest.approx(expected, 1e-5)
    implies = np.array(
        [[j == i or j in up for j in range(7)] for i, up in enumerate(DAG.ancestors)]
    )
    expected = peer.precision_recall_fscore_support(
        y @ implies > 0, y_hat @ implies > 0, average="micro"
    )
    ours = metrics.hierarchical_precision, metrics.hierarchical_recall, metrics.hierarchical_f1
    np.testing.assert_allclose([metric(y, y_hat, DAG) for metric in ours], expected[:3], 1e-5)


def test_flat_label_metrics_match_scikit_learn(rng):
    (y, y_hat), weight = (rng.random((2, 40, 7)) < 0.15).astype(float), rng.random(40)
    for average in ("micro", "macro", "samples"):
        expected = peer.f1_score(y, y_hat, average=average, sample_weight=weight, zero_division=1)
        assert metrics.f1(y, y_hat, average, weight=weight) == pytest.approx(expected, 1e-5)
    for ours, theirs in (
        (metrics.hamming, peer.hamming_loss),
        (metrics.subset_zero_one, peer.zero_one_loss),
    ):
        assert ours(y, y_hat, weight=weight) == pytest.approx(
            theirs(y, y_hat, sample_weight=weight), 1e-5
        )
        assert ours(np.where(y == y_hat, y, np.nan), y_hat) == 0
        assert np.isnan(ours(y, y_hat * np.nan))
        with pytest.raises(ValueError, match="threshold"):
            ours(y, y_hat / 2)


@pytest.mark.parametrize(
    ("declared", "rows", "names"),
    [
        ("a/b,a,c", ["a/b@c", "a", "?"], ("a", "a/b", "c")),
        ("root/a,a/b,root/c,c/b", ["b", "a", "?"], ("a", "b", "c")),
    ],
)
def test_clus_files_are_read_with_the_ancestors(tmp_path, declared, rows, names):
    header = f"@RELATION r\n@ATTRIBUTE x numeric\n@ATTRIBUTE class hierarchical {declared}\n@DATA\n"
    path = tmp_path / "clus.arff"
    path.write_text(header + "".join(f"1,{row}\n" for row in rows))
    data = mtp.data.read_arff(path)
    assert data.target_names == data.hierarchy.names == names
    np.testing.assert_array_equal(data.y, [[1, 1, 1], [1, 0, 0], [np.nan] * 3])
    path.write_text(header + "1,d\n")
    with pytest.raises(ValueError, match="line 5, attribute 'class': 'd' is not a label"):
        mtp.data.read_arff(path)


def test_the_public_hierarchies_have_their_published_sizes(public):
    sizes = {"cell": 499, "eisen_FUN": 461, "spo": 499, "eisen_GO": 3573, "Enron": 56, "Im": 96}
    for name, size in sizes.items():
        for path in (public / "hierarchical").glob(f"{name}*"):
            data = mtp.data.read_arff(path)
            assert (len(data.hierarchy), data.hierarchy.is_tree) == (size, name != "eisen_GO")
            assert data.y.any(1).all()
