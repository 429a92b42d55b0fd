"""An ensemble of ten small networks beside PyTorch, with the same Adam, batches and steps.

Install PyTorch's CPU build by hand. `--python` names an interpreter that has it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import optax
from timing import regression_data, timed

import mtpjax as mtp

# (rows, features, targets), then the hidden widths, the batch size (0 for all rows) and the steps
CASES = [
    ((300, 6, 2), [16], 0, 1000),
    ((5000, 10, 4), [32, 32], 64, 1000),
    ((20_000, 20, 8), [64, 64], 256, 500),
]


def row(python: str, shape: tuple[int, ...], hidden: list[int], batch: int, steps: int) -> str:
    x, y = ((a - a.mean(0)) / a.std(0) for a in regression_data(*shape)[:2])
    train = mtp.Train(optax.adam, 3e-3, steps, batch or None)
    learner = mtp.Ensemble(mtp.MLP(tuple(hidden), optimizer=train), 10)
    ours = timed(lambda: mtp.fit(learner, x, y, key=jax.random.key(0)))
    loss = np.square(mtp.predict_members(ours.result, x) - y).mean()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "data.npz"), x=x, y=y)
        settings = json.dumps({"hidden": hidden, "batch": batch, "steps": steps})
        command = [python, Path(__file__).with_name("torch_networks.py"), data, settings]
        peers = json.loads(subprocess.check_output(command))
    return (
        f"{shape} {hidden}: cold {ours.cold:.2f} s, warm {ours.warm:.2f} s, loss {loss:.4f}"
        + "".join(
            f"; {name} {seconds / ours.warm:.1f}×, loss {found:.4f}"
            for name, (seconds, found) in peers.items()
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    python = parser.parse_args().python
    for case in CASES:
        print(row(python, *case), flush=True)
