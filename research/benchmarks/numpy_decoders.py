"""The decoders in float32 NumPy, vectorised over the rows: the peers of `decoders.py`."""

from typing import Any

import numpy as np
from scipy.special import expit, log_expit


def largest_cluster(points: Any, k: int = 5) -> np.ndarray:
    """k-means on each row's points (n, m, L), from the farthest ones."""

    def distances(centers: Any) -> np.ndarray:
        return np.square(centers).sum(2)[..., None] - 2 * centers @ points.mT

    rows, lengths = np.arange(len(points)), np.square(points).sum(2)
    centers = points.mean(1, keepdims=True)
    for added in range(k):
        farthest = points[rows, (distances(centers).min(1) + lengths).argmax(1), None]
        centers = np.concatenate([centers, farthest], 1) if added else farthest
    label = None
    for _ in range(50):
        last, label = label, distances(centers).argmin(1)
        member = (label[:, None] == np.arange(k)[:, None]).astype(points.dtype)
        centers = member @ points / np.maximum(member.sum(2, keepdims=True), 1)
        if np.array_equal(last, label):
            break
    return centers[rows, member.sum(2).argmax(1)]


def mode(points: Any, radius: float = 0.5) -> np.ndarray:
    """Climb the soft mass from the four best of the points, cooling from 0.6 to 0.01 radii."""
    found = []
    for cloud in np.array_split(points / radius, max(len(points) // 64, 1)):
        lengths = np.square(cloud).sum(2)[:, None]

        def distances(centers: Any, cloud: Any = cloud, lengths: Any = lengths) -> np.ndarray:
            squares = np.square(centers).sum(2)[..., None] - 2 * centers @ cloud.mT + lengths
            return np.sqrt(np.maximum(squares, 1e-6))

        rows, apart = np.arange(len(cloud))[:, None], distances(cloud[:, :64])
        masses = [expit((1 - apart) / width).sum(2) for width in (0.6, 0.3, 0.15, 0.01)]
        centers = cloud[rows, np.stack(masses, 1).argmax(2)]
        for width in np.geomspace(0.3, 0.01, 32).tolist():
            apart = distances(centers)
            slope = (inside := expit(((1 - apart) / width).clip(-30, 30))) * (1 - inside)
            force, bend = slope / apart, (slope * (1 / apart + 0.5 / width)).sum(2, keepdims=True)
            centers += (force @ cloud - force.sum(2, keepdims=True) * centers) / (bend + 1e-30)
        found.append(centers[rows[:, 0], (distances(centers) < 1).sum(2).argmax(1)])
    return np.concatenate(found) * radius


def all_sets(labels: int) -> np.ndarray:
    return ((np.arange(2**labels)[:, None] >> np.arange(labels)) & 1).astype(np.float32)


def from_table(offsets: Any, coupling: Any, decide: Any) -> np.ndarray:
    """`decide` on a chain's table of all sets, doubled label by label in small blocks."""
    sets = all_sets(len(coupling))
    shifts = [sets[: 2**j] @ coupling[:, j] for j in range(len(coupling))]
    found = []
    for block in np.array_split(offsets, max(len(offsets) * len(sets) >> 19, 1)):
        table = np.ones((len(block), 1), np.float32)
        for j, shift in enumerate(shifts):
            odds = np.exp(block[:, j, None] + shift)
            off = table / (1 + odds)
            table = np.hstack([off, off * odds])
        found.append(decide(table, sets))
    return np.concatenate(found)


def exact(offsets: Any, coupling: Any) -> np.ndarray:
    return from_table(offsets, coupling, lambda table, sets: sets[table.argmax(1)])


def hamming(offsets: Any, coupling: Any) -> np.ndarray:
    return from_table(offsets, coupling, lambda table, sets: table @ sets > 0.5)


def example_f1(offsets: Any, coupling: Any) -> np.ndarray:
    sets, sizes = all_sets(len(coupling)), np.arange(1, len(coupling) + 1, dtype=np.float32)
    worth = 2 / (sets.sum(1)[:, None, None] + sizes[:, None]) * sets[:, None]

    def decide(table: Any, _: Any) -> np.ndarray:
        delta = np.tensordot(table, worth, 1)
        values = (-np.sort(-delta) * (sizes <= sizes[:, None])).sum(2)
        k = values.argmax(1)
        ranks = np.argsort(np.argsort(-delta[np.arange(len(k)), k]))
        return (ranks <= k[:, None]) & (values.max(1) > table[:, 0])[:, None]

    return from_table(offsets, coupling, decide)


def least_jaccard(offsets: Any, coupling: Any) -> np.ndarray:
    sets = all_sets(len(coupling))
    both, sizes = sets @ sets.T, sets.sum(1)
    loss = 1 - (both + 1e-9) / (sizes[:, None] + sizes - both + 1e-9)
    return from_table(offsets, coupling, lambda table, _: sets[(table @ loss).argmin(1)])


def beam(offsets: Any, coupling: Any, width: int) -> np.ndarray:
    found = []
    for block in np.array_split(offsets, max(offsets.size * width >> 18, 1)):
        rows = np.arange(len(block))[:, None]
        sets = np.zeros((len(block), 1, len(coupling)), np.float32)
        scores = np.zeros((len(block), 1), np.float32)
        for j in range(len(coupling)):
            logit = block[:, j, None] + sets @ coupling[:, j]
            if width == 1:
                sets[..., j] = logit > 0
                continue
            off = scores + log_expit(-logit)
            children = np.hstack([off, off + logit])
            kept = np.argsort(-children)[:, :width]
            sets, scores = sets[rows, kept % off.shape[1]], children[rows, kept]
            sets[..., j] = kept >= off.shape[1]
        found.append(sets[:, 0])
    return np.concatenate(found)


def closed_under(on: Any, parents: Any) -> np.ndarray:
    for label in np.flatnonzero(parents >= 0):
        on[label] &= on[parents[label]]
    return on.T


def h_loss(marginals: Any, parents: Any, cost: Any) -> np.ndarray:
    """For a tree whose parents come before their children, as in `hmc_loss`."""
    q = np.vstack([marginals.T, np.ones_like(marginals.T[:1])])
    if_off, if_on = cost[:, None] * q[:-1], cost[:, None] * (q[parents] - q[:-1])
    for label in np.flatnonzero(parents >= 0)[::-1]:
        if_on[parents[label]] += np.minimum(if_off[label], if_on[label])
    return closed_under(if_on < if_off, parents)


def hmc_loss(marginals: Any, parents: Any, cost: Any) -> np.ndarray:
    gain = np.ascontiguousarray((cost * (2 * marginals - 1)).T)
    for label in np.flatnonzero(parents >= 0)[::-1]:
        gain[parents[label]] += np.maximum(gain[label], 0)
    return closed_under(gain > 0, parents)
