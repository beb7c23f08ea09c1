"""Small relaxations, and the true value of each quantity in the sign's lemmas for every subset."""

from functools import cache
from typing import NamedTuple

import numpy as np
from support.brute_force import kept_masks, one_hot

from zamrobust.bounds.check.sign.regression import PairClaim, WeightedRegression

ROWS, COUNT = 16, 3
TINY = 1e-11
"""More than the rounding of the true values, and less than the checkers' margins."""
CELL_SIZES = [None, [2, 3, 4, 7], [8, 8], [1, 5, 10]]


@cache
def deletions(units=ROWS, most=COUNT):
    """One line for each set of up to `most` units, the empty one first, and their sizes."""
    deleted = 1 - kept_masks(units, most)
    return deleted, deleted.sum(axis=1).astype(int)


def worst(values, sizes):
    """For each count, the largest value among the sets of that size or less."""
    return np.array([values[sizes <= count].max() for count in range(sizes.max() + 1)])


def top(values, count):
    return np.sort(np.maximum(values, 0))[::-1][:count].sum()


def regression_of(seed, groups=None):
    """The seed sets the cells, one or two controls, the weights, and whether a row dominates."""
    rng, sizes = np.random.default_rng(seed), CELL_SIZES[seed % 4]
    factors = [rng.permutation(np.repeat(np.arange(len(sizes)), sizes))] if sizes else []
    controls = rng.choice([-1, 1], size=(1 + seed // 4 % 2, ROWS)) + rng.normal(size=ROWS) / 9
    x = rng.choice([-1.0, 1.0], size=ROWS)
    y = x + rng.normal(size=ROWS) * (0.2 + seed % 3 / 2)
    if seed // 8 % 2:
        controls[:, 0] *= 2
        x[0], y[0] = 3, 4
    weights = rng.lognormal(sigma=0.3 * (seed % 3), size=ROWS)
    return WeightedRegression(y, x, list(controls), weights=weights, factors=factors, groups=groups)


def relaxation_of(seed, groups=None):
    covariance = PairClaim(regression_of(seed, groups), 0.0).covariance()
    return covariance.relax(covariance.exact, 0.8 + seed % 5 / 8)


def scatter_of(seed, width):
    root = np.random.default_rng(seed).normal(size=(width, width + 3))
    return root @ root.T / 4


def loadings(cells):
    return one_hot(cells.codes) * cells.loading[:, None]


def kept_products(controls, columns, deleted):
    """For each set, the inner products of the columns' residuals among the kept rows."""
    kept = (1 - deleted)[:, :, None]
    left, singular, _ = np.linalg.svd(kept * controls, full_matrices=False)
    left = left * (singular > 1e-9)[:, None]
    residuals = kept * columns - left @ (left.transpose(0, 2, 1) @ (kept * columns))
    return residuals.transpose(0, 2, 1) @ residuals


def intercept_gains(cells, columns, deleted):
    """B for each set: the inner products of what the kept rows' cell means explain."""
    weights = (1 - deleted) @ loadings(cells) ** 2
    sums = np.einsum("sn,ng,nc->sgc", 1 - deleted, loadings(cells), columns, optimize=True)
    return sums.transpose(0, 2, 1) @ (sums / np.where(weights, weights, 1)[:, :, None])


def spare(relaxation, deleted):
    """For each set, by how much the relaxation's claim holds."""
    geometry = relaxation.geometry
    controls = np.hstack([geometry.basis, loadings(geometry.cells)])
    squares = kept_products(controls, relaxation.plus[:, None], deleted)[:, 0, 0]
    return squares - (1 - deleted) @ relaxation.costs - relaxation.margin


class Bracket(NamedTuple):
    """The terms of the shift lemma for each set, in coordinates with the rows z."""

    first_order: np.ndarray  # C − Σc
    intercepts: np.ndarray  # B(p)
    gradient: np.ndarray
    kept: np.ndarray

    @classmethod
    def of(cls, relaxation, rows, deleted):
        columns = np.column_stack([relaxation.plus, rows])
        gains = intercept_gains(relaxation.geometry.cells, columns, deleted)
        lost = np.einsum("sn,ni,nj->sij", deleted, columns, columns, optimize=True) + gains
        first_order = relaxation.total - deleted @ relaxation.influence
        return cls(first_order, gains[:, 0, 0], -lost[:, 0, 1:], rows.T @ rows - lost[:, 1:, 1:])

    def assert_bounded_by(self, rays, sizes):
        assert (rays.slack[sizes] <= self.first_order - self.intercepts + TINY).all()
        assert (rays.gradient[sizes] >= np.linalg.norm(self.gradient, axis=1) - TINY).all()
        assert (rays.eigenvalue[sizes] <= np.linalg.eigvalsh(self.kept)[:, 0] + TINY).all()

    def excess_over(self, bound, sizes):
        """The most by which J passes a sphere bound, over the sets and a fine grid of shifts."""
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        units = np.column_stack([np.cos(angles), np.sin(angles)])
        units = units if self.gradient.shape[1] == 2 else np.array([[1.0], [-1.0]])
        low, high = bound.shell.low, bound.shell.high
        shifts, discount = 2 * low * high / (low + high) * units, 4 * low * high / (low + high) ** 2
        truth = (self.intercepts - discount * self.first_order)[:, None]
        truth = truth + 2 * self.gradient @ shifts.T - (shifts @ self.kept * shifts).sum(axis=2)
        matrix, vector, constant = bound.quadratic
        allowed = (units @ matrix * units).sum(axis=1) + 2 * units @ vector + constant
        return (truth - allowed - bound.totals[sizes, None]).max()
