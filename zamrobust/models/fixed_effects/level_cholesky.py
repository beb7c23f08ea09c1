"""Cholesky roots of the singular systems that absorbed effects give."""

from functools import cached_property, partial

import numpy as np
from scipy.sparse import csgraph

from zamrobust._util import lapack
from zamrobust.arrays import Floats, Ints, ratio
from zamrobust.errors import NotConvergedError
from zamrobust.models.fixed_effects.crosstabs import Table

# The system is scaled to a diagonal of at most one. A smaller pivot marks a redundant level.
LEAST_PIVOT = 1e-10
_MANY_LEVELS = 400
TOO_WEAK = "The absorbed effects are too weakly connected to solve."


class PivotedRoot:
    """From the upper triangle of a dense system, whose levels have these weights.

    The system is overwritten.
    """

    def __init__(self, system: Floats, weights: Floats) -> None:
        self._weights, self._scale = weights, np.sqrt(ratio(1, weights))[:, None]
        system *= self._scale
        system *= self._scale.T
        # LAPACK accepts the first pivot whatever its size.
        any_pivot = system.diagonal().max() > LEAST_PIVOT
        root, order, rank, _ = lapack.dpstrf(system, tol=LEAST_PIVOT, overwrite_a=True)
        rank = rank if any_pivot else 0
        self.independent, self._redundant = order[:rank] - 1, order[rank:] - 1
        root = np.asfortranarray(root[:rank])
        self._root, self._beside = root[:, :rank], root[:, rank:]

    def solve(self, sums: Floats) -> Floats:
        effects, levels = np.zeros(sums.shape), self.independent
        if len(levels) > _MANY_LEVELS:
            # For a few columns, this is about three times as fast as dpotrs.
            solve = partial(lapack.solve_triangular, self._root, check_finite=False)
            effects[levels] = solve(solve((self._scale * sums)[levels], trans="T"))
        elif len(levels):
            effects[levels] = lapack.dpotrs(self._root, (self._scale * sums)[levels])[0]
        return self._scale * effects

    @cached_property
    def _slopes(self) -> Floats:
        beside = self._beside
        slopes = lapack.solve_triangular(self._root, beside) if beside.size else beside
        return self._scale[self.independent] * slopes * np.sqrt(self._weights[self._redundant])

    def reduced(self, effects: Floats) -> Floats:
        """Effects in the independent levels alone that give the same fit."""
        return np.asarray(effects[self.independent] + self._slopes @ effects[self._redundant])


class BandedRoot:
    """From the `links` between one factor's levels, none over `width` apart in `places`."""

    def __init__(self, links: Table, weights: Floats, places: Ints, width: int) -> None:
        count, labels = csgraph.connected_components(links, directed=False)
        self.components = int(count - np.count_nonzero(weights == 0))
        links = links.tocoo()
        rows, columns = places[links.row], places[links.col]
        band, below = np.zeros((width + 1, len(places)), order="F"), rows > columns
        band[(rows - columns)[below], columns[below]] = -links.data[below]
        band[0] = np.bincount(rows, links.data * (rows != columns), minlength=len(places))
        # A graph's Laplacian is regular once a level of each component is tied to zero.
        tied = np.unique(labels, return_index=True)[1]
        band[0, places[tied]] += np.where(weights[tied] > 0, weights[tied], 1)
        self._root, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
        self._places = places
        if failed:
            raise NotConvergedError(TOO_WEAK)

    def solve(self, sums: Floats) -> Floats:
        ordered = np.empty_like(sums)
        ordered[self._places] = sums
        return np.asarray(lapack.dpbtrs(self._root, ordered, lower=True)[0][self._places])
