"""How warm time and memory grow at ten times the rows, targets or members."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import jax
import numpy as np
from timing import regression_data, timed

import mtpjax as mtp

BASE = {"rows": 2000, "targets": 5, "members": 10}
# For each axis: where it starts, and the factor by which the method's own work grows.
CASES: dict[str, tuple[Callable[[int], Any], dict[str, tuple[int, float]]]] = {
    "Ridge": (lambda _: mtp.Ridge(), {"rows": (50_000, 10), "targets": (200, 10)}),
    "Logistic": (lambda _: mtp.Logistic(), {"rows": (10_000, 10), "targets": (20, 10)}),
    "Linear, Huber": (
        lambda _: mtp.Linear(mtp.losses.Huber()),
        {"rows": (10_000, 10), "targets": (20, 10)},
    ),
    "KernelRidge": (lambda _: mtp.KernelRidge(), {"rows": (600, 1000), "targets": (100, 10)}),
    "Forest": (mtp.Forest, {"rows": (3000, 13), "targets": (5, 10), "members": (10, 10)}),
    "erc(Ridge)": (
        lambda size: mtp.erc(mtp.Ridge(), size),
        {"rows": (20_000, 10), "targets": (20, 100), "members": (100, 10)},
    ),
    "mmerc(Tree)": (
        lambda size: mtp.mmerc(mtp.Tree(), size),
        {"rows": (500, 14), "targets": (2, 18), "members": (3, 10)},
    ),
    "ClassifierChain": (
        lambda _: mtp.ClassifierChain(mtp.Logistic()),
        {"rows": (5000, 10), "targets": (20, 100)},
    ),
    "modal": (lambda _: mtp.modal(), {"rows": (1000, 13)}),
}


def measure(name: str, sizes: dict[str, int]) -> tuple[float, float]:
    """The seconds of a fit and a prediction of as many rows, and the megabytes of that program."""
    x, y, *_ = (a.astype(np.float32) for a in regression_data(sizes["rows"], 20, sizes["targets"]))
    y = y > 0 if name in ("Logistic", "ClassifierChain") else y
    learner = CASES[name][0](sizes["members"])

    def run(x: Any) -> Any:
        model = mtp.fit(learner, x, y, key=jax.random.key(0))
        return model, mtp.predict(model, x)

    use = jax.jit(run).lower(x).compile().memory_analysis()
    return timed(lambda: run(x), 0.5).warm, (
        use.temp_size_in_bytes + use.output_size_in_bytes
    ) / 1e6


if __name__ == "__main__":
    print(
        "| learner | ten times the | from | time × | memory × | the method needs × |\n"
        + "|---" * 6
        + "|"
    )
    for name, (_, axes) in CASES.items():
        for axis, (start, needed) in axes.items():
            with ProcessPoolExecutor(1, get_context("fork")) as process:
                sizes = [BASE | {axis: start * factor} for factor in (1, 10)]
                few, many = np.array(list(process.map(measure, [name] * 2, sizes)))
            time, memory = many / few
            print(
                f"| {name} | {axis} | {start:,} | {time:.1f} | {memory:.1f} | {needed} |",
                flush=True,
            )
