"""The true value of everything that the significance lemmas bound, by dense linear algebra.

Arrays have a line for each set. The symbols are those of docs/proofs-significance.md.
"""

from typing import NamedTuple

import numpy as np
from support.t_statistics import one_hot


def norms(values):
    return np.linalg.norm(values, axis=1)


def apply(matrices, vectors):
    return (matrices @ vectors[..., None])[..., 0]


def orthonormal(columns):
    """For each set, a basis of the span of its columns, padded with zeros."""
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    return left * (values > 1e-9)[:, None, :]


class Projection(NamedTuple):
    """Pv = zδ + n among the kept rows."""

    whole: np.ndarray
    unnested: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray


class Projections:
    def __init__(self, example, expansion, dropped):
        kinds, distance = expansion.kinds, expansion.distance
        self.kinds, self.z, self.codes = kinds, expansion.rows, kinds.cells.codes
        self.changed = dropped != distance.inside
        self.at = np.searchsorted(distance.grid, self.changed @ distance.costs)
        self.kept = 1.0 * ~dropped[:, example.units]
        columns = [*map(one_hot, example.factors), example.controls, 0 * example.outcome]
        controls = np.column_stack(columns) * np.sqrt(example.weights)[:, None]
        self._basis = orthonormal(self.kept[..., None] * controls)
        loadings = kinds.cells.loading[:, None] * (self.codes[:, None] == range(len(kinds.own)))
        self.weights = self.kept @ loadings**2
        self._cells = self.kept[..., None] * loadings / np.sqrt(self.weights.clip(1e-200))[:, None]
        self.slope_means = self._cells.swapaxes(1, 2) @ self.z
        self.within = self.kept[..., None] * self.z - self._cells @ self.slope_means
        self.gram = self.within.swapaxes(1, 2) @ self.within

    def means(self, vector):
        return apply(self._cells.swapaxes(1, 2), self.kept * vector)

    def gradient(self, vector):
        """b."""
        return apply(self.within.swapaxes(1, 2), self.kept * vector)

    def of(self, vector):
        whole = apply(self._basis, apply(self._basis.swapaxes(1, 2), self.kept * vector))
        slopes = apply(np.linalg.inv(self.gram), self.gradient(whole))
        unnested = whole - apply(self._cells, self.means(whole) * self.kinds.nested)
        return Projection(whole, unnested, slopes, whole - self.kept * (slopes @ self.z.T))

    def residual(self, vector):
        return self.kept * vector - self.of(vector).whole

    def covariance(self, first, second):
        return (self.residual(first) * second).sum(axis=1)

    def length_in(self, values, chosen):
        """Over the rows of the chosen cells."""
        return norms(values * chosen[self.codes])
