"""Every decoder beside NumPy, on many rows and on one. The error is the loss that it is for."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import numpy_decoders as peer
from sklearn.utils import check_array
from timing import OURS, Job

import mtpjax as mtp
from mtpjax import decode, metrics

ROWS = {"small": 200, "large": 10_000}
# The input, then what makes a prediction of it for each side, then the truth and its loss.
Task = tuple[Any, Callable[[Any], Any], Callable[[Any], Any], Any, Callable[[Any, Any], Any]]


def of_points(decoder: Any, theirs: Any, count: int, rows: int, rng: Any) -> Task:
    """Clouds with two modes. The last point of each is the truth."""
    points = 0.3 * rng.normal(size=(rows, count + 1, 3)) + 2 * (
        rng.random((rows, count + 1, 1)) < 0.4
    )
    points = points.astype(np.float32)
    ours = jax.jit(lambda points: decoder(mtp.Points.of(points)))
    return points[:, :-1].copy(), ours, theirs, points[:, -1], metrics.ucf


def of_chain(decoder: Any, theirs: Any, labels: int, loss: Any, rows: int, rng: Any) -> Task:
    x = rng.normal(size=(rows + 2000, 10)).astype(np.float32)
    hidden = np.c_[x[:, :3], rng.normal(size=(len(x), 2))]
    y = hidden @ rng.normal(size=(5, labels)) + rng.normal(size=(len(x), labels)) > 1
    model = mtp.fit(mtp.ClassifierChain(mtp.Logistic()), x[rows:], y[rows:])
    coef, intercept = np.array(model.links.coef[..., 0].T), np.array(model.links.intercept[:, 0])
    coupling = np.triu(coef[10:], 1)
    return (
        x[:rows],
        lambda x: mtp.predict(model, x, decoder=decoder),
        lambda x: theirs(check_array(x) @ coef[:10] + intercept, coupling),
        y[:rows],
        loss,
    )


def of_tree(kind: Any, theirs: Any, loss: Any, rows: int, rng: Any) -> Task:
    parents = np.arange(400) // 4 - 1
    tree = mtp.Hierarchy.from_parents(parents)
    marginals = np.asarray(tree.capped(rng.random((rows, len(parents)), np.float32) ** 0.4))
    decide = functools.partial(theirs, parents=parents, cost=tree.costs())
    truth = marginals > rng.random((rows, 1))
    return marginals, kind(tree), decide, truth, functools.partial(loss, hierarchy=tree)


def jaccard(y: Any, y_hat: Any) -> Any:
    both = (y * y_hat).sum(-1)
    return (1 - (both + 1e-9) / ((y + y_hat).sum(-1) - both + 1e-9)).mean()


def f1_loss(y: Any, y_hat: Any) -> Any:
    return 1 - metrics.f1(y, y_hat, average="example")


def beam(width: int) -> Any:
    return functools.partial(peer.beam, width=width)


CASES: dict[str, tuple[Any, ...]] = {
    "Mean": (of_points, decode.Mean(), lambda p: np.full(100, 0.01, p.dtype) @ p, 100),
    "LargestCluster": (of_points, decode.LargestCluster(), peer.largest_cluster, 10),
    "Mode": (of_points, decode.Mode(), peer.mode, 100),
    "Exact": (of_chain, decode.Exact(), peer.exact, 14, metrics.subset_zero_one),
    "Beam": (of_chain, decode.Beam(16), beam(16), 50, metrics.subset_zero_one),
    "Greedy": (of_chain, decode.Greedy(), beam(1), 50, metrics.subset_zero_one),
    "Epsilon": (of_chain, decode.Epsilon(0.1), beam(9), 50, metrics.subset_zero_one),
    "Hamming": (of_chain, decode.Hamming(), peer.hamming, 12, metrics.hamming),
    "ExampleF1": (of_chain, decode.ExampleF1(), peer.example_f1, 12, f1_loss),
    "BestOnSample": (of_chain, decode.BestOnSample(jaccard), peer.least_jaccard, 8, jaccard),
    "HLoss": (of_tree, decode.HLoss, peer.h_loss, metrics.h_loss),
    "HMCLoss": (of_tree, decode.HMCLoss, peer.hmc_loss, metrics.hmc_loss),
}


def sides(name: str, size: str) -> list[str]:
    return [OURS, "NumPy"]


def described(name: str, size: str) -> str:
    return f"{ROWS[size]:,} rows"


def jobs(name: str, size: str, side: str) -> Iterator[Job]:
    build, *settings = CASES[name]
    given, ours, theirs, truth, loss = build(*settings, ROWS[size], np.random.default_rng(11))
    decide = ours if side == OURS else theirs

    def error(y_hat: Any) -> float:
        return float(loss(truth[: len(y_hat)].astype(float), np.asarray(y_hat, float)))

    yield Job("predict", lambda: decide(given), error)
    if size == "small":
        yield Job("one row", lambda: decide(given[:1]), error)
