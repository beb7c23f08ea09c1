"""Data and comparisons that the tests of partitioned fits share."""

from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import zamrobust as zr
from zamrobust.partitioned.dask_model import PASS_COST
from zamrobust.search import restarts

_OLS, _IV = "y ~ treat + gappy + region", "y ~ x + region + [took ~ treat + offer]"
MODELS = {
    "classical": (zr.ols, _OLS, "treat", {}),
    "HC0": (zr.ols, _OLS, "treat", {"cov_type": "HC0", "weights": "w"}),
    "clustered": (zr.ols, _OLS, "treat", {"cluster": "village", "weights": "w", "use_t": True}),
    "IV": (zr.iv, _IV, "took", {"weights": "w"}),
    "IV, HC1": (zr.iv, _IV, "took", {"cov_type": "HC1"}),
    "IV, clustered": (zr.iv, _IV, "took", {"cluster": "village", "weights": "w"}),
}


def households(size):
    """Villages span partitions, the east is in the first alone, and some values are missing."""
    rng = np.random.default_rng(5)
    x, (treat, offer) = rng.normal(size=size), rng.integers(2, size=(2, size))
    took = treat + 0.5 * offer + rng.normal(size=size)
    village = np.arange(size) // 12
    region = np.where(village < 4, "east", rng.choice(["north", "south", "west"], size))

    def gaps(values):
        return pd.Series(values).mask(rng.random(size) < 0.02)

    return pd.DataFrame(
        {
            "y": 0.25 * took + x + rng.standard_t(4, size),
            "treat": treat,
            "offer": offer,
            "took": took,
            "x": x,
            "gappy": gaps(x + rng.normal(size=size)),
            "age": rng.integers(18, 80, size).astype("int8"),
            "w": gaps(rng.random(size) * (rng.random(size) > 0.02)),
            "village": np.where(rng.random(size) < 0.1, village[::-1], village),
            "region": gaps(region),
            "owner": gaps(pd.array(rng.random(size) < 0.5, "boolean")),
            "rooms": pd.Series(rng.integers(3, size=size), dtype="Int64").mask(village == 1),
            "ordered": pd.Categorical.from_codes(village % 3, ["low", "mid", "high"], True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(size) // 5, "D"),
            "odd name": rng.normal(size=size),
        }
    )


def split(frame, cuts=(0, 150, 150, 151, 420)):
    """A Dask frame cut at these rows. By default two partitions are empty and one has one row."""
    parts = [frame[start:stop] for start, stop in pairwise([0, *cuts, len(frame)])]
    return dd.from_map(lambda part: part, parts, meta=frame[:0], enforce_metadata=False)


def assert_same_fit(ours, theirs):
    assert (ours.nobs, ours.df_resid) == (theirs.nobs, theirs.df_resid)
    close = {"rtol": 1e-8, "atol": 1e-11}
    for name in ("params", "bse", "pvalues"):
        pd.testing.assert_series_equal(getattr(ours, name), getattr(theirs, name), **close)
    pd.testing.assert_frame_equal(ours.conf_int(0.1), theirs.conf_int(0.1), **close)
    pd.testing.assert_frame_equal(ours.cov_params(), theirs.cov_params(), **close)


def assert_same_audit(audit, fit_in_memory):
    with pytest.MonkeyPatch.context() as patch:
        # In memory, a small problem would get more restarts.
        patch.setattr(restarts, "_STEP_OVERHEAD", restarts._STEP_OVERHEAD + PASS_COST)
        expected = fit_in_memory.audit(audit.param, targets=list(audit))
    for target in audit:
        found = audit[target], expected[target]
        for ours, theirs in (found, [finding.amip for finding in found]):
            assert ours.n_drop == theirs.n_drop is not None
            assert set(ours.rows.get_level_values("row")) == set(theirs.rows)
            for name in ("estimate", "se", "conf_int", "first_stage"):
                assert (getattr(ours, name) or 0) == pytest.approx(getattr(theirs, name) or 0, 1e-8)
