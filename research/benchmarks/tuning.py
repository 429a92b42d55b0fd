"""A 10-fold search over 20 alphas × 5 kernel widths."""

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from timing import once, regression_data, timed

import mtpjax as mtp

if __name__ == "__main__":
    x, y, _, _ = regression_data(1000, 16, 4)
    alphas, gammas = np.geomspace(1e-2, 100, 20), np.geomspace(0.005, 0.5, 5)
    tuned = mtp.Tuned(
        mtp.KernelRidge(intercept=False), {"alpha": alphas, "kernel.gamma": gammas}, folds=10
    )
    search = GridSearchCV(
        KernelRidge(kernel="rbf"),
        {"alpha": alphas, "gamma": gammas},
        scoring="neg_mean_squared_error",
        cv=PredefinedSplit(np.arange(len(x)) % 10),
        n_jobs=-1,
    )
    ours = timed(lambda: mtp.fit(tuned, x, y))
    seconds = min(once(lambda: search.fit(x, y).best_params_)[0] for _ in range(2))
    print(f"ours {ours.warm:.2f} s warm, {ours.cold:.2f} s cold; GridSearchCV {seconds:.2f} s")
    print(f"ratio {seconds / ours.warm:.1f} warm, {seconds / ours.cold:.1f} cold")
    print(
        "chosen:", {path: float(v) for path, v in ours.result.chosen.items()}, search.best_params_
    )
