import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from numpy.testing import assert_allclose
from scipy.stats import norm

import mtpjax as mtp
from mtpjax import plot

NAMES = ["cost $^$", "b", "c"]  # mathematics that would not parse


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def test_predictions_and_the_ucf_curve(problem, ax):
    y = problem[1]
    assert plot.predictions(y, y + 0.5, targets=(0, 2), names=NAMES, ax=ax) is ax
    assert_allclose(ax.collections[1].get_offsets(), y[:, [0, 2]] + 0.5)
    plot.ucf_curve(y, {"_$^$": y + np.array([0.5, 0, 0])}, deltas=[0.9, 1.1], ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), [1, 0])


@pytest.mark.parametrize("targets", [1, 3])
def test_the_cloud_shows_its_masses(ax, targets):
    points = np.repeat([[[0.0]] * 3 + [[5.0]]], targets, 2)
    plot.cloud(mtp.Points.of(points), names=NAMES[:targets], ax=ax)
    assert [text.get_text()[-4:] for text in ax.get_legend().texts] == ["mean", "0.75", "0.25"]


def test_tuning_draws_the_scores(problem, ax):
    model = mtp.fit(mtp.Tuned(mtp.Ridge(), {"alpha": [1, 10, 100]}), *problem[:2])
    assert_allclose(
        plot.tuning(model, ax=ax).lines[0].get_xydata(), np.c_[[1, 10, 100], model.scores]
    )


def test_the_tree_ends_in_the_joint_probabilities(problem, ax):
    x, y, _ = problem
    model = mtp.fit(mtp.ClassifierChain(mtp.Logistic(), (2, 0, 1)), x, y > 0)
    plot.probability_tree(model, x[0], least=0, names=NAMES, ax=ax)
    shown = sorted(float(t.get_text()[4:]) for t in ax.texts if t.get_text().startswith("P"))
    joint = np.exp(mtp.log_prob(model, x[[0] * 8], list(np.ndindex(2, 2, 2))))
    assert_allclose(shown, np.sort(joint), atol=0.0051)


@pytest.mark.wide
def test_the_cloud_draws_the_row_of_a_gaussian(problem, ax):
    x, y, new = problem
    given = np.where([True, False, False], y[:30], np.nan)
    gaussian = mtp.distribution(mtp.fit(mtp.Ridge(), x, y), new, given=given)
    plot.cloud(gaussian, 7, targets=(0, 2), ax=ax)
    drawn = ax.collections[0].get_offsets()
    assert_allclose(drawn.mean(0), gaussian.mean()[7, ::2], atol=1e-4)
    assert_allclose(drawn.std(0), gaussian.deviation()[7, ::2], atol=0.01)


def test_the_cloud_takes_any_distribution(ax):
    plot.cloud(mtp.IndependentLabels(jnp.log(jnp.array([[1, 1], [3, 0.25]]))), 1, ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[0.75, 0.2]], atol=1e-5)


def outlines(ax):
    return ax.collections[1].get_paths()[0].to_polygons()


def is_shaded(ax, places):
    return np.sum([Path(one).contains_points(places) for one in outlines(ax)], 0) % 2 == 1


@pytest.mark.wide
def test_the_region_of_a_gaussian_is_the_shadow_of_its_ellipsoid(problem, ax):
    x, y, new = problem
    model = mtp.fit(mtp.Ridge(), x, pd.DataFrame(y + 5 * y[:, :1], columns=NAMES))
    found, gaussian = mtp.region(model, new, 0.8), mtp.distribution(model, new)
    assert plot.region(found, 4, targets=(2, 0), ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", r"cost \$^\$")
    assert ax.get_legend().texts[0].get_text() == "80% region"

    covariance = np.asarray(gaussian.covariance()[4], float)
    radius = (found.volume()[4] / (4 / 3 * np.pi * np.linalg.det(covariance) ** 0.5)) ** (1 / 3)
    (outline,) = outlines(ax)
    lower = np.linalg.cholesky(covariance[np.ix_([2, 0], [2, 0])])
    white = np.linalg.solve(lower, (outline - np.asarray(gaussian.mean())[4, [2, 0]]).T)
    assert_allclose(np.linalg.norm(white, axis=0), radius, rtol=0.03)


@pytest.mark.wide
@pytest.mark.parametrize("targets", [1, 2, 3])
def test_the_region_splits_between_modes(rng, ax, targets):
    x = rng.normal(size=(300, 2))
    y = x[:, :1] + rng.choice([-2, 2], (300, targets)) + 0.3 * rng.normal(size=(300, targets))
    model = mtp.fit(mtp.Calibrated(mtp.Ridge()), x, y)
    plot.region(mtp.region(model, [[0.0, 0.0], [1.0, 0.0]]), 1, ax=ax)
    if targets == 1:
        spans = [path.vertices[:, 0] for path in ax.collections[0].get_paths()]
        (a, b), (c, d) = [(span.min(), span.max()) for span in spans]
        assert a < -1 < b < 1 < c < 3 < d
        found = mtp.region(model, [[1.0, 0.0]] * 4)
        ends, inward = np.c_[[a, b, c, d]], np.c_[[0.01, -0.01, 0.01, -0.01]]
        assert found.contains(ends + inward).all() and not found.contains(ends - inward).any()
        with pytest.raises(ValueError, match="unbounded"):
            plot.region(mtp.region(model, [[0.0, 0.0]], 0.999), ax=ax)
    else:
        assert is_shaded(ax, [(-1, -1), (-1, 3), (3, -1), (3, 3)]).all()
        assert not is_shaded(ax, [(1, 1), (1, 3), (-1, 1), (5, 5)]).any()


def test_the_region_refuses_what_it_cannot_draw(problem):
    x, y, new = problem
    model = mtp.fit(mtp.Ridge(), x, y)
    with pytest.raises(TypeError, match=r"result of mtpjax\.region"):
        plot.region(model)
    with pytest.raises(ValueError, match="two different"):
        plot.region(mtp.region(model, new), targets=(2, -1))
    with pytest.raises(TypeError, match="labels has no shape"):
        plot.region(mtp.region(mtp.fit(mtp.Logistic(), x, y > 0), new))


def test_calibration_counts_the_measured_cells_of_each_named_target(problem, ax):
    x, y, _ = problem
    names, levels = ["_a", "b", "cost $^$"], [0.3, 0.6, 0.9]
    model = mtp.fit(mtp.Ridge(), x, pd.DataFrame(y, columns=names))
    truth = np.where(np.arange(360).reshape(120, 3) % 7, y * [1, 2, 3], np.nan)
    plot.calibration(
        model, x, pd.DataFrame(truth, columns=names)[names[::-1]], levels=levels, ax=ax
    )

    gaussian = mtp.distribution(model, x)
    errors = np.abs(truth - gaussian.mean()) / gaussian.deviation()
    for line, error in zip(ax.lines[:3], np.asarray(errors).T, strict=True):
        shares = [np.mean(error[~np.isnan(error)] <= norm.ppf(0.5 + c / 2)) for c in levels]
        assert_allclose(line.get_xydata(), np.c_[levels, shares], atol=1e-6)
    assert [text.get_text() for text in ax.get_legend().texts] == ["_a", "b", r"cost \$^\$"]


@pytest.mark.wide
@pytest.mark.parametrize("joint", [False, True])
def test_calibration_shows_the_true_coverage_of_one_target(rng, ax, joint):
    x = rng.normal(size=(3000, 1))
    y = x[:, 0] + rng.normal(size=3000) * np.repeat([1, 2], [2000, 1000])  # noisier when tested
    model, levels = mtp.fit(mtp.Ridge(), x[:2000], y[:2000]), np.array([0.5, 0.9])
    plot.calibration(model, x[2000:], y[2000:], levels=levels, joint=joint, ax=ax)
    expected = 2 * norm.cdf(norm.ppf(0.5 + levels / 2) / 2) - 1
    assert_allclose(ax.lines[0].get_ydata(), expected, atol=0.05)
