"""One data set, under every container, dtype, unit and order of labels."""

import datetime
import decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import mtpjax as mtp
from mtpjax.sklearn import Regressor

ROWS, TARGETS = 60, ["mass", "height", "width"]
UNITS = ["s", "ms", "us", "ns"]


def objects(convert):
    return lambda s: pd.Series([None if pd.isna(v) else convert(v) for v in s], dtype=object)


def as_type(dtype):
    return lambda s: s.astype(dtype)


def in_arrow(s):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(s)))


def in_zone(s):
    return s.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")


REAL = [*map(as_type, ["f8", "f4", "Float32", "Float64"]), in_arrow, objects(float), objects(str)]
# Each way to hold a column. The last few of some, such as periods, exist only in pandas.
FORMS = {
    "real": [*REAL, objects(decimal.Decimal), as_type(pd.SparseDtype(float))],
    "count": [*map(as_type, ["f8", "Int8", "UInt64", "int32[pyarrow]"]), objects(int)],
    "flag": [
        *map(as_type, ["f4", "boolean"]),
        objects(bool),
        objects(lambda v: ["no", "yes"][int(v)]),
    ],
    "site": [*map(as_type, [object, "string", "category"]), in_arrow],
    "day": [
        *(as_type(f"datetime64[{unit}]") for unit in UNITS),
        in_zone,
        in_arrow,
        lambda s: in_arrow(in_zone(s)),
        objects(pd.Timestamp.date),
        lambda s: in_arrow(objects(pd.Timestamp.date)(s)),
        lambda s: s.dt.strftime("%Y-%m-%d"),
        lambda s: s.dt.strftime("%b %d, %Y"),
        lambda s: s.dt.to_period("D"),
        lambda s: s.dt.to_period("h"),
    ],
    "wait": [
        *(as_type(f"timedelta64[{unit}]") for unit in UNITS),
        in_arrow,
        objects(pd.Timedelta.to_pytimedelta),
        lambda s: s.dt.total_seconds(),
    ],
}


def to_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


CONTAINERS = [
    lambda frame: frame,
    lambda frame: frame.set_index(frame.index.map("row {}".format)),
    to_arrow,
    lambda frame: to_arrow(frame).combine_chunks().to_batches()[0],
    lambda frame: pl.from_arrow(to_arrow(frame)),
    lambda frame: pl.from_arrow(to_arrow(frame)).lazy(),
]


@pytest.fixture(scope="module")
def clean():
    """The frames, and what a float64 ridge makes of the same numbers."""
    rng = np.random.default_rng(0)
    days, minutes = rng.integers(0, 900, ROWS), rng.integers(0, 500, ROWS)
    x = pd.DataFrame(
        {
            "real": rng.integers(-64, 64, ROWS) / 16,
            "count": rng.integers(0, 9, ROWS).astype(float),
            "flag": rng.integers(0, 2, ROWS).astype(float),
            "site": rng.choice(["east", "north", "west"], ROWS),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(minutes, "min"),
        }
    )
    numbers = np.c_[x.iloc[:, :3], pd.get_dummies(x.site), days, minutes].astype(float)
    holes = rng.random(x.shape) < 0.08
    numbers[holes[:, [0, 1, 2, 3, 3, 3, 4, 5]]] = np.nan
    z = np.nan_to_num((numbers - np.nanmean(numbers, 0)) / np.nanstd(numbers, 0))
    y = ((z @ rng.normal(size=(8, 3)) + rng.normal(size=(ROWS, 3))) * 16).round() / 16
    weight = rng.integers(1, 4, ROWS)[:, None] * np.ones(3)
    y_hat = Ridge().fit(z, y).predict(z)
    return x.mask(holes), pd.DataFrame(y, columns=TARGETS), weight * [1, 2, 4], y_hat


def dressed(frame, rng, container, shuffle=True):
    """The frame with its columns in random forms and order, in that container."""
    while True:
        columns = rng.permutation(frame.columns) if shuffle else frame.columns
        forms = {name: rng.choice(FORMS.get(name, REAL))(frame[name]) for name in columns}
        is_pandas_only = any(
            isinstance(s.dtype, pd.PeriodDtype | pd.SparseDtype) for s in forms.values()
        )
        if container < 2 or not is_pandas_only:
            return CONTAINERS[container](pd.DataFrame(forms))


@pytest.mark.parametrize("seed", range(48))
def test_verbs_metrics_and_adapters_agree_with_scikit_learn(clean, seed):
    x, y, weight, expected = clean
    rng, learner = np.random.default_rng(seed), mtp.Standardized(mtp.Ridge())

    def anyhow(frame, **options):
        return dressed(frame, rng, rng.integers(len(CONTAINERS)), **options)

    model = mtp.fit(learner, anyhow(x), anyhow(y))
    new = anyhow(x)
    y_hat = mtp.as_frame(model, mtp.predict(model, new), like=new)
    for k, name in enumerate(TARGETS):
        assert_allclose(np.asarray(y_hat[name]), expected[:, k], atol=2e-4)

    weights = anyhow(pd.DataFrame(weight, columns=TARGETS))
    squares = np.square(y.to_numpy() - expected)
    assert_allclose(
        mtp.metrics.mse(anyhow(y), y_hat, weight=weights), np.average(squares, weights=weight), 1e-4
    )
    each = mtp.metrics.r2(anyhow(y), y_hat, per_target=True)
    assert_allclose(
        [each[name] for name in TARGETS], r2_score(y, expected, multioutput="raw_values"), atol=1e-5
    )

    estimator = Regressor(learner).fit(anyhow(x), anyhow(y))
    order = [TARGETS.index(name) for name in estimator.target_names_]
    assert_allclose(estimator.predict(anyhow(x)), expected[:, order], atol=2e-4)
    assert_allclose(estimator.score(anyhow(x), anyhow(y)), r2_score(y, expected), atol=1e-5)

    scale = y.std().sample(frac=1, random_state=seed)
    found, plain = (
        mtp.cross_validate(learner, *data, metrics=partial(mtp.metrics.ucf, scale=by), folds=3)
        for data, by in (((anyhow(x), anyhow(y)), scale), ((x, y.to_numpy()), y.std().to_numpy()))
    )
    assert_allclose(found.scores["ucf"], plain.scores["ucf"], atol=1e-6)


@pytest.mark.parametrize("name", [name for name in FORMS if name != "site"])
def test_a_series_and_an_array_are_read_as_a_frame_s_column_is(clean, name):
    column = clean[0][name]
    if name == "day":
        expected = (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    else:
        expected = column.dt.total_seconds().to_numpy() if name == "wait" else column.to_numpy()
    for form in FORMS[name]:
        series = form(column)
        forms = [series, series.to_numpy(), series.to_list(), series.array, pd.Index(series)]
        if not isinstance(series.dtype, pd.PeriodDtype | pd.SparseDtype):
            forms += [pa.array(series), pa.chunked_array(series), pl.Series(pa.array(series))]
        for y in forms:
            assert mtp.metrics.mse(y, np.nan_to_num(expected, nan=7)) == 0, (series.dtype, type(y))
            assert mtp.metrics.mse(y, np.nan_to_num(expected) + 2) == pytest.approx(4)


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns"])
def test_numpy_s_dates_and_durations_in_any_unit(unit):
    days = np.array(["1970", "1981", "NaT", "1987", "1998"], "datetime64[Y]")  # all on a Thursday
    seconds = [0, 347155200, 0, 536457600, 883612800]
    assert mtp.metrics.mse(days.astype(f"datetime64[{unit}]"), seconds) == 0
    if unit not in "YM":
        weeks = np.array([1, "NaT", 3], "timedelta64[W]").astype(f"timedelta64[{unit}]")
        assert mtp.metrics.mse(weeks, [604800, 0, 1814400]) == 0
    assert mtp.metrics.mse([datetime.time(1, 2, 3)], [3723]) == 0


def test_the_adapter_keeps_the_unit_of_dates():
    days = np.arange("2024-03-01", "2024-04-30", dtype="datetime64[D]")[:, None]
    estimator = Regressor(mtp.Standardized(mtp.Ridge(1e-6))).fit(days, np.arange(60.0))
    assert_allclose(estimator.predict(days.astype("datetime64[ms]")), np.arange(60), atol=1e-2)


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["01", "02", "10"], [1, 2, 10]),
        ([1, 2, 10], [1.0, 2.0, 10.0]),
        ([1, 2, 10], ["1", "2", "10"]),
        (["east", "north", "west"], ["East ", "NORTH", "west"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
    ],
)
def test_categories_are_found_again(trained, new):
    group = np.arange(60) % 3
    x = pd.DataFrame({"site": pd.Categorical(np.array(trained)[group])})
    model = mtp.fit(mtp.Ridge(1e-3), x, 10.0 * group)
    for frame in pd.DataFrame, pl.DataFrame:
        assert_allclose(mtp.predict(model, frame({"site": new})), [0, 10, 20], atol=0.01)
    with pytest.raises(ValueError, match=r"column 'site' has none of the categories.*'x', 'y'"):
        mtp.predict(model, pd.DataFrame({"site": ["x", "y", None]}))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["east", "EAST", "west"], r"\['EAST', 'east'\].*letter case"),
        (["1.5", "2", "big"], "data row 3: 'big' is not a number"),
        (["01/02/2024", "03/02/2024", "04/02/2024"], "'01/02/2024' is an ambiguous date"),
        ([[1], [2], [3]], "not a list"),
        ([1j, 2, 3], "complex"),
    ],
)
def test_an_unclear_column_is_named(cells, message):
    with pytest.raises(ValueError, match=f"x: column 'c'.*{message}"):
        mtp.fit(mtp.Ridge(), pd.DataFrame({"c": cells}), np.arange(3.0))
