"""Whatever has labels is matched by them. The oracle is the same call on plain arrays in order."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import mtpjax as mtp
from mtpjax import decode, graphs, metrics
from mtpjax.kernels import RBF, Precomputed
from mtpjax.sklearn import Classifier, Regressor

ABC, BCA = list("abc"), list("bca")
W = pd.DataFrame([[0, 5.0, 0], [5, 0, 0.1], [0, 0.1, 0]], ABC, ABC)
T = pd.DataFrame([[0, 1.0], [0.5, 1], [3, 0]], ABC)
K = pd.DataFrame(np.exp(-np.square(T.values[:, None] - T.values).sum(2)), ABC, ABC)
SCALE = pd.Series([0.3, 1, 9], ABC)
TREE = mtp.Hierarchy.from_parents({"a": None, "b": "a", "c": None})


def shuffled(table):
    return (
        table.loc[BCA, ABC[::-1]] if list(getattr(table, "columns", [])) == ABC else table.loc[BCA]
    )


@pytest.fixture
def frames(problem):
    x, y, _ = problem
    return pd.DataFrame(x).add_prefix("x"), pd.DataFrame(y, columns=ABC)


def ucf_by(scale):
    return lambda y, y_hat: metrics.ucf(y, y_hat, 4.0, scale)


GRID = {"alpha": [1, 3000]}
CASES = {
    "t": (T, lambda t: (mtp.KroneckerRidge(), {"t": t})),
    "kernel of t": (K, lambda k: (mtp.TwoStepRidge(RBF(), Precomputed()), {"t": k})),
    "graph": (W, lambda w: (mtp.GraphRidge(w, 50), {})),
    "normalised graph": (W, lambda w: (mtp.GraphRidge(graphs.normalized(w), 50), {})),
    "nearest": (T, lambda t: (mtp.GraphRidge(graphs.nearest(t, 1), 50), {})),
    "penalty": (
        W,
        lambda w: (mtp.Standardized(mtp.Linear(penalty=mtp.penalties.Graph(w, 50))), {}),
    ),
    "graphs in a grid": (
        W,
        lambda w: (mtp.Tuned(mtp.GraphRidge(W.values, 9), {"graph": [w, 9 * w]}), {}),
    ),
    "scale of a decoder": (
        SCALE,
        lambda s: (mtp.Ensemble(mtp.Ridge(), 8, decode.Mode(0.1, s), True), {}),
    ),
    "scale of a loss": (
        SCALE,
        lambda s: (mtp.Linear(mtp.losses.SoftUCF(scale=s), optimizer=mtp.Train(steps=9)), {}),
    ),
    "scale in a metric": (SCALE, lambda s: (mtp.Tuned(mtp.Ridge(), GRID, ucf_by(s)), {})),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.wide
def test_a_fit_matches_by_name(frames, key, case):
    (x, y), (labelled, build) = frames, CASES[case]

    def fitted(y, table):
        learner, options = build(table)
        return mtp.fit(learner, x, y, key=key, **options)

    found, expected = fitted(y, shuffled(labelled)), fitted(y.values, labelled.values)
    assert_allclose(mtp.predict(found, x), mtp.predict(expected, x), atol=1e-4)
    if case == "scale in a metric":
        assert_allclose(found.scores, expected.scores)
    renamed = (
        labelled.rename({"c": "z"})
        if labelled.ndim == 1
        else labelled.rename({"c": "z"}).rename(columns={"c": "z"})
    )
    with pytest.raises(ValueError, match=r"lacks \['c'\], and y has no \['z'\]"):
        fitted(y, renamed)


def test_other_ways_to_name_the_targets(frames):
    x, y = frames
    learner = mtp.KroneckerRidge()
    expected = mtp.predict(mtp.fit(learner, x, y.values, t=T.values), x)
    surplus = pd.concat([T.loc[BCA], T.rename(str.upper) + 1])
    for targets, t in (y, surplus), (y, T.reset_index(drop=True)), (y.values, T):
        model = mtp.fit(learner, x, targets, t=t)
        assert_allclose(mtp.as_frame(model, mtp.predict(model, x))[ABC], expected, atol=1e-4)
    first, second = (pl.from_pandas(t.add_prefix("t").reset_index()) for t in (T, shuffled(T)))
    assert_allclose(
        *(mtp.predict(mtp.fit(learner, x, y, t=t), x) for t in (first, second)), atol=1e-4
    )
    edges = graphs.from_edges([("a", "b"), ("c", "b")], BCA, [5, 0.1])
    assert_allclose(edges.for_targets(ABC).laplacian(), np.diag(W.sum()) - W, atol=1e-6)


def test_a_kernel_matrix_is_matched_on_both_axes(frames, rng):
    x, y = frames
    names = [f"r{k}" for k in range(len(x))]
    gram = pd.DataFrame(np.asarray(RBF(0.2)(x.values, x.values)), names, names)
    learner = mtp.KernelRidge(Precomputed())
    expected = mtp.predict(mtp.fit(learner, gram.values, y), gram.values)
    model = mtp.fit(learner, gram[rng.permutation(names)], y)
    for new in gram[rng.permutation(names)], gram.values:
        assert_allclose(mtp.predict(model, new), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"both axes.*'other', 'r3'"):
        mtp.fit(learner, gram.rename({"r3": "other"}), y)
    model = mtp.fit(mtp.KroneckerRidge(t_kernel=Precomputed()), x, y, t=K.values)
    found = mtp.as_frame(model, mtp.predict(model, x, t=shuffled(K)), t=shuffled(K))
    assert_allclose(found[ABC], mtp.predict(model, x), atol=1e-4)


def test_weights_and_known_targets_go_by_name(frames, rng):
    x, y = frames
    weight, learner = pd.DataFrame(rng.random(y.shape), columns=ABC), mtp.Chain(mtp.Ridge(9))
    given = y.assign(b=np.nan)
    expected = mtp.predict(
        mtp.fit(learner, x, y.values, weight=weight.values), x, given=given.values
    )
    found = mtp.predict(mtp.fit(learner, x, y, weight=weight[BCA]), x, given=given[BCA])
    assert_allclose(found, expected, atol=1e-5)
    off = y + np.array([1, 2, 3])
    for by_target in pd.Series([0, 0, 1], BCA), {"b": 0, "c": 0, "a": 1}:
        assert metrics.mse(y[:3], off[:3], weight=by_target) == pytest.approx(1)
    assert metrics.mse(y, off[BCA], weight=weight[["a"]].set_axis(["w"], axis=1)) == pytest.approx(
        14 / 3
    )
    assert_allclose(metrics.arrmse(y, off, shuffled(SCALE)), metrics.arrmse(y, off, SCALE.values))
    soft = [
        mtp.losses.soft_ucf(y, off, 8.0, scale=s) for s in (dict(shuffled(SCALE)), SCALE.values)
    ]
    assert_allclose(*soft)


def test_a_hierarchy_and_its_costs_go_by_name(frames):
    x, y = frames
    y = pd.DataFrame(np.asarray(TREE.close(y.values > 0.3)), columns=ABC)
    wrong, cost = y[::-1].reset_index(drop=True), shuffled(SCALE)
    for metric in metrics.h_loss, metrics.hmc_loss:
        expected = metric(y.values, wrong.values, TREE, cost=SCALE.values)
        assert_allclose(metric(y[BCA], wrong, TREE, cost=cost), expected, 1e-6)
        assert_allclose(metric(y.values, wrong.values, TREE, cost=cost), expected, 1e-6)
    score = partial(metrics.h_loss, hierarchy=TREE)
    first, second = (
        mtp.cross_validate(mtp.Logistic(), x, y[order], metrics=score, folds=3)
        for order in (ABC, BCA)
    )
    assert_allclose(first.scores["h_loss"], second.scores["h_loss"], 1e-6)
    on = pd.DataFrame([[0.45, 0.9, 0.6]], columns=ABC)
    expected = decode.HMCLoss(TREE, cost=SCALE.values)(on.values)
    assert_allclose(decode.HMCLoss(TREE, cost=cost)(on[BCA]), expected[:, [1, 2, 0]])


@pytest.mark.parametrize("empty", [None, np.nan, "", pd.NA])
def test_a_hierarchy_from_a_table_with_empty_parents(empty):
    table = pd.DataFrame({"label": ABC, "parent": pd.Series([empty, "a", empty], dtype=object)})
    edges, parents = mtp.Hierarchy.from_edges, mtp.Hierarchy.from_parents
    for found in (
        edges(table),
        edges(table[["parent", "label"]].values),
        parents(table),
        parents(pl.from_pandas(table)),
        parents(table.set_index("label").parent),
        parents(dict(table.values)),
        parents(table.parent, table.label),
    ):
        assert found == TREE
    ids = pd.DataFrame({"id": [1, 2, 3], "parent_id": [np.nan, 1, np.nan]})
    for found in edges(ids), parents(ids), parents(ids.parent_id, ids.id):
        assert found == mtp.Hierarchy(TREE.parents, ("1", "2", "3"))


def test_labels_last_through_jit_and_clone(frames):
    x, y = frames
    expected = mtp.predict(mtp.fit(mtp.GraphRidge(W.values, 50), x, y), x)
    learner = mtp.GraphRidge(shuffled(W), 50)
    assert_allclose(
        jax.jit(lambda one: mtp.predict(mtp.fit(one, x, y), x))(learner), expected, atol=1e-4
    )
    estimator = clone(Regressor(learner).set_params(learner__alpha=1.0))
    assert_allclose(estimator.fit(x, y).predict(x), expected, atol=1e-4)


def other_order(table):
    return table.sample(frac=1, random_state=0)


def groups(x):
    return other_order(pd.Series(np.arange(len(x)) % 4))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: mtp.fit(mtp.Ridge(), other_order(x), y.a),
        lambda x, y: mtp.fit(mtp.Ridge(), x.values, y, weight=groups(x)),
        lambda x, y: mtp.predict(mtp.fit(mtp.Chain(mtp.Ridge()), x, y), x, given=other_order(y)),
        lambda x, y: mtp.log_prob(mtp.fit(mtp.Logistic(), x, y > 0), x, other_order(y > 0)),
        lambda x, y: mtp.cross_predict(mtp.Ridge(), x, y, folds=groups(x)),
        lambda x, y: mtp.cross_predict(mtp.Ridge(), x, y, folds=mtp.folds.Grouped(groups(x), 2)),
        lambda x, y: mtp.fit(
            mtp.auto(mtp.folds.Forward(2, times=groups(x))), x, y, key=jax.random.key(0)
        ),
        lambda x, y: mtp.fit(mtp.KroneckerRidge(symmetric=True), T, W[BCA]),
        lambda x, y: metrics.mse(y, other_order(y)),
        lambda x, y: metrics.auc(y.a > 0, y.b, weight=groups(x)),
        lambda x, y: Regressor().fit(x, other_order(y)),
        lambda x, y: Regressor().fit(x, y).score(x, other_order(y)),
        lambda x, y: Classifier().fit(x, groups(x)),
    ],
)
def test_the_same_row_labels_in_another_order_are_refused(frames, call):
    with pytest.raises(ValueError, match=r"same row labels.*another order"):
        call(*frames)


def test_rows_with_other_labels_go_by_position(frames):
    x, y = frames
    expected = mtp.cross_predict(mtp.Ridge(), x.values, y.values, folds=np.arange(120) % 4)
    folds = pd.Series(np.arange(120) % 4, np.arange(120) * 7)
    assert_allclose(mtp.cross_predict(mtp.Ridge(), x, y.set_index(-y.index), folds=folds), expected)


def test_results_come_out_with_names(frames, key):
    x, y = frames
    x = x.set_index(x.index + 500)
    model = mtp.fit(mtp.Chain(mtp.Ridge()), x, y.set_axis([2020, 2021, 2022], axis=1))
    y_hat, draws = mtp.predict(model, x), mtp.sample(model, x, 2, key=key)
    expected = pd.DataFrame(np.asarray(y_hat), x.index, [2020, 2021, 2022])
    pd.testing.assert_frame_equal(mtp.as_frame(model, y_hat, like=x), expected)
    assert_allclose(mtp.as_frame(model, draws, like=x).loc[1, 503], draws[1, 3])
    stacked = mtp.as_frame(model, draws, like=pl.from_pandas(x))
    assert_allclose(stacked.filter(draw=1)["2021"], draws[1, :, 1])
    flat = mtp.fit(mtp.Ridge(), x, y.b)
    assert mtp.as_frame(flat, mtp.predict(flat, x), like=x).columns.tolist() == ["b"]
    with pytest.raises(ValueError, match=r"shape \(5, 3\)"):
        mtp.as_frame(model, y_hat, like=x[:5])


@pytest.mark.wide
def test_scores_and_shares_print_with_names(frames):
    x, y = frames
    tuned = mtp.Tuned(mtp.Ridge(), GRID, per_target=True)
    model = mtp.fit(tuned, x, y)
    header, _, last = (line.split() for line in str(model.scores).splitlines())
    assert header == ["alpha", "\\", "target", *ABC]
    assert_allclose(np.array(last, float), [3000, *model.fitted.scores[1]], 1e-3)
    assert_allclose(model.scores["b"], model.scores[:, 1])
    assert str(model.scores) in repr(model)
    blend = mtp.fit(mtp.Standardized(mtp.Stacked((tuned, mtp.KernelRidge()))), x, y)
    assert [line.split()[1] for line in str(blend.shares).splitlines()[1:]] == [
        "Tuned(Ridge)",
        "KernelRidge",
    ]
    assert_allclose(jax.numpy.sum(blend.shares, 0), 1, 1e-5)
    each = partial(metrics.mse, per_target=True)
    result = mtp.cross_validate(
        mtp.Ridge(), x, y, metrics={"all": metrics.mse, "each": each}, folds=3
    )
    assert_allclose(result.scores["each"].mean(1), result.scores["all"], 1e-5)
    lines = [line.split() for line in str(result).splitlines()]
    assert lines[0][-1] == "all" and lines[-4][-3:] == ABC
    assert_allclose(float(lines[1][1]), result.scores["all"].mean(), 1e-3)


def test_a_column_of_names_does_what_an_index_does(frames):
    x, y = frames
    t = shuffled(T).rename(columns=str)
    listed, learner = pl.from_pandas(t.reset_index()), mtp.KroneckerRidge()
    assert_allclose(*(mtp.predict(mtp.fit(learner, x, y, t=a), x) for a in (t, listed)), atol=1e-5)
    assert graphs.nearest(listed, 1) == graphs.nearest(t, 1)
    with pytest.raises(ValueError, match="'z'"):
        mtp.fit(learner, x, y, t=pl.from_pandas(t.rename({"a": "z"}).reset_index()))


def test_as_frame_keeps_the_names_of_a_frame(frames):
    x, y = frames
    assert_allclose(mtp.as_frame(mtp.fit(mtp.Ridge(), x, y), y[BCA])[ABC], y[ABC])
