"""The peer of networks.py: ten perceptrons in PyTorch, one by one and as one batched network."""

import itertools
import json
import math
import sys
import time

import numpy as np
import torch
from torch import Tensor


def train(x: Tensor, y: Tensor, members: int, hidden: list[int], batch: int, steps: int) -> float:
    """Train `members` networks at once, from the start that `MLP` has. Returns their mean loss."""
    layers, widths = [], [x.shape[1], *hidden, y.shape[1]]
    for inputs, width in itertools.pairwise(widths):
        noise = 2 * torch.rand(members, inputs + 1, width) - 1
        layers.append([noise[:, 1:] * math.sqrt(6 / inputs), noise[:, :1].clone()])
    layers[-1] = [layers[-1][0] / 100, 0 * layers[-1][1]]
    optimizer = torch.optim.Adam([a.requires_grad_() for b in layers for a in b], 3e-3, fused=True)

    def loss(rows: Tensor) -> Tensor:
        found = x[rows]
        for depth, (matrix, bias) in enumerate(layers):
            found = torch.baddbmm(bias, torch.nn.functional.silu(found) if depth else found, matrix)
        return (found - y[rows]).square().mean()

    every_row = torch.arange(len(x)).expand(members, -1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(torch.randint(len(x), (members, batch)) if batch else every_row).backward()
        optimizer.step()
    return loss(every_row).item()


if __name__ == "__main__":
    data, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
    x, y = (torch.tensor(data[name], dtype=torch.float32) for name in "xy")
    results = {}
    for name, members in {"one by one": 1, "batched": 10}.items():
        for threads in 1, torch.get_num_threads():
            torch.set_num_threads(threads)
            train(x, y, members, **settings | {"steps": 20})
            start = time.perf_counter()
            losses = [train(x, y, members, **settings) for _ in range(10 // members)]
            found = time.perf_counter() - start, float(np.mean(losses))
            results[name] = min(found, results.get(name, found))
    print(json.dumps(results))
