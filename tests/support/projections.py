"""The true value of everything that the significance lemmas bound, by dense linear algebra.

Arrays have a line for each set. The symbols are those of docs/proofs-significance.md.
"""

from typing import NamedTuple

import numpy as np
from support.t_statistics import one_hot


def norms(values):
    return np.linalg.norm(values, axis=-1)


def turned(matrices):
    return matrices.swapaxes(-1, -2)


def apply(matrices, vectors):
    return (matrices @ vectors[..., None])[..., 0]


def weighted_controls(example, wide=False):
    """Z, with the instruments if `wide`."""
    columns = [*map(one_hot, example.factors), example.controls, 0 * example.outcome]
    columns += example.instruments if wide else []
    return np.column_stack(columns) * np.sqrt(example.weights)[:, None]


class Projection(NamedTuple):
    """Pv = zδ + n among the kept rows."""

    whole: np.ndarray
    unnested: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray


class Projections:
    def __init__(self, example, expansion, dropped, wide=False):
        kinds, distance = expansion.kinds, expansion.distance
        self.kinds, self.z, self.codes = kinds, expansion.rows, kinds.cells.codes
        self.changed = dropped != distance.inside
        self.spent = self.changed @ distance.costs
        """T."""
        self.at = np.searchsorted(distance.grid, self.spent)
        self.kept = 1.0 * ~dropped[:, example.units]
        columns = self.kept[..., None] * weighted_controls(example, wide)
        left, values, _ = np.linalg.svd(columns, full_matrices=False)
        self._basis = left * (values > 1e-9)[:, None, :]
        self.leverage = (self._basis**2).sum(axis=2)
        loadings = kinds.cells.loading[:, None] * (self.codes[:, None] == range(len(kinds.own)))
        self.weights = self.kept @ loadings**2
        self.cells = self.kept[..., None] * loadings / np.sqrt(self.weights.clip(1e-200))[:, None]
        self.slope_means = turned(self.cells) @ self.z
        self.within = self.kept[..., None] * self.z - self.cells @ self.slope_means
        self.gram = turned(self.within) @ self.within
        self._inverse = np.linalg.inv(self.gram)

    def means(self, vector):
        return apply(turned(self.cells), self.kept * vector)

    def gradient(self, vector):
        """b."""
        return apply(turned(self.within), self.kept * vector)

    def fitted(self, vector):
        return apply(self._basis, apply(turned(self._basis), self.kept * vector))

    def of(self, vector):
        whole = self.fitted(vector)
        slopes = apply(self._inverse, self.gradient(whole))
        unnested = whole - apply(self.cells, self.means(whole) * self.kinds.nested)
        return Projection(whole, unnested, slopes, whole - self.kept * (slopes @ self.z.T))

    def residual(self, vector):
        return self.kept * vector - self.fitted(vector)

    def covariance(self, first, second):
        return (self.residual(first) * second).sum(axis=1)

    def sums(self, values):
        return (self.kept * values).sum(axis=1)

    def squares(self, vector):
        """The residual sum of squares on the cells and z, which span Z⁺."""
        gradient = self.gradient(vector)
        explained = (gradient * apply(self._inverse, gradient)).sum(axis=1)
        return self.sums(vector**2) - norms(self.means(vector)) ** 2 - explained

    def length_in(self, values, chosen):
        """Over the rows of the chosen cells."""
        return norms(values * chosen[self.codes])
