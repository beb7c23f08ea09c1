"""Builds a formula's design matrices in memory, on the complete rows."""

from typing import NamedTuple

import patsy

from zamrobust.arrays import Bools, Floats
from zamrobust.formula.categories import level_sizes
from zamrobust.formula.expressions import Compiler
from zamrobust.formula.learnt_factors import (
    Reading,
    complete_rows,
    learnt_in_memory,
    matrices_of,
    specs_of,
)
from zamrobust.formula.parsed import Formula
from zamrobust.formula.refusals import no_complete_row, require_finite, require_usable
from zamrobust.formula.terms import used_columns
from zamrobust.sample import Sample


class Matrices(NamedTuple):
    formula: Formula
    """With its factors learnt."""
    arrays: list[Floats]
    """One matrix for each part of the formula."""
    specs: list[patsy.DesignInfo]
    sample: Sample
    keep: Bools
    """Which rows of the frame are complete."""


def build_matrices(
    formula: Formula, compiler: Compiler, keep: Bools, is_selection: bool
) -> Matrices:
    """The matrices of the rows that are in `keep` and have every value the formula needs.

    `is_selection` says that the user has chosen the rows, by a subset or by zero weights.
    """
    frame, factors, values = compiler.table.frame, {}, {}
    for written in formula.factors:
        name, is_outcome = written.name(), written in formula.outcome[0].factors
        factors[name], values[name] = learnt_in_memory(written, compiler, is_outcome)
    variables = used_columns([term for part in formula.parts for term in part], frame)
    keep = complete_rows(values.values(), keep)
    if not keep.any():
        raise no_complete_row(variables)
    for name, factor in factors.items():
        if factor.drops_unused(is_selection):
            factors[name] = factor.with_only(level_sizes(values[name][keep]))
            if factors[name].unused:
                values[name] = factors[name].coded(Reading(values[name]))
    formula = formula.with_factors(factors)
    specs = specs_of(formula)
    require_usable(specs, formula.text, int(keep.sum()))
    arrays = matrices_of(specs, values, keep)
    sample = Sample(frame.index, frame, variables=variables).take(keep)
    for array, spec in zip(arrays, specs, strict=True):
        require_finite(array, spec.column_names, sample.labels)
    return Matrices(formula, arrays, specs, sample, keep)
