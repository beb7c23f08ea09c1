"""Averages of coefficients that are weighted by their numbers of rows, as in event studies."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from zamrobust._util.options import require_switches
from zamrobust.arrays import Ints
from zamrobust.errors import InputError, ReproductionError
from zamrobust.models.base import Estimand
from zamrobust.models.derived.row_averages import RowAverage
from zamrobust.question.expression_parser import coefficient_at
from zamrobust.question.fitted import Fitted
from zamrobust.question.quantity import Quantity, derived_estimand
from zamrobust.question.regressors import Regressors, row_weights
from zamrobust.sample import suggestion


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
        named = (
            fitted.named_columns()
            if regressors.factors and fitted.sample.source is not None
            else None
        )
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
        rows, ends = np.concatenate(members), np.cumsum([0, *map(len, members)])
        dummies = sparse.csc_array(
            (np.ones(len(rows)), rows, ends), (fitted.model.nobs, len(columns))
        )
        # A row that is in several cells counts once for each.
        cells = np.bincount(rows, minlength=fitted.model.nobs)
        dummies.data /= cells[rows]
        weights = cells * (row_weights(fitted.model) if self.weighted else 1.0)
        return derived_estimand(
            fitted, self.label, lambda: RowAverage(fitted.model, columns, dummies, weights)
        )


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
    label: str
    columns: Ints
    """The cohorts' coefficients in this period."""
    cells: Ints
    """Each row's place in `columns`, or −1."""
    reported: float
    """The estimate in pyfixest's `aggregate()`, or NaN if it gives none."""
    tolerance: float
    """How far that may be off, in standard errors."""

    def estimand(self, fitted: Fitted) -> Estimand:
        columns, cells = self.columns, self.cells
        rows = np.flatnonzero(cells >= 0)
        dummies = sparse.csc_array(
            (np.ones(len(rows)), (rows, cells[rows])), (len(cells), len(columns))
        )
        estimand = derived_estimand(
            fitted,
            self.label,
            lambda: RowAverage(fitted.model, columns, dummies, 1.0 * (cells >= 0)),
            normal=True,
        )
        full = estimand.full
        if not abs(full.estimate - self.reported) <= self.tolerance * full.se:
            raise ReproductionError(
                f"The effect in {self.label} cannot be reproduced: pyfixest's aggregate() gives "
                f"{self.reported:.8g}, and the cohorts' shares give {full.estimate:.8g}. Its "
                "weights go wrong if a unit lacks the row of its first treated period, or if a "
                "cohort's coefficient was dropped as collinear. Leave such units out and fit again."
            )
        return estimand
