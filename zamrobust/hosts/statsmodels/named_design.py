"""What a statsmodels design is called, where its rows came from, and how its factors are coded."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy
import statsmodels.formula

from zamrobust.arrays import Bools, Floats
from zamrobust.errors import InputError, UnsupportedModelError
from zamrobust.formula.names import marked_names
from zamrobust.formula.parsed import outcome_terms
from zamrobust.formula.terms import categories_of, require_real_categories, used_columns
from zamrobust.hosts.statsmodels.factor_coding import Coding, ColumnCount
from zamrobust.hosts.statsmodels.factor_levels import read_levels
from zamrobust.models.dummy_blocks import DummyBlock
from zamrobust.models.groups.grouping import Grouping
from zamrobust.sample import Sample

_SPEC_NAME = "design_info" if statsmodels.__version__.startswith("0.14") else "model_spec"


def require_data(model: Any) -> None:
    if model.endog is None:
        raise UnsupportedModelError(
            "These results were stripped of their data by remove_data(). Fit the model again."
        )


def sample_of(model: Any, data: Any) -> Sample:
    missing = np.asarray(getattr(model.data, "missing_row_idx", []), dtype=np.intp)
    n_given = len(model.endog) + len(missing)
    positions, labels = np.delete(np.arange(n_given), missing), model.data.row_labels
    frame = getattr(model.data, "frame", None) if data is None else data
    regressors = () if model.exog is None else zip(model.exog_names, model.exog.T, strict=False)
    fitted = [(model.endog_names, model.endog), *regressors]
    try:
        return Sample.locate(labels, positions, n_given, frame).require_aligned(fitted)
    except InputError:
        if data is not None:
            raise
        # The frame has been edited since the fit. The audit needs only the labels.
        return Sample.locate(labels, positions, n_given)


def _with_patsy(method: Any, *args: Any, **kwargs: Any) -> Any:
    options = statsmodels.formula.options
    before, options.formula_engine = options.formula_engine, "patsy"
    try:
        return method(*args, **kwargs)
    finally:
        options.formula_engine = before


@dataclass(frozen=True, eq=False)
class Design:
    outcome: str
    names: list[str]
    sample: Sample
    formula: Any = None
    spec: Any = None
    """The formula's learnt state, with which results predict on new data."""
    coding: Coding | None = None
    factors: tuple[Grouping, ...] = ()
    """Each row's level, in the factors that lose columns when a level loses its last row."""
    unreadable: tuple[str, ...] = ()
    """Factors for which neither the columns nor the frame show each row's level."""
    first_spec: Any = None
    """The formula's `spec`, which stays when columns are absorbed or lost."""
    offset: Any = None
    """The formula's offset, as a function of the frame's columns."""
    weights_column: str | None = None
    """The column that was named as the weights. statsmodels keeps only their values."""

    @classmethod
    def of(cls, model: Any, data: Any = None) -> "Design":
        require_data(model)
        if model.endog.ndim != 1:
            raise UnsupportedModelError("Models with several outcomes are not supported.")
        sample, spec = sample_of(model, data), getattr(model.data, _SPEC_NAME, None)
        formula = getattr(model, "formula", None)
        if sample.source is not None:
            require_real_categories(spec, sample.source)
        if sample.source is not None and isinstance(spec, patsy.DesignInfo):
            sample = replace(
                sample,
                variables=used_columns([*outcome_terms(formula), *spec.terms], sample.source),
            )
        names = marked_names([str(name) for name in model.exog_names], spec)
        # With `subset=`, the formula has seen only part of `data`.
        seen = sample if data is None else sample_of(model, None)
        design = cls(str(model.endog_names), names, sample, formula, spec, first_spec=spec)
        seen = sample if seen.source is None else seen
        design = design.coded(model.exog, seen)
        frame = getattr(model.data, "frame", None)
        if seen.source is None and isinstance(frame, pd.DataFrame):
            # A frame that was edited since the fit still tells which levels were declared.
            declared = set(frame.select_dtypes("category"))
            factors = (f for f in design.factors if not declared & set(re.findall(r"\w+", f.name)))
            design = replace(design, factors=tuple(factors))
        return design

    def coded(self, regressors: Floats, seen: Sample) -> "Design":
        """The design with its factors, read from the sample that the formula was run on."""
        if not categories_of(self.spec) or len(self.spec.column_names) != len(self.names):
            return self
        coding, factors, unreadable = read_levels(self.spec, regressors, seen)
        return replace(self, coding=coding, factors=factors, unreadable=unreadable)

    def __getstate__(self) -> dict[str, Any]:
        # patsy's state does not pickle, and only prediction needs it.
        return {**vars(self), "spec": None, "first_spec": None, "formula": None}

    def only(self, stays: Bools) -> "Design":
        """Only these columns. The formula no longer builds them, so they cannot predict."""
        names = [name for name, stay in zip(self.names, stays, strict=True) if stay]
        return replace(
            self, names=names, formula=None, spec=None, coding=None, factors=(), unreadable=()
        )

    def column_count(self) -> ColumnCount:
        return (self.coding or Coding.plain(self.names)).count(self.factors)

    def dummy_blocks(self, regressors: Floats) -> list[DummyBlock]:
        """The main effects in 0/1 coding."""
        blocks = []
        for piece, span in self.coding.main_effects() if self.coding else ():
            if piece.contrasts is None:
                places = regressors[:, span] @ np.arange(1.0, len(piece.names) + 1)
                levels = Grouping(places.astype(np.intp), str(piece.factor))
                blocks.append(DummyBlock(np.arange(span.start, span.stop), levels))
        return blocks

    def build(self, kind: Any, outcome: Floats, regressors: Floats, **options: Any) -> Any:
        """A statsmodels model of this kind on the arrays, with the user's names and labels."""
        labels = self.sample.labels
        if self.spec is not None:
            options |= {"formula": self.formula, _SPEC_NAME: self.spec}
        model = kind(
            pd.Series(outcome, index=labels, name=self.outcome, copy=False),
            pd.DataFrame(regressors, index=labels, columns=self.names, copy=False),
            **options,
        )
        if self.spec is not None:
            model.formula, model.data.frame = self.formula, self.sample.source
        return model

    def sharing(self, kind: Any, data: Floats, **options: Any) -> Any:
        """As `build`, on read-only views of `data`, whose last column is the outcome."""
        view = np.broadcast_to(data, data.shape)
        return self.build(kind, view[:, -1], view[:, : len(self.names)], **options)

    def predicting(self, results: Any) -> Any:
        """Results of `build`, made to predict with patsy whichever engine statsmodels is set to."""
        if isinstance(self.spec, patsy.DesignInfo) and _SPEC_NAME == "model_spec":
            bare = results._results
            for name in {"predict", "get_prediction"} & set(dir(type(bare))):
                setattr(bare, name, partial(_with_patsy, getattr(type(bare), name), bare))
        return results

    def subset(self, keep: Bools) -> tuple["Design", Any]:
        """The formula's design on the kept rows, and the matrix from old columns to new ones."""
        coding = self.coding or Coding.plain(self.names)
        smaller, recoding = coding.without(self.factors, np.flatnonzero(~keep))
        factors = tuple(factor.take(keep) for factor in self.factors)
        design = replace(self, sample=self.sample.take(keep), factors=factors)
        if recoding.shape[1] < len(self.names):
            design = replace(design, names=marked_names(smaller.names, self.first_spec), spec=None)
        return replace(design, coding=smaller if self.coding else None), recoding
