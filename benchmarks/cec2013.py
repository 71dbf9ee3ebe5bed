"""The CEC'2013 large-scale suite (Li, Tang, Omidvar, Yang and Qin), from its data files, for JAX or NumPy."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np


def oscillate(xp, z):
    h = xp.log(xp.where(z == 0, 1, xp.abs(z)))
    return z * xp.exp(0.049 * (xp.sin(xp.where(z > 0, 10, 5.5) * h) + xp.sin(xp.where(z > 0, 7.9, 3.1) * h)))


def skew(xp, z, t):
    positive = xp.where(z > 0, z, 1)
    return z * xp.exp(0.2 * t * xp.sqrt(positive) * xp.log(positive))


def running_sums(u):
    """By blocks and triangular matrices, which XLA runs much faster than `cumsum`."""
    blocks = u.reshape(len(u), -1, 25)
    before = blocks.sum(axis=2) @ np.triu(np.ones((blocks.shape[1],) * 2), 1)
    return (blocks @ np.triu(np.ones((25, 25))) + before[..., None]).reshape(u.shape)


def base_value(xp, name, z):
    """Of each row of z."""
    t = np.linspace(0, 1, z.shape[-1])[None]
    if name == "sphere":
        return (z**2).sum(axis=-1)
    if name == "rosenbrock":
        return (100 * (z[:, :-1] ** 2 - z[:, 1:]) ** 2 + (z[:, :-1] - 1) ** 2).sum(axis=-1)
    if name == "elliptic":
        return (10 ** (6 * t) * oscillate(xp, z) ** 2).sum(axis=-1)
    u = skew(xp, oscillate(xp, z), t)
    if name == "schwefel":
        return (running_sums(u) ** 2).sum(axis=-1)
    u = u * 10 ** (t / 2)
    if name == "rastrigin":
        return (u**2 - 10 * xp.cos(2 * np.pi * u) + 10).sum(axis=-1)
    return 20 + np.e - 20 * xp.exp(-0.2 * xp.sqrt((u**2).mean(axis=-1))) - xp.exp(xp.cos(2 * np.pi * u).mean(axis=-1))


BASES = dict.fromkeys((1, 4, 8), "elliptic") | dict.fromkeys((2, 5, 9), "rastrigin") | {12: "rosenbrock"}
BASES |= dict.fromkeys((3, 6, 10), "ackley") | dict.fromkeys((7, 11, 13, 14, 15), "schwefel")
BOUNDS = {"rastrigin": 5, "ackley": 32}


class Function(NamedTuple):
    """`terms` are (base, indices, shifts, rotation, weights), with a row for each group of one size."""

    terms: list
    groups: list
    size: int
    bound: float

    def __call__(self, x, xp=np):
        total = 0
        for name, indices, shifts, rotation, weights in self.terms:
            z = x[indices] - shifts
            total += (weights * base_value(xp, name, z if rotation is None else z @ rotation.T)).sum()
        return total


def load(folder, number):
    def read(name, dtype=float):
        return np.loadtxt(Path(folder) / "cdatafiles" / f"F{number}-{name}.txt", delimiter=",").astype(dtype)

    name, shift, overlap = BASES[number], read("xopt"), 5 * (number in (13, 14))
    size, bound = 905 if overlap else 1000, BOUNDS.get(name, 100)
    if number in (1, 2, 3, 12, 15):
        return Function([(name, np.arange(size)[None], shift[None], None, 1.0)], [], size, bound)
    order, sizes, weights = read("p", int) - 1, read("s", int), read("w")
    starts = np.cumsum(sizes) - sizes
    groups = [order[start - overlap * g :][:own] for g, (start, own) in enumerate(zip(starts, sizes, strict=True))]
    shifts = [
        shift[start:][: len(own)] if number == 14 else shift[own] for start, own in zip(starts, groups, strict=True)
    ]
    terms = []
    for width in np.unique(sizes):
        own = [np.array([each[g] for g in np.flatnonzero(sizes == width)]) for each in (groups, shifts, weights)]
        terms.append((name, own[0], own[1], read(f"R{width}"), own[2]))
    if number <= 7:
        rest = order[None, sizes.sum() :]
        terms.append(("sphere" if number == 7 else name, rest, shift[rest], None, 1.0))
    return Function(terms, groups, size, bound)


def table(folder, name):
    with open(Path(folder) / name) as file:
        return list(csv.DictReader(file))
