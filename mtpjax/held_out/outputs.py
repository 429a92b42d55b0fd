"""What a held-out model is asked for, where that is not its plain prediction."""

from typing import Any

from jax import Array

from mtpjax.core.cells import Sides
from mtpjax.models.abilities import abilities
from mtpjax.verbs.model import Model
from mtpjax.verbs.pairs import answer_cells
from mtpjax.verbs.predicting import predict
from mtpjax.verbs.probabilities import marginals, means


def probabilities(model: Model, x: Array, pairs: Any = None) -> Array:
    """Each label's probability, for every cell of the rows x or for just the `pairs`."""
    if pairs is None:
        return marginals(model, x)
    return answer_cells(means, model, Sides(x, None, pairs), None, None, None)


def ranking_scores(model: Model, x: Array, pairs: Any = None) -> Array:
    """A classifier's probabilities, or any other model's predictions."""
    output = probabilities if abilities(model.fitted).classifier else predict
    return output(model, x, pairs=pairs)


def soft_predictions(model: Model, x: Array, pairs: Any = None) -> Array:
    """As `ranking_scores`, but a classifier that has no probabilities gives its labels."""
    output = ranking_scores if abilities(model.fitted).can("marginals") else predict
    return output(model, x, pairs=pairs)
