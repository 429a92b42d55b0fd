"""Every label decoder against brute force, on distributions that are written out in NumPy."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logit

from mtpjax import decode
from mtpjax.core.values import value
from mtpjax.distributions.mixture import Mixture
from mtpjax.distributions.stepwise import LinearChainLabels, Stepwise

ROWS, LABELS = 200, 5
SETS = np.array(list(itertools.product([0.0, 1.0], repeat=LABELS)))


def random_chain(rng, rows=ROWS):
    """A chain, and its joint (rows, 2^L) over `SETS`."""
    order = rng.permutation(LABELS)
    coupling = np.triu(rng.normal(0, 2, (LABELS, LABELS)), 1)
    offsets = rng.normal(size=(rows, LABELS)) - coupling.sum(0) / 2
    on = expit(offsets[:, None] + SETS[:, order] @ coupling)
    joint = np.where(SETS[:, order] > 0, on, 1 - on).prod(2)
    arrays = map(jnp.asarray, (offsets, coupling[np.argsort(order)], order))
    return LinearChainLabels(*arrays), joint


def chain_or_mixture(rng, kind, conditioned):
    labels, joint = random_chain(rng)
    if kind == "mixture":
        other, other_joint = random_chain(rng)
        labels = Mixture(jax.tree.map(lambda *a: jnp.stack(a), labels, other))
        joint = (joint + other_joint) / 2
    if conditioned:
        given = rng.choice([0, 1, np.nan], (ROWS, LABELS), p=[0.15, 0.15, 0.7])
        joint = joint * ~(np.abs(SETS - given[:, None]) > 0).any(2)
        labels = labels.knowing(jnp.asarray(given))
    return labels, joint / joint.sum(1, keepdims=True)


def place(sets):
    return np.asarray(sets @ 2.0 ** np.arange(sets.shape[-1])[::-1]).astype(int)


def at(values, sets):
    return values[np.arange(len(values)), place(sets)]


def jaccard_loss(y, y_hat):
    return 1 - ((y * y_hat).sum(-1) + 0.1) / ((y + y_hat - y * y_hat).sum(-1) + 0.1)


@pytest.mark.parametrize("conditioned", [False, True])
@pytest.mark.parametrize("kind", ["chain", "mixture"])
def test_decoders_reach_the_least_risk(rng, kind, conditioned):
    labels, joint = chain_or_mixture(rng, kind, conditioned)
    sizes = SETS.sum(1)[:, None] + SETS.sum(1)
    subset, f1 = 1 - np.eye(32), np.where(sizes > 0, 2 * SETS @ SETS.T / sizes.clip(1), 1)
    cases = [
        (decode.Exact(), subset),
        (decode.Beam(32), subset),
        (decode.Hamming(), np.abs(SETS[:, None] - SETS).sum(2)),
        (decode.ExampleF1(), 1 - f1),
        (decode.BestOnSample(jaccard_loss), jaccard_loss(SETS[:, None], SETS)),
    ]

    @jax.jit
    def answers(labels):
        return [decoder(labels) for decoder, _ in cases], labels.mean(), labels.top(2, 32)

    found, marginals, (top, masses) = answers(labels)
    for y_hat, (_, loss) in zip(found, cases, strict=True):
        risk = joint @ loss
        allowed = np.where(joint > 0, risk, np.inf)  # given labels are not up for choice
        assert (at(risk, y_hat) <= allowed.min(1) + 1e-5).all()
    np.testing.assert_allclose(marginals, joint @ SETS, atol=1e-5)
    np.testing.assert_allclose(masses, -np.sort(-joint)[:, :2], atol=1e-5)
    np.testing.assert_allclose(at(joint, top[:, 0]), joint.max(1), atol=1e-5)


def test_a_users_loss_is_right_on_many_rows(rng):
    def loss(y, y_hat):
        both = (y * y_hat).sum(-1)
        return 1 - (both + 1e-9) / ((y + y_hat).sum(-1) - both + 1e-9)

    on = rng.random((2048, 8)) < 0.5
    labels = LinearChainLabels(jnp.where(on, 9.0, -9.0), jnp.zeros((8, 8)), jnp.arange(8))
    for samples in (256, 128):
        np.testing.assert_array_equal(jax.jit(decode.BestOnSample(loss, samples))(labels), on)


def searched(joint, order, epsilon):
    """ε-search as published, on one row: the best of the leaves and the greedily ended prefixes."""

    def mass(prefix):
        return joint[(SETS[:, order[: len(prefix)]] == prefix).all(1)].sum()

    def best(prefix):
        if len(prefix) == LABELS:
            return mass(prefix)
        children = sorted(([*prefix, bit] for bit in (0, 1)), key=mass)
        return max(map(best, [c for c in children if mass(c) > epsilon] or children[1:]))

    return best([])


@pytest.mark.parametrize("epsilon", [0.06, 0.2, 0.5])
def test_epsilon_search_is_the_published_one_and_keeps_its_bound(rng, epsilon):
    labels, joint = random_chain(rng)
    found = at(joint, jax.jit(decode.Epsilon(epsilon).__call__)(labels))
    order = np.asarray(labels.order)
    np.testing.assert_allclose(found, [searched(row, order, epsilon) for row in joint], atol=1e-6)
    regret = joint.max(1) - found
    assert (regret <= epsilon - 2.0**-LABELS).all()
    assert (regret[joint.max(1) > epsilon] < 1e-6).all()


@value
class Listed(Stepwise):
    """One row's joint, written out in counting order."""

    probabilities: jax.Array
    given = key = None

    @property
    def shape(self):
        return 1, len(self.probabilities).bit_length() - 1

    @property
    def order(self):
        return jnp.arange(self.shape[1])

    def logit(self, step, prefixes):
        sets = jnp.array(list(itertools.product([0, 1], repeat=self.shape[1])))
        agrees = ((sets == prefixes[..., None, :]) | (self.order >= step)).all(-1)
        on, off = ((agrees * self.probabilities * (sets[:, step] == b)).sum(-1) for b in (1, 0))
        return jnp.log(on + 1e-20) - jnp.log(off + 1e-20)


@functools.partial(jax.jit, static_argnums=0)
def decoded(decoder, labels):
    return decoder(labels)


def test_the_greedy_path_misses_the_mode():
    coupling = jnp.array([[0, logit(0.6) - 40], [0, 0]])
    labels = LinearChainLabels(jnp.array([[logit(0.6), 40]]), coupling, jnp.arange(2))
    joint = jnp.exp(jax.jit(LinearChainLabels.joint)(labels, SETS[None, :4, -2:]))
    np.testing.assert_allclose(joint, [[0, 0.4, 0.24, 0.36]], atol=1e-6)
    assert decoded(decode.Exact(), labels).tolist() == [[0, 1]]
    assert decoded(decode.Greedy(), labels).tolist() == [[1, 1]]


def test_the_mode_and_the_hamming_answer_can_be_opposite():
    joint = np.zeros(16)
    joint[[0b0000, 0b0111, 0b1011, 0b1101, 0b1110]] = 0.30, 0.17, 0.18, 0.17, 0.18
    assert decoded(decode.Exact(), Listed(joint)).tolist() == [[0, 0, 0, 0]]
    assert decoded(decode.Hamming(), Listed(joint)).tolist() == [[1, 1, 1, 1]]


@pytest.mark.parametrize(("kind", "conditioned"), [("chain", False), ("mixture", True)])
def test_sampling_for_many_labels_approaches_the_exact_answers(rng, monkeypatch, kind, conditioned):
    monkeypatch.setattr(LinearChainLabels, "cheap_up_to", 0)
    labels, joint = chain_or_mixture(rng, kind, conditioned)

    @jax.jit
    def answers(labels):
        drawn = labels.sample(500, jax.random.key(0))
        return labels.mean(4096), decode.ExampleF1()(labels), drawn

    marginals, f1_set, drawn = answers(labels)
    assert np.abs(marginals - joint @ SETS).mean() < 0.01
    sizes = SETS.sum(1)[:, None] + SETS.sum(1)
    worth = joint @ np.where(sizes > 0, 2 * SETS @ SETS.T / sizes.clip(1), 1)
    assert (worth.max(1) - at(worth, f1_set)).mean() < 0.003
    shares = (place(drawn)[..., None] == np.arange(32)).mean(0)
    assert np.abs(shares - joint).max(1).mean() < 0.04
    assert not shares[joint == 0].any()


def test_exact_refuses_many_labels_at_once_and_names_the_alternatives():
    labels = LinearChainLabels(np.zeros((1, 40)), np.zeros((40, 40)), np.arange(40))
    with pytest.raises(ValueError, match=r"Beam.*Epsilon.*Greedy"):
        decode.Exact()(labels)


@pytest.mark.parametrize("conditioned", [False, True])
def test_branch_and_bound_finds_the_mode_of_peaked_and_flat_rows(rng, conditioned):
    sets, order = np.array(list(itertools.product([0, 1], repeat=9))), rng.permutation(9)
    coupling = np.triu(rng.normal(size=(9, 9)), 1)
    offsets = rng.normal(size=(ROWS, 9)) * rng.uniform(0, 4, (ROWS, 1)) - coupling.sum(0) / 2
    on = expit(offsets[:, None] + sets[:, order] @ coupling)
    joint = np.where(sets[:, order] > 0, on, 1 - on).prod(2)
    given = rng.choice([0, 1, np.nan], (ROWS, 9), p=[0.1, 0.1, 0.8]) if conditioned else None
    if conditioned:
        joint *= ~(np.abs(sets - given[:, None]) > 0).any(2)
    labels = LinearChainLabels(offsets, coupling[np.argsort(order)], order, given)
    np.testing.assert_array_equal(decoded(decode.Exact(), labels), sets[joint.argmax(1)])
