"""The batched screens against refits, set by set."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import zamrobust as zr
from zamrobust.bounds.budget import Budget
from zamrobust.bounds.enumeration import leave_one_out, screen_choice
from zamrobust.bounds.enumeration.candidates import subsets
from zamrobust.bounds.enumeration.downdates import Downdates
from zamrobust.bounds.enumeration.leave_group_out import LeaveGroupOut
from zamrobust.bounds.enumeration.leave_one_out import LeaveOneOut
from zamrobust.bounds.enumeration.sizes import Enumeration
from zamrobust.errors import DegenerateFitError
from zamrobust.models.covariance import Adjustment, Convention, Covariance
from zamrobust.models.groups.grouping import Grouping
from zamrobust.models.linear.linear_model import LinearModel
from zamrobust.question.targets import CrossNull, GainSignificance, LoseSignificance
from zamrobust.question.units import Units

COVARIANCES = ("classical", "HC1", "HC2", "HC3", "HAC", "cluster", "two-way")
# Both ends of the interval, and the estimate. The null is far enough for every set to matter.
PROBES = [kind("", -1, null=1e3) for kind in (LoseSignificance, CrossNull, GainSignificance)]


@dataclass
class EveryCountMatters(Convention):
    classical: bool

    def irregular(self, unit_codes, size):
        return np.zeros(unit_codes.max() + 1, dtype=bool)

    def adjust(self, counts):
        freedom = counts.nobs - counts.rank
        factor = (1 if self.classical else counts.nobs + counts.absorbed) / freedom
        factors = tuple(factor * count / (count - 1) for count in counts.clusters)
        return Adjustment(factors or (factor,), min(counts.clusters, default=freedom + 1) - 1)


def linear_estimand(rng, rows, kind, iv, factors=(), clusters=None, extra=()):
    instruments = rng.normal(size=(rows, 2))
    regressor = instruments.sum(axis=1) + rng.standard_t(4, rows)
    design = np.column_stack([regressor, np.ones(rows), 50 + rng.lognormal(size=rows), *extra])
    first = Grouping(rng.integers(0, rows // 3, rows) if clusters is None else clusters)
    covariance = Covariance(
        EveryCountMatters(kind == "classical"),
        classical=kind == "classical",
        clusters={"cluster": (first,), "two-way": (first, Grouping(np.arange(rows) % 7))}.get(
            kind, ()
        ),
        lag_weights=np.array([1, 0.6, 0.3]) if kind == "HAC" else None,
        leverage_power={"HC2": 1, "HC3": 2}.get(kind, 0),
    )
    model = LinearModel(
        regressor + rng.standard_t(3, rows),
        design,
        covariance,
        weights=rng.lognormal(0, 0.5, rows) if rng.integers(2) else None,
        endogenous=np.arange(int(iv)),
        excluded=instruments if iv else None,
        factors=[Grouping(codes) for codes in factors],
    )
    return model.estimand(np.eye(design.shape[1])[0] * 2 + np.eye(design.shape[1])[2])


def gaps(estimand, units, sets, screen_type):
    """How far below the refit's margin each bound is, in standard errors. It is never above."""
    screen = screen_choice.Screens(estimand, units).for_size(len(sets), 1e9)
    assert type(screen) is screen_type
    bounds = np.array([screen.margins(sets, probe) for probe in PROBES]).T
    found = []
    for chosen, bound in zip(sets.T, bounds, strict=True):
        try:
            solution = estimand.solve(units.rows(chosen))
        except DegenerateFitError:
            continue
        assert PROBES[1].margin(solution) >= bound[1]
        if solution.has_se:
            found.append(([probe.margin(solution) for probe in PROBES] - bound) / solution.se)
    assert np.min(found) >= 0
    return np.array(found)


def cases():
    for kind in COVARIANCES:
        for iv in (False, True):
            for absorbed in (0,) if kind in ("HC2", "HC3") else (0, 1, 2):
                yield kind, iv, absorbed


@pytest.mark.parametrize(("kind", "iv", "absorbed"), list(cases()))
def test_downdates_of_rows_match_refits(kind, iv, absorbed):
    rng = np.random.default_rng(1)
    factors = [np.arange(24) % 4, np.arange(24) // 8][:absorbed]
    estimand = linear_estimand(rng, 24, kind, iv, factors)
    sets = next(subsets(24, 3, 2024))[:, ::50]
    assert np.quantile(gaps(estimand, Units(24), sets, Downdates), 0.9) < 1e-3


@pytest.mark.parametrize(("kind", "iv", "absorbed"), list(cases()))
@pytest.mark.parametrize("nested", [False, True])
def test_downdates_of_groups_match_refits(kind, iv, absorbed, nested):
    rng = np.random.default_rng(2)
    groups = np.sort(rng.integers(0, 8, 600))
    within = 20 * groups + rng.integers(0, 20, 600)
    factors = [within // 10, np.arange(600) % 3][:absorbed]
    estimand = linear_estimand(rng, 600, kind, iv, factors, within if nested else groups // 2)
    found = gaps(estimand, Units(600, Grouping(groups)), next(subsets(8, 2, 28)), Downdates)
    assert np.quantile(found, 0.9) < 1e-3


@pytest.mark.parametrize("iv", [False, True])
def test_a_dummy_for_each_unit_does_not_make_every_set_doubtful(iv):
    groups = np.arange(60) // 6
    dummies = [groups == level for level in range(1, 10)]
    estimand = linear_estimand(np.random.default_rng(3), 60, "cluster", iv, (), groups, dummies)
    assert (
        gaps(estimand, Units(60, Grouping(groups)), next(subsets(10, 2, 45)), Downdates).max()
        < 1e-3
    )


@pytest.mark.parametrize(("kind", "iv", "absorbed"), list(cases()))
@pytest.mark.parametrize("rows", [60, 4000])
def test_leave_one_out_brackets_refits(kind, iv, absorbed, rows, monkeypatch):
    # The band alone must hold too.
    monkeypatch.setattr(leave_one_out, "_MOST_ROWS_TO_UPDATE", 0)
    monkeypatch.setattr(screen_choice, "_FEW_ROWS", 0)
    monkeypatch.setattr(screen_choice, "_FEW_ROWS_WITH_LAGS", 0)
    rng = np.random.default_rng(4)
    factors = [rng.integers(0, 25, rows), np.arange(rows) % 3][:absorbed]
    estimand = linear_estimand(rng, rows, kind, iv, factors)
    sets = np.arange(60 if rows == 60 else 15)[None]
    gaps(estimand, Units(rows), sets, LeaveOneOut)
    monkeypatch.setattr(leave_one_out, "_MOST_ROWS_TO_UPDATE", rows)
    found = gaps(estimand, Units(rows), sets, LeaveOneOut)
    assert np.median(found[:, 1]) < 1e-3
    if kind == "classical" or (kind in ("cluster", "two-way") and not iv):
        assert np.median(found) < 1e-3
    elif rows > 60 and kind != "HAC" and not (iv and kind in ("HC2", "HC3")):
        assert np.median(found[:, [0, 2]]) < (0.6 if kind == "two-way" else 0.1)


@pytest.mark.parametrize("iv", [False, True])
def test_downdates_of_a_wide_design_match_refits(iv):
    rng = np.random.default_rng(6)
    extra = [*rng.normal(size=(20, 70)), np.arange(70) < 2]
    estimand = linear_estimand(rng, 70, "HC1", iv, extra=extra)
    found = gaps(estimand, Units(70), next(subsets(70, 2, 40)), Downdates)
    # The first set empties the dummy, and is left to a refit.
    assert np.isinf(found[0]).all() and np.quantile(found[1:], 0.9) < 1e-3


@pytest.mark.parametrize("far", [1e4, 1e7, 1e10])
@pytest.mark.parametrize("column", [0, -1])
@pytest.mark.parametrize(("screen_type", "few"), [(Downdates, 100), (LeaveOneOut, 0)])
def test_a_far_point_is_never_cleared_by_rounding(far, column, screen_type, few, monkeypatch):
    monkeypatch.setattr(screen_choice, "_FEW_ROWS", few)
    for kind in ("classical", "HC1"):
        estimand = linear_estimand(np.random.default_rng(5), 20, kind, False)
        estimand.model.data[0, column] = far
        gaps(estimand, Units(20), np.arange(20)[None], screen_type)


@pytest.mark.parametrize(("count", "size"), [(1, 1), (7, 1), (9, 4), (12, 11), (30, 3)])
def test_every_subset_comes_once(count, size):
    sets = np.hstack(list(subsets(count, size, 37)))
    assert sets.shape[1] == math.comb(count, size)
    assert set(map(tuple, sets.T.tolist())) == set(combinations(range(count), size))


@pytest.mark.parametrize(("kind", "iv", "absorbed"), list(cases()))
@pytest.mark.parametrize("nested", [False, True])
def test_the_band_for_each_of_many_groups_holds_the_refit(kind, iv, absorbed, nested):
    rng = np.random.default_rng(3)
    groups = rng.permutation(np.append(np.arange(70), rng.integers(0, 70, 430) ** 2 // 70))
    factors = [groups, np.arange(500) % 3][:absorbed]
    clusters = groups if nested else rng.integers(0, 12, 500)
    estimand = linear_estimand(rng, 500, kind, iv, factors, clusters)
    exact = kind == "HAC" or (iv and kind in ("HC2", "HC3"))
    sets = np.array([[*range(69, 8, -4), *range(6)]])
    found = gaps(
        estimand, Units(500, Grouping(groups)), sets, Downdates if exact else LeaveGroupOut
    )
    assert np.median(found.max(axis=1)) < 0.1


@pytest.mark.parametrize("clusters", [166, 4000])
def test_every_single_cluster_is_checked_by_default(clusters):
    rng = np.random.default_rng(4)
    data = pd.DataFrame(rng.normal(size=(5 * clusters, 7)), columns=list("yxabcde"))
    data["g"] = data.index // 5

    def fit(rows):
        options = {"cov_type": "cluster", "cov_kwds": {"groups": rows.g}}
        return smf.ols("y ~ x + a + b + c + d + e", rows).fit(**options)

    estimand = zr.wrap(fit(data)).host.model.estimand(np.eye(7)[1])
    units, full = Units(len(data), Grouping(data.g.to_numpy())), estimand.full
    leading = np.argsort(units.grouping.sums(full.estimate_scores))[-6:]
    lowest = min(fit(data[data.g != g]).conf_int().loc["x", 0] for g in leading)
    for gap, bound in ((1e-4, 1), (-1e-4, 2)):
        target = LoseSignificance("", -1, null=lowest + gap * full.se)
        proof = Enumeration(estimand, units, 50, Budget()).prove(target, 1, 50)
        assert (proof.lower_bound, proof.method) == (bound, "leave-one-out")
