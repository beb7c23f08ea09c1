"""Averages of coefficients that are weighted by their numbers of rows, as in event studies."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from zamrobust._util.options import require_switches
from zamrobust.arrays import Floats, Ints
from zamrobust.errors import InputError, ReproductionError
from zamrobust.models.base import Estimand, Model
from zamrobust.models.derived.row_averages import RowAverage
from zamrobust.question.expression_parser import coefficient_at
from zamrobust.question.fitted import Fitted
from zamrobust.question.quantity import Quantity, derived_estimand
from zamrobust.question.regressors import Regressors, row_weights
from zamrobust.sample import suggestion


def _by_counts(
    model: Model, columns: Ints, members: Sequence[Ints], weights: Floats | float = 1.0
) -> RowAverage:
    """The average of the coefficients at `columns`, each weighted by its `members`' weights."""
    rows, ends = np.concatenate(members), np.cumsum([0, *map(len, members)])
    # A row that is in several cells counts once for each.
    cells = np.bincount(rows, minlength=model.nobs)
    shares = sparse.csc_array((1 / cells[rows], rows, ends), (model.nobs, len(columns)))
    return RowAverage(model, columns, shares, cells * weights)


@dataclass(frozen=True, eq=False)
class CountWeighted(Quantity):
    label: str
    coefficients: re.Pattern[str] | tuple[str, ...]
    weighted: bool

    def _columns(self, names: Sequence[str]) -> Ints:
        if isinstance(pattern := self.coefficients, re.Pattern):
            found = {pattern.pattern: [at for at, it in enumerate(names) if pattern.search(it)]}
        else:
            places = {word: coefficient_at(word, names) for word in pattern}
            found = {word: [] if at is None else [at] for word, at in places.items()}
        for word, matches in found.items():
            if not matches:
                raise InputError(f"No coefficient matches {word!r}. {suggestion(word, names)}")
        return np.unique(np.concatenate(list(found.values())))

    def estimand(self, fitted: Fitted) -> Estimand:
        columns = self._columns(fitted.names)
        regressors, members = Regressors(fitted, columns, "A count-weighted average"), []
        can_rebuild = regressors.factors and fitted.sample.source is not None
        named = fitted.named_columns() if can_rebuild else None
        for place in regressors.places:
            column = regressors.matrix[:, place]
            # Some libraries keep their columns only net of the absorbed effects.
            if named and not ((column == 0) | (column == 1)).all():
                column = regressors.rebuilt(named, place)
            members.append(np.flatnonzero(column))
            if (column[members[-1]] != 1).any():
                raise InputError(
                    f"{regressors.names[place]!r} is not a dummy, so it has no rows to count. For "
                    "an average of slopes, use zr.marginal_effect()."
                )
        weights = row_weights(fitted.model) if self.weighted else 1.0
        average = partial(_by_counts, fitted.model, columns, members, weights)
        return derived_estimand(fitted, self.label, average)


def count_weighted(coefficients: str | Iterable[str], *, weighted: bool = True) -> Quantity:
    """The average of some dummies' coefficients, each weighted by its number of rows.

    The rows are counted again after a drop, and a dummy that has none left gets no weight. The
    standard error takes the counts as fixed, as fixest and pyfixest do.

    Args:
        coefficients: A list of names, or a regular expression to search the names for.
        weighted: Whether rows count by the fit's weights, or else once each.
    """
    require_switches(weighted=weighted)
    if isinstance(coefficients, str):
        try:
            return CountWeighted(f"Average of {coefficients}", re.compile(coefficients), weighted)
        except re.error as error:
            raise InputError(
                f"{coefficients!r} is not a regular expression: {error}. Give names as a list."
            ) from None
    names = tuple(map(str, coefficients)) if isinstance(coefficients, Iterable) else ()
    if not names:
        raise InputError("count_weighted takes a list of coefficients, or a regular expression.")
    shown = names if len(names) < 4 else (names[0], "...", names[-1])
    return CountWeighted(f"Average of {', '.join(shown)}", names, weighted)


@dataclass(frozen=True, eq=False)
class PeriodEffect(Quantity):
    """An event study's effect in some periods: the cohorts' effects, weighted by their rows."""

    label: str
    columns: Ints
    """The cohorts' coefficients in these periods."""
    cells: Ints
    """Each row's place in `columns`, or −1."""
    reported: float
    """The estimate from pyfixest's `aggregate()`, or NaN if it gives none."""
    tolerance: float
    """How far that may be off, in standard errors."""

    def estimand(self, fitted: Fitted) -> Estimand:
        members = [np.flatnonzero(self.cells == at) for at in range(len(self.columns))]
        average = partial(_by_counts, fitted.model, self.columns, members)
        estimand = derived_estimand(fitted, self.label, average, normal=True)
        full = estimand.full
        if not abs(full.estimate - self.reported) <= self.tolerance * full.se:
            raise ReproductionError(
                f"The effect {self.label!r} cannot be reproduced: pyfixest's aggregate() gives "
                f"{self.reported:.8g}, and the cohorts' shares give {full.estimate:.8g}. Its "
                "weights go wrong if a unit lacks the row of its first treated period, or if a "
                "cohort's coefficient was dropped as collinear. Leave such units out and fit again."
            )
        return estimand
