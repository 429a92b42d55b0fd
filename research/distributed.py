"""One experiment on any number of devices and hosts. Every host runs this same script.

    JAX_NUM_CPU_DEVICES=4 python research/distributed.py
    python research/distributed.py --coordinator HOST:PORT --processes 2 --rank 0   # and --rank 1

The coordinator's address is that of rank 0. It has no authentication: use a network that you trust.
"""

import argparse
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import mtpjax as mtp


def data() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 6)).astype(np.float32)
    return x, np.sin(x @ rng.normal(size=(6, 3)) / 2) + 0.1 * rng.normal(size=(400, 3))


def experiment(x: Any, y: np.ndarray) -> tuple[mtp.Model, dict[str, Any]]:
    """An ensemble, and predictions for which the devices divide members, folds, points and rows."""
    ensemble = mtp.fit(mtp.Ensemble(mtp.Ridge(), 8, bootstrap=True), x, y, key=jax.random.key(0))
    tuned = mtp.Tuned(mtp.KernelRidge(), {"kernel.gamma": [0.01, 0.03, 0.1, 0.3]})
    return ensemble, {
        "members": mtp.predict(ensemble, x),
        "folds": mtp.cross_predict(mtp.KernelRidge(), x, y, folds=4),
        "grid points": mtp.predict(mtp.fit(tuned, x, y), x),
        "rows": mtp.predict(mtp.fit(mtp.Ridge(), x, y), x),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--coordinator")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--rank", type=int)
    parser.add_argument("--save", help="a file for the ensemble, which every host writes")
    args = parser.parse_args()
    if args.coordinator:
        jax.distributed.initialize(
            args.coordinator, args.processes, args.rank, coordinator_bind_address=args.coordinator
        )

    mesh = jax.make_mesh((jax.device_count(),), ("devices",), (AxisType.Auto,))
    x, y = data()
    with jax.set_mesh(mesh):
        if len(x) % mesh.size == 0:  # each host then needs only its own rows of x
            by_rows = NamedSharding(mesh, PartitionSpec("devices"))
            x = jax.make_array_from_callback(x.shape, by_rows, x.__getitem__)
        ensemble, predictions = experiment(x, y)
        for name, y_hat in predictions.items():
            print(f"{name}: mse {mtp.metrics.mse(y, y_hat):.7f}")
        for shard in ensemble.members.coef.addressable_shards:
            print(f"{shard.device} holds {len(shard.data)} of the 8 members")
        if args.save:
            mtp.save(args.save, ensemble)
