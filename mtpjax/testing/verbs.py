"""The checks that the verbs of one model agree with one another."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mtpjax.models.abilities import abilities
from mtpjax.models.noise import has_noise
from mtpjax.testing.trial import NEW_ROWS, Trial, assert_close
from mtpjax.verbs.model import Model
from mtpjax.verbs.predicting import distribution, out_of_bag, predict, predict_members
from mtpjax.verbs.probabilities import log_prob, marginals, sample, top_k


def check_verbs(trial: Trial, tolerance: float) -> None:
    """Run every verb that the trial's model offers."""
    model, (rows, targets) = trial.fit(), (NEW_ROWS, trial.y.shape[1])
    given = np.where(np.arange(targets) == 0, trial.y[:rows], np.nan)
    found = jax.device_get(_answers(model, trial, given))
    able, y_hat = abilities(model.fitted), found["predict"]

    def agree(name: str, expected: Any, rule: str) -> None:
        if name in found:
            assert_close(found[name], expected, tolerance, rule)

    for name, answer in found.items():
        if name != "out_of_bag":  # which is NaN for a row that every member saw
            assert not np.isnan(answer).any(), f"{name} gives numbers."
    for name, shape in ("predict_members", (rows, targets)), ("out_of_bag", trial.y.shape):
        if name in found:
            assert found[name].shape[-2:] == shape, f"{name} ends with the rows and the targets."
    agree("predict, given nothing", y_hat, "Knowing no target changes no prediction.")
    agree("predict at pairs", y_hat[:, -1], "pairs are cells of the full prediction.")
    agree("predict with t", y_hat, "The training t gives the training targets.")
    agree("distribution's weights", 1, "A distribution's weights sum to 1.")
    agree("distribution, given one", given[:, 0], "A distribution keeps a given target fixed.")
    if "sample" in found:
        gap = np.abs(found["sample"].mean(0) - found["distribution's mean"]).mean()
        assert gap <= 0.1 * found["sample"].std() + tolerance, "sample draws from the distribution."
    if able.classifier and "marginals" in found:
        assert (np.abs(found["marginals"] - 0.5) <= 0.5).all(), "marginals are probabilities."
    if able.label_sets:
        assert np.isin(found["sample"], (0, 1)).all(), "A classifier's samples are labels."
        agree("top_k", np.exp(found["log_prob of the top set"]), "top_k agrees with log_prob.")


@jax.jit
def _answers(model: Model, trial: Trial, given: Array) -> dict[str, Array]:
    able, x = abilities(model.fitted), trial.x_new
    found = {"predict": predict(model, x)}
    last_target = jnp.arange(len(x)), jnp.full(len(x), given.shape[1] - 1)
    found["predict at pairs"] = predict(model, x, pairs=last_target)
    if trial.t is not None and able.can("new_targets"):
        found["predict with t"] = predict(model, x, t=trial.t)
    if able.can("condition"):
        found["predict, given nothing"] = predict(model, x, given=jnp.full_like(given, jnp.nan))
        found["predict, given one"] = predict(model, x, given=given)
    if able.can("marginals"):
        found["marginals"] = marginals(model, x)
    if able.can("predict_members"):
        found["predict_members"] = predict_members(model, x)
    if able.can("out_of_bag"):
        found["out_of_bag"] = out_of_bag(model, trial.x)
    if has_noise(model.fitted):
        cloud = distribution(model, x)
        found["distribution's weights"] = cloud.weights.sum(1)
        found["distribution's mean"] = cloud.mean()
        found["sample"] = sample(model, x, 1000, key=jax.random.key(1))
    if has_noise(model.fitted) and able.can("condition"):
        found["distribution, given one"] = distribution(model, x, given=given).mean()[:, 0]
    if able.label_sets:
        sets, probabilities = top_k(model, x, 1)
        found["top_k"] = probabilities[:, 0]
        found["log_prob of the top set"] = log_prob(model, x, jnp.nan_to_num(sets[:, 0]))
    return found
