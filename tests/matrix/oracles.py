"""Every wrapper's definition in NumPy, around scikit-learn's fits. Nothing here uses mtpjax.

An oracle is a function `fit(x, y, weight, setting)` that returns `Answers`. `setting` replaces
the one number of the innermost learner, which is how a search varies it.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score

ROWS = 60
FOLDS = np.arange(ROWS) % 3
PARENTS = [-1, 0, -1]


@dataclass
class Answers:
    """What a model should say. None stands for a refusal."""

    predict: Callable  # x
    mean: Callable  # x, given
    condition: Callable | None = None  # x, given
    cloud: Callable | None = None  # x, given -> points (n, m, L) and weights (n, m)
    members: Callable | None = None  # x -> (members, n, L)
    out_of_bag: Callable | None = None  # x
    classifier: bool = False
    label_sets: bool = False  # the cloud lists every set
    independent: bool = False
    own_rule: bool = False
    held_out: np.ndarray | None = None  # where the fit has held its data out already
    exact_cloud: bool = True  # False where the definition is by sampling
    has_noise: bool = True  # False where only a decoder may use the cloud
    gaussian: bool = False  # it rests on training rows, which a stack of models does not keep

    @property
    def forecasts(self):
        return self.cloud is not None and self.has_noise

    def soft(self, x):
        return self.mean(x, None) if self.classifier else self.predict(x)


def all_sets(labels):
    return np.array(list(itertools.product([0.0, 1.0], repeat=labels)))


def from_joint(joint, labels, by_mode, **facts):
    """A classifier with the probabilities `joint(x)` (n, 2^L) of `all_sets`."""
    sets = all_sets(labels)

    def cloud(x, given):
        table = joint(x)
        if given is not None:
            table = table * ~(np.abs(sets - given[:, None]) > 0).any(2)
        return np.broadcast_to(sets, (len(x), *sets.shape)), table / table.sum(1, keepdims=True)

    def mean(x, given):
        return cloud(x, given)[1] @ sets

    def decide(x, given=None):
        return sets[cloud(x, given)[1].argmax(1)] if by_mode else 1.0 * (mean(x, given) > 0.5)

    return Answers(decide, mean, decide, cloud, classifier=True, label_sets=True, **facts)


def from_marginals(on, labels):
    sets = all_sets(labels)

    def joint(x):
        probability = on(x)[:, None]
        return np.where(sets > 0, probability, 1 - probability).prod(2)

    return from_joint(joint, labels, False, independent=True)


def ridge(x_train, y, weight, setting=1.0):
    fits = [Ridge(setting).fit(x_train, *pair) for pair in zip(y.T, weight.T, strict=True)]

    def predict(x):
        return np.stack([one.predict(x) for one in fits], 1)

    def variance(x, counts):
        """Of a new target, in units of the noise, by Bayesian linear regression."""
        old, new = (np.c_[rows, np.ones(len(rows))] for rows in (x_train, x))
        precision = (old.T * counts) @ old + np.diag([setting] * x.shape[1] + [0])
        return (new * np.linalg.solve(precision, new.T).T).sum(1)

    def held_out_errors(column, counts):
        errors, typical = np.zeros(len(y)), np.average(counts, weights=counts)
        for i in np.flatnonzero(counts):
            others, row = counts * (np.arange(len(y)) != i), x_train[[i]]
            error = column[i] - Ridge(setting).fit(x_train, column, others).predict(row)[0]
            errors[i] = error / np.sqrt(1 + typical * variance(row, others)[0])
        return errors

    @functools.cache
    def noise():
        z = np.stack([held_out_errors(*pair) for pair in zip(y.T, weight.T, strict=True)], 1)
        counts = weight[:, 0]
        covariance = (z.T * counts) @ z / counts.sum()
        shrinkage = ((y.shape[1] - 1) * (counts**2).sum() / counts.sum() ** 2) ** 2
        return covariance * np.where(np.eye(y.shape[1]), 1, 1 - shrinkage)

    def mean(x, given=None):
        found = predict(x)
        for row, known in zip(found, () if given is None else given, strict=given is not None):
            has = ~np.isnan(known)
            row += noise()[:, has] @ np.linalg.solve(noise()[has][:, has], (known - row)[has])
        return found

    return Answers(predict, mean, mean, lambda x, given: None, exact_cloud=False, gaussian=True)


def without_gaussian(answers):
    gone = {"condition": None, "cloud": None, "gaussian": False, "exact_cloud": True}
    return replace(answers, **gone) if answers.gaussian else answers


def logistic(x, y, weight, setting=1.0):
    def of_label(label, counts):
        if np.ptp(label[counts > 0]) == 0:
            return lambda x: np.full(len(x), np.clip(label[counts > 0][0], 1e-6, 1 - 1e-6))
        fitted = LogisticRegression(C=setting, solver="newton-cholesky", tol=1e-10)
        fitted.fit(x, label, counts)
        return lambda x: fitted.predict_proba(x)[:, 1]

    fits = [of_label(*pair) for pair in zip(y.T, weight.T, strict=True)]
    return from_marginals(lambda x: np.stack([one(x) for one in fits], 1), y.shape[1])


def smoother(x_train, y, weight, setting=1.0):
    """The test's own learner, which answers every verb."""

    def nearness(x, given=None, sharpness=setting):
        near = np.exp(-sharpness * np.abs(x[:, None] - x_train).sum(2) / 2)
        return (
            near if given is None else near / (1 + np.nansum(weight * (given[:, None] - y) ** 2, 2))
        )

    def average(near):
        return near @ (weight * y) / (near @ weight)

    def mean(x, given=None):
        return average(nearness(x, given))

    def cloud(x, given):
        points, shares = np.broadcast_to(y * (weight > 0), (len(x), *y.shape)), nearness(x, given)
        if given is not None:
            points = np.where(np.isnan(given)[:, None], points, given[:, None])
        shares = shares * weight.max(1)
        return points, shares / shares.sum(1, keepdims=True)

    def members(x):
        return np.stack([average(nearness(x, None, setting * k)) for k in (0.5, 2)])

    def out_of_bag(x):
        return average(nearness(x) * (1 - np.eye(len(x))))

    return Answers(mean, mean, mean, cloud, members, out_of_bag)


def around(inner, x_in, y_in=lambda y: y, y_out=lambda y: y):
    """The answers of `inner`, to changed features and in changed units."""

    def asked(method, out=y_out):
        def outer(x, *given):
            return out(method(x_in(x), *(g if g is None else y_in(g) for g in given)))

        return method and outer

    names = ("predict", "mean", "condition", "members", "out_of_bag")
    cloud = asked(inner.cloud, lambda found: (y_out(found[0]), found[1]))
    methods = {name: asked(getattr(inner, name)) for name in names}
    return replace(inner, **methods, cloud=cloud, held_out=None)


def moments(values, weight):
    mean = (weight * values).sum(0) / weight.sum(0)
    deviation = np.sqrt((weight * (values - mean) ** 2).sum(0) / weight.sum(0))
    return mean, np.where(deviation > 0, deviation, 1)


def standardized(base, targets):
    def fit(x, y, weight, *setting):
        center, scale = moments(x, weight.max(1, keepdims=True))
        level, unit = moments(y, weight) if targets else (0, 1)
        inner = base((x - center) / scale, (y - level) / unit, weight, *setting)
        return around(
            inner,
            lambda x: (x - center) / scale,
            lambda y: (y - level) / unit,
            lambda y: y * unit + level,
        )

    return fit


def projected(base):
    def fit(x, y, weight, *setting):
        inner = base(np.tanh(x), y, weight, *setting)
        return replace(around(inner, np.tanh), held_out=inner.held_out)

    return fit


def stretched(base):
    """The test's own wrapper, which fits arcsinh(y)."""

    def fit(x, y, weight, *setting):
        return around(base(x, np.arcsinh(y), weight, *setting), lambda x: x, np.arcsinh, np.sinh)

    return fit


def trimmed(base, keep=0.8):
    def fit(x, y, weight, *setting):
        errors, kept = np.abs(y - base(x, y, weight, *setting).soft(x)), np.zeros_like(weight)
        for j, order in enumerate(errors.argsort(0).T):
            ranked = weight[order, j]
            room = keep * ranked.sum() - (ranked.cumsum() - ranked)
            kept[order, j] = np.clip(room.round(9), 0, ranked)
        found = without_gaussian(base(x, y, kept, *setting))
        return replace(found, held_out=None, has_noise=found.classifier)

    return fit


def out_of_fold(base, x, y, weight, *setting, output=Answers.soft):
    found = np.zeros_like(y)
    for is_tested in np.arange(3)[:, None] == FOLDS:
        model = base(x, y, weight * ~is_tested[:, None], *setting)
        found[is_tested] = output(model, x[is_tested])
    return found


def by_column(each, columns):
    """Answers whose column j is the column `columns[j]` of `each[j]`."""

    def gathered(name):
        methods = [getattr(one, name) for one in each]

        def method(*question):
            pairs = zip(methods, columns, strict=True)
            return np.stack([one(*question)[..., j] for one, j in pairs], -1)

        return method if all(methods) else None

    names = ("predict", "mean", "condition", "members", "out_of_bag")
    facts = {"classifier": each[0].classifier, "own_rule": each[0].own_rule}
    return Answers(**{name: gathered(name) for name in names}, **facts)


def with_independent_labels(answers, labels):
    cloud = from_marginals(lambda x: answers.mean(x, None), labels).cloud
    return replace(answers, cloud=cloud, label_sets=True, independent=True)


def tuned(base, grid, per_target=False):
    def fit(x, y, weight):
        held = np.stack([out_of_fold(base, x, y, weight, setting) for setting in grid])
        losses = (weight * (held - y) ** 2).sum(1)
        best = losses.argmin(0) if per_target else [losses.sum(1).argmin()] * y.shape[1]
        each, targets = [base(x, y, weight, grid[k]) for k in best], np.arange(y.shape[1])
        found = each[0]
        if per_target and len(each) > 1:
            found = by_column(list(map(without_gaussian, each)), targets)
            found = with_independent_labels(found, len(each)) if each[0].independent else found
        return replace(found, held_out=held[best, :, targets].T)

    return fit


def independent(base):
    def fit(x, y, weight, *setting):
        each = [base(x, y[:, [j]], weight[:, [j]], *setting) for j in range(y.shape[1])]
        found = by_column(list(map(without_gaussian, each)), [0] * len(each))
        alone = replace(found, mean=lambda x, given: found.mean(x, None))
        if found.condition or found.classifier:
            alone.condition = lambda x, given: found.predict(x)
        return with_independent_labels(alone, len(each)) if found.classifier else alone

    return fit


def ensemble(base):
    """Of two members that are alike."""

    def fit(x, y, weight, *setting):
        one = base(x, y, weight, *setting)

        def points(x, given):
            found = one.predict(x) if given is None else one.condition(x, given)
            return found[:, None], np.ones((len(x), 1))

        is_mixed = one.classifier or (one.cloud is not None and one.has_noise)
        return replace(
            one,
            members=lambda x: np.stack([one.predict(x)] * 2),
            cloud=one.cloud if is_mixed else points,
            has_noise=is_mixed and one.has_noise,
            out_of_bag=None,
            independent=False,
            held_out=None,
            exact_cloud=one.exact_cloud or not is_mixed,
        )

    return fit


def first_stage(base, x, y, weight, *setting):
    model = base(x, y, weight, *setting)
    is_own = model.held_out is not None
    return model, model.held_out if is_own else out_of_fold(base, x, y, weight, *setting)


def stacked(base, final):
    def fit(x, y, weight, *setting):
        first, held = first_stage(base, x, y, weight, *setting)
        second = final(np.c_[x, held], y, weight)
        return replace(around(second, lambda x: np.c_[x, first.soft(x)]), out_of_bag=None)

    return fit


def blend(base, other):
    def fit(x, y, weight, *setting):
        (a, held_a), (b, held_b) = (
            first_stage(base, x, y, weight, *setting),
            first_stage(other, x, y, weight),
        )
        size = (weight * ((held_a - y) ** 2 + (held_b - y) ** 2)).sum(0)

        def loss(share, j):  # each target's own error, and 100 rows' worth of the mean error
            each = (weight * (share * held_a + (1 - share) * held_b - y) ** 2).sum(0) / size
            return (weight[:, j] > 0).sum() * each[j] + 100 * each.mean()

        options = {"bounds": (0, 1), "options": {"xatol": 1e-8}}
        share = np.array([minimize_scalar(loss, args=(j,), **options).x for j in range(y.shape[1])])

        def mixed(name):
            first, second = getattr(a, name), getattr(b, name)
            return first and second and (lambda *q: share * first(*q) + (1 - share) * second(*q))

        found = Answers(mixed("predict"), mixed("mean"), mixed("condition"))
        if not a.classifier:
            return found
        decide = lambda x, given=None: 1.0 * (found.mean(x, given) > 0.5)  # noqa: E731
        labels = Answers(decide, found.mean, decide, classifier=True)
        return with_independent_labels(labels, y.shape[1]) if a.independent else labels

    return fit


def thresholded(base):
    def fit(x, y, weight, *setting):
        held = out_of_fold(base, x, y, weight, *setting, output=lambda one, x: one.mean(x, None))

        def best_cut(label, on, counts):
            values = np.unique(on[counts > 0])[::-1]
            scores = [f1_score(label, on >= cut, sample_weight=counts) for cut in values]
            best = np.argmax(np.round(scores, 9))
            return (values[best] + np.r_[values, 0][best + 1]) / 2

        cuts = [best_cut(*columns) for columns in zip(y.T, held.T, weight.T, strict=True)]
        inner = base(x, y, weight, *setting)

        def decide(x, given=None):
            return 1.0 * (inner.mean(x, given) >= cuts)

        gone = {"members": None, "out_of_bag": None, "held_out": None}
        condition = decide if inner.condition or inner.label_sets else None
        return replace(
            inner, predict=decide, condition=condition, classifier=True, own_rule=True, **gone
        )

    return fit


def probability(model, x):
    return np.clip(model.mean(x, None), 1e-6, 1 - 1e-6)


def chain(base, by_mode):
    """With `by_mode` a classifier chain, and else a regressor chain."""

    def fit(x, y, weight, *setting):
        is_hole = (weight == 0) & weight.any(1, keepdims=True)
        if not (base is logistic and is_hole.any()):
            return one_pass(x, y, weight, *setting)
        # EM, run until it has converged: a row is shared among all the sets that it could be.
        sets, counts = all_sets(y.shape[1]), np.where(is_hole, weight.max(1)[:, None], weight)
        given = np.where(is_hole, np.nan, y)
        found = one_pass(x, y, weight, *setting)
        for _ in range(20):
            shares = found.cloud(x, given)[1].reshape(-1, 1)
            rows = x.repeat(len(sets), 0), np.tile(sets, (len(x), 1))
            found = one_pass(*rows, counts.repeat(len(sets), 0) * shares, *setting)
        return found

    def one_pass(x, y, weight, *setting):
        (p, labels), links = (x.shape[1], y.shape[1]), []
        inputs = np.c_[x, np.zeros_like(y)]
        for j in range(labels):
            links.append(base(inputs.copy(), y[:, [j]], weight[:, [j]], *setting))
            inputs[:, p + j] = np.where(weight[:, j] > 0, y[:, j], links[j].predict(inputs)[:, 0])

        def forward(x, given=None):
            inputs = np.c_[x, np.zeros((len(x), labels))]
            for j, link in enumerate(links):
                known = np.nan if given is None else given[:, j]
                inputs[:, p + j] = np.where(np.isnan(known), link.predict(inputs)[:, 0], known)
            return inputs[:, p:]

        def joint(x):
            table = np.ones((len(x), 2**labels))
            for (k, row), (j, link) in itertools.product(
                enumerate(all_sets(labels)), enumerate(links)
            ):
                prefix = np.tile(row * (np.arange(labels) < j), (len(x), 1))
                on = probability(link, np.c_[x, prefix])[:, 0]
                table[:, k] *= on if row[j] else 1 - on
            return table

        if not (by_mode or links[0].classifier):
            return Answers(forward, forward, forward, lambda x, given: None, exact_cloud=False)
        found = from_joint(joint, labels, by_mode=True)
        if links[0].own_rule:
            return replace(found, predict=forward, condition=None, own_rule=True)
        return found if by_mode else replace(found, predict=forward, own_rule=True)

    return fit


def hierarchical(base):
    def fit(x, y, weight, *setting):
        closed = y * (weight > 0)
        closed[:, 0] = np.maximum(closed[:, 0], closed[:, 1])
        parent_is_on = np.c_[np.ones(len(y)), closed[:, 0] * (weight[:, 0] > 0), np.ones(len(y))]
        inner, sets = base(x, closed, weight * parent_is_on, *setting), all_sets(3)

        def joint(x):
            on = np.repeat(probability(inner, x)[:, None], len(sets), 1)
            on[..., 1] *= sets[:, 0]
            return np.where(sets > 0, on, 1 - on).prod(2)

        def top_down(x):
            on = inner.predict(x)
            return on * np.c_[np.ones(len(x)), on[:, 0], np.ones(len(x))]

        found = from_joint(joint, 3, by_mode=False)
        if inner.own_rule:
            return replace(found, predict=top_down, condition=None, own_rule=True)
        return found

    return fit
