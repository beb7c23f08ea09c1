"""How much the significance bound proves of a real regression, by default and certified."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import zamrobust as zr
from zamrobust.bounds.budget import Allowance
from zamrobust.bounds.find.significance import branching

VISITS = "mdvis ~ lncoins + idp + lpi + fmde + physlm + disea + hlthg + hlthf + hlthp"


@pytest.mark.parametrize(("cov_type", "least"), [("nonrobust", 240), ("HC1", 165)])
def test_the_rand_experiment(cov_type, least):
    fit = zr.ols(VISITS, sm.datasets.randhie.load_pandas().data, cov_type=cov_type)
    default, certified = (
        fit.audit("lncoins", targets=["significance"], certify=certify)["significance"]
        for certify in (False, True)
    )
    assert least <= certified.lower_bound <= certified.n_drop
    assert default.lower_bound >= 0.6 * certified.lower_bound


@pytest.mark.parametrize("param", ["idp", "disea"])
def test_a_first_attempt_that_aims_too_high_costs_little(param):
    """A limit on the share dropped lowers the first aim."""
    fit = zr.ols(VISITS, sm.datasets.randhie.load_pandas().data, cov_type="HC1")
    default, limited = (
        fit.audit(param, targets=["significance"], **options)["significance"].lower_bound
        for options in ({}, {"max_share": 0.01})
    )
    assert default >= 0.9 * limited


def test_settling_the_heavy_rows_raises_the_bound_under_population_weights(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 6)), columns=list("xabcde"))
    data = data.assign(y=0.7 * data.x + rng.normal(size=500), w=np.arange(1.0, 501) ** -0.8)
    fit = zr.ols("y ~ x + a + b + c + d + e", data, weights="w", cov_type="HC1")

    def bound():
        return fit.audit("x", targets="significance")["significance"].lower_bound

    alone = bound()
    monkeypatch.setattr(branching, "BRANCHES", Allowance(150, 150))
    assert bound() > alone + 1


def test_a_second_factor_with_many_levels_is_left_to_certify():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": np.repeat(range(66), 65), "b": np.tile(range(65), 66)})
    data["x"] = rng.normal(size=len(data))
    data["y"] = 0.06 * data.x + rng.normal(size=len(data))

    def finding(rows, **options):
        fit = zr.ols("y ~ x", rows, absorb=["a", "b"], cluster="a")
        return fit.audit("x", targets="significance", **options)["significance"]

    default = finding(data)
    assert (default.lower_bound, default.could_narrow) == (1, True)
    assert finding(data, certify=True).lower_bound > default.n_drop / 4
    assert finding(data[data.b < 64]).lower_bound > default.n_drop / 5
