"""What can be checked of the accelerators' programs without one."""

import re

import jax
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose

import mtpjax as mtp
from mtpjax import decode
from mtpjax.core.protocols import Pairwise
from mtpjax.core.values import parts
from mtpjax.kernels import RBF, Linear
from mtpjax.penalties import Graph, Group, TraceNorm

TREE, GRAPH = mtp.Hierarchy.from_parents([-1, 0, 1]), 1 - np.eye(3)
CHAINS = mtp.Ensemble(mtp.ClassifierChain(mtp.Logistic(), "random"), 2)
LABEL_DECODERS = [
    decode.Exact(),
    decode.Beam(2),
    decode.Epsilon(),
    decode.Hamming(),
    decode.ExampleF1(),
    decode.BestOnSample(lambda a, b: abs(a - b).sum()),
]
DAG = mtp.Hierarchy.from_parents([[], [], [0, 1]])
PROGRAMS = [
    (mtp.mmerc(mtp.SVR()), [decode.Mean(), decode.Mode()]),
    (mtp.modal(), []),
    (mtp.auto(), []),
    (mtp.Stacked(mtp.Tuned(mtp.Ridge(), {"alpha": [1, 2]}), mtp.KernelRidge()), []),
    (mtp.Independent(mtp.Projected(mtp.Ridge(), mtp.Nystrom(RBF(), 8))), []),
    (mtp.Projected(mtp.Ridge(), mtp.RandomFourier(RBF(), 200)), []),
    (mtp.Calibrated(mtp.Ridge()), [decode.Mean()]),
    (mtp.Transformed(mtp.KernelRidge(), "log1p"), []),
    (mtp.MLP(), []),
    (mtp.Network(lambda key, *shape: jax.random.normal(key, shape), lambda a, x: x @ a), []),
    (mtp.Boosted(mtp.losses.Mixture(2, "full")), [decode.Mode()]),
    (mtp.Forest(3, 3, bins=8), []),
    (mtp.EndToEnd(mtp.Chain(mtp.Linear()), mtp.losses.SoftUCF()), []),
    (mtp.Linear(mtp.losses.Huber(), (TraceNorm(), Group(), Graph(GRAPH))), []),
    (mtp.Linear(rank=2), []),
    (mtp.GraphRidge(GRAPH), []),
    (mtp.ReducedRank(2), []),
    (mtp.KroneckerRidge(RBF(), Linear()), []),
    (mtp.TwoStepRidge(), []),
    (mtp.KroneckerSum([(RBF(), RBF())]), []),
    (mtp.Thresholded(CHAINS), LABEL_DECODERS),
    (mtp.Hierarchical(mtp.Logistic(), TREE), [decode.HLoss(TREE), decode.HMCLoss(DAG)]),
]


def test_every_learner_and_decoder_is_lowered():
    covered = {type(part) for program in PROGRAMS for part in parts(program)}
    public = [getattr(module, name) for module in (mtp, decode) for name in module.__all__]
    classes = {item for item in public if isinstance(item, type)}
    assert {c for c in classes if hasattr(c, "fit") or "__call__" in vars(c)} <= covered


@pytest.mark.parametrize(("learner", "decoders"), PROGRAMS, ids=lambda a: type(a).__name__)
@pytest.mark.wide
def test_programs_lower_for_cuda_and_tpu(learner, decoders, problem, key, pretend_accelerator):
    x, y, _ = problem
    t = x[:3] if isinstance(learner, Pairwise) else None

    def run(x, y):
        model = mtp.fit(learner, x, y, t=t, key=key)
        return [mtp.predict(model, x, decoder=decoder) for decoder in (None, *decoders)]

    pretend_accelerator(use_it=False)
    text = jax.export.export(jax.jit(run), platforms=("cuda", "tpu"))(x, y).mlir_module()
    assert not re.search(r"callback|f64|lapack", re.sub(r"loc\(.*", "", text))
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert all("HIGHEST" in line for line in products)


@pytest.mark.wide
def test_the_accelerators_forms_give_the_cpus_results(problem, key, rng, pretend_accelerator):
    x, y, x_new = problem
    tree = mtp.Hierarchy.from_parents([-1, 0, 0, 0, 1, 1, 4, -1, 7])
    marginals = rng.random((20, 9))

    def results():
        model = mtp.fit(mtp.Forest(2, depth=4, splits="random"), x, y, key=key)
        return mtp.predict(model, x_new), tree.close(marginals), decode.HLoss(tree)(marginals)

    expected = results()
    pretend_accelerator(use_it=True)
    for found, wanted in zip(results(), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.wide
def test_work_on_a_cpu_keeps_its_forms_beside_an_accelerator(problem, key, pretend_accelerator):
    x, y, _ = problem
    expected = mtp.fit(mtp.Forest(3), x, y, key=key)
    pretend_accelerator(use_it=False)
    assert_allclose(mtp.predict(mtp.fit(mtp.Forest(3), x, y, key=key), x), mtp.predict(expected, x))


@pytest.mark.wide
@pytest.mark.parametrize("form", ["accelerator", "tpu"])
def test_every_form_of_histogram_grows_the_same_trees(form, problem, key, monkeypatch):
    x, y, x_new = problem
    x, learner = np.where(x > 1, np.nan, x), mtp.Boosted(rounds=3, depth=2, leaf_size=10)
    expected = mtp.predict(mtp.fit(learner, x, y, key=key), x_new)
    jax.clear_caches()
    monkeypatch.setattr(
        "mtpjax.learners.boosting.tree.by_platform",
        lambda **forms: forms.get(form, forms["accelerator"])(),
    )
    assert_allclose(mtp.predict(mtp.fit(learner, x, y, key=key), x_new), expected, atol=1e-5)
    jax.clear_caches()


@pytest.mark.wide
def test_sparse_and_mixed_chains_lower_for_cuda_and_tpu(problem, pretend_accelerator):
    x, y, _ = problem

    def run(x, y):
        classes, mixed = (mtp.Targets(y, kinds) for kinds in (3, ["number", "count", 3]))
        of_classes = mtp.fit(
            mtp.ClassifierChain(mtp.Logistic()), BCOO.fromdense(x, nse=99), classes
        )
        of_mixed = mtp.fit(mtp.Chain(mtp.Linear(mtp.losses.ByTarget())), x, mixed)
        return mtp.predict(of_classes, x), mtp.predict(of_mixed, x)

    pretend_accelerator(use_it=False)
    for platform in "cuda", "tpu":
        text = jax.jit(run).trace(x, y).lower(lowering_platforms=(platform,)).as_text()
        assert not re.search(r"callback|f64|lapack|cpu_csr", text)
