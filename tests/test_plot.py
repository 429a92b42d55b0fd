import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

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
