import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import mtpjax as mtp
from mtpjax.inputs.arrays import read_features


def ridge(x, y, x_new, **options):
    return mtp.predict(mtp.fit(mtp.Ridge(), x, y, **options), x_new)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: ridge(changed(x, (3, 1), np.nan), y, x), r"NaN .*\[3, 1\].*Standardized"),
        (lambda x, y: ridge(x, y, changed(x, 0, np.nan)), "Standardized"),
        (lambda x, y: ridge(changed(x, 0, 1e300), y, x), "x has a value beyond float32"),
        (lambda x, y: ridge(x, changed(y, 0, np.inf), x), "y has a value beyond"),
        (lambda x, y: ridge(x, y * np.nan, x), "nothing to fit"),
        (lambda x, y: ridge(x, y[1:], x), "one row for each"),
        (lambda x, y: ridge(x[:0], y[:0], x), "empty"),
        (lambda x, y: ridge(x[:, 0], y, x), r"x\[:, None\]"),
        (lambda x, y: ridge(x, y, x[:, 1:]), "3 columns.*fitted on 4"),
        (lambda x, y: ridge(x, y, x, weight=-x[:, 0]), "negative"),
        (lambda x, y: ridge(x, y, x, weight=np.ones(3)), "weight must have shape"),
        (lambda x, y: ridge(x, y + 1e9, x), "x64"),
        (lambda x, y: ridge(x + 1j, y, x), "real numbers"),
        (lambda x, y: ridge(x, y, x, key=0), "key must be"),
        (lambda x, y: mtp.fit(mtp.Forest(), x, y), "key="),
        (lambda x, y: mtp.fit(mtp.SVR(c=np.ones(3)), x, y), "jax.vmap"),
        (lambda x, y: mtp.fit(mtp.Ridge(np.ones(7)), x, y), "fitted to 3 targets"),
        (lambda x, y: mtp.fit(Ridge(), x, y), "mtpjax learner"),
        (lambda x, y: mtp.fit(mtp.Ridge(intercept=False), x + 1e9, y), "x64"),
        (lambda x, y: mtp.predict(mtp.Ridge(), x), "result of mtpjax.fit"),
        (lambda x, y: mtp.predict_members(mtp.fit(mtp.Ridge(), x, y), x), "no members"),
        (lambda x, y: mtp.fit(mtp.SVR(), scipy.sparse.csr_array((10**6, 10**6)), y), "sparse"),
    ],
)
def test_bad_input_is_refused(problem, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*problem[:2])


@pytest.mark.parametrize(
    "form",
    [
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(bool),
        lambda a: a.tolist(),
        jax.numpy.asarray,
        scipy.sparse.csr_array,
        pd.DataFrame,
        pl.DataFrame,
    ],
)
def test_every_form_gives_the_answer_of_floats(problem, form):
    x, y, x_new = ((a > 0).astype(float) for a in problem)
    assert_array_equal(ridge(form(x), form(y), form(x_new)), ridge(x, y, x_new))


def test_one_axis_in_y_gives_one_axis(problem):
    x, y, x_new = problem
    assert_array_equal(ridge(x, y[:, 0], x_new), ridge(x, y[:, :1], x_new)[:, 0])
    assert ridge(x, y, x_new[:0]).shape == (0, 3)


def test_timestamps_keep_their_spread(problem):
    x, y, x_new = problem
    offset = np.array([1.7e9, 0, 0, 0])
    model, peer = mtp.fit(mtp.Ridge(), x + offset, y), Ridge().fit(x + offset, y)
    expected = peer.predict(x_new + offset)
    assert_allclose(mtp.predict(model, x_new + offset), expected, atol=1e-5)
    assert_allclose(jax.jit(lambda m: mtp.predict(m, x_new + offset))(model), expected, atol=1e-4)
    assert_allclose(model.intercept, peer.intercept_, rtol=1e-4)


def test_a_target_that_was_never_measured_is_nan_and_harms_no_other(problem):
    x, y, x_new = problem
    y_hat = mtp.predict(mtp.fit(mtp.Chain(mtp.Ridge()), x, changed(y, (..., 0), np.nan)), x_new)
    assert np.isnan(y_hat[:, 0]).all()
    assert_allclose(y_hat[:, 1:], Ridge().fit(x, y[:, 1:]).predict(x_new), atol=1e-5)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name_and_category(problem, frame):
    x, y, _ = problem
    kind = np.array(["a", "b", "c"])[np.arange(len(x)) % 3]
    model = mtp.fit(mtp.Ridge(), frame({"size": x[:, 0], "kind": kind}), y)
    peer = Ridge().fit(np.c_[x[:, 0], kind[:, None] == ["a", "b", "c"]], y)
    new = frame({"kind": ["c", "unseen"], "size": [1.0, 2.0]})
    assert_allclose(mtp.predict(model, new), peer.predict([[1, 0, 0, 1], [2, 0, 0, 0]]), atol=1e-5)
    with pytest.raises(ValueError, match="lacks the columns"):
        mtp.predict(model, frame({"size": [1.0]}))


def test_bad_traced_values_give_nan_and_nan_gradients(problem):
    x, y, x_new = problem

    def loss(alpha):
        return mtp.metrics.mse(y[:30], mtp.predict(mtp.fit(mtp.Ridge(alpha), x, y), x_new))

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss)))(np.array([1.0, -1.0]))
    assert_array_equal(np.isnan([values, slopes]), [[False, True]] * 2)


def test_changing_row_counts_do_not_compile_each_time(problem, compilations):
    x, y, _ = problem
    model = mtp.fit(mtp.Ridge(), x, y)
    whole = np.asarray(mtp.predict(model, x))
    compilations.clear()
    for rows in range(1, 120):
        assert_allclose(mtp.predict(model, x[:rows]), whole[:rows], atol=1e-6)
    assert len(compilations) <= 3


def test_many_rows_go_in_chunks_that_compile_once(rng, compilations):
    x = rng.normal(size=(9000, 500))
    model = mtp.fit(mtp.Ridge(), x[:600], x[:600, :2])
    expected = x @ np.asarray(model.coef) + np.asarray(model.intercept)
    compilations.clear()
    for rows in (8300, 8555, 8900):
        assert_allclose(mtp.predict(model, x[:rows]), expected[:rows], atol=1e-4)
    assert len(compilations) == 1
    x[[8700, 8999], 3] = np.nan
    with pytest.raises(ValueError, match=r"NaN in 2 cells, first at \[8700, 3\]"):
        mtp.predict(model, x)


@pytest.mark.parametrize(
    ("texts", "hours"),
    [
        (["0 days 02:00:00", "-1 days +23:00:00", "3 days"], [2, -1, 72]),
        (["1 day, 2:00:00", "-1 day, 23:00:00", "0:30:00"], [26, -1, 0.5]),
        (["26:30:00", "03:00:00"], [26.5, 3]),
        (["PT1H", "P1DT30M"], [1, 24.5]),
        (["1970Q1", "1970Q2"], [0, 90 * 24]),
        (["1970-01-05/1970-01-11", "1970-01-12/1970-01-18"], [96, 264]),
    ],
)
def test_durations_and_periods_as_text_are_seconds(texts, hours):
    assert_allclose(read_features(pd.DataFrame({"a": texts}), "x").values[:, 0] / 3600, hours)


def test_forward_folds_read_text_as_times(rng):
    days = pd.Series(pd.date_range("2024-01-01", periods=90)[rng.permutation(90)])
    as_text = mtp.folds.Forward(3, times=days.dt.strftime("%d/%m/%Y"))
    assert as_text == mtp.folds.Forward(3, times=days)
    with pytest.raises(ValueError, match=r"Forward: times.*'May'"):
        mtp.folds.Forward(1, times=["May", "June"])


def test_the_index_that_arrow_keeps_is_no_feature():
    frame = pd.DataFrame({"a": [1.0, 2, 4]}, [7, 3, 9])
    assert read_features(pa.Table.from_pandas(frame), "x").labels == ("a",)


def test_values_keep_their_own_copies():
    buffer = np.zeros((1, 2))
    cells, labels = mtp.Cells([0, 0], [0, 1], buffer[0]), mtp.IndependentLabels(buffer)
    buffer[:] = 9
    assert not cells.values.any() and (labels.mean() == 0.5).all()
