"""Which of many terms would explain most of a residual, without fitting any."""

from typing import NamedTuple

import numpy as np

from memejax.symbolic.formulas.formula import Product

# A term whose values lie in the span of the model's own, but for this share of their square, is left out.
_MIN_NEW = 3e-6


class Probe(NamedTuple):
    """One way in which a term T could enter a formula: to first order it adds a multiple of `direction * T`.

    Attributes:
        basis: Orthonormal rows for the changes that refitting the formula's own numbers can make.
        residual: What is left to explain after those.
    """

    direction: np.ndarray
    basis: np.ndarray
    residual: np.ndarray

    @classmethod
    def of(cls, direction: np.ndarray, changes: list[np.ndarray], residual: np.ndarray) -> "Probe":
        rows = np.nan_to_num(np.array(changes), posinf=0, neginf=0)
        rows /= np.abs(rows).max(axis=1, keepdims=True) + 1e-300
        sizes, axes = np.linalg.eigh(rows @ rows.T)
        kept = sizes > 1e-13 * sizes[-1]
        basis = (axes[:, kept] / np.sqrt(sizes[kept])).T @ rows
        return cls(direction, basis, residual - basis @ residual @ basis)

    def coefficient(self, column: np.ndarray) -> float:
        moved = self.direction * column
        moved = moved - self.basis @ moved @ self.basis
        return float(moved @ self.residual / (moved @ moved + 1e-300))

    def gains(self, columns: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """For each row of values of about 1, the share of the residual's square that it would remove."""
        direction, residual = (each / (np.abs(each).max() + 1e-300) for each in (self.direction, self.residual))
        tests = (np.vstack([residual / (np.linalg.norm(residual) + 1e-30), self.basis]) * direction[None]).astype(
            columns.dtype
        )
        products = columns @ tests.T
        lengths = squares @ (direction**2).astype(columns.dtype)
        new = lengths - np.einsum("ij,ij->i", products[:, 1:], products[:, 1:])
        return np.where(new > _MIN_NEW * lengths, products[:, 0] ** 2 / np.maximum(new, np.finfo(new.dtype).tiny), 0)


class TermMatrix:
    """Terms and their standardised values, by default in single precision since a screen is bound by memory."""

    def __init__(self, products: list[Product], values: np.ndarray, centred: bool, dtype: type = np.float32) -> None:
        sound = np.isfinite(values).all(axis=1)
        values = np.where(sound[:, None], values, 0)
        values /= np.abs(values).max(axis=1, keepdims=True) + 1e-300
        means = values.mean(axis=1, keepdims=True)
        spreads = np.sqrt(np.square(values - means).mean(axis=1))
        # Terms that are the same but for scale and offset have one fingerprint.
        prints = np.abs((values - means) @ np.sin(np.arange(values.shape[1]) ** 2.0)) / (spreads + 1e-300)
        prints = prints if centred else prints + np.abs(means[:, 0])
        firsts = np.unique(np.where(spreads > 1e-9, prints.round(9), -1), return_index=True)[1]
        kept = np.sort(firsts[spreads[firsts] > 1e-9])
        self.products = [products[index] for index in kept]
        self.values = (((values - means) / (spreads[:, None] + 1e-300) if centred else values)[kept]).astype(dtype)
        # Squares that underflow are slow.
        self.values[np.abs(self.values) < 1e4 * np.sqrt(np.finfo(dtype).tiny)] = 0
        self.squares = self.values**2
        # Among equals the shorter wins, and those come first.
        self._handicap = np.linspace(1, 0.93, len(kept), dtype=np.float32)

    def best(self, probe: Probe, count: int) -> list[tuple[float, Product]]:
        gains = np.nan_to_num(probe.gains(self.values, self.squares)).clip(max=1) * self._handicap
        top = np.argpartition(-gains, count)[:count] if len(gains) > count else np.arange(len(gains))
        return sorted(((float(gains[at]), self.products[at]) for at in top if gains[at] > 0), key=lambda pair: -pair[0])
