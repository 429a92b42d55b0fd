"""Peers for the methods that no library has: the textbook formulas in NumPy and SciPy.

Each is a scikit-learn estimator, so it checks its input and goes into `GridSearchCV`.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse.linalg
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.metrics import precision_recall_curve
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_predict
from sklearn.utils import check_array

estimator = dataclass(eq=False, repr=False)


class Baseline(RegressorMixin, BaseEstimator):
    def fit(self, x: Any, y: Any) -> Self:
        self.fitted_ = self.solve(check_array(x), check_array(y))
        return self

    def predict(self, x: Any) -> np.ndarray:
        return self.apply(check_array(x), *self.fitted_)


class LinearBaseline(Baseline):
    def solve(self, x: Any, y: Any) -> tuple[Any, Any]:
        center, level = x.mean(0), y.mean(0)
        x = x - center
        coef = self.coefficients(x.T @ x, x.T @ y)
        return coef, level - center @ coef

    def apply(self, x: Any, coef: Any, intercept: Any) -> np.ndarray:
        return x @ coef + intercept


@estimator
class GraphRidge(LinearBaseline):
    laplacian: Any
    strength: float

    def coefficients(self, gram: Any, cross: Any) -> np.ndarray:
        (s, u), (r, v) = (scipy.linalg.eigh(a, driver="evd") for a in (gram, self.laplacian))
        return u @ (u.T @ cross @ v / (s[:, None] + 1 + 2 * self.strength * r)) @ v.T


@estimator
class ReducedRank(LinearBaseline):
    rank: int
    alpha: float

    def coefficients(self, gram: Any, cross: Any) -> np.ndarray:
        lower = np.linalg.cholesky(gram + self.alpha * np.eye(len(gram), dtype=gram.dtype))
        white = scipy.linalg.solve_triangular(lower, cross, lower=True)
        right = np.linalg.svd(white, full_matrices=False)[2][: self.rank]
        return scipy.linalg.solve_triangular(lower.T, white @ right.T) @ right


@estimator
class TraceNorm(LinearBaseline):
    """Accelerated proximal gradient on the Gram matrix, with restarts."""

    strength: float

    def coefficients(self, gram: Any, cross: Any) -> np.ndarray:
        step, age = 0.5 / np.linalg.eigvalsh(gram)[-1], 0
        coef = ahead = np.zeros_like(cross)
        for _ in range(2000):
            left, sizes, right = np.linalg.svd(ahead - 2 * step * (gram @ ahead - cross), False)
            new = left * np.maximum(sizes - step * self.strength, 0) @ right
            if np.linalg.norm(new - ahead) <= 1e-4 * np.linalg.norm(new):
                break
            age = 0 if np.vdot(new - ahead, new - coef) < 0 else age + 1
            coef, ahead = new, new + age / (age + 3) * (new - coef)
        return new


@estimator
class Huber(LinearBaseline):
    """L-BFGS on all targets at once, in standardised features."""

    threshold: float

    def solve(self, x: Any, y: Any) -> tuple[Any, Any]:
        center, scale = x.mean(0), x.std(0)
        z = np.hstack([(x - center) / scale, np.ones_like(x[:, :1])])

        def objective(flat: Any) -> tuple[float, Any]:
            residual = z @ flat.reshape(-1, y.shape[1]).astype(z.dtype) - y
            capped = residual.clip(-self.threshold, self.threshold)
            loss = (capped * (residual - capped / 2)).sum(dtype=float)
            return loss / len(z), (z.T @ capped).ravel().astype(float) / len(z)

        start = np.zeros(z.shape[1] * y.shape[1])
        options = {"gtol": 1e-4, "ftol": 1e-8}
        found = scipy.optimize.minimize(objective, start, (), "L-BFGS-B", True, options=options)
        theta = found.x.reshape(-1, y.shape[1]).astype(z.dtype)
        return theta[:-1] / scale[:, None], theta[-1] - center / scale @ theta[:-1]


@estimator
class Kronecker(Baseline):
    """RBF kernels on both sides, and no intercept."""

    t: Any
    gamma: float
    alpha: float

    def solve(self, x: Any, y: Any) -> tuple[Any, Any]:
        k, g = (rbf_kernel(a, gamma=self.gamma) for a in (x, self.t))
        return x, self.dual(k, g, y)

    def dual(self, k: Any, g: Any, y: Any) -> np.ndarray:
        (s, u), (r, v) = (scipy.linalg.eigh(a, driver="evd") for a in (k, g))
        return u @ (u.T @ y @ v * r / (np.outer(s, r) + self.alpha)) @ v.T

    def apply(self, x: Any, rows: Any, dual: Any) -> np.ndarray:
        return rbf_kernel(x, rows, self.gamma) @ dual


class TwoStep(Kronecker):
    def dual(self, k: Any, g: Any, y: Any) -> np.ndarray:
        def solved(matrix: Any, side: Any) -> np.ndarray:
            lifted = matrix + self.alpha * np.eye(len(matrix), dtype=matrix.dtype)
            return scipy.linalg.cho_solve(scipy.linalg.cho_factor(lifted), side)

        return solved(g, solved(k, y).T).T @ g


class KroneckerSum(Kronecker):
    """The product kernel plus an effect of the row, by conjugate gradients."""

    def dual(self, k: Any, g: Any, y: Any) -> np.ndarray:
        def times(flat: Any) -> np.ndarray:
            return (k @ flat.reshape(y.shape) @ (g + 1)).ravel() + self.alpha * flat

        system = scipy.sparse.linalg.LinearOperator((y.size,) * 2, times, dtype=y.dtype)
        return scipy.sparse.linalg.cg(system, y.ravel(), rtol=1e-4)[0].reshape(y.shape) @ (g + 1)


@estimator
class Averaged(Baseline):
    """The mean of `size` copies of `base`, each with its own seed."""

    base: Any
    size: int = 10

    def solve(self, x: Any, y: Any) -> list[Any]:
        return [clone(self.base).set_params(random_state=k).fit(x, y) for k in range(self.size)]

    def apply(self, x: Any, *members: Any) -> np.ndarray:
        return np.mean([member.predict(x) for member in members], 0)


@estimator
class Trimmed(Baseline):
    base: Any

    def solve(self, x: Any, y: Any) -> list[Any]:
        errors = np.abs(y - clone(self.base).fit(x, y).predict(x)).T
        kept = np.argpartition(errors, len(x) // 2)[:, : len(x) // 2]
        return [clone(self.base).fit(x[rows], y[rows, j]) for j, rows in enumerate(kept)]

    def apply(self, x: Any, *models: Any) -> np.ndarray:
        return np.stack([model.predict(x) for model in models], 1)


@estimator
class Stacked(Baseline):
    base: Any

    def solve(self, x: Any, y: Any) -> tuple[Any, Any]:
        held_out = cross_val_predict(self.base, x, y)
        return clone(self.base).fit(x, y), clone(self.base).fit(np.hstack([x, held_out]), y)

    def apply(self, x: Any, first: Any, final: Any) -> np.ndarray:
        return final.predict(np.hstack([x, first.predict(x)]))


@estimator
class Thresholded(Baseline):
    base: Any

    def solve(self, x: Any, y: Any) -> tuple[Any, float]:
        held_out = cross_val_predict(self.base, x, y, method="predict_proba")
        precision, recall, cuts = precision_recall_curve(y.ravel(), held_out.ravel())
        f1 = precision * recall / np.maximum(precision + recall, 1e-9)
        return clone(self.base).fit(x, y), cuts[f1[:-1].argmax()]

    def apply(self, x: Any, model: Any, cut: float) -> np.ndarray:
        return model.predict_proba(x) >= cut


@estimator
class Hierarchical(Baseline):
    """A classifier for each node, on the rows where its parent is on. Parents come first."""

    base: Any
    parents: Any

    def solve(self, x: Any, y: Any) -> list[Any]:
        rows = [slice(None) if parent < 0 else y[:, parent] > 0 for parent in self.parents]
        return [clone(self.base).fit(x[own], y[own, j]) for j, own in enumerate(rows)]

    def apply(self, x: Any, *models: Any) -> np.ndarray:
        marginals = np.ones((len(x), len(models) + 1))
        for j, model in enumerate(models):
            marginals[:, j] = marginals[:, self.parents[j]] * model.predict_proba(x)[:, 1]
        return marginals[:, :-1] > 0.5
