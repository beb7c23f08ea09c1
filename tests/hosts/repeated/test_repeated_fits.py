import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.regression.linear_model import OLSResults

import zamrobust as zr

lm = pytest.importorskip("linearmodels")
pytestmark = pytest.mark.filterwarnings("ignore::Warning:statsmodels", "ignore::Warning:scipy")


def frame(firms=20, years=5, seed=0):
    rng, n = np.random.default_rng(seed), firms * years
    df = pd.DataFrame(rng.normal(size=(n, 5)), columns=["x", "c", "z", "v", "e"])
    df["firm"], df["year"] = np.divmod(np.arange(n), years)
    df["y"] = 0.3 * df.x + 0.5 * df.c + rng.normal(size=firms)[df.firm] + df.e
    df["d"] = df.z + df.v + 0.5 * df.e + df.x
    df["w"], df["state"] = rng.uniform(1, 2, n), df.firm // 2
    df["n"] = rng.poisson(np.exp(1 + 0.4 * df.y) * df.w) * (rng.random(n) > 0.2)
    df["grade"] = pd.cut(df.y, [-np.inf, -0.5, 0.7, np.inf], labels=["low", "mid", "top"])
    df["gappy"] = df.c.mask(df.index == 7)
    return df.set_axis(df.index * 3 + 100)


class Scaled(GenericLikelihoodModel):
    """A normal regression whose constructor takes a further column."""

    def __init__(self, endog, exog, spread):
        self.spread = np.asarray(spread)
        super().__init__(endog, exog, extra_params_names=["log_sd"])

    def loglikeobs(self, params):
        sd = self.spread * np.exp(params[-1])
        return -0.5 * ((self.endog - self.exog @ params[:-1]) / sd) ** 2 - np.log(sd)


class Tobit(GenericLikelihoodModel):
    """It keeps its limit privately, and its `fit` takes no arguments."""

    def __init__(self, endog, exog, limit=0.0):
        self._limit = limit
        super().__init__(endog, exog, extra_params_names=["log_sd"])

    def loglikeobs(self, params):
        normal = stats.norm(self.exog @ params[:-1], np.exp(params[-1]))
        seen = self.endog > self._limit
        return np.where(seen, normal.logpdf(self.endog), normal.logcdf(self._limit))

    def fit(self):
        return super().fit(method="bfgs", disp=0)


class Normal(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return -0.5 * ((self.endog - params[0]) / np.exp(params[1])) ** 2 - params[1]


class MyOLS(sm.OLS):
    pass


class MyResults(OLSResults):
    pass


def in_my_results(d):
    plain = smf.ols("y ~ x", d).fit()._results
    return MyResults(plain.model, plain.params, plain.normalized_cov_params, use_t=True)


def ols(d, cov_type, **keywords):
    return smf.ols("y ~ x", d).fit(cov_type=cov_type, cov_kwds=keywords)


def correlated(d):
    together = d.firm.to_numpy()[:, None] == d.firm.to_numpy()
    return sm.GLS(d.y, sm.add_constant(d[["x"]]), np.eye(len(d)) + together).fit()


def absorbing(d, slopes=(), **settings):
    absorbed = d[["firm", *slopes]].astype({"firm": "category"})
    return lm.AbsorbingLS(d.y, d[["x"]], absorb=absorbed).fit(**settings)


def by_firm(d):
    return {"cov_type": "cluster", "cov_kwds": {"groups": d.firm}}


def own(d):
    model = Scaled(d.y, sm.add_constant(d[["x"]]), d.w)
    return model.fit(start_params=[0, 0, 0.2], method="bfgs", disp=0)


def inflated(d):
    options = {"exog_infl": sm.add_constant(d[["c"]]), "exposure": d.w}
    return sm.ZeroInflatedPoisson(d.n, sm.add_constant(d[["x"]]), **options).fit(disp=0)


def gee(d, structure, **options):
    return smf.gee("y ~ x", "firm", d, cov_struct=structure, **options).fit()


def panel(kind, formula="y ~ 1 + x + gappy", clusters=None, **settings):
    def fit(d):
        d = d.set_index(["firm", "year"], drop=False)
        weighted = {"weights": d.w} if settings.get("reweight") else {}
        grouped = {"cov_type": "clustered", "clusters": d[clusters]} if clusters else {}
        return kind.from_formula(formula, d, **weighted).fit(**settings, **grouped)

    return fit


IV = "y ~ 1 + c + [x ~ d + z + v]"
CAUCHY = sm.families.Binomial(sm.families.links.Cauchy())
STATSMODELS = {
    "negative binomial": lambda d: smf.negativebinomial("n ~ x + gappy", d).fit(disp=0),
    "clustered, exposure": lambda d: smf.negativebinomial("n ~ x + C(year)", d, exposure=d.w).fit(
        disp=0, maxiter=200, use_t=True, **by_firm(d)
    ),
    "generalised Poisson": lambda d: sm.GeneralizedPoisson.from_formula("n ~ x", d, p=2).fit(
        disp=0
    ),
    "zero-inflated": inflated,
    "ordered": lambda d: OrderedModel.from_formula("grade ~ x", d, distr="logit").fit(
        method="bfgs", disp=0
    ),
    "multinomial": lambda d: sm.MNLogit(d.grade, sm.add_constant(d[["x"]])).fit(disp=0),
    "own likelihood": own,
    "quantile": lambda d: smf.quantreg("y ~ x + gappy", d).fit(q=0.3),
    "quantile, iid": lambda d: smf.quantreg("y ~ x", d).fit(vcov="iid", kernel="gau"),
    "mixed": lambda d: smf.mixedlm("y ~ x", d, groups="firm").fit(reml=False),
    "nested": lambda d: smf.mixedlm(
        "y ~ x", d, groups="state", re_formula="1", vc_formula={"firm": "0 + C(firm)"}
    ).fit(),
    "GEE": lambda d: gee(d, sm.cov_struct.Exchangeable(), weights=d.w),
    "GEE in order": lambda d: gee(d, sm.cov_struct.Autoregressive(grid=False)),
    "GEE in time": lambda d: gee(d, sm.cov_struct.Autoregressive(grid=False), time=d.year),
    "Cox": lambda d: smf.phreg("w ~ x + c", d, status=(d.n > 0).to_numpy()).fit(),
    "conditional logit": lambda d: ConditionalLogit(1 * (d.y > 0), d[["x"]], groups=d.firm).fit(),
    "other link": lambda d: smf.glm(
        "w ~ x", d, family=sm.families.Gaussian(sm.families.links.Log())
    ).fit(**by_firm(d)),
    "trials, Newton": lambda d: smf.glm(
        "n + year ~ x", d.assign(year=d.year + 1), family=CAUCHY
    ).fit(method="newton"),
    "Tobit": lambda d: Tobit(d.y.clip(-0.5), sm.add_constant(d[["x"]]), -0.5).fit(),
    "no regressors": lambda d: Normal(d.y, extra_params_names=["x", "sd"]).fit([0, 0], disp=0),
    "beta": lambda d: BetaModel(d.w / 2.1, sm.add_constant(d[["x"]])).fit(disp=0),
    "Tukey": lambda d: smf.rlm("y ~ x", d, M=sm.robust.norms.TukeyBiweight()).fit(cov="H2"),
    "Huber's scale": lambda d: smf.rlm("y ~ x", d).fit(scale_est=sm.robust.HuberScale()),
    "GLS": correlated,
    "subclass": lambda d: MyOLS(d.y, d[["x"]]).fit(cov_type="HC1"),
    "subclass of results": in_my_results,
    "fixed scale": lambda d: ols(d, "fixed scale", scale=2),
    "panel HAC": lambda d: ols(d, "hac-panel", groups=d.firm.to_numpy(), maxlags=1),
    "automatic lags": lambda d: ols(d, "HAC", maxlags=None),
}
PANELS = {
    "random effects": panel(lm.RandomEffects, cov_type="clustered", cluster_entity=True),
    "small sample": panel(lm.RandomEffects, small_sample=True),
    "differences": panel(lm.FirstDifferenceOLS, "y ~ x + gappy", clusters="state"),
    "between": panel(lm.BetweenOLS, "y ~ 1 + x", clusters="state", reweight=True),
    "Fama-MacBeth": panel(lm.FamaMacBeth),
    "Fama-MacBeth, lags": panel(lm.FamaMacBeth, cov_type="kernel", bandwidth=1),
    "Driscoll-Kraay": panel(lm.PanelOLS, "y ~ x + EntityEffects", cov_type="kernel"),
}
INSTRUMENTED = {
    "LIML": lambda d: lm.IVLIML.from_formula(IV, d, fuller=1, weights=d.w).fit(debiased=True),
    "GMM": lambda d: lm.IVGMM.from_formula(IV, d, weight_type="clustered", clusters=d.firm).fit(
        cov_type="clustered", clusters=d.firm
    ),
    "iterated GMM": lambda d: lm.IVGMM.from_formula(IV, d).fit(iter_limit=50),
    "automatic bandwidth": lambda d: lm.IV2SLS.from_formula(IV, d).fit(cov_type="kernel"),
    "absorbed, with lags": lambda d: absorbing(d, cov_type="kernel"),
    "absorbed slopes": lambda d: absorbing(d, ["c"]),
}
FITS = STATSMODELS | PANELS | INSTRUMENTED


def numbers(results):
    """The estimate, standard error and p-value of x, for the last outcome if there are several."""
    errors = results.bse if hasattr(results, "bse") else results.std_errors
    names = getattr(results.params, "index", None)
    at = list(results.model.exog_names if names is None else names).index("x")
    return [np.ravel(np.asarray(it)[at])[-1] for it in (results.params, errors, results.pvalues)]


def without(df, labels):
    if isinstance(labels, pd.MultiIndex):
        return df[~pd.MultiIndex.from_frame(df[["firm", "year"]]).isin(labels)]
    return df.drop(labels)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FITS)
def test_a_refit_is_the_librarys_own(name):
    df, fit_on = frame(), FITS[name]
    results = fit_on(df)
    before, fit = numbers(results), zr.wrap(results)
    assert fit.results is results
    # These are single rows and the whole of one firm.
    positions = np.array([2, 11, 12, 43, *range(69, 75)])
    labels, host = fit.host.sample.labels[positions], fit.host
    contrast = 1.0 * (np.array(host.names) == ("top:x" if name == "multinomial" else "x"))
    ours = host.model.estimand(contrast).solve(positions)
    by_hand = numbers(fit_on(without(df, labels)))
    assert [ours.estimate, ours.se, ours.pvalue(0)] == pytest.approx(by_hand, rel=1e-5)
    assert numbers(results) == before
    pd.testing.assert_frame_equal(df, frame())


@pytest.mark.parametrize("name", ["own likelihood", "GMM"])
def test_scores_rank_the_rows_and_findings_hold_by_hand(name):
    df, fit_on = frame(firms=32), FITS[name]
    audit = zr.audit(fit_on(df), "x", targets="significance")
    finding = audit["significance"]
    assert audit.effort.ranking == "scores"
    assert audit.effort.refits <= 300
    by_hand = numbers(fit_on(without(df, finding.rows)))
    assert [finding.estimate, finding.se, finding.pvalue] == pytest.approx(by_hand, rel=1e-5)
    assert numbers(zr.wrap(fit_on(df)).drop(finding).results) == pytest.approx(by_hand, rel=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["mixed", "GEE", "differences", "random effects", "multinomial"])
def test_scores_predict_the_change_without_a_row(name):
    df, param = frame(), "top:x" if name == "multinomial" else "x"
    results = FITS[name](df)
    host = zr.wrap(results).host
    scores = host._pipeline.scores[param]
    rows = np.argsort(scores)[[0, 1, -2, -1]]
    refits = [FITS[name](without(df, host.sample.labels[[row]])) for row in rows]
    falls = [numbers(results)[0] - numbers(refit)[0] for refit in refits]
    assert scores[rows] == pytest.approx(falls, rel=0.5)


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_the_search_agrees_with_brute_force(seed):
    df = frame(firms=3, years=4, seed=seed)

    def fit_on(d):
        return sm.MNLogit(1 * (d.z.to_numpy() > 0), d[["x"]].to_numpy()).fit(disp=0)

    full = fit_on(df)

    def flips(rows):
        return fit_on(df.drop(list(rows))).params.item() * full.params.item() < 0

    fewest = next(k for k in range(1, 6) if any(map(flips, combinations(df.index, k))))
    finding = zr.audit(full, targets="sign", max_share=0.5)["sign"]
    assert finding.lower_bound <= fewest == finding.n_drop


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [smf.quantreg, smf.phreg])
def test_an_emptied_reference_level_spoils_only_what_is_measured_from_it(model):
    df = frame(firms=16)

    def fit_on(d):
        return model("w ~ x + C(year)", d).fit()

    fit = zr.wrap(fit_on(df))
    slopes, dummies = (fit.group_table(name, "year") for name in ("x", "C(year)[T.2]"))
    for year in (0, 3):
        by_hand = numbers(fit_on(df[df.year != year]))
        assert list(slopes.loc[year, ["estimate", "se"]]) == pytest.approx(by_hand[:2], rel=1e-5)
        assert numbers(fit.drop(df.index[df.year == year]).results) == pytest.approx(by_hand)
    assert list(dummies.index[dummies.estimate.isna()]) == [0, 2]


@pytest.mark.parametrize(
    ("kind", "option"), [(lm.RandomEffects, "small_sample"), (lm.BetweenOLS, "reweight")]
)
def test_an_option_that_left_no_trace_is_given_recorded_or_stated(kind, option):
    df = frame(firms=6).set_index(["firm", "year"])

    def fit_on(d, **settings):
        return kind.from_formula("y ~ 1 + x", d).fit(**settings)

    results = fit_on(df, **{option: True})
    assert f"the default {option}" in " ".join(str(zr.audit(results, "x", method="amip")).split())
    with zr.record() as fits:
        fit_on(df, **{option: True})
    (recorded,) = fits.values()
    by_hand = fit_on(df.iloc[3:], **{option: True})
    assert numbers(recorded.drop(df.index[:3]).results) == pytest.approx(numbers(by_hand))
    # Without a firm, the panel is still balanced.
    without_firm = zr.wrap(results).group_table("x", "firm").loc[2, "estimate"]
    assert without_firm == pytest.approx(fit_on(df.drop(2), **{option: True}).params.x)
    for settings in ({}, {option: True}):
        refit = zr.wrap(results, fit_options=settings).drop(df.index[:3])
        assert numbers(refit.results) == pytest.approx(numbers(fit_on(df.iloc[3:], **settings)))


@pytest.mark.filterwarnings("ignore")
def test_an_automatic_bandwidth_of_gmm_is_not_frozen():
    def fit_on(d):
        return lm.IVGMM.from_formula(IV, d).fit(cov_type="kernel")

    df = frame()
    results, by_hand = fit_on(df), fit_on(df.iloc[60:])
    assert by_hand.cov_config["bandwidth"] != results.cov_config["bandwidth"]
    refit = zr.wrap(results).drop(df.index[:60])
    assert numbers(refit.results) == pytest.approx(numbers(by_hand))


def test_a_path_can_follow_an_audit_that_spent_its_budget():
    df, fit_on = frame(), FITS["subclass"]
    audit = zr.wrap(fit_on(df), max_refits=40).audit("x")
    assert audit.effort.ran_out
    step = audit.path(3).iloc[-1]
    assert step.estimate == pytest.approx(fit_on(df.drop(df.index[step.positions])).params.x)


@pytest.mark.filterwarnings("ignore")
def test_rlm_must_converge_in_every_refit():
    results = FITS["Tukey"](frame())
    with pytest.raises(zr.ReproductionError, match="did not converge"):
        zr.wrap(results, fit_options={"maxiter": 3})


@pytest.mark.filterwarnings("ignore")
def test_a_fit_that_did_not_converge_is_refused():
    df = frame()
    with pytest.raises(zr.NotConvergedError):
        zr.wrap(smf.negativebinomial("n ~ x", df).fit(disp=0, maxiter=1))
    with pytest.raises(zr.ReproductionError, match="QuantReg fit cannot be reproduced"):
        zr.wrap(smf.quantreg("y ~ x", df).fit(max_iter=2))


def test_a_refit_that_does_not_converge_proves_nothing():
    class Stubborn(Scaled):
        def fit(self, **settings):
            return super().fit(**settings | ({"maxiter": 1} if len(self.endog) < 30 else {}))

    df = frame(firms=6)
    results = Stubborn(df.y, sm.add_constant(df[["x"]]), df.w).fit(method="bfgs", disp=0)
    audit = zr.wrap(results, max_refits=60).audit("x", targets="sign", max_share=0.05)
    assert audit.effort.max_refits == 60
    assert audit["sign"].n_drop is None
    assert audit["sign"].lower_bound == 1
    assert "did not converge" in audit.effort.first_failure


def test_a_likelihood_that_holds_its_own_data_is_refused():
    df = frame()

    def loglike(params):
        return stats.norm.logpdf(df.y - params[0] * df.x).sum()

    results = GenericLikelihoodModel(df.y, df[["x"]], loglike=loglike).fit(disp=0)
    with pytest.raises(zr.UnsupportedModelError, match=r"cannot be fitted again.*from_function"):
        zr.wrap(results)


def test_later_edits_do_not_reach_the_fit_and_it_pickles():
    df = frame()
    results = own(df)
    fit, expected = zr.wrap(results), numbers(own(df.iloc[1:]))
    results.model.spread = results.model.spread * 2
    results.model.exog = results.model.exog * 2
    copy = pickle.loads(pickle.dumps(fit.host))
    assert numbers(copy.refit(np.arange(len(df)) > 0).results) == pytest.approx(expected, rel=1e-5)
