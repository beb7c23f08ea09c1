"""The table of groups takes linear fits from downdates."""

import numpy as np
import pytest
from support.host_checks import numbers, panel

import zamrobust as zr
from zamrobust.models.linear.linear_model import LinearEstimand

FITS = {
    "classical": lambda d: zr.ols("y ~ x + c", d, weights="w"),
    "HC3": lambda d: zr.ols("y ~ x + c", d, cov_type="HC3"),
    "two-way": lambda d: zr.ols("y ~ x + c", d, cluster=["firm", "shift"], use_t=True),
    "absorbed": lambda d: zr.ols("y ~ x | firm + year", d, cluster="state", use_t=True),
    "IV": lambda d: zr.iv("y ~ c + [x ~ z + z2]", d, cluster="shift"),
    "emptied dummy": lambda d: zr.ols("y ~ x + I(1.0 * (state == 2))", d, cov_type="HC1"),
    "CRV3": lambda d: zr.ols("y ~ x + c", d, cluster="state", cov_type="CRV3"),
}
REFITS = {"emptied dummy": 1, "CRV3": 6}


@pytest.mark.parametrize("name", FITS)
def test_each_line_is_the_fit_by_hand(name, monkeypatch):
    df, refitted, solve = panel().assign(state=lambda it: it.state % 6), [], LinearEstimand.solve
    fit = FITS[name](df)

    def counting(self, dropped=np.empty(0, dtype=int)):  # noqa: B008
        refitted.append(len(dropped) > 0)
        return solve(self, dropped)

    monkeypatch.setattr(LinearEstimand, "solve", counting)
    table = fit.group_table("x", "state")
    assert sum(refitted) == REFITS.get(name, 0)
    for state, line in table.iterrows():
        expected = numbers(FITS[name](df[df.state != state]), "x")
        assert np.allclose(line[["estimate", "se", "ci_low", "ci_high"]], expected, rtol=1e-8)
