import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.base._penalties import PSD
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
from statsmodels.gam.api import BSplines, GLMGam
from support.host_checks import assert_close, check_audit, numbers, ours, panel

import zamrobust as zr

pytestmark = pytest.mark.filterwarnings("ignore")
EQUAL = (np.array([[1.0, -1.0]]), np.zeros(1))


def stripped(results):
    results.remove_data()
    return results


def poisson_glm(df):
    return smf.glm("shift ~ x + c", df, family=sm.families.Poisson())


REFUSED = [
    ("regularised", lambda d: smf.ols("y ~ x + c", d).fit_regularized(alpha=0.1)),
    ("regularised", lambda d: smf.ols("y ~ x + c", d).fit_regularized(alpha=0.1, refit=True)),
    ("regularised", lambda d: smf.wls("y ~ x", d, weights=d.w).fit_regularized(alpha=1, L1_wt=0)),
    ("regularised", lambda d: poisson_glm(d).fit_regularized(alpha=0.1, refit=True)),
    ("regularised", lambda d: smf.poisson("shift ~ x", d).fit_regularized(alpha=1, disp=0)),
    ("GLMGam.*regularised", lambda d: GLMGam(d.y, d[["x"]], BSplines(d[["z"]], [4], [3])).fit()),
    ("constrained", lambda d: poisson_glm(d).fit_constrained("x = c")),
    ("constrained", lambda d: smf.poisson("shift ~ x + c", d).fit_constrained("x = c", disp=0)),
    ("regularised", lambda d: smf.mnlogit("shift ~ x", d).fit_regularized(alpha=1, disp=0)),
    ("regularised", lambda d: smf.mixedlm("y ~ x", d, groups="firm").fit(cov_pen=PSD(0.1))),
    ("constrained", lambda d: sm.GEE(d.y, d[["x", "c"]], d.firm, constraint=EQUAL).fit()),
    ("other rows", lambda d: TruncatedLFPoisson(d["shift"], d[["x"]]).fit(disp=0)),
    ("ARIMA.*series", lambda d: sm.tsa.ARIMA(d.y.to_numpy()).fit()),
    ("linear contrast", lambda d: smf.mnlogit("shift ~ x", d).fit(disp=0).get_margeff()),
    ("GLSAR.*whitening", lambda d: sm.GLSAR(d.y, d.x, rho=1).iterative_fit()),
    ("remove_data", lambda d: stripped(smf.mnlogit("shift ~ x", d).fit(disp=0))),
    ("remove_data", lambda d: stripped(smf.ols("y ~ x", d).fit())),
    ("remove_data", lambda d: stripped(poisson_glm(d).fit())),
    ("remove_data", lambda d: stripped(smf.poisson("shift ~ x", d).fit(disp=0))),
    ("OLS model has not been fitted", lambda d: smf.ols("y ~ x", d)),
    ("GLM model has not been fitted", poisson_glm),
    ("not DataFrame", lambda d: d.assign(model=1, host=2)),
    ("not NoneType", lambda d: None),
    ("not str", lambda d: "y ~ x"),
]


@pytest.mark.parametrize(("reason", "make"), REFUSED, ids=[reason for reason, _ in REFUSED])
def test_refused_by_name(reason, make):
    results = make(panel().dropna())
    with pytest.raises(zr.UnsupportedModelError, match=reason):
        zr.wrap(results)


@pytest.mark.parametrize(
    "options",
    [
        lambda d: {"cov_type": "HC3"},
        lambda d: {"cov_type": "cluster", "groups": d.state},
        lambda d: {"cov_type": "HAC", "maxlags": 2, "use_t": False},
    ],
    ids=["HC3", "cluster", "HAC"],
)
def test_get_robustcov_results(options):
    def robust(df):
        return smf.wls("y ~ x + c", df, weights=df.w).fit().get_robustcov_results(**options(df))

    def slope(results):
        return [results.params[1], results.bse[1], *results.conf_int()[1]]

    df = panel().dropna()
    fit = zr.wrap(robust(df))
    audit = fit.audit("x", targets="sign")
    assert_close(ours(audit), slope(robust(df)))
    assert_close(ours(audit["sign"]), slope(robust(df.drop(audit["sign"].rows))))
    assert_close(ours(audit["sign"]), numbers(fit.drop(audit["sign"]).results, "x"))


def test_results_that_were_pickled_are_still_plain(tmp_path):
    def fit_on(df):
        poisson_glm(df).fit().save(tmp_path / "results")
        return sm.load(tmp_path / "results")

    check_audit(fit_on, panel(), within=1e-4, targets="sign")


def test_optional_hosts_are_not_imported_for_other_results():
    code = (
        "import sys, zamrobust.api.batch, zamrobust.hosts.statsmodels.glm_host;"
        "assert not {'linearmodels', 'pyfixest'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
