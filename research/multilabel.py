"""Each decoder of a classifier chain against each loss, beside the reference figures.

Usage: python research/multilabel.py [set ...]. The reference is scikit-learn's
logistic regression with C = 1 on standardised features, on Mulan's standard splits. bibtex stays
sparse and unscaled; its reference is at an unstated C, and at C = 1 scikit-learn gives our figures.
solar_flare has three targets of five classes, and is scored over ten folds.
"""

import functools
import sys
from typing import Any

import jax
import pandas as pd
from common import cache_compilations, show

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


def bibtex() -> pd.DataFrame:
    train, test = (mtp.data.load("bibtex", split) for split in ("train", "test"))
    rows = {"reference": {"micro F1": 0.375, "P@1": 0.641, "P@3": 0.396, "P@5": 0.292}}
    learners = {"independent": mtp.Logistic(), "thresholded": mtp.Thresholded(mtp.Logistic())}
    for method, learner in learners.items():
        model = mtp.fit(learner, train.x, train.y)
        top = mtp.top_labels(model, test.x, 5)
        rows[method] = {
            "micro F1": float(metrics.f1(test.y, mtp.predict(model, test.x), "micro")),
            **{f"P@{k}": float(metrics.precision_at_k(test.y, top, k)) for k in (1, 3, 5)},
            "nDCG@5": float(metrics.ndcg_at_k(test.y, top, 5)),
        }
    return pd.DataFrame(rows).T


def solar_flare() -> pd.DataFrame:
    data, rows = mtp.data.load("solar_flare"), {}
    losses = {name: LOSSES[name] for name in ("subset 0/1", "Hamming")}
    learners = {"independent": mtp.Logistic(), "exact": mtp.ClassifierChain(mtp.Logistic())}
    for method, learner in learners.items():
        found = mtp.cross_validate(learner, data.x, data.y, metrics=losses, key=jax.random.key(0))
        rows[method] = {loss: float(each.mean()) for loss, each in found.scores.items()}
    no_flare = 0 * data.y
    rows["no flare"] = {loss: float(score(data.y, no_flare)) for loss, score in losses.items()}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    cache_compilations()
    tables = {name: functools.partial(table, name) for name in REFERENCE}
    tables |= {"bibtex": bibtex, "solar_flare": solar_flare}
    for name in sys.argv[1:] or tables:
        print(f"\n{name}")
        show(tables[name]())
