"""A chain trained as one model: all links together, through the chain, on a joint loss."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mtpjax.compose.chain import Chain
from mtpjax.compose.chain_model import ChainModel
from mtpjax.compose.chain_sampling import Examples
from mtpjax.compose.links import drawn_order, with_target, without_targets
from mtpjax.core.cells import column
from mtpjax.core.hooks import INHERITED, traits
from mtpjax.core.keys import split_key, two_keys
from mtpjax.core.protocols import Key, ShiftEquivariant, is_equivariant
from mtpjax.core.values import value
from mtpjax.learners.descent import Space, Trainable, descend
from mtpjax.losses.likelihoods import Likelihood
from mtpjax.losses.of_predictions import Loss, Squared, as_loss, is_of_residuals
from mtpjax.numerics.hashing import mix, seed_of
from mtpjax.numerics.moments import weighted_mean, weighted_moments
from mtpjax.numerics.training import as_train, without_gradient
from mtpjax.runtime.batching import map_batches


@value
class ChainSpace(Space):
    """The links' spaces, stacked in the chain's order, as one `Space`."""

    links: Any
    order: Array
    spread: Array

    @property
    def starts(self) -> Any:
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), self.links.starts)

    @property
    def states(self) -> Any:
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), self.links.states)

    def features(self, x: Array) -> Array:
        return without_targets(x, len(self.order))

    def outputs(self, params: Any, state: Any, features: Array, seed: Any) -> tuple[Array, Any]:
        p = features.shape[1] - len(self.order)

        def step(inputs: Array, link: tuple[Any, Any, Any, Array]) -> tuple[Array, Any]:
            space, params, state, target = link
            own_seed = None if seed is None else mix(seed, target)
            found, state = space.outputs(params, state, space.features(inputs), own_seed)
            return with_target(inputs, p, target, found), state

        inputs, state = lax.scan(step, features, (self.links, params, state, self.order))
        return inputs[:, p:], state

    def penalised(self, losses: Array, params: Any, unit: Array) -> tuple[Array, Array]:
        # A joint loss is shared out evenly among the links.
        count = len(self.order)
        losses = jnp.broadcast_to(losses * len(losses) / count, (count,))[self.order, None]
        unit = jnp.broadcast_to(unit, (count,))[self.order, None]
        each = jax.vmap(type(self.links).penalised)(self.links, losses, params, unit)
        return each[0].sum(), each[1].sum()

    def model(self, params: Any, state: Any = None) -> Any:
        return jax.vmap(type(self.links).model)(self.links, params, state)


@value
class EndToEnd(ShiftEquivariant):
    """Train a `Chain` of `Linear`, `MLP` or `Network` links on `loss` of its joint prediction.

    Each link is fed the predictions before it, as at test time, and gradients flow back through
    them. The links keep their penalties; their own losses and optimizers are not used.

    Args:
        chain: Such as `Chain(Linear())` or `Chain(MLP())`.
        loss: A loss from `mtpjax.losses`, or a function of one row's truth and prediction.
        optimizer: `Train(...)` or an optax transformation. By default it is the links' default.

    Example:
        >>> learner = mtp.EndToEnd(mtp.Chain(mtp.Linear()), mtp.losses.Huber())
        >>> history = mtp.fit(learner, x, y).info.history
        >>> bool(history[-1] < history[0])
        True
    """

    chain: Chain
    loss: Loss = Squared()
    optimizer: Any = None
    shift_invariant = sums_over_rows = INHERITED

    def __post_init__(self) -> None:
        if not isinstance(self.chain, Chain) or not isinstance(self.chain.base, Trainable):
            raise TypeError(
                "EndToEnd needs a Chain of links that are trained by gradient, such as "
                f"Chain(Linear()) or Chain(MLP()); got {self.chain!r}."
            )
        if traits(self.loss).takes_logits:
            raise ValueError("EndToEnd is for real targets. For labels, use ClassifierChain.")
        if isinstance(self.loss, Likelihood):
            raise ValueError(
                "EndToEnd needs a loss of predictions. A chain's likelihood is the product of its "
                "links', so give it to them: Chain(MLP(loss=...))."
            )
        object.__setattr__(self, "loss", as_loss(self.loss))
        object.__setattr__(self, "optimizer", as_train(self.optimizer))

    def is_equivariant(self) -> bool:
        return is_of_residuals(self.loss) and is_equivariant(self.chain)

    def fit(self, x: Array, y: Array, weight: Array, key: Key) -> ChainModel:
        self, x, y, weight = without_gradient((self, x, y, weight))
        base: Any = self.chain.base
        order_key, key = two_keys(key)
        order = drawn_order(self.chain.order, y.shape[1], order_key)
        place, filled = jnp.argsort(order), jnp.where(weight > 0, y, weighted_mean(y, weight))

        def link_space(item: tuple[Array, Key]) -> Any:
            target, link_key = item
            inputs = jnp.concatenate([x, filled * (place < place[target])], 1)
            truth, counts = column(y, target), column(weight, target)
            return base.space(inputs, truth, counts, link_key, seed_of(key), self.loss)

        links = map_batches(link_space, (order, split_key(key, len(order))))
        # Errors add up along the chain, so the joint loss starts blurred by the targets' spread.
        space = ChainSpace(links, order, weighted_moments(y, weight)[1])
        train = base.training(self.optimizer, len(x))
        best, info = descend(space, self.loss, train, (x, y, weight), key)
        links = space.model(best.params, best.state)
        return ChainModel(links, order, Examples.of(x, y, weight), info, False)
