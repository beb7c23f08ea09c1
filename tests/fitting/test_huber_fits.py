"""zr.huber against statsmodels' RLM on the reduced data."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from support.refit_checks import (
    EFFECTS,
    assert_audit,
)
from support.simulated import (
    economy,
)

import zamrobust as zr


@pytest.mark.parametrize("effect", EFFECTS)
def test_huber(effect):
    data = economy(effect=effect)

    def refit(rest):
        return smf.rlm("y ~ x + c + d", rest).fit(conv="weights", tol=1e-12, maxiter=1000)

    assert_audit(zr.huber("y ~ x + c + d", data), "x", refit, data, rel=1e-6)


def test_huber_is_free_of_units_and_an_unconverged_rlm_is_reported():
    data = economy()
    scaled = data.assign(y=data.y * 1e8)
    small, large = zr.huber("y ~ x + c", data), zr.huber("y ~ x + c", scaled)
    np.testing.assert_allclose(large.params, 1e8 * small.params, rtol=1e-8)
    assert large.audit("x")["sign"].rows.equals(small.audit("x")["sign"].rows)
    assert zr.wrap(smf.rlm("y ~ x + c", data).fit()).audit("x")["sign"].n_drop
    for results in (smf.rlm("y ~ x + c", scaled).fit(), smf.rlm("y ~ x + c", data).fit(maxiter=2)):
        with pytest.raises(zr.NotConvergedError, match="had not converged"):
            zr.wrap(results)
