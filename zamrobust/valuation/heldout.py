"""Held-out rows as the fitted design would have coded them."""

from typing import Any

import numpy as np
import pandas as pd
import patsy

from zamrobust.arrays import Floats
from zamrobust.errors import InputError
from zamrobust.formula.columns import as_numbers, plain
from zamrobust.formula.expressions import Compiler, Table
from zamrobust.formula.learnt_factors import learnt_in_memory
from zamrobust.formula.term_algebra import outcome_of
from zamrobust.formula.terms import used_columns
from zamrobust.hosts.base import Host
from zamrobust.sample import Sample, snapshot

_USE_ARRAYS = "Pass the held-out rows as arrays: (regressors, outcome)."


def _build(spec: patsy.DesignInfo, frame: pd.DataFrame) -> Floats:
    """The spec's columns, with NaN in incomplete rows."""
    rows, frame = Sample(frame.index, frame), frame[[]].reset_index(drop=True)
    for name in used_columns(spec.terms, rows.frame()):
        column = plain(rows.column(name, "heldout"))
        # patsy refuses a categorical that lists only some of the fitted levels.
        frame[name] = np.asarray(column) if column.dtype == "category" else column.array
    try:
        (matrix,) = patsy.build_design_matrices([spec], frame, return_type="dataframe")
    except (patsy.PatsyError, InputError) as error:
        raise InputError(f"The held-out rows do not fit the formula. {error}") from None
    return np.asarray(matrix.reindex(frame.index), dtype=float)


def _named(names: list[str], frame: pd.DataFrame) -> Floats:
    rows = Sample(frame.index, frame.assign(**{"const": 1.0} if "const" not in frame else {}))
    absent = [name for name in names if name not in rows.frame()]
    if absent:
        raise InputError(f"The held-out rows have no column {absent[0]!r}. {_USE_ARRAYS}")
    return np.column_stack([as_numbers(rows.column(name, "heldout"), name) for name in names])


def _outcome(host: Any, fitted: Floats, frame: pd.DataFrame) -> Floats:
    name, source = host.design.outcome, host.sample.source
    if name in frame or source is None or name in source:
        return _named([name], frame)[:, 0]
    # The design keeps no state for a transformed outcome, so it is learnt again and checked.
    scope, (written,) = patsy.EvalEnvironment([]), outcome_of(name, source).factors
    for learnt_from in (source, host.sample.frame()):
        try:
            outcome, _ = learnt_in_memory(written, Compiler(Table(learnt_from), scope), True)
        except InputError:
            continue
        if np.allclose(
            outcome.values(Table(host.sample.frame()))[:, 0], fitted, rtol=1e-10, atol=0
        ):
            return np.asarray(outcome.values(Table(frame))[:, 0])
    raise InputError(f"The outcome {name!r} cannot be computed for new rows. {_USE_ARRAYS}")


def _from_frame(host: Any, fitted: Floats, frame: pd.DataFrame) -> tuple[Floats, Floats]:
    if not hasattr(host, "design"):
        raise InputError(f"These results keep no formula for new rows. {_USE_ARRAYS}")
    spec = getattr(host.design, "spec", None)
    from_formula = isinstance(spec, patsy.DesignInfo) and spec.column_names == host.names
    regressors = _build(spec, frame) if from_formula else _named(host.names, frame)
    return regressors, _outcome(host, fitted, frame)


def _from_arrays(names: list[str], regressors: Any, outcome: Any) -> tuple[Floats, Floats]:
    if isinstance(regressors, pd.DataFrame):
        if isinstance(outcome, pd.Series) and not outcome.index.equals(regressors.index):
            raise InputError("The held-out regressors and outcome have different indexes.")
        if set(map(str, regressors.columns)) == set(names):
            regressors = regressors.rename(columns=str)[names]
    try:
        matrix, values = np.asarray(regressors, dtype=float), np.asarray(outcome, dtype=float)
    except (TypeError, ValueError):
        raise InputError("The held-out arrays must hold numbers.") from None
    if values.shape not in (matrix.shape[:1], (*matrix.shape[:1], 1)) or (
        matrix.shape[1:] != (len(names),)
    ):
        raise InputError(
            f"The held-out regressors must have one row for each outcome and {len(names)} columns "
            f"({', '.join(names[:8])}). The shapes are {matrix.shape} and {values.shape}."
        )
    return matrix, values.ravel()


def heldout_arrays(host: Host, fitted: Floats, heldout: Any) -> tuple[Floats, Floats]:
    """Regressors and outcome, from a frame or a pair of arrays. Missing values are NaN.

    `fitted` is the outcome of the estimation sample.
    """
    if isinstance(heldout, tuple | list) and len(heldout) == 2:
        regressors, outcome = _from_arrays(host.names, *heldout)
    else:
        regressors, outcome = _from_frame(host, fitted, snapshot(heldout))
    if np.isinf(regressors).any() or np.isinf(outcome).any():
        raise InputError("The held-out rows have infinite values.")
    return regressors, outcome
