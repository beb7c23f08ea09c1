"""What a data editor needs to tell which fit an audit was made of."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from zamrobust.errors import InputError, ZamrobustError
from zamrobust.hosts.base import Host
from zamrobust.hosts.cluster_names import column_of
from zamrobust.hosts.fit_description import FitDescription, describe_fit
from zamrobust.models.covariance import Covariance
from zamrobust.models.dummy_blocks import DummyModel
from zamrobust.models.glm.likelihood import Likelihood
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.huber.huber_model import HuberModel
from zamrobust.models.linear.linear_model import LinearModel


def _first_text(*places: tuple[Any, str]) -> str | None:
    found = (getattr(owner, name, None) for owner, name in places)
    return next((text for text in found if isinstance(text, str) and text), None)


class Provenance:
    """It holds no results, so that it pickles. The `formula` is the user's, where we read it."""

    def __init__(self, host: Host, formula: str | None = None) -> None:
        results, self._model, self._sample = host.results, host.model, host.sample
        self._coefficients, self._zero_weights = host.names, host.counted_zero_weights
        self._weights_column = host.weights_column or _first_text((results, "_weights_name"))
        self._effect_names = (_first_text((results, "_fixef")) or "").replace("+", " ").split()
        self.formula = formula or _first_text(
            (getattr(results, "model", None), "formula"), (results, "_fml")
        )
        self.cov_type = _first_text(
            (host.model, "cov"),
            *((results, name) for name in ("cov_type", "_cov_type", "_vcov_type_detail")),
        )
        """As the fitting library names it."""

    @cached_property
    def fit_description(self) -> FitDescription:
        names = self._coefficients, self._weights_column, self._effect_names
        phrases = describe_fit(self._model, self._sample, self._covariance, self.cov_type, *names)
        return replace(phrases, zero_weights=self._zero_weights)

    @property
    def _covariance(self) -> Covariance | None:
        model = self._model
        return getattr(
            model.absorbed if isinstance(model, DummyModel) else model, "covariance", None
        )

    @property
    def clusters(self) -> tuple[Grouping, ...]:
        return self._covariance.clusters if self._covariance else ()

    def named_clusters(self) -> Grouping:
        """The one column that the fit was clustered on, with the user's own labels."""
        match self.clusters:
            case [Grouping(codes=codes, labels=labels) as one] if name := column_of(one):
                return Grouping(labels[codes], name)
        raise InputError("Pass unit=, the column of groups to leave out in turn.")

    def _columns(self) -> Iterator[Any]:
        model = self._model
        if isinstance(model, LinearModel | HuberModel):
            yield from model.data.T
        elif isinstance(model, Likelihood):
            yield from (*model.regressors.T, *model.rows)
        else:
            # The user's own code may read any column. Each hash is split to fit two floats.
            hashes = pd.util.hash_pandas_object(self._sample.frame().astype(str), index=False)
            yield from np.divmod(hashes.to_numpy(), np.uint64(2**32))
        if model.weights is not None:
            yield model.weights
        clusters = getattr(getattr(model, "covariance", None), "clusters", ())
        yield from (grouping.codes for grouping in (*getattr(model, "factors", ()), *clusters))

    @cached_property
    def sample_hash(self) -> str | None:
        """SHA-256 of the numbers that were fitted, in order. None if they are not in memory."""
        digest = hashlib.sha256(f"{self._model.nobs} rows".encode())
        try:
            for column in self._columns():
                # Adding zero turns −0 into 0.
                digest.update(np.ascontiguousarray(column + 0.0, dtype="<f8").data)
        except ZamrobustError:
            return None
        return f"sha256:{digest.hexdigest()}"

    def fields(self) -> dict[str, Any]:
        clusters = [{"name": column_of(one), "count": one.count} for one in self.clusters]
        return {
            "formula": self.formula,
            "covariance": {"type": self.cov_type, "clusters": clusters},
            "counted_zero_weights": self._zero_weights,
            "sample_hash": self.sample_hash,
        }
