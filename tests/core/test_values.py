import dataclasses

import jax
import numpy as np
import pytest

import mtpjax as mtp


def test_classes_with_the_same_fields_keep_their_own_code():
    call = jax.jit(lambda item: item.answer())
    for number in range(60):
        body = {"__annotations__": {"a": float}, "answer": lambda self, k=number: self.a + k}
        assert call(mtp.value(type("Twin", (), body))(0.0)) == number


def test_other_numbers_do_not_compile_again(problem, compilations):
    x, y, _ = problem
    mtp.fit(mtp.Ridge(2.0), x, y)
    alphas = [1, 1.0, np.float64(1), np.float32(3), jax.numpy.asarray(0.5)]
    compilations.clear()
    for alpha in alphas:
        mtp.fit(mtp.Ridge(alpha), x, y)
    assert compilations == []


def test_a_count_and_a_share_of_features_are_different_settings():
    assert jax.tree.structure(mtp.Forest(features=1)) != jax.tree.structure(
        mtp.Forest(features=1.0)
    )


def test_values_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        mtp.Ridge().alpha = 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mtp.Ridge(-1), "alpha must be a finite number at least 0"),
        (lambda: mtp.Ridge(np.nan), "alpha"),
        (lambda: mtp.SVR(c=0), "c must be .* above 0"),
        (lambda: mtp.SVR("rbf"), "must be a kernel"),
        (lambda: mtp.Trimmed(mtp.Ridge(), 1.5), "at most 1"),
        (lambda: mtp.Forest(0), "trees must be a whole number"),
        (lambda: mtp.Forest(features=1.5), "features"),
        (lambda: mtp.Forest(bootstrap=False), "identical"),
        (lambda: mtp.Ensemble(mtp.Chain(mtp.Ridge())), "identical"),
        (lambda: mtp.Chain(mtp.Ridge), "write Ridge()"),
        (lambda: mtp.Chain(mtp.Ridge(), (0, 0, 1)), "permutation"),
        (lambda: mtp.Chain(mtp.Ridge(), "reversed"), "permutation"),
        (lambda: mtp.Chain(mtp.Ridge(), inputs="guess"), "inputs must be one of"),
        (lambda: mtp.Chain(mtp.SVR(mtp.kernels.Precomputed())), "Precomputed"),
        (lambda: mtp.Standardized(mtp.SVR(mtp.kernels.Precomputed())), "Precomputed"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_learners_and_models_print_as_short_trees(problem):
    assert repr(mtp.Chain(mtp.Ridge(2), "random")) == "Chain(base=Ridge(alpha=2.0), order='random')"
    text = repr(mtp.fit(mtp.Ridge(), *problem[:2]))
    assert "coef=float32[4, 3]" in text
    assert len(text) < 200
