"""Each decoder of a classifier chain against each loss, beside the reference figures.

Usage: python research/multilabel.py [set ...]. The reference is scikit-learn's
logistic regression with C = 1 on standardised features, on Mulan's standard splits.
"""

import functools
import sys
from typing import Any

import jax
import pandas as pd
from common import cache_compilations, show
from tqdm import tqdm

import mtpjax as mtp
from mtpjax import decode, metrics

LOSSES = {
    "subset 0/1": metrics.subset_zero_one,
    "Hamming": metrics.hamming,
    "F1": functools.partial(metrics.f1, average="example"),
}
REFERENCE_CELLS = [
    ("independent", "subset 0/1"),
    ("greedy", "subset 0/1"),
    ("exact", "subset 0/1"),
    ("marginals", "Hamming"),
    ("F1 decoder", "F1"),
    ("exact, RBF features", "subset 0/1"),
]
REFERENCE = {
    "emotions": (0.802, 0.787, 0.748, 0.229, 0.658, 0.624),
    "scene": (0.559, 0.467, 0.467, 0.123, 0.650, 0.296),
    "yeast": (0.850, 0.804, 0.785, 0.206, 0.644, 0.727),
}


def table(name: str) -> pd.DataFrame:
    train, test = (mtp.data.load(name, split) for split in ("train", "test"))

    def fitted(learner: Any) -> Any:
        return mtp.fit(mtp.Standardized(learner), train.x, train.y, key=jax.random.key(0))

    chain = fitted(mtp.ClassifierChain(mtp.Logistic()))
    features = mtp.Nystrom(mtp.kernels.RBF(1 / train.x.shape[1]), len(train.x))
    predictors = {
        "independent": (fitted(mtp.Independent(mtp.Logistic())), None),
        "greedy": (chain, decode.Greedy()),
        "ε-search, 0.25": (chain, decode.Epsilon(0.25)),
        "beam of 4": (chain, decode.Beam(4)),
        "exact": (chain, decode.Exact()),
        "marginals": (chain, decode.Hamming()),
        "F1 decoder": (chain, decode.ExampleF1()),
        "exact, RBF features": (
            fitted(mtp.Projected(mtp.ClassifierChain(mtp.Logistic(10)), features)),
            decode.Exact(),
        ),
    }
    rows = {}
    for method, (model, decoder) in predictors.items():
        y_hat = mtp.predict(model, test.x, decoder=decoder)
        rows[method] = {loss: float(score(test.y, y_hat)) for loss, score in LOSSES.items()}
    rows["marginals"]["rank loss"] = float(metrics.rank_loss(test.y, mtp.marginals(chain, test.x)))
    for (method, loss), figure in zip(REFERENCE_CELLS, REFERENCE[name], strict=True):
        rows[method][f"reference {loss}"] = figure
    return pd.DataFrame(rows).T.loc[list(predictors)]


if __name__ == "__main__":
    cache_compilations()
    names = tqdm(sys.argv[1:] or REFERENCE, leave=False, disable=None)
    show(pd.concat({name: table(name) for name in names}))
