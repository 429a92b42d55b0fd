"""Right in float32, or refused; and no reading of the user's memory after a call."""

import copy
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as peer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_predict

import mtpjax as mtp
from mtpjax import metrics
from mtpjax.sklearn import Regressor

ULP = 0.0625  # of float32 at 1e6
GRID = {"alpha": [1e4, 1e-2, 10]}


def times(rng, gap=60):
    start, length = 1.7e9 + rng.uniform(0, 1e8, 512).round(), rng.exponential(gap, 512).round()
    return pd.DataFrame({"other": rng.normal(size=512), "start": start, "end": start + length})


@pytest.mark.parametrize("gap", [3, 60, 1e3, 1e4, 1e5, 1e6])
@pytest.mark.parametrize("learner", [mtp.Ridge(), mtp.Linear(penalty=mtp.penalties.L2())], ids=str)
def test_a_difference_of_timestamps_is_right_or_refused(rng, gap, learner):
    x = times(rng, gap)
    y = (x.end - x.start) / gap + x.other + 0.1 * rng.normal(size=512)
    if gap <= 1e4:  # without the refusal, the error at 1e4 would be 3.5e-3
        with pytest.raises(ValueError, match=r"difference between the columns \['start', 'end'\]"):
            mtp.fit(learner, x, y)
        x["end"] -= x.start  # as the message advises
    expected = Ridge(solver="svd").fit(x, y).predict(x)
    assert np.std(mtp.predict(mtp.fit(learner, x, y), x) - expected) < 1e-3 * y.std()


def test_collinear_columns_are_refused_only_if_their_difference_matters(rng):
    x = times(rng)
    y = x.other + x.start / 1e7 + 0.1 * rng.normal(size=512)
    assert peer.r2_score(y, mtp.predict(mtp.fit(mtp.Ridge(), x, y), x)) > 0.99
    y += (x.end - x.start) / 60
    with_gap = x.assign(gap=x.end - x.start)
    assert peer.r2_score(y, mtp.predict(mtp.fit(mtp.Ridge(), with_gap, y), with_gap)) > 0.99
    # This penalty hides the difference in float64 too.
    z = (x - x.mean()) / x.std(ddof=0)
    found = mtp.predict(mtp.fit(mtp.Standardized(mtp.Ridge()), x, y), x)
    assert_allclose(found, Ridge().fit(z, y).predict(z), atol=1e-3)
    with pytest.raises(ValueError, match="difference"):
        mtp.fit(mtp.Standardized(mtp.Tuned(mtp.Ridge(), {"alpha": [1, 1e-12]})), x, y)


CHAIN = mtp.graphs.normalized(mtp.graphs.sequence(3))
FAR = {
    "ridge": mtp.Ridge(),
    "chain": mtp.Chain(mtp.KernelRidge()),
    "tuned": mtp.Tuned(mtp.Ridge(), GRID, per_target=True),
    "graph": mtp.Standardized(mtp.GraphRidge(CHAIN), targets=True),
    "pairwise": mtp.TwoStepRidge(),
    "forest": pytest.param(mtp.Forest(4, depth=3), marks=pytest.mark.wide),
    "svr": pytest.param(mtp.Stacked(mtp.SVR()), marks=pytest.mark.wide),
    "trimmed": pytest.param(mtp.Trimmed(mtp.Ridge()), marks=pytest.mark.wide),
    "kronecker": pytest.param(mtp.KroneckerRidge(), marks=pytest.mark.wide),
    "huber": pytest.param(mtp.Linear(mtp.losses.Huber()), marks=pytest.mark.wide),
    "rank": pytest.param(mtp.ReducedRank(2), marks=pytest.mark.wide),
    "erc": pytest.param(mtp.erc(mtp.Ridge(intercept=False), 2), marks=pytest.mark.wide),
}


@pytest.mark.parametrize("learner", FAR.values(), ids=FAR)
def test_targets_far_from_zero_are_fitted(problem, key, learner):
    x, y, x_new = problem
    options = {"key": key} | ({"t": x[:3]} if hasattr(learner, "t_kernel") else {})
    y = np.where(np.arange(3) == 1, np.nan, y) if "Graph" in repr(learner) else y
    near, far = (mtp.predict(mtp.fit(learner, x, y + c, **options), x_new) for c in (0, 1e6))
    assert_allclose(np.asarray(far, float) - 1e6, near, atol=ULP / 2 + 1e-3)


@pytest.mark.wide
def test_every_verb_answers_far_targets_in_their_units(problem, key, tmp_path):
    x, y, _ = problem
    offset, learner = np.array([1e6, 0, -5e5]), mtp.Chain(mtp.Ridge())
    given = np.where(np.arange(3) == 0, y, np.nan)

    def answers(c):
        mtp.save(tmp_path / "m", mtp.fit(learner, x, y + c))
        model = mtp.load(tmp_path / "m")
        run = mtp.cross_validate(
            mtp.Ridge(), x, y + c, metrics=metrics.arrmse, folds=3, models=True
        )
        in_units = (
            mtp.predict(model, x, given=given + c),
            mtp.sample(model, x, 2, key=key),
            mtp.leave_one_out(mtp.Ridge(), x, y + c),
            mtp.fit(mtp.Ridge(), x, y + c).intercept,
            run.outputs,
            run.models.intercept,
            jax.vmap(mtp.predict, (0, None))(run.models, x),
        )
        return [np.asarray(found, float) - c for found in in_units], run.scores["arrmse"]

    (near, near_scores), (far, far_scores) = answers(0), answers(offset)
    for found, expected in zip(far, near, strict=True):
        assert_allclose(found, expected, atol=ULP)
    assert_allclose(far_scores, near_scores, atol=5e-3)


@pytest.mark.parametrize(
    "learner",
    [
        mtp.Ridge(intercept=False),
        mtp.Linear(lambda y, y_hat: ((y_hat / y - 1) ** 2).sum()),
        mtp.Chain(mtp.KernelRidge(mtp.kernels.Polynomial())),
    ],
)
def test_far_targets_are_refused_where_recentring_would_change_the_fit(problem, learner):
    with pytest.raises(ValueError, match="targets=True"):
        mtp.fit(learner, problem[0], problem[1] + 1e6)


@pytest.mark.parametrize(
    ("unit", "offset"),
    [(1e-21, 0), (1e21, 0), (1e-60, 0), (1, 1e6), (1, 1e12), ([1e-21, 1, 1e9], 0)],
)
def test_metrics_in_any_unit(problem, rng, unit, offset):
    y = problem[1]
    y_hat = y + 0.3 * rng.normal(size=y.shape)
    scaled = y * unit + offset, y_hat * unit + offset
    assert_allclose(metrics.r2(*scaled), peer.r2_score(y, y_hat), 1e-4)
    assert_allclose(metrics.arrmse(*scaled, offset), metrics.arrmse(y, y_hat, 0), 1e-4)
    assert_allclose(metrics.mse(*scaled), peer.mean_squared_error(*scaled), 1e-4)
    each = peer.mean_squared_error(*scaled, multioutput="raw_values")
    assert_allclose(metrics.mse(*scaled, per_target=True), each, 1e-4)
    assert metrics.ucf(*scaled, scale=unit) == metrics.ucf(y, y_hat)
    if np.ndim(unit) == 0:
        assert metrics.ucf(*scaled, delta=unit) == metrics.ucf(y, y_hat)
    if unit in (1e-21, 1e21):
        assert_allclose(jax.jit(metrics.r2)(*scaled), peer.r2_score(y, y_hat), 1e-4)
        assert not np.isfinite(jax.jit(metrics.mse)(*scaled))


@pytest.mark.parametrize(
    ("learner", "power"),
    [
        (mtp.Tuned(mtp.Ridge(), GRID), 2),
        (mtp.Tuned(mtp.KernelRidge(), GRID, per_target=True), 2),
        (mtp.Tuned(mtp.Ridge(), GRID, metrics.arrmse, folds=3), 0),
        (mtp.Stacked((mtp.Ridge(), mtp.KernelRidge())), None),
    ],
)
@pytest.mark.wide
def test_tuning_in_any_unit(problem, learner, power):
    x, y, x_new = problem
    plain = mtp.fit(learner, x, y)
    for unit in 1e-21, 1e21:
        model = mtp.fit(learner, x, y * unit)
        assert_allclose(mtp.predict(model, x_new) / unit, mtp.predict(plain, x_new), atol=1e-4)
        if power is not None:
            assert_allclose(model.scores / unit**power, plain.scores, 1e-3)


@pytest.mark.parametrize("unit", [2.0**-70, 2.0**70])
def test_an_inaccurate_fit_fails_in_any_unit(problem, unit):
    learner = mtp.KernelRidge(mtp.kernels.RBF(1e-3), alpha=1e-5)
    with pytest.raises(mtp.FitError, match="x64"):
        mtp.fit(learner, problem[0], problem[1] * unit)


@pytest.mark.wide
def test_training_in_extreme_units_is_right_or_refused(problem, key):
    x, y, _ = problem
    learner = mtp.MLP((8,), optimizer=mtp.Train(steps=30))
    expected = mtp.predict(mtp.fit(learner, x, y, key=key), x)
    for unit in 2.0**-40, 2.0**40:
        found = mtp.predict(mtp.fit(learner, x, y * unit, key=key), x)
        assert_allclose(found / unit, expected, atol=1e-3)
    with pytest.raises(mtp.FitError, match="targets=True"):
        mtp.fit(learner, x, y * 1e-21, key=key)


@pytest.mark.wide
def test_pairwise_fits_and_cells_in_any_unit(problem):
    x, y, _ = problem
    cells = mtp.Cells(*np.indices(y.shape).reshape(2, -1), y.ravel())
    for learner, of, options in [
        (mtp.TwoStepRidge(), lambda unit: y * unit, {"t": x[:3]}),
        (
            mtp.Standardized(mtp.ReducedRank(2), targets=True),
            lambda unit: mtp.Cells(cells.rows, cells.targets, cells.values * unit),
            {},
        ),
    ]:
        expected = mtp.predict(mtp.fit(learner, x, of(1), **options), x)
        for unit in 1e-21, 1e21:
            found = mtp.predict(mtp.fit(learner, x, of(unit), **options), x)
            assert_allclose(found / unit, expected, atol=1e-3)


def test_a_float64_model_is_never_rounded(problem, tmp_path):
    x, y, _ = problem
    with jax.enable_x64(True):
        model = mtp.fit(mtp.Ridge(), x, y + 1e7)
        expected, stored = np.asarray(mtp.predict(model, x)), pickle.dumps(model)
    opened = pickle.loads(stored)
    for each in model, opened, copy.deepcopy(model):
        for verb in mtp.predict, jax.jit(mtp.predict):
            with pytest.raises(ValueError, match="fitted in float64"):
                verb(each, x)
    with jax.enable_x64(True):
        assert_array_equal(mtp.predict(opened, x), expected)


@pytest.mark.wide
def test_the_adapter_keeps_float64_in_a_joblib_worker(problem):
    x, y = problem[0], problem[1] + 1e7
    search = GridSearchCV(Regressor(mtp.Ridge()), {"learner__alpha": [1.0]}, cv=2)
    jax.config.update("jax_enable_x64", True)  # the context manager would not reach joblib's thread
    try:
        found = cross_val_predict(search, x, y, cv=2, n_jobs=2)
    finally:
        jax.config.update("jax_enable_x64", False)
    assert_allclose(found, cross_val_predict(Ridge(), x, y, cv=2), rtol=0, atol=1e-6)


def aligned_copy(array):
    """float32 memory on a 64-byte boundary, which JAX reads in place."""
    memory = np.empty(array.size + 16, np.float32)
    buffer = memory[-memory.ctypes.data % 64 // 4 :][: array.size].reshape(array.shape)
    buffer[...] = array
    return buffer


@pytest.mark.parametrize("call", ["predict", "frame", "fit", "metric", "kernel"])
def test_a_buffer_may_be_refilled_once_a_call_returns(rng, call):
    x = rng.normal(size=(1024, 8))
    model = mtp.fit(mtp.KernelRidge(), x, x[:, :2])
    function = {
        "predict": lambda a: mtp.predict(model, a),
        "frame": lambda a: mtp.predict(model, pd.DataFrame(a, copy=False)),
        "fit": lambda a: mtp.fit(mtp.KernelRidge(), a, x[:, :2]).rows,
        "metric": lambda a: metrics.c_index(x, a),
        "kernel": lambda a: mtp.kernels.Linear()(a, a)[0],
    }[call]
    batches, buffer, found = rng.normal(size=(6, 1024, 8)), aligned_copy(x), []
    for batch in batches:
        buffer[...] = batch
        found.append(function(buffer))
    buffer[...] = 0
    assert_allclose(found, [function(batch.astype(np.float32)) for batch in batches], atol=1e-4)


@pytest.mark.parametrize("left_out_by", ["weight", "holes"])
def test_padding_has_no_say_in_how_timestamps_are_cast(rng, left_out_by):
    x = 1.7e9 + rng.uniform(0, 600, (60, 1))
    y = (x - 1.7e9) / 100 + rng.normal(size=(60, 1))
    expected = Ridge().fit(x[1:], y[1:]).predict(x[1:]).ravel()
    x[0], weight = 0, np.arange(60) > 0
    if left_out_by == "holes":
        y[0], weight = np.nan, None
    found = mtp.predict(mtp.fit(mtp.Ridge(), x, y, weight=weight), x[1:])
    assert_allclose(found.ravel(), expected, atol=1e-3)


def test_minutes_a_year_apart_are_refused_by_a_narrow_kernel(rng):
    x = 1.7e9 + rng.uniform(0, 600, (60, 1)) - 3e7 * (np.arange(60) < 30)[:, None]
    with pytest.raises(ValueError, match=r"widths of RBF.*x64"):
        mtp.fit(mtp.KernelRidge(mtp.kernels.RBF(1 / 3600)), x, np.sin(x / 60))


def test_timestamps_that_jit_has_flattened_fail_the_fit(rng):
    share, learner = rng.random((50, 1)), mtp.Standardized(mtp.Ridge(1e-3))
    fitted = jax.jit(lambda x: mtp.predict(mtp.fit(learner, x, share), x))
    assert np.isnan(fitted(1.7e9 + 600 * share)).all()
    np.testing.assert_allclose(fitted(1.7e9 + 1e6 * share), share, atol=1e-3)
