"""Every learner, with its peers and the two shapes (rows, features, targets) to time it on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import baselines
import himalaya.kernel_ridge
import himalaya.ridge
import numpy as np
import optax
from lightgbm import LGBMRegressor
from sklearn import ensemble, kernel_ridge, linear_model, multioutput, svm, tree
from sklearn.kernel_approximation import Nystroem
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import mtpjax as mtp
from mtpjax.kernels import RBF, Constant

Shape = tuple[int, int, int]
SMALL = (500, 20, 5)


class Setup(NamedTuple):
    learner: Any
    peers: dict[str, Any]
    grid: tuple[str, str, float] | None = None  # our path, the peer's, and a middle value
    t: Any = None
    labels: Callable[[Any], Any] | None = None  # from real targets


class Case(NamedTuple):
    build: Callable[[int, int, int], Setup]
    small: Shape
    large: Shape


CASES: dict[str, Case] = {}


def case(name: str, large: Shape, small: Shape = SMALL) -> Callable[[Any], None]:
    return lambda build: CASES.update({name: Case(build, small, large)})


def positive(y: Any) -> Any:
    return (y > 0.3).astype(y.dtype)


def ridge(*_: int) -> Setup:
    peers = {
        "scikit-learn": linear_model.Ridge(),
        "himalaya": himalaya.ridge.Ridge(fit_intercept=True),
    }
    return Setup(mtp.Ridge(), peers, ("alpha", "alpha", 1.0))


case("Ridge", (50_000, 200, 50))(ridge)
case("Ridge, wide", (1500, 8000, 50), (100, 600, 5))(ridge)


@case("KernelRidge", (4000, 30, 20))
def _(n: int, p: int, targets: int) -> Setup:
    peers = {
        "scikit-learn": kernel_ridge.KernelRidge(kernel="rbf", gamma=0.5 / p),
        "himalaya": himalaya.kernel_ridge.KernelRidge(
            kernel="rbf", kernel_params={"gamma": 0.5 / p}
        ),
    }
    return Setup(mtp.KernelRidge(RBF(0.5 / p), intercept=False), peers, ("alpha", "alpha", 1.0))


def per_target(peer: Any, rows: int) -> Any:
    return multioutput.MultiOutputRegressor(peer, n_jobs=-1 if rows > 1000 else None)


@case("SVR", (3000, 10, 4))
def _(n: int, p: int, targets: int) -> Setup:
    peers = {"scikit-learn": per_target(svm.SVR(gamma=0.5 / p), n)}
    return Setup(mtp.SVR(RBF(0.5 / p)), peers, ("c", "estimator__C", 0.3))


def logistic_peers(wrap: Callable[[Any], Any]) -> dict[str, Any]:
    return {
        f"scikit-learn ({solver})": wrap(linear_model.LogisticRegression(solver=solver))
        for solver in ("lbfgs", "newton-cholesky")
    }


@case("Logistic", (20_000, 100, 20))
def _(*_: int) -> Setup:
    peers = logistic_peers(OneVsRestClassifier)
    return Setup(mtp.Logistic(), peers, ("c", "estimator__C", 1.0), labels=positive)


@case("Tree", (20_000, 20, 4))
def _(*_: int) -> Setup:
    return Setup(mtp.Tree(), {"scikit-learn": tree.DecisionTreeRegressor()})


def forest_peer(
    n: int, kind: Any = ensemble.RandomForestRegressor, **options: Any
) -> dict[str, Any]:
    # Threads pay in a fit but not in a short prediction, so both are tried.
    return {f"scikit-learn (n_jobs={jobs})": kind(40, n_jobs=jobs, **options) for jobs in (1, -1)}


@case("Forest", (4000, 20, 4))
def _(n: int, p: int, targets: int) -> Setup:
    return Setup(mtp.Forest(40), forest_peer(n))


@case("Forest, a third of the features", (4000, 30, 4))
def _(n: int, p: int, targets: int) -> Setup:
    return Setup(mtp.Forest(40, features=1 / 3), forest_peer(n, max_features=1 / 3))


@case("Forest, extra-trees", (4000, 20, 4))
def _(n: int, p: int, targets: int) -> Setup:
    learner = mtp.Forest(40, bootstrap=False, splits="random")
    return Setup(learner, forest_peer(n, ensemble.ExtraTreesRegressor))


@case("Forest, many targets", (1500, 20, 200), (300, 10, 100))
def _(n: int, p: int, targets: int) -> Setup:
    return Setup(mtp.Forest(40), forest_peer(n))


@case("Forest, depth 8", (10_000, 20, 1), (500, 20, 1))
def _(n: int, p: int, targets: int) -> Setup:
    shared = {"n_estimators": 40, "max_depth": 8, "subsample": 0.632}
    lightgbm = {"num_leaves": 256, "min_child_samples": 1, "subsample_freq": 1, "verbose": -1}
    xgboost = {"n_estimators": 1, "num_parallel_tree": 40, "learning_rate": 1, "reg_lambda": 1e-5}
    peers = {
        "XGBoost": XGBRegressor(**shared | xgboost),
        "LightGBM": LGBMRegressor(boosting_type="rf", **shared, **lightgbm),
    }
    return Setup(mtp.Forest(40, 8), peers | forest_peer(n, max_depth=8))


@case("Linear, Huber", (20_000, 100, 20))
def _(*_: int) -> Setup:
    peers = {"SciPy": baselines.Huber(0.5)}
    return Setup(mtp.Linear(mtp.losses.Huber(0.5)), peers, ("loss.threshold", "threshold", 0.5))


@case("Linear, Group", (5000, 200, 50))
def _(n: int, p: int, targets: int) -> Setup:
    peers = {"scikit-learn": linear_model.MultiTaskLasso(0.02)}
    return Setup(mtp.Linear(penalty=mtp.penalties.Group(0.04 * n)), peers)


@case("Linear, TraceNorm", (5000, 300, 300))
def _(n: int, p: int, targets: int) -> Setup:
    learner, peer = mtp.Linear(penalty=mtp.penalties.TraceNorm(n / 4)), baselines.TraceNorm(n / 4)
    return Setup(learner, {"NumPy": peer}, ("penalty.strength", "strength", n / 4))


@case("Linear, SoftUCF", (5000, 20, 3))
def _(*_: int) -> Setup:
    return Setup(mtp.Linear(mtp.losses.SoftUCF()), {})


@case("MLP", (20_000, 50, 10))
def _(n: int, p: int, targets: int) -> Setup:
    epochs = 100 if n < 1000 else 10
    train = mtp.Train(optax.adam, 0.003, steps=epochs * n // 250, batch_size=250)
    options = {"learning_rate_init": 0.003, "max_iter": epochs, "n_iter_no_change": epochs}
    peer = make_pipeline(
        StandardScaler(), MLPRegressor(hidden_layer_sizes=(64, 64), batch_size=250, **options)
    )
    return Setup(mtp.MLP(optimizer=train), {"scikit-learn": peer})


@case("EndToEnd", (5000, 20, 5))
def _(*_: int) -> Setup:
    return Setup(mtp.EndToEnd(mtp.Chain(mtp.Linear())), {})


@case("GraphRidge", (8000, 400, 800), (500, 20, 30))
def _(n: int, p: int, targets: int) -> Setup:
    edges = np.eye(targets, k=1, dtype=np.float32) + np.eye(targets, k=3, dtype=np.float32)
    edges += edges.T
    peers = {"SciPy": baselines.GraphRidge(np.diag(edges.sum(0)) - edges, 10.0)}
    return Setup(mtp.GraphRidge(edges, 10.0), peers, ("strength", "strength", 10.0))


@case("ReducedRank", (20_000, 300, 200))
def _(*_: int) -> Setup:
    peers = {"SciPy": baselines.ReducedRank(3, 1.0)}
    return Setup(mtp.ReducedRank(3, alpha=1.0), peers, ("alpha", "alpha", 1.0))


def pairwise(build: Callable[[Any], Any], peer: Any, path: str) -> Callable[..., Setup]:
    def setup(n: int, p: int, targets: int) -> Setup:
        t = np.random.default_rng(5).normal(size=(targets, p)).astype(np.float32)
        return Setup(build(RBF(1 / p)), {"SciPy": peer(t, 1 / p, 1.0)}, (path, "alpha", 3.0), t)

    return setup


case("KroneckerRidge", (1500, 12, 600), (200, 12, 50))(
    pairwise(lambda k: mtp.KroneckerRidge(k, intercept=False), baselines.Kronecker, "alpha")
)
case("TwoStepRidge", (1500, 12, 600), (200, 12, 50))(
    pairwise(lambda k: mtp.TwoStepRidge(k, intercept=False), baselines.TwoStep, "x_alpha")
)
case("KroneckerSum", (600, 12, 150), (200, 12, 50))(
    pairwise(
        lambda k: mtp.KroneckerSum([(k, k), (k, Constant())], intercept=False),
        baselines.KroneckerSum,
        "alpha",
    )
)


@case("Independent(Tree)", (5000, 20, 8))
def _(n: int, p: int, targets: int) -> Setup:
    peers = {"scikit-learn": per_target(tree.DecisionTreeRegressor(), n)}
    return Setup(mtp.Independent(mtp.Tree()), peers)


@case("Chain(Ridge)", (20_000, 100, 20))
def _(*_: int) -> Setup:
    peers = {"scikit-learn": multioutput.RegressorChain(linear_model.Ridge())}
    return Setup(mtp.Chain(mtp.Ridge()), peers, ("base.alpha", "estimator__alpha", 1.0))


@case("ClassifierChain", (10_000, 50, 12))
def _(*_: int) -> Setup:
    peers, grid = logistic_peers(multioutput.ClassifierChain), ("base.c", "estimator__C", 1.0)
    return Setup(mtp.ClassifierChain(mtp.Logistic()), peers, grid, labels=positive)


@case("Hierarchical", (10_000, 50, 60), (500, 20, 12))
def _(n: int, p: int, targets: int) -> Setup:
    parents = np.arange(targets) // 4 - 1

    def labels(y: Any) -> Any:
        on = np.c_[y + np.random.default_rng(6).normal(size=y.shape) > -0.5, np.ones(len(y), bool)]
        for label, parent in enumerate(parents):
            on[:, label] &= on[:, parent]
        return on[:, :-1].astype(y.dtype)

    learner = mtp.Hierarchical(mtp.Logistic(), mtp.Hierarchy.from_parents(parents))
    peers = logistic_peers(lambda base: baselines.Hierarchical(base, parents))
    return Setup(learner, peers, ("base.c", "base__C", 1.0), labels=labels)


@case("Thresholded", (10_000, 50, 10))
def _(*_: int) -> Setup:
    peers = logistic_peers(lambda base: baselines.Thresholded(OneVsRestClassifier(base)))
    return Setup(mtp.Thresholded(mtp.Logistic()), peers, labels=positive)


@case("Trimmed(Ridge)", (20_000, 100, 10))
def _(*_: int) -> Setup:
    peers = {"scikit-learn": baselines.Trimmed(linear_model.Ridge())}
    return Setup(mtp.Trimmed(mtp.Ridge()), peers, ("base.alpha", "base__alpha", 1.0))


@case("Ensemble(Ridge)", (20_000, 100, 10))
def _(*_: int) -> Setup:
    peers = {"scikit-learn": ensemble.BaggingRegressor(linear_model.Ridge(), 10)}
    learner = mtp.Ensemble(mtp.Ridge(), bootstrap=True)
    return Setup(learner, peers, ("base.alpha", "estimator__alpha", 1.0))


@case("Standardized(Ridge)", (50_000, 100, 10))
def _(*_: int) -> Setup:
    peers = {"scikit-learn": make_pipeline(StandardScaler(), linear_model.Ridge())}
    return Setup(mtp.Standardized(mtp.Ridge()), peers, ("base.alpha", "ridge__alpha", 1.0))


@case("Projected(Ridge)", (20_000, 30, 10))
def _(n: int, p: int, targets: int) -> Setup:
    size = 100 if n < 1000 else 500
    peer = make_pipeline(Nystroem(gamma=0.5 / p, n_components=size), linear_model.Ridge())
    learner = mtp.Projected(mtp.Ridge(), mtp.Nystrom(RBF(0.5 / p), size))
    return Setup(learner, {"scikit-learn": peer}, ("base.alpha", "ridge__alpha", 1.0))


@case("Stacked(Ridge)", (20_000, 100, 20))
def _(*_: int) -> Setup:
    peers = {"scikit-learn": baselines.Stacked(linear_model.Ridge())}
    return Setup(mtp.Stacked(mtp.Ridge()), peers, ("base.alpha", "base__alpha", 1.0))


@case("erc(Ridge)", (5000, 100, 16))
def _(*_: int) -> Setup:
    chains = baselines.Averaged(multioutput.RegressorChain(linear_model.Ridge(), order="random"))
    return Setup(mtp.erc(mtp.Ridge()), {"scikit-learn": make_pipeline(StandardScaler(), chains)})


@case("erc(Forest)", (1500, 8, 4), (200, 5, 3))
def _(n: int, p: int, targets: int) -> Setup:
    link = ensemble.RandomForestRegressor(10, n_jobs=-1 if n > 1000 else None)
    peer = baselines.Averaged(multioutput.RegressorChain(link, order="random"), 5)
    return Setup(mtp.erc(mtp.Forest(10), 5), {"scikit-learn": peer})


@case("modal", (4000, 8, 2), (500, 4, 2))
def _(*_: int) -> Setup:
    return Setup(mtp.modal(), {})


@case("auto", (3000, 10, 4))
def _(*_: int) -> Setup:
    return Setup(mtp.auto(), {})
