import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import MultiTaskLasso, Ridge

import mtpjax as mtp
from mtpjax import graphs
from mtpjax.learners.structured import graph_ridge
from mtpjax.losses import LogLoss, SoftUCF
from mtpjax.numerics.implicit import as_minimiser
from mtpjax.penalties import L2, Graph, Group, TraceNorm
from mtpjax.testing import check_gradients

ROWS, FEATURES, TARGETS = 90, 10, 7
CHAIN = np.eye(TARGETS, k=1) + np.eye(TARGETS, k=-1)
KINDS = ("plain", "scaled", "collinear", "quiet")


def planted(kind, seed=0, holes=False, shape=(ROWS, FEATURES, TARGETS)):
    """Rank 3, with the last three features idle. The weights are uneven, and 0 at the holes."""
    rng, (n, p, targets) = np.random.default_rng(seed), shape
    x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    coef = rng.normal(size=(p, 3)) @ rng.normal(size=(3, targets)) / p**0.5
    y = x[:, :-3] @ coef[:-3] + (1e-3 if kind == "quiet" else 0.3) * rng.normal(size=(n, targets))
    if kind == "scaled":
        x = (x + 3) * rng.permutation(np.logspace(-3, 3, p))
    if kind == "collinear":
        x[:, -1], x[:, -2] = x[:, 0], 7
    weight = rng.uniform(0.5, 1.5, (n, targets if holes else 1))
    weight *= rng.random(weight.shape) > 0.25
    return tuple(a.astype(np.float32).astype(float) for a in (x, y + 2, weight))


def objective(coef, intercept, x, y, weight, alpha=0, ties=0 * CHAIN, trace=0, group=0):
    coef = np.asarray(coef, float)
    return (
        (weight * (y - x @ coef - np.asarray(intercept)) ** 2).sum()
        + alpha * (coef**2).sum()
        + (ties * ((coef[:, None] - coef[..., None]) ** 2).sum(0)).sum()
        + trace * np.linalg.norm(coef, "nuc")
        + group * np.linalg.norm(coef, axis=1).sum()
    )


def oracle(x, y, weight, alpha=0, ties=0 * CHAIN, trace=0, group=0):
    """Dense normal equations; for the norms, reweighted with ever less smoothing."""
    p, targets = x.shape[1], y.shape[1]
    weight = np.broadcast_to(weight, y.shape)
    share = weight / np.maximum(weight.sum(0), 1e-300)
    x_means, y_means = share.T @ x, (share * y).sum(0)
    centered = x - x_means[:, None]
    grams = np.einsum("lni,nl,lnj->lij", centered, weight, centered)
    system = np.einsum("lij,lm->limj", grams, np.eye(targets)).reshape(p * targets, -1)
    system += np.kron(2 * (np.diag(ties.sum(0)) - ties), np.eye(p))
    system += (alpha + 1e-8) * np.eye(p * targets)
    side = np.einsum("lni,nl->li", centered, weight * (y - y_means)).ravel()
    coef = np.ones((p, targets))
    for smoothing in np.logspace(0, -9, 700 if trace or group else 1):
        _, sizes, right = np.linalg.svd(coef)
        sizes = np.hypot(np.pad(sizes, (0, targets - len(sizes))), smoothing)
        rows = np.hypot(np.linalg.norm(coef, axis=1), smoothing)
        extra = np.kron(right.T * (trace / 2 / sizes) @ right, np.eye(p))
        extra += np.diag(np.tile(group / 2 / rows, targets))
        coef = np.linalg.solve(system + extra, side).reshape(targets, p).T
    return coef, y_means - (x_means * coef.T).sum(1)


def excess(learner, x, y, weight, **terms):
    model = mtp.fit(learner, x, y, weight=weight)
    best = objective(*oracle(x, y, weight, **terms), x, y, weight, **terms)
    return objective(model.coef, model.intercept, x, y, weight, **terms) / best - 1, model


CONVEX = {
    "ridge": lambda s: (mtp.Linear(penalty=L2(s / 100)), {"alpha": s / 100}),
    "graph": lambda s: (mtp.Linear(penalty=Graph(CHAIN, s)), {"ties": s * CHAIN}),
    "graph ridge": lambda s: (mtp.GraphRidge(CHAIN, s, 0.1), {"ties": s * CHAIN, "alpha": 0.1}),
    "group": lambda s: (mtp.Linear(penalty=Group(s)), {"group": s}),
    "trace": lambda s: (mtp.Linear(penalty=TraceNorm(s)), {"trace": s}),
    "all": lambda s: (
        mtp.Linear(penalty=(TraceNorm(s), Group(s), L2(0.1), Graph(CHAIN, 1.0))),
        {"trace": s, "group": s, "alpha": 0.1, "ties": CHAIN},
    ),
}


@pytest.mark.parametrize("name", CONVEX)
def test_convex_fits_reach_the_optimum(name):
    for seed, kind in enumerate(KINDS):
        for strength in (0.3, 30.0, *[1e6] * ("graph" in name)):
            learner, terms = CONVEX[name](strength)
            found, _ = excess(learner, *planted(kind, seed, holes=True), **terms)
            assert abs(found) < 1e-4, (kind, strength)


def test_zeros_are_exact_and_a_planted_rank_is_found():
    x, y, _ = planted("plain")
    model = mtp.fit(mtp.Linear(penalty=Group(60.0)), x, y)
    peer = MultiTaskLasso(60 / (2 * ROWS), tol=1e-10).fit(x, y)
    assert_allclose(model.coef, peer.coef_.T, atol=2e-4)
    assert (np.asarray(model.coef) != 0).any(1).tolist() == [True] * 7 + [False] * 3
    for learner in (mtp.Linear(penalty=TraceNorm(45.0)), mtp.ReducedRank(rank_penalty=5.0)):
        model = mtp.fit(learner, x, y)
        left, right = model.factors
        assert (model.rank, left.shape, right.shape) == (3, (FEATURES, 3), (3, TARGETS))
        assert_allclose(mtp.predict(model, x), x @ left @ right + model.intercept, atol=1e-5)


@pytest.mark.wide
def test_a_large_trace_norm_fit_meets_the_conditions_for_an_optimum():
    x, y, _ = planted("plain", shape=(300, 130, 130))
    for strength in (300.0, 100.0):  # few directions; and more than the narrow first stage holds
        model = mtp.fit(mtp.Linear(penalty=TraceNorm(strength)), x, y)
        coef = np.asarray(model.coef, float)
        pull = 2 * x.T @ (y - x @ coef - np.asarray(model.intercept))
        assert np.linalg.norm(pull, 2) < strength * 1.002
        assert np.vdot(pull, coef) == pytest.approx(strength * np.linalg.norm(coef, "nuc"), 1e-3)
        assert (model.rank > 16) == (strength < 200)


def test_a_users_optimizer_still_ends_in_zeros(key):
    x, y, weight = planted("scaled")
    train = mtp.Train(optax.adam, steps=50, batch_size=30)
    learner = mtp.Linear(penalty=Group(300.0), optimizer=train)
    coef = np.asarray(mtp.fit(learner, x, y, weight=weight, key=key).coef)
    expected = oracle(x, y, weight, group=300.0)[0]
    assert (~coef.any(1)).tolist() == (np.abs(expected).max(1) < 1e-7).tolist()
    assert_allclose(coef * x.std(0)[:, None], expected * x.std(0)[:, None], atol=1e-3)


def truncated_ridge(x, y, weight, alpha, rank):
    ridge = Ridge(alpha, solver="svd").fit(x, y, weight[:, 0])
    x_mean, y_mean = (np.average(a, 0, weight[:, 0]) for a in (x, y))
    augmented = np.r_[np.sqrt(weight) * (x - x_mean), alpha**0.5 * np.eye(x.shape[1])]
    right = np.linalg.svd(augmented @ ridge.coef_.T)[2][:rank]
    coef = ridge.coef_.T @ right.T @ right
    return coef, y_mean - x_mean @ coef


@pytest.mark.parametrize(
    "learner", [mtp.ReducedRank(2, alpha=0.5), mtp.Linear(penalty=L2(0.5), rank=2)]
)
def test_a_fixed_rank_reaches_the_truncated_ridge(learner):
    for seed, kind in enumerate(KINDS):
        x, y, weight = planted(kind, seed)
        model = mtp.fit(learner, x, y, weight=weight)
        best = objective(*truncated_ridge(x, y, weight, 0.5, 2), x, y, weight, 0.5)
        assert objective(model.coef, model.intercept, x, y, weight, 0.5) == pytest.approx(
            best, 1e-4
        )
        assert model.rank == 2


def test_reduced_rank_with_holes_is_a_minimum_of_the_stated_objective():
    x, y, weight = planted("plain", holes=True)
    model = mtp.fit(mtp.ReducedRank(rank_penalty=5.0, alpha=0.5), x, y, weight=weight)

    def of_factors(v):
        coef = v[:30].reshape(FEATURES, 3) @ v[30:51].reshape(3, TARGETS)
        return objective(coef, v[51:], x, y, weight, 0.5)

    best = minimize(of_factors, np.random.default_rng(0).normal(size=58), method="L-BFGS-B").fun
    assert model.rank == 3
    assert objective(model.coef, model.intercept, x, y, weight, 0.5) == pytest.approx(best, 1e-4)


def test_logistic_loss_with_a_graph_matches_scipy():
    x, y, _ = planted("plain")
    y, laplacian = (y > 2) * 1.0, np.diag(CHAIN.sum(0)) - CHAIN

    def value_and_slope(v):
        coef, bias = v[:-TARGETS].reshape(FEATURES, TARGETS), v[-TARGETS:]
        logits = x @ coef + bias
        error, pull = expit(logits) - y, 0.6 * coef @ laplacian
        value = (np.logaddexp(0, logits) - y * logits).sum() + (coef * pull).sum()
        return value, np.r_[(x.T @ error + 2 * pull).ravel(), error.sum(0)]

    best = minimize(value_and_slope, np.zeros((FEATURES + 1) * TARGETS), jac=True).fun
    model = mtp.fit(mtp.Linear(LogLoss(), Graph(CHAIN, 0.3)), x, y)
    found = value_and_slope(np.r_[np.ravel(model.coef), model.intercept])[0]
    assert found == pytest.approx(best, 1e-4)
    assert_allclose(mtp.marginals(model, x), expit(x @ model.coef + model.intercept), atol=1e-5)


def test_a_factored_model_seeks_the_mode(rng):
    x = rng.normal(size=(400, 3))
    plane = x @ rng.normal(size=(3, 1)) @ rng.normal(size=(1, 3))
    y = plane + 5 * (rng.random((400, 1)) < 0.35) + 0.05 * rng.normal(size=(400, 3))
    model = mtp.fit(mtp.Linear(SoftUCF(1.0), rank=1), x, y)
    assert mtp.metrics.ucf(plane, mtp.predict(model, x)) < 0.02


def on_a_tree(learner):
    """Column 0 is an inner node without data, and so is column 4, which stands alone."""
    x, y, _ = planted("plain", shape=(ROWS, FEATURES, 6))
    y[:, [0, 4]] = np.nan
    graph = graphs.from_edges([(0, 1), (0, 2), (0, 3)], 6, [1, 1, 2])
    y_hat = np.asarray(mtp.predict(mtp.fit(learner(graph), x, y), x))
    assert_allclose(y_hat[:, 0], y_hat[:, 1:4] @ [0.25, 0.25, 0.5], atol=1e-3)
    assert np.isnan(y_hat[:, 4]).all()
    assert_allclose(y_hat[:, 5], Ridge(0).fit(x, y[:, 5]).predict(x), atol=1e-3)


def test_a_target_without_data_follows_its_neighbours(monkeypatch):
    on_a_tree(lambda graph: mtp.Linear(penalty=Graph(graph, 5.0)))
    monkeypatch.setattr(graph_ridge, "MOST_FACTORED", 0)  # the route of large sparse graphs
    on_a_tree(lambda graph: mtp.GraphRidge(graph, 5.0, alpha=0))


@pytest.mark.parametrize(
    "learner",
    [mtp.GraphRidge(CHAIN, 3.0), mtp.Linear(penalty=(L2(1.0), Graph(CHAIN, 3.0)))],
)
def test_cells_and_wide_features_solve_the_same_objective(learner):
    x, y, weight = planted("plain", holes=True, shape=(20, 260, TARGETS))
    rows, targets = np.nonzero(weight)
    rows, targets = rows[:100], targets[:100]
    grid = np.zeros_like(weight)
    grid[rows, targets] = weight[rows, targets]
    cells = mtp.Cells(rows, targets, y[rows, targets])
    model = mtp.fit(learner, x, cells, weight=grid[rows, targets])
    assert_allclose(model.coef, oracle(x, y, grid, 1.0, 3 * CHAIN)[0], atol=2e-4)


def largest_array(learner, x, y):
    program = jax.make_jaxpr(lambda learner, x: mtp.predict(mtp.fit(learner, x, y), x[:4]))
    equations = mtp.testing.contract.equations(program(learner, x).jaxpr)
    return max(made.aval.size for each in equations for made in each.outvars)


def test_nothing_large_is_formed():
    chain, sparse = graphs.sequence(3000), mtp.Cells(*[np.arange(3000)] * 2, np.ones(3000))
    wide, many = np.ones((10, 2000)), np.ones((10, 3000))
    for learner, x, y in (
        (mtp.Linear(penalty=(L2(), Graph(chain)), rank=2), wide, many),
        (mtp.Linear(penalty=L2()), wide, many[:, :3]),
        (mtp.GraphRidge(chain), np.ones((3000, 4)), sparse),
        (mtp.Linear(penalty=(TraceNorm(), Graph(chain))), np.ones((3000, 4)), sparse),
    ):
        assert largest_array(learner, x, y) < 100_000


def test_paths_share_their_factorisations():
    x, y, _ = planted("plain")
    for learner in (lambda s: mtp.GraphRidge(CHAIN, s, s), lambda r: mtp.ReducedRank(r)):
        path = jax.vmap(lambda a, learner=learner: mtp.fit(learner(a), x, y).coef)
        equations = mtp.testing.contract.equations(jax.make_jaxpr(path)(jnp.arange(1.0, 5)).jaxpr)
        factored = [e for e in equations if e.primitive.name in ("svd", "eigh", "geqrf")]
        assert {e.invars[0].aval.ndim for e in factored} == {2}


@pytest.mark.wide
def test_gradients_through_zeros_and_log_odds():
    penalty = (TraceNorm(4.0), Group(3.0), Graph(graphs.alike(3), 0.2))
    check_gradients(mtp.Linear(LogLoss(), penalty), labels=True, output=mtp.marginals)


def test_a_failed_inner_solve_gives_nan_and_not_a_gradient():
    def slope(curvature):
        def bowl(params, tilt):
            return (curvature * params**2 - tilt * params).sum()

        return jax.grad(lambda tilt: as_minimiser(bowl, None, jnp.zeros(2), tilt).sum())(0.0)

    assert slope(jnp.array([1.0, 0.5])) == pytest.approx(1.5)
    assert np.isnan(slope(jnp.array([1.0, 0.0])))


def test_what_cannot_be_right_is_refused():
    x, y, _ = planted("plain")
    with pytest.raises(ValueError, match="graph has 3 nodes, but y has 7"):
        mtp.fit(mtp.GraphRidge(np.ones((3, 3))), x, y)
    with pytest.raises(ValueError, match=r"at most min\(features, targets\), which is 7"):
        mtp.fit(mtp.Linear(rank=8), x, y)
    with pytest.raises(mtp.FitError, match=r"at most min\(features, targets\), which is 7"):
        mtp.fit(mtp.ReducedRank(8, alpha=0.5), x, y)

    @mtp.value
    class Unbounded:
        convex = by_cell = True

        def __call__(self, y, y_hat):
            return (y - y_hat).sum()

    with pytest.raises(mtp.FitError, match="did not converge"):
        mtp.fit(mtp.Linear(Unbounded()), x, y)


@pytest.mark.wide
def test_yeast_figures(public):
    rdata = pytest.importorskip("rdata")
    x, y = (np.asarray(rdata.read_rda(public / "linear/yeast.RData")["yeast"][k]) for k in "xy")

    def error(learners):
        return min(mtp.metrics.mse(y, mtp.cross_predict(each, x, y, folds=5)) for each in learners)

    alphas, times = (10, 20, 30, 50, 100, 200), graphs.sequence(18)
    found = [
        error([mtp.ReducedRank(18)]),
        error([mtp.ReducedRank(3)]),
        error(mtp.GraphRidge(times, 0, alpha) for alpha in alphas),
        error(mtp.GraphRidge(times, s, alpha) for alpha in alphas for s in (1, 3, 10, 30)),
        error(mtp.ReducedRank(5, alpha=alpha) for alpha in alphas),
    ]
    assert_allclose(found, [0.2202, 0.2079, 0.1840, 0.1834, 0.1828], atol=3e-4)


@pytest.mark.parametrize("learner", [mtp.GraphRidge(CHAIN), mtp.Linear(penalty=L2())])
@pytest.mark.wide
def test_gradients_follow_wide_features_out_of_their_span(learner, rng):
    x, y, _ = planted("plain", shape=(12, 260, TARGETS))
    step, probe = rng.normal(size=x.shape), rng.normal(size=(260, TARGETS))
    ties = CHAIN * isinstance(learner, mtp.GraphRidge)
    ends = [(oracle(x + h * step, y, 1.0, 1.0, ties)[0] * probe).sum() for h in (1e-5, -1e-5)]
    slope = jax.grad(lambda x: (mtp.fit(learner, x, y).coef * probe).sum())(x)
    assert np.vdot(slope, step) == pytest.approx((ends[0] - ends[1]) / 2e-5, 5e-3)


@pytest.mark.parametrize(
    "learner",
    [mtp.GraphRidge(1 - np.eye(3), 2.0), mtp.ReducedRank(2, alpha=3.0)],
    ids=["graph", "rank"],
)
@pytest.mark.wide
def test_reducing_many_rows_first_changes_neither_fit_nor_gradient(
    learner, problem, rng, monkeypatch
):
    x, y, x_new = problem
    x, weight = np.c_[x[:, :3] * [1, 100, 0.1] + 5, np.ones(len(x))], rng.integers(3, size=len(x))

    def results():
        def predicted(x):
            y_hat = mtp.predict(mtp.fit(learner, x, y, weight=weight), x_new)
            return y_hat.sum(), y_hat

        jax.clear_caches()
        return jax.jit(jax.grad(predicted, has_aux=True))(x)

    expected = results()
    monkeypatch.setattr("mtpjax.learners.structured.observed.MANY_CELLS", 0)
    for found, wanted in zip(results(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max())
    jax.clear_caches()


@pytest.mark.wide
def test_the_gradient_of_a_trace_norms_strength_alone(problem):
    x, y, x_new = problem

    def spread(strength):
        learner = mtp.Linear(penalty=mtp.penalties.TraceNorm(strength))
        return mtp.predict(mtp.fit(learner, x, y), x_new).var()

    expected = spread(10.5) - spread(9.5)
    np.testing.assert_allclose(jax.jit(jax.grad(spread))(10.0), expected, rtol=5e-3)
