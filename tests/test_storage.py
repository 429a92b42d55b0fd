"""Saving and loading. `python tests/test_storage.py` writes the stored files that are missing."""

import json
import shutil
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtpjax as mtp
from mtpjax import decode
from mtpjax.kernels import Identity, Laplacian, Linear, Precomputed, Tanimoto
from mtpjax.penalties import L2, Graph

STORED = Path(__file__).parent / "stored"
X = np.sin(np.arange(48.0) ** 1.5).reshape(16, 3)
Y = X @ np.cos(np.arange(9.0) ** 2).reshape(3, 3) + X**2
FRAME = pd.DataFrame({"time": 1.7e9 + X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})
LABELS = np.c_[Y[:, 0] > -0.5, Y[:, 0] > 0.5, Y[:, 1] > 0]
TREE = mtp.Hierarchy.from_paths(["a/b", "c"])
KERNELS = [mtp.kernels.RBF(), Laplacian()]
DECODERS = [decode.Mean(), decode.Mode(), decode.HLoss(TREE), decode.HMCLoss(TREE)]
LABEL_DECODERS = [decode.Exact(), decode.Beam(2), decode.Epsilon(), decode.ExampleF1()]
# A tuned model keeps its grid, so learners and their settings are saved too.
SETTINGS = [
    mtp.Linear(mtp.losses.Huber(), (mtp.penalties.Group(), mtp.penalties.TraceNorm())),
    mtp.Tuned(mtp.Ridge(), {"alpha": [1, 9]}, mtp.metrics.r2, mtp.folds.Forward(2)),
    mtp.Chain(mtp.Trimmed(mtp.Ridge()), "random"),
    mtp.auto(mtp.folds.KFold(2)),
]
BRIEFLY = mtp.Train(steps=3)
REGRESSORS = [
    mtp.EndToEnd(mtp.Chain(mtp.MLP(2, mtp.losses.Correntropy())), mtp.losses.SoftUCF(), BRIEFLY),
    mtp.ForestMode(1.0, mtp.Forest(2)),
    mtp.Stacked((mtp.KernelRidge(), mtp.SVR(), mtp.ReducedRank(1)), folds=mtp.folds.Blocks(2, 2)),
    mtp.Projected(mtp.Projected(mtp.Ridge(), mtp.RandomFourier(size=4)), mtp.Nystrom(size=4)),
    mtp.Tuned(mtp.Independent(mtp.Ridge()), {"base.alpha": [1, 9]}, folds="loo"),
    mtp.Tuned(mtp.GraphRidge(TREE), {"alpha": [1, 9]}, folds=np.arange(16) % 2),
]
CLASSIFIERS = [
    mtp.Ensemble(mtp.ClassifierChain(mtp.Logistic(), "random"), 2, decode.Hamming()),
    mtp.Hierarchical(mtp.Linear(penalty=(L2(), Graph(TREE)), optimizer=BRIEFLY), TREE),
    mtp.Thresholded(mtp.Logistic(), folds=mtp.folds.Stratified(2)),
    mtp.Thresholded(mtp.Logistic(), folds=mtp.folds.Grouped(np.arange(16) // 2, 2)),
]
PAIRWISE = [mtp.KroneckerRidge(), mtp.TwoStepRidge(), mtp.KroneckerSum([KERNELS])]
NAMED = [
    mtp.GraphRidge(pd.DataFrame(1 - np.eye(3), list("cab"), list("cab"))),
    mtp.Ensemble(mtp.Ridge(), 3, decode.Mode(1.0, pd.Series([1.0, 2, 3], list("cab"))), True),
]
UNCERTAIN = [mtp.Calibrated(mtp.KernelRidge(), 2), mtp.Transformed(mtp.Chain(mtp.Ridge()), "log")]


def init(key, features, outputs):
    return {"slopes": jax.random.normal(key, (features, outputs))}


def apply(parameters, x):
    return x @ parameters["slopes"]


def best_of(wrapper, bases):
    return mtp.Tuned(wrapper, {"base": bases}, folds=2)


# family: (learner, x, y, options of fit)
FAMILIES = {
    "ridge": (mtp.Independent(mtp.Ridge()), FRAME, pd.DataFrame(Y, columns=list("abc")), {}),
    "mmerc": (mtp.mmerc(mtp.SVR(mtp.kernels.RBF() + mtp.kernels.Polynomial()), 2), X, Y, {}),
    "forest_mode": (mtp.ForestMode(1.0, mtp.Forest(2)), X, Y, {}),
    "network": (mtp.EndToEnd(mtp.Chain(mtp.MLP(2)), optimizer=mtp.Train(steps=3)), X, Y, {}),
    "pairwise": (mtp.KroneckerRidge(), X, Y, {"t": X[:3]}),
    "structured": (mtp.Stacked((mtp.ReducedRank(1), mtp.GraphRidge(1 - np.eye(3)))), X, Y, {}),
    "labels": (mtp.Ensemble(mtp.ClassifierChain(mtp.Logistic(), "random"), 2), X, LABELS, {}),
    "hierarchy": (
        mtp.Hierarchical(mtp.Logistic(), mtp.Hierarchy.from_paths(["a/b", "c"])),
        X,
        LABELS,
        {},
    ),
    "thresholds": (mtp.Thresholded(mtp.Logistic()), X, LABELS, {}),
    "tuned": (
        mtp.Projected(
            mtp.Tuned(mtp.Ridge(), {"alpha": [1, 9], "intercept": [True, False]}),
            mtp.Nystrom(size=4),
        ),
        X,
        Y[:, 0],
        {},
    ),
    "independent": (mtp.Independent(mtp.Tree()), X, Y, {}),
    "independent_labels": (mtp.Independent(mtp.Standardized(mtp.Logistic())), X, LABELS, {}),
    "kernel_sum": (
        mtp.KroneckerSum([(Laplacian() * 2.0, Identity()), (Linear(), Tanimoto())]),
        X,
        Y,
        {"t": X[:3]},
    ),
    "precomputed": (mtp.TwoStepRidge(Precomputed()), X @ X.T, Y, {"t": np.eye(3)}),
    "fourier": (mtp.Projected(mtp.SVR(Linear()), mtp.RandomFourier(size=6)), X, Y, {}),
    "stacked_labels": (mtp.Stacked(mtp.Logistic()), X, LABELS, {}),
    "blended_labels": (mtp.Stacked((mtp.Logistic(), mtp.Logistic(0.1))), X, LABELS, {}),
    "graph_labels": (mtp.Linear(mtp.losses.LogLoss(), (L2(), Graph(TREE))), X, LABELS, {}),
    "per_target": (
        mtp.Tuned(mtp.KernelRidge(), {"alpha": [0.1, 9], "kernel": KERNELS}, per_target=True),
        X,
        Y,
        {},
    ),
    "auto": (mtp.auto(), X, Y, {}),
    "decoders": (
        mtp.Stacked(tuple(mtp.Ensemble(mtp.Ridge(), 3, one, True) for one in DECODERS), folds=2),
        X,
        LABELS,
        {},
    ),
    "label_decoders": (
        mtp.Tuned(
            mtp.Ensemble(mtp.Logistic(), 2, bootstrap=True), {"decoder": LABEL_DECODERS}, folds=2
        ),
        X,
        LABELS,
        {},
    ),
    "settings": (best_of(mtp.Standardized(mtp.Ridge()), SETTINGS), X, Y, {}),
    "regressors": (best_of(mtp.Standardized(mtp.Ridge()), REGRESSORS), X, Y, {}),
    "classifiers": (best_of(mtp.Standardized(mtp.Logistic()), CLASSIFIERS), X, LABELS, {}),
    "pairwise_learners": (best_of(mtp.Trimmed(mtp.KroneckerRidge()), PAIRWISE), X, Y, {"t": X[:3]}),
    "tuned_blend": (  # in format 2
        mtp.Stacked((mtp.Tuned(mtp.GraphRidge(TREE), {"alpha": [1, 9]}, folds=2), mtp.Ridge())),
        FRAME,
        pd.DataFrame(Y, columns=TREE.names),
        {},
    ),
    "far_targets": (mtp.Chain(mtp.Ridge()), X, Y / 64 + [1e3, 0, 0], {}),
    "calibrated": (  # this and the next three are in format 4
        best_of(mtp.Standardized(mtp.Ridge()), UNCERTAIN),
        X,
        np.exp(Y),
        {},
    ),
    "many_rows": (mtp.Ridge(), np.tile(X, (65, 1))[:, :1], np.tile(Y[:, 0], 65), {}),
    "pairwise_noise": (mtp.KroneckerRidge(), X, Y, {"t": X[:3]}),
    "local_noise": (mtp.auto(), X, Y, {}),
    "few_errors": (mtp.KernelRidge(), X, Y, {}),  # in format 7
    "mixed_chain": (  # this and the next are in format 6
        mtp.Chain(mtp.Linear(mtp.losses.ByTarget(), optimizer=BRIEFLY)),
        X,
        pd.DataFrame({"a": Y[:, 0], "b": np.arange(16) % 5, "c": list("uvwu") * 4}),
        {},
    ),
    "classes": (
        mtp.Tuned(mtp.Standardized(mtp.Logistic()), {"base.c": [0.1, 1]}, folds=2),
        X,
        mtp.Targets(np.digitize(Y, [0, 0.5]) * 10),
        {},
    ),
    "mixture": (mtp.MLP(2, mtp.losses.Mixture(2, "full"), optimizer=BRIEFLY), X, Y, {}),
    "counts": (mtp.Linear(mtp.losses.Poisson(), L2()), X, LABELS, {}),
    "boosted": (  # this and the next two are in format 5
        best_of(mtp.Standardized(mtp.Ridge()), [mtp.Boosted(rounds=3), mtp.Forest(2, 2, bins=4)]),
        X,
        Y,
        {},
    ),
    "label_sets": (mtp.auto(), X, LABELS, {}),
    "own_network": (mtp.Network(init, apply, optimizer=BRIEFLY), X, Y, {}),
    "named": (
        best_of(mtp.Standardized(mtp.Ridge()), NAMED),
        X,
        pd.DataFrame(Y, columns=list("abc")),
        {},
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_stored_models_open_whole_and_save_again(family, tmp_path):
    model = mtp.load(STORED / f"{family}.npz", [init, apply])
    expected = np.load(STORED / f"{family}.predicted.npy")
    assert_allclose(mtp.predict(model, FAMILIES[family][1]), expected, atol=1e-4)
    mtp.save(tmp_path / "again", model)
    again = mtp.load(tmp_path / "again", [init, apply])
    assert jax.tree.structure(again) == jax.tree.structure(model)
    jax.tree.map(assert_array_equal, again, model)


@mtp.value
class Doubled:
    base: object

    def fit(self, x, y, weight, key):
        return Doubled(self.base.fit(x, y, weight, key))

    def predict(self, x):
        return 2 * self.base.predict(x)


def test_a_users_classes_must_be_named(tmp_path):
    model = mtp.fit(Doubled(mtp.Ridge()), X, Y)
    mtp.save(tmp_path / "m", model)
    with pytest.raises(ValueError, match=r"classes=\[Doubled\]"):
        mtp.load(tmp_path / "m")
    assert_array_equal(mtp.predict(mtp.load(tmp_path / "m", [Doubled]), X), mtp.predict(model, X))


def worst_error(y, y_hat):
    return jnp.nanmax(jnp.abs(y - y_hat))


@pytest.mark.wide
def test_a_grid_may_hold_a_users_metric(tmp_path):
    inner = mtp.Tuned(mtp.Ridge(), {"alpha": [1, 9]}, worst_error)
    learner = mtp.Tuned(mtp.Standardized(mtp.Ridge()), {"base": [inner]}, folds=2)
    model = mtp.fit(learner, X, pd.DataFrame(Y, columns=list("abc")))
    mtp.save(tmp_path / "m", model)
    assert jax.tree.structure(mtp.load(tmp_path / "m", [worst_error])) == jax.tree.structure(model)


def test_damaged_and_newer_files_are_refused(tmp_path):
    path, whole = tmp_path / "m.npz", (STORED / "ridge.npz").read_bytes()
    for content in b"", b"a,b\n1,2\n", whole[:-50], whole[:400] + b"!" + whole[401:]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            mtp.load(path)
    np.savez(path, description=np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8))
    with pytest.raises(ValueError, match="Upgrade"):
        mtp.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        mtp.save(tmp_path / "m", mtp.load(STORED / "ridge.npz"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_saving_keeps_a_files_permissions(tmp_path):
    (tmp_path / "m").touch(0o600)
    mtp.save(tmp_path / "m", mtp.load(STORED / "ridge.npz"))
    assert (tmp_path / "m").stat().st_mode & 0o777 == 0o600


def test_arrays_beyond_memory_are_refused_unread(tmp_path):
    shutil.copy(STORED / "ridge.npz", tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m", "a") as archive, archive.open("big.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**24, 2**24)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match=r"arrays take 1,048,576\.0 GiB"):
        mtp.load(tmp_path / "m")


def test_an_older_model_keeps_its_names_and_scores():
    model = mtp.load(STORED / "tuned_blend.npz")
    assert mtp.as_frame(model, mtp.predict(model, FRAME)).columns.tolist() == list(TREE.names)
    assert model.shares.keys() == TREE.names
    assert model.fitted.models[0].scores.shape == (2,)


if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    for family, (learner, x, y, options) in FAMILIES.items():
        if not (STORED / f"{family}.npz").exists():  # a stored file is never written again
            model = mtp.fit(learner, x, y, key=jax.random.key(0), **options)
            np.save(STORED / f"{family}.predicted.npy", mtp.predict(model, x))
            mtp.save(STORED / f"{family}.npz", model)
