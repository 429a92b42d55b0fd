"""Networks of the user's own, and every kind of optimiser in any units."""

import functools

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal

import mtpjax as mtp


class WithNNX(nnx.Module):
    def __init__(self, features, outputs, rngs):
        self.first = nnx.Linear(features, 32, rngs=rngs)
        self.norm = nnx.BatchNorm(32, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.02, rngs=rngs)
        self.last = nnx.Linear(32, outputs, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(nnx.silu(self.norm(self.first(x)))))


class WithLinen(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(32)(x))
        return nn.Dense(self.outputs)(nn.Dropout(0.02, deterministic=not train)(nn.silu(x)))


class WithEquinox(eqx.Module):
    layers: list

    def __init__(self, features, outputs, key):
        first, last = jax.random.split(key)
        self.layers = [
            eqx.nn.Linear(features, 32, key=first),
            eqx.nn.BatchNorm(32, "batch", momentum=0.9, mode="batch"),
            eqx.nn.Dropout(0.02),
            eqx.nn.Linear(32, outputs, key=last),
        ]

    def __call__(self, row, state, key):
        first, norm, dropout, last = self.layers
        row, state = norm(first(row), state)
        return last(dropout(jax.nn.silu(row), key=key)), state


def init(key, features, outputs):
    return {"slopes": 0.1 * jax.random.normal(key, (features, outputs))}


def apply(parameters, x):
    return x @ parameters["slopes"]


MODULES = [
    (mtp.Network.nnx, WithNNX),
    (mtp.Network.linen, WithLinen),
    (mtp.Network.equinox, WithEquinox),
]


@pytest.mark.wide
@pytest.mark.parametrize(("adapter", "module"), MODULES)
def test_a_module_with_dropout_and_state_finds_the_heavier_mode(adapter, module, rng, tmp_path):
    x, is_heavier = rng.normal(size=(900, 2)), rng.random((900, 1)) < 0.65
    y = x + 4 * is_heavier + 0.05 * rng.normal(size=(900, 2))
    learner, weight = adapter(module, mtp.losses.SoftUCF(1.0)), np.arange(900) < 500
    model = mtp.fit(learner, x, y, weight=weight, key=jax.random.key(0))
    found = mtp.predict(model, x[500:])
    assert mtp.metrics.ucf(y[500:], found) < 1.04 - is_heavier[500:].mean()
    assert_allclose(mtp.predict(model, x[500:501]), found[:1], atol=1e-5)
    # Rows without weight reach no running mean.
    other = mtp.fit(
        learner, np.where(weight[:, None], x, 9), y, weight=weight, key=jax.random.key(0)
    )
    assert_allclose(mtp.predict(other, x[500:]), found, atol=1e-5)
    mtp.save(tmp_path / "model.npz", model)
    assert_array_equal(mtp.predict(mtp.load(tmp_path / "model.npz", [module]), x[500:]), found)


@pytest.mark.wide
@pytest.mark.parametrize(("adapter", "module"), MODULES)
def test_a_module_is_a_link_and_a_member(adapter, module, problem, key):
    x, y, _ = problem
    whole = mtp.EndToEnd(mtp.Chain(adapter(module), "random"), optimizer=mtp.Train(steps=200))
    ours, linear = (
        mtp.metrics.mse(y, mtp.predict(mtp.fit(learner, x, y, key=key), x))
        for learner in (mtp.Ensemble(whole, 2), mtp.Ridge(0))
    )
    assert ours < linear


def test_a_linear_network_reaches_least_squares(problem, key):
    x, y, x_new = problem
    learner = mtp.Network(init, apply, optimizer=mtp.Train(optax.lbfgs, steps=30))
    expected = mtp.predict(mtp.fit(mtp.Ridge(0), x, y), x_new)
    assert_allclose(mtp.predict(mtp.fit(learner, x, y, key=key), x_new), expected, atol=2e-3)
    with pytest.raises(ValueError, match="outputs for each row"):
        mtp.fit(mtp.Network(init, lambda parameters, x: x[:, :1]), x, y, key=key)
    with pytest.raises(TypeError, match="class MLP itself"):
        mtp.Network.equinox(eqx.nn.MLP(2, 2, 2, 1, key=key))


def test_dropout_gets_a_new_key_at_each_step_and_none_to_predict(problem, key):
    def with_state(key, features, outputs):
        return init(key, features, outputs), jnp.zeros(2)

    def noisy(parameters, state, x, key):
        if key is None:
            return apply(parameters, x), state
        return apply(parameters, x), state + jnp.array([1, jax.random.uniform(key)])

    learner = mtp.Network.stateful(with_state, noisy, optimizer=mtp.Train(steps=400))
    steps, total = mtp.fit(learner, *problem[:2], key=key).state
    assert steps == 400
    assert abs(total / steps - 0.5) < 0.05


SAM = functools.partial(optax.contrib.sam, optax.adam(0.02), optax.sgd(0.01))
OPTIMIZERS = {
    "sgd": optax.sgd,
    "polyak": optax.polyak_sgd,
    "rprop": optax.rprop,
    "lookahead": optax.lookahead(optax.adam(0.05), 7, 0.5),
    "sam": SAM(sync_period=3),
    "opaque sam": optax.chain(optax.clip(1), SAM(opaque_mode=True)),
    "schedule-free": optax.contrib.schedule_free_adamw(0.1),
}


@pytest.mark.parametrize(
    "name", ["sgd", *(pytest.param(name, marks=pytest.mark.wide) for name in list(OPTIMIZERS)[1:])]
)
def test_no_optimizer_depends_on_the_units(name, problem, key):
    x, y, x_new = problem
    learner = mtp.Network(init, apply, optimizer=mtp.Train(OPTIMIZERS[name], steps=800))
    learner = mtp.replaced(learner, {"penalty": mtp.penalties.L2(1.0)})
    found = mtp.predict(mtp.fit(learner, x, y, key=key), x_new)
    expected = mtp.predict(mtp.fit(mtp.Standardized(mtp.Ridge(1.0)), x, y), x_new)
    assert_allclose(found, expected, atol=0.15)
    unit = np.resize([1e-6, 1e6], y.shape[1])
    model = mtp.fit(learner, x * [1e5, 1, 1e-4, 1], (y + 100) * unit, key=key)
    moved = mtp.predict(model, x_new * [1e5, 1, 1e-4, 1]) / unit - 100
    assert_allclose(moved, found, atol=2e-3)


@pytest.mark.parametrize(
    "loss", [lambda y, out: (y[0] - out[1]) ** 2, lambda y, out: (y - out + out[1:]).sum()]
)
def test_a_loss_that_reads_past_its_outputs_is_refused(loss, problem):
    with pytest.raises(IndexError, match="Likelihood"):
        mtp.fit(mtp.Linear(loss), problem[0], problem[1][:, 0])


def test_training_that_cannot_move_is_refused(problem):
    x, y, _ = problem
    with pytest.raises(ValueError, match="above 0"):
        mtp.Train(learning_rate=0)
    with pytest.raises(mtp.FitError, match="learning_rate is 0"):
        mtp.fit(mtp.Linear(optimizer=optax.sgd(0.0)), x, y)
    with pytest.raises(TypeError, match="Build it yourself"):
        mtp.fit(mtp.Linear(optimizer=optax.lookahead), x, y)
    with pytest.raises(TypeError, match="own gradient"):
        mtp.fit(mtp.Linear(optimizer=optax.contrib.dpsgd(0.1, 1.0, 0.1, 0)), x, y)
