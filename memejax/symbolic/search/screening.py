"""Which of many terms would explain most of a residual, without fitting any."""

from typing import NamedTuple

import numpy as np

from memejax.symbolic.formulas.formula import TINY, Product

# A term whose values lie in the span of the model's own, but for this share of their square, is left out.
_MIN_NEW = 3e-6
# Directions whose eigenvalue is under this share of the largest are only rounding.
_MIN_EIGENVALUE = 1e-13
# A term that varies by less than this share of its largest value counts as a constant.
_MIN_SPREAD = 1e-9
# The gain of the last and longest term counts for this share of the first's.
_LAST_HANDICAP = 0.93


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
        """`changes` are the derivatives of the formula's values in its own numbers."""
        rows = np.nan_to_num(np.array(changes), posinf=0, neginf=0)
        rows /= np.abs(rows).max(axis=1, keepdims=True) + TINY
        eigenvalues, eigenvectors = np.linalg.eigh(rows @ rows.T)
        kept = eigenvalues > _MIN_EIGENVALUE * eigenvalues[-1]
        basis = (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])).T @ rows
        return cls(direction, basis, residual - basis @ residual @ basis)

    def coefficient(self, column: np.ndarray) -> float:
        """The best multiple of a term with these values."""
        moved = self.direction * column
        moved = moved - self.basis @ moved @ self.basis
        return float(moved @ self.residual / (moved @ moved + TINY))

    def gains(self, columns: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """For each row of values of about 1, the share of the residual's square that it would remove."""
        direction = self.direction / (np.abs(self.direction).max() + TINY)
        residual = self.residual / (np.abs(self.residual).max() + TINY)
        # One matrix product projects every term on the residual and on the basis.
        axes = np.vstack([residual / (np.linalg.norm(residual) + 1e-30), self.basis]) * direction[None]
        projections = columns @ axes.astype(columns.dtype).T
        whole = squares @ (direction**2).astype(columns.dtype)
        new = whole - np.einsum("ij,ij->i", projections[:, 1:], projections[:, 1:])
        return np.where(new > _MIN_NEW * whole, projections[:, 0] ** 2 / np.maximum(new, np.finfo(new.dtype).tiny), 0)


class TermMatrix:
    """Terms and their standardised values, by default in single precision since a screen is bound by memory."""

    def __init__(self, products: list[Product], values: np.ndarray, centred: bool, dtype: type = np.float32) -> None:
        is_finite = np.isfinite(values).all(axis=1)
        values = np.where(is_finite[:, None], values, 0)
        values /= np.abs(values).max(axis=1, keepdims=True) + TINY
        means = values.mean(axis=1, keepdims=True)
        spreads = np.sqrt(np.square(values - means).mean(axis=1))
        # Terms that are the same but for scale and offset have one fingerprint.
        fingerprints = np.abs((values - means) @ np.sin(np.arange(values.shape[1]) ** 2.0)) / (spreads + TINY)
        fingerprints = fingerprints if centred else fingerprints + np.abs(means[:, 0])
        firsts = np.unique(np.where(spreads > _MIN_SPREAD, fingerprints.round(9), -1), return_index=True)[1]
        kept = np.sort(firsts[spreads[firsts] > _MIN_SPREAD])
        self.products = [products[index] for index in kept]
        if centred:
            values = (values - means) / (spreads[:, None] + TINY)
        self.values = values[kept].astype(dtype)
        # Squares that underflow are slow.
        self.values[np.abs(self.values) < 1e4 * np.sqrt(np.finfo(dtype).tiny)] = 0
        self.squares = self.values**2
        # Among equals the shorter wins, and those come first.
        self._handicap = np.linspace(1, _LAST_HANDICAP, len(kept), dtype=np.float32)

    def best(self, probe: Probe, count: int) -> list[tuple[float, Product]]:
        """At most `count` terms with their gains, the best first."""
        gains = np.nan_to_num(probe.gains(self.values, self.squares)).clip(max=1) * self._handicap
        top = np.argpartition(-gains, count)[:count] if len(gains) > count else np.arange(len(gains))
        return sorted(((float(gains[at]), self.products[at]) for at in top if gains[at] > 0), key=lambda pair: -pair[0])
