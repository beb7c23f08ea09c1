"""How a formula codes its categorical factors, and the columns it builds once levels are gone."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from patsy.contrasts import code_contrast_matrix
from scipy import sparse

from zamrobust.arrays import NO_ROWS, Floats, Ints
from zamrobust.formula.stateful import portable
from zamrobust.models.groups.grouping import Grouping

PINNED = -1
"""The one label for all levels that keep their columns whatever is dropped."""

Contrasts = Callable[[list[Any], bool], tuple[Floats, list[str]]]
"""Takes the levels and whether one is the reference. Gives the contrast matrix and its names."""


def _patsy_contrasts(factor: str, contrast: Any, levels: list[Any], reduced: bool) -> Any:
    coding = code_contrast_matrix(not reduced, levels, contrast(), default=patsy.Treatment)
    return coding.matrix, [factor + suffix for suffix in coding.column_suffixes]


def _formulaic_contrasts(factor: str, contrast: Any, levels: list[Any], reduced: bool) -> Any:
    matrix = contrast.get_coding_matrix(levels, reduced_rank=reduced)
    form = contrast.get_factor_format(levels, reduced_rank=reduced)
    return matrix.to_numpy(float), [form.format(name=factor, field=field) for field in matrix]


@dataclass(frozen=True, eq=False)
class FactorColumns:
    """One factor's columns, which an interaction multiplies with those of its other factors."""

    names: list[str]
    factor: str | None = None
    """None for a numeric factor."""
    levels: pd.Series | None = None
    """The levels' values, indexed by their places in the first fit."""
    matrix: Any = None
    """Sparse, with a row for each level."""
    contrasts: Contrasts | None = None
    """How to code fewer levels. None for plain dummies, whose columns are just left out."""

    @classmethod
    def coded(
        cls, factor: str, levels: Sequence[Any], matrix: Floats, names: Any, contrasts: Contrasts
    ) -> "FactorColumns":
        codes = sparse.csr_array(matrix)
        width = codes.shape[1]
        dummies = np.array_equal(codes.indices, np.arange(width)) and (codes.data == 1).all()
        values = pd.Series(list(levels), dtype=object)
        return cls(names, factor, values, codes, None if dummies else contrasts)

    def places(self, columns: Floats) -> Ints:
        """Each row's place among the levels, read from the columns of a main effect."""
        probe = np.sqrt(np.arange(1.0, len(self.names) + 1) + np.pi)
        keys = self.matrix @ probe
        order = np.argsort(keys)
        middles = (keys[order][1:] + keys[order][:-1]) / 2
        return np.asarray(order[np.searchsorted(middles, columns @ probe)])

    def without(self, emptied: Ints) -> tuple["FactorColumns", Any]:
        """The columns once these levels are gone, and the matrix from old columns to new ones."""
        width = len(self.names)
        if self.levels is None or not len(emptied):
            return self, sparse.identity(width)
        left = np.flatnonzero(~self.levels.index.isin(emptied))
        levels, old, reduced = self.levels.iloc[left], self.matrix[left], width < len(self.levels)
        if self.contrasts is None:
            # If the reference level is gone, the first level left takes its place.
            stays = old.indices[int(reduced and old.nnz == len(left)) :]
            piece = replace(self, names=[self.names[at] for at in stays], matrix=old[:, stays])
            return replace(piece, levels=levels), sparse.identity(width, format="csc")[:, stays]
        try:
            matrix, names = self.contrasts(levels.tolist(), reduced)
        except (patsy.PatsyError, ValueError, IndexError):
            matrix = np.empty((0, 0))
        if len(matrix) != len(left):
            # The coding names a level that is gone, or is a matrix for all of them.
            matrix, names = _patsy_contrasts(
                str(self.factor), patsy.Treatment, levels.tolist(), reduced
            )
        piece = replace(self, names=names, levels=levels, matrix=sparse.csr_array(matrix))
        return piece, np.linalg.pinv(old.toarray()) @ matrix


def _names(pieces: Sequence[FactorColumns]) -> list[str]:
    """Both formula engines vary the first factor fastest."""
    return [":".join(names[::-1]) for names in product(*(it.names for it in pieces[::-1]))]


def _patsy_products(spec: Any, contrasts: Mapping[str, Any]) -> Iterator[list[FactorColumns]]:
    def piece(factor: Any, coding: Any) -> FactorColumns:
        name, info = factor.name(), spec.factor_infos[factor]
        if coding is None:
            width = info.num_columns
            return FactorColumns([name] if width == 1 else [f"{name}[{at}]" for at in range(width)])
        names = [name + suffix for suffix in coding.column_suffixes]
        recode = partial(_patsy_contrasts, name, portable(contrasts.get(name)))
        return FactorColumns.coded(name, info.categories, coding.matrix, names, recode)

    for subterms in spec.term_codings.values():
        for one in subterms:
            pieces = [piece(factor, one.contrast_matrices.get(factor)) for factor in one.factors]
            yield pieces or [FactorColumns(["Intercept"])]


def _formulaic_products(spec: Any) -> Iterator[list[FactorColumns]]:
    states = {str(factor): state for factor, state in spec.factor_contrasts.items()}

    def piece(name: str, reduced: bool, columns: list[str]) -> FactorColumns:
        if name not in states:
            pattern = rf"(?:^|:)({re.escape(name)}(?:\[[^]]*\])?)(?=:|$)"
            return FactorColumns(
                list(dict.fromkeys(it for c in columns for it in re.findall(pattern, c)))
            )
        recode = partial(_formulaic_contrasts, name, states[name].contrasts)
        matrix, names = recode(states[name].levels, reduced)
        return FactorColumns.coded(name, states[name].levels, matrix, names, recode)

    for term, subterms, columns in spec.structure:
        if not any(str(factor) in states for factor in term.factors):
            yield [FactorColumns(list(columns))]
            continue
        for one in subterms:
            pieces = [piece(it.factor.expr, it.reduced, columns) for it in one.factors]
            yield pieces or [FactorColumns(["Intercept"])]


def emptied_levels(factor: Grouping, dropped: Ints) -> Ints:
    """The levels that lose their columns with these rows."""
    emptied = np.asarray(factor.labels)[(factor.sizes > 0) & (factor.sizes_without(dropped) == 0)]
    return np.asarray(emptied[emptied != PINNED])


class ColumnCount(NamedTuple):
    """How many columns the formula builds when it is run again without some rows."""

    products: list[list[tuple[str | None, int]]]
    """For each term, the name of each of its factors and how many columns that has."""
    factors: tuple[Grouping, ...] = ()

    def without(self, dropped: Ints) -> int:
        lost: dict[Any, int] = {it.name: len(emptied_levels(it, dropped)) for it in self.factors}
        return sum(prod(width - lost.get(name, 0) for name, width in it) for it in self.products)


@dataclass(frozen=True, eq=False)
class Coding:
    """A design's columns, term by term. A term is the product of its factors' columns."""

    products: list[list[FactorColumns]]

    @classmethod
    def plain(cls, names: list[str]) -> "Coding":
        return cls([[FactorColumns(names)]])

    @classmethod
    def of(cls, spec: Any, contrasts: Mapping[str, Any]) -> "Coding":
        """patsy's `spec` does not keep the factors' `contrasts`. formulaic's does."""
        is_patsy = isinstance(spec, patsy.DesignInfo)
        return cls(
            list(_patsy_products(spec, contrasts) if is_patsy else _formulaic_products(spec))
        )

    @property
    def names(self) -> list[str]:
        return [name for pieces in self.products for name in _names(pieces)]

    def main_effects(self) -> Iterator[tuple[FactorColumns, slice]]:
        """The categorical factors that stand alone, and their columns."""
        end = 0
        for pieces in self.products:
            start, end = end, end + prod(len(piece.names) for piece in pieces)
            if len(pieces) == 1 and pieces[0].factor is not None and start < end:
                yield pieces[0], slice(start, end)

    def count(self, factors: tuple[Grouping, ...]) -> ColumnCount:
        widths = [[(it.factor, len(it.names)) for it in pieces] for pieces in self.products]
        return ColumnCount(widths, factors)

    def without(self, factors: Sequence[Grouping], dropped: Ints) -> tuple["Coding", Any]:
        """The coding without these rows, and the sparse matrix from old columns to new ones."""
        emptied: dict[Any, Ints] = {it.name: emptied_levels(it, dropped) for it in factors}
        products, blocks = [], []
        for pieces in self.products:
            pairs = [piece.without(emptied.get(piece.factor, NO_ROWS)) for piece in pieces]
            products.append([piece for piece, _ in pairs])
            maps = [sparse.coo_array(matrix) for _, matrix in pairs[::-1]]
            blocks.append(reduce(partial(sparse.kron, format="coo"), maps))
        return Coding(products), sparse.csc_array(sparse.block_diag(blocks))


def built_from(columns: Ints, recoding: Any) -> Ints:
    """The new columns that are made of these old ones."""
    return np.unique(recoding[columns].nonzero()[1]).astype(np.intp)
