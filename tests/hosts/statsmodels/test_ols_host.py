"""Wrapped least squares against statsmodels' own fit on the reduced data."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.sandbox.regression.gmm import IV2SLS
from support.refit_checks import (
    EFFECTS,
    assert_audit,
    least_squares,
    numbers,
    reported,
    small_firms,
)
from support.simulated import (
    columns,
    economy,
)

import zamrobust as zr

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")


@pytest.mark.parametrize("effect", EFFECTS)
def test_wrapped_iv2sls(effect):
    data = economy(effect=effect).assign(const=1.0)

    def refit(rest):
        return IV2SLS(rest.y, rest[["const", "d", "x"]], rest[["z1", "x", "const", "z2"]]).fit()

    assert_audit(zr.wrap(refit(data)), "d", refit, data)
    with pytest.raises(zr.UnsupportedModelError, match="robust errors for IV2SLS are wrong"):
        zr.wrap(refit(data).get_robustcov_results("cluster", groups=data.g))


@pytest.mark.parametrize("param", ["C(firm)[T.3]", "Intercept", "C(h)[T.2]"])
def test_a_dummy_of_a_large_block_can_be_audited(param):
    data, refit = small_firms(), least_squares("y ~ x + C(firm) + C(h)", "HC1")
    audit = zr.audit(refit(data), param, targets="sign")
    after = refit(data.drop(audit["sign"].rows))
    assert reported(audit["sign"]) == pytest.approx(numbers(after, param))


def test_contrast_and_null():
    data, refit = economy(), least_squares("y ~ x + c + d", "HC1")
    fit = zr.wrap(refit(data))
    audit = fit.audit("c - 2*x", null=0.2, level=0.9)
    side = np.sign(audit.estimate - 0.2)
    test = refit(data.drop(audit["both"].rows)).t_test("c - 2*x")
    assert reported(audit["both"]) == pytest.approx(
        (*test.effect, *test.sd[0], *test.conf_int(0.1)[0])
    )
    assert (side * (test.conf_int(0.1) - 0.2) < 0).all()
    assert fit.audit({"c": 1, "x": -2}, null=0.2, level=0.9)["both"].rows.equals(audit["both"].rows)
    assert list(fit.audit(method="amip")) == ["Intercept", "x", "c", "d"]
    assert list(fit.audit(["d", "x - c"], method="amip")) == ["d", "x - c"]


def test_arrays_and_robustcov_results():
    data = economy()
    y, x = data.y.to_numpy().copy(), columns(data, ["x", "c"])
    y[[3, 40]] = np.nan
    results = sm.OLS(y, x, missing="drop").fit().get_robustcov_results("HC1")
    finding = zr.audit(results, "x1")["sign"]
    after = sm.OLS(np.delete(y, finding.rows), np.delete(x, finding.rows, 0), missing="drop").fit(
        cov_type="HC1", use_t=True
    )
    assert reported(finding) == pytest.approx((after.params[0], after.bse[0], *after.conf_int()[0]))
    assert zr.audit(results, "x1", data=data)["sign"].rows.equals(data.index[finding.rows])


@pytest.mark.parametrize("form", [np.asarray, np.diag])
def test_diagonal_gls_is_weighted_least_squares(form):
    data = economy()
    gls = smf.gls("y ~ x", data, sigma=form(1 / data.w.to_numpy())).fit()
    assert_audit(zr.wrap(gls), "x", least_squares("y ~ x", "nonrobust", "w"), data)


def test_longley_against_exact_arithmetic():
    from fractions import Fraction

    def exact_slope(frame):
        rows = np.array([[Fraction(value) for value in row] for row in frame.to_numpy()])
        system = rows[:, :-1].T @ rows
        for at in range(len(system) - 1):
            system[at + 1 :] -= np.outer(system[at + 1 :, at] / system[at, at], system[at])
        return float(system[-1, -1] / system[-1, -2])

    data = sm.datasets.longley.load_pandas().data.assign(one=1.0)
    data = data[["one", "GNP", "UNEMP", "ARMED", "POP", "YEAR", "GNPDEFL", "TOTEMP"]]
    audit = zr.audit(sm.OLS(data.TOTEMP, data.iloc[:, :-1]).fit(), "GNPDEFL")
    assert audit.estimate == pytest.approx(exact_slope(data), rel=1e-9)
    assert audit["sign"].estimate == pytest.approx(
        exact_slope(data.drop(audit["sign"].rows)), rel=1e-9
    )
