"""Eager calls run from the host in pieces. The oracle is the same call under `jax.jit`."""

import _thread
import functools
import gc
import threading
import time
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import mtpjax as mtp
from mtpjax.runtime import job, memory, options, piece, plan, programs, steps
from mtpjax.runtime.job import Job
from mtpjax.runtime.programs import compiled


@pytest.fixture
def host_everything(monkeypatch):
    for name in ("LEAST_STEP", "LEAST_SHARE", "LONG_LOOP", "LONG_BRANCH"):
        monkeypatch.setattr(plan, name, 0)
    monkeypatch.setattr(steps, "STRETCH", 100)


@pytest.fixture
def threads_used(monkeypatch):
    seen, run = set(), piece.Program.run

    def recorded(*arguments):
        seen.add(threading.current_thread().name)
        return run(*arguments)

    monkeypatch.setattr(piece.Program, "run", recorded)
    return seen


def tangle(x, scale, key):
    """Each kind of step inside the others, with a call made twice and arguments handed through."""
    table = np.arange(5.0)

    @jax.jit
    def halved(row):
        return lax.while_loop(lambda a: a.max() > scale, lambda a: a / 2, row)

    def step(total, row):
        row = lax.switch(row.argmax() % 3, [jnp.sin, halved, lambda a: a * table], row)
        return total + lax.map(jnp.cos, row).sum(), halved(row + total)

    total, rows = lax.scan(step, 0.0, x, reverse=True)
    keys = lax.map(lambda k: jax.random.fold_in(key, k), jnp.arange(3))
    return total, rows, lax.map(halved, x), x, 2.0, jax.vmap(jax.random.uniform)(keys)


@pytest.mark.parametrize("x64", [False, True])
def test_a_plan_computes_what_jit_does(host_everything, threads_used, rng, key, x64):
    with jax.enable_x64(x64):
        x = 5 * rng.normal(size=(7, 5))
        found, expected = compiled(tangle)(x, 0.5, key), jax.jit(tangle)(x, 0.5, key)
    assert threads_used
    for ours, theirs in zip(found, expected, strict=True):
        assert isinstance(ours, jax.Array) and ours.dtype == theirs.dtype
        assert_allclose(ours, theirs, atol=1e-12 if x64 else 1e-4)


@pytest.mark.parametrize(("outer", "pieces"), [(8, 8), (3, 3 * 4)])
def test_inner_maps_are_hosted_only_while_cores_are_free(outer, pieces, rng, monkeypatch):
    monkeypatch.setattr(plan, "machine_cores", lambda: 2)
    runs, run = [], piece.Program.run
    monkeypatch.setattr(piece.Program, "run", lambda *given: runs.append(1) or run(*given))

    def nested(x):
        return lax.map(lambda some: lax.map(lambda a: a @ a, some), x)

    x = rng.normal(size=(outer, 4, 300, 300)).astype(np.float32)
    assert_allclose(compiled(nested)(x), x @ x, atol=1e-3)
    assert len(runs) - pieces in (0, outer)  # an outer step may need a piece to take its item


def test_pieces_that_differ_in_a_constant_or_a_callback_share_no_code():
    def adding(table):
        return compiled(lambda x: x + table)

    def calling(factor):
        return compiled(lambda x: jax.pure_callback(lambda a: factor * a, x, x))

    x = np.ones(50, np.float32)
    assert [adding(k * x)(x)[0] for k in (1, 2)] == [2, 3]
    assert [calling(k)(x)[0] for k in (4, 5)] == [4, 5]


def test_a_branch_is_compiled_when_it_is_first_taken(compilations):
    def long(x):
        for _ in range(60):
            x = jnp.sin(x) + 1
        return x

    function, x = compiled(lambda x: lax.cond(x[0] > 0, jnp.cos, long, x)), np.ones(3, np.float32)
    assert_allclose(function(x), np.cos(x), atol=1e-6)
    compilations.clear()
    found = function(-x)
    assert len(compilations) == 1
    assert_allclose(found, long(-x), atol=1e-6)


@pytest.mark.skipif(options.machine_cores() < 2, reason="needs two cores")
def test_trees_use_the_cores_and_do_not_depend_on_them(rng, key, threads_used, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    x, y = rng.normal(size=(1500, 8)).astype("f"), rng.normal(size=(1500, 2)).astype("f")
    shared = mtp.fit(mtp.Forest(20), x, y, key=key)
    assert sum(name.startswith("mtpjax") for name in threads_used) > 1
    threads_used.clear()
    with mtp.options(cores=1):
        alone = mtp.fit(mtp.Forest(20), x, y, key=key)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    mtp.fit(mtp.Forest(20), x, y, key=key)
    assert threads_used == {threading.current_thread().name}
    traced = jax.jit(lambda x: mtp.fit(mtp.Forest(20), x, y, key=key))(x)
    for other in alone, traced:
        jax.tree.map(assert_array_equal, shared.structure, other.structure)


def slow_rows(x):
    return lax.map(lambda row: lax.fori_loop(0, 200, lambda _, a: jnp.sin(a), row).sum(), x)


def test_ctrl_c_stops_the_threads_and_leaves_the_call_usable(monkeypatch):
    calls, run = [], piece.Program.run

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            _thread.interrupt_main()
        return run(*arguments)

    monkeypatch.setattr(piece.Program, "run", interrupted)
    function, x = compiled(slow_rows), np.ones((300, 20_000), np.float32)
    with pytest.raises(KeyboardInterrupt):
        function(x)
    time.sleep(0.5)
    stopped_at = len(calls)
    time.sleep(0.2)
    assert len(calls) == stopped_at < 300
    assert_allclose(function(x), jax.jit(slow_rows)(x[:1])[0], rtol=1e-4)


def test_a_bar_is_drawn_only_where_it_is_wanted(monkeypatch, capsys):
    monkeypatch.setattr(job, "QUIET_SECONDS", 0)
    function, x = compiled(slow_rows), np.ones((8, 20_000), np.float32)
    function(x)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with mtp.options(progress=False):
        function(x)
    assert capsys.readouterr().err == ""
    function(x)
    assert "%|" in capsys.readouterr().err


def test_old_programs_are_released(rng, monkeypatch):
    monkeypatch.setattr(programs, "MOST_EQUATIONS", 1)
    alive = []
    for rows in range(20, 24):
        x = rng.normal(size=(rows, 2))
        mtp.predict(mtp.fit(mtp.Ridge(), x, x), x)
        gc.collect()
        alive.append(len(jax.extend.backend.get_backend().live_executables()))
    assert alive[-1] <= alive[0]


@pytest.mark.parametrize(
    "learner, shape, advice",
    [
        (mtp.Forest(), (3000, 3, 200), "fewer trees"),
        (mtp.Chain(mtp.KernelRidge()), (400, 3, 400), "Nystrom"),
        (mtp.KernelRidge(), (5000, 3, 1), "Nystrom"),
        (mtp.Ridge(), (10, 8000, 5000), "rows × targets"),
    ],
)
def test_what_cannot_fit_is_refused_with_an_alternative(learner, shape, advice, key, monkeypatch):
    for module in memory, programs:
        monkeypatch.setattr(module, "host_memory", lambda: 1e8)
    rows, features, targets = shape
    with pytest.raises(ValueError, match=f"needs about .* GB.*{advice}"):
        mtp.fit(learner, np.ones((rows, features)), np.ones((rows, targets)), key=key)


def test_a_path_in_stretches_scores_alike(problem, monkeypatch):
    x, y, _ = problem
    learner = mtp.Tuned(mtp.Ridge(), {"alpha": np.geomspace(0.1, 100, 5)})
    whole = mtp.fit(learner, x, y)
    monkeypatch.setattr("mtpjax.select.search.PATH_BYTES", 8 * y.size)
    jax.clear_caches()
    assert_allclose(mtp.fit(learner, x, y).scores, whole.scores, rtol=1e-5)
    jax.clear_caches()


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="cores must be"), mtp.options(cores=-1):
        pass


def test_an_inner_loop_lets_go_of_its_arrays_while_every_thread_is_busy():
    both_busy, held = threading.Barrier(2, timeout=60), []

    def outer(_):
        both_busy.wait()
        task = functools.partial(np.add, 1)
        reference = weakref.ref(task)
        job.for_each(task, 2, 2)
        del task
        held.append(reference() is not None)
        both_busy.wait()

    with Job() as job:
        job.cores = 2
        job.for_each(outer, 2, 2)
    assert held == [False, False]
