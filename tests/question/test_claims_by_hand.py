"""Every kind of claim, crossed with codings, offsets, absorbed effects and sparse outcomes.

Each finding is compared with statsmodels or pyfixest, run again on the kept rows. By default a
part of the cross is run. ZAMROBUST_FULL_SWEEP=1 runs all of it, on more seeds.
"""

import os
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime

import zamrobust as zr

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels", "ignore:::pyfixest")
SWEEP = 3 if os.environ.get("ZAMROBUST_FULL_SWEEP") else 0
FAMILIES = {"y": sm.families.Gaussian, "rare": sm.families.Binomial, "count": sm.families.Poisson}
CODINGS = {
    "first": ("arm", "g"),
    "last": ("C(arm, Treatment('old'))", "C(g, Treatment('c'))"),
    "sum": ("C(arm, Sum)", "C(g, Sum)"),
    "poly": ("C(arm, Helmert)", "C(g, Poly)"),
}


def simulated(seed, rows=96):
    rng = np.random.default_rng(seed)
    x, z, v, noise = rng.normal(size=(4, rows))
    frame = pd.DataFrame({"x": x, "z": z, "v": v, "d": v + noise, "firm": np.arange(rows) // 8})
    frame["arm"] = rng.permutation(np.repeat(["new", "old"], [rows // 4, rows - rows // 4]))
    frame["g"] = rng.permutation(np.resize(list("abc"), rows))
    index = 0.3 * x + 0.4 * (frame.g == "b") + 0.4 * (frame.arm == "new")
    frame["y"] = index + 0.2 * frame.d + rng.normal(size=rows)
    frame["rare"] = 1 * (rng.random(rows) < expit(index - 2))
    frame["count"] = rng.poisson(np.exp(index - 1.7))
    return frame


@dataclass(frozen=True)
class Case:
    outcome: str
    coding: str
    offset: bool
    absorbed: bool

    def __str__(self):
        return f"{self.outcome}-{self.coding}{'-offset' * self.offset}{'-fe' * self.absorbed}"

    @property
    def formula(self):
        arm, g = CODINGS[self.coding]
        interaction = f" + x:{arm} + z" if self.outcome == "y" else ""
        return f"{self.outcome} ~ x + {arm} + {g}{interaction}"

    def offset_of(self, frame):
        """A linear formula's offset moves with x and arm. An array of exposures cannot."""
        moving = 0.1 * frame.x * frame.z + 0.2 * (frame.arm == "new")
        return self.offset * (moving if self.outcome == "y" else 0.3 * frame.v).to_numpy()

    def fit(self, frame):
        if self.outcome != "y":
            return zr.wrap(self.by_hand(frame))
        offset = " + offset(0.1 * x * z + 0.2 * (arm == 'new'))" * self.offset
        return zr.ols(self.formula + offset + " | firm" * self.absorbed, frame)

    def by_hand(self, frame):
        formula, family = self.formula + " + C(firm)" * self.absorbed, FAMILIES[self.outcome]()
        model = smf.glm(formula, frame, family=family, offset=self.offset_of(frame))
        return model.fit(tol=1e-11, maxiter=60)

    def effect(self, frame, results, variable, ends):
        """The mean change in the prediction, as a function of the coefficients."""
        spec = patsy.dmatrices(results.model.formula, frame)[1].design_info
        step, ends = (1, ends) if ends else (2e-5, (frame.x - 1e-5, frame.x + 1e-5))
        frames = [frame.assign(**{variable: end}) for end in ends]
        designs = [np.asarray(patsy.build_design_matrices([spec], it)[0]) for it in frames]
        offsets = [self.offset_of(it) for it in frames]

        def changes(params):
            before, after = (
                results.model.family.fitted(design @ params + offset)
                for design, offset in zip(designs, offsets, strict=True)
            )
            return (after - before) / step

        # Separated rows leave, unless the effect rests on them.
        separated = (self.outcome != "y") & (np.abs(frame[self.outcome] - results.mu) < 1e-7)
        stay = ~separated | (np.abs(changes(results.params.values)[separated]) > 1e-6).any()
        return lambda params: changes(params)[stay].mean()


def delta_method(results, function):
    params = results.params.to_numpy()
    gradient = approx_fprime(params, function, 1e-3, centered=True).ravel()
    return function(params), np.sqrt(gradient @ results.cov_params().to_numpy() @ gradient)


def g_names(names):
    return [name for name in names if name.startswith(("g[", "C(g"))]


def derivative(case, names):
    return zr.marginal_effect("x"), lambda kept, refit: case.effect(kept, refit, "x", None)


def two_levels(case, names):
    ends = ("old", "new") if case.coding == "last" else ("new", "old")
    return zr.marginal_effect("arm"), lambda kept, refit: case.effect(kept, refit, "arm", ends)


def given_change(case, names):
    claim = zr.marginal_effect("g", change=("c", "b"))
    return claim, lambda kept, refit: case.effect(kept, refit, "g", ("c", "b"))


def expression(case, names):
    def by_hand(kept, refit):
        at = list(refit.params.index).index(g_names(names)[0])
        return lambda params: np.expm1(params[at])

    return f"exp({g_names(names)[0]}) - 1", by_hand


def counts(case, names):
    def by_hand(kept, refit):
        places = refit.params.index.get_indexer(g_names(names))
        stay = (case.outcome == "y") | (np.abs(kept[case.outcome] - refit.mu) > 1e-7)
        rows = refit.model.exog[stay][:, places].sum(axis=0)
        return lambda params: params[places] @ rows / rows.sum()

    return zr.count_weighted(g_names(names)), by_hand


def _cross(kinds):
    """Nonlinear models with absorbed effects are pyfixest's, below."""
    cases = [Case(*it) for it in product(FAMILIES, CODINGS, (False, True), (False, True))]
    cases = [case for case in cases if case.outcome == "y" or not case.absorbed]
    pairs = [*product(cases, kinds)]
    # The stride shares no factor with the cross, so each kind meets each level of each setting.
    return [(*pair, seed) for seed in range(SWEEP or 1) for pair in pairs[:: 1 if SWEEP else 3]]


def _name(value):
    return getattr(value, "__name__", str(value))


def _with_finite_coefficients(case, seed):
    for attempt in range(100 * seed, 100 * seed + 100):
        frame = simulated(attempt)
        if all(frame.groupby(it)[["rare", "count"]].sum().to_numpy().min() for it in ("g", "arm")):
            return frame
    raise AssertionError("Every sample is separated.")


@pytest.mark.parametrize(
    ("case", "kind", "seed"),
    _cross([derivative, two_levels, given_change, expression, counts]),
    ids=_name,
)
def test_each_estimate_equals_statsmodels_on_the_kept_rows(case, kind, seed):
    frame = _with_finite_coefficients(case, seed)
    fit = case.fit(frame)
    claim, by_hand = kind(case, list(fit.params.index))
    if kind is counts and case.coding in ("sum", "poly"):
        with pytest.raises(zr.InputError, match="not a dummy"):
            fit.audit(claim)
        return
    audit = fit.audit(claim, targets=["sign", "significance"], max_share=0.3)
    findings = [it for it in audit.findings.values() if it.n_drop]
    assert findings
    for found, rows in [(audit, []), *((it, it.rows) for it in findings)]:
        kept = frame.drop(rows)
        refit = case.by_hand(kept)
        expected = delta_method(refit, by_hand(kept, refit))
        assert np.allclose([found.estimate, found.se], expected, rtol=0, atol=2e-3 * found.se)


@pytest.mark.parametrize(("case", "kind", "seed"), _cross(["joint", "common"]), ids=_name)
def test_each_verdict_equals_statsmodels_on_the_kept_rows(case, kind, seed):
    frame = _with_finite_coefficients(case, seed)
    fit = case.fit(frame)
    names = g_names(fit.params.index)
    if kind == "joint":
        found = fit.audit(zr.joint(names), max_share=0.4)["significance"]
        refit = case.by_hand(frame.drop(found.rows))
        matrix = np.eye(len(refit.params))[refit.params.index.get_indexer(names)]
        test = refit.wald_test(matrix, use_f=case.outcome == "y", scalar=True)
        assert found.estimate == pytest.approx(test.statistic, rel=1e-3)
        return
    table = fit.audit(["x", names[0]], targets="sign", max_share=0.5, method="amip")
    common = table.common_set("sign")
    refit = case.by_hand(frame.drop(common.rows))
    for name, audit in table.items():
        assert common.refits[name].estimate == pytest.approx(refit.params[name], abs=1e-5)
        assert refit.params[name] * audit.estimate < 0


@pytest.mark.parametrize(("coding", "absorbed"), [("last", True), ("sum", False), ("poly", True)])
def test_each_test_of_instruments_equals_statsmodels_on_the_kept_rows(coding, absorbed):
    frame, controls = simulated(0), " + ".join(CODINGS[coding])
    fit = zr.iv(f"y ~ {controls} + offset(x) + [d ~ v]", frame, absorb="firm" if absorbed else None)
    for claim, outcome in ((zr.anderson_rubin("d"), "I(y - x)"), (zr.first_stage(below=50), "d")):
        found = fit.audit(claim, max_share=0.4)["significance"]
        formula = f"{outcome} ~ v + {controls}" + " + C(firm)" * absorbed
        refit = smf.ols(formula, frame.drop(found.rows)).fit()
        assert found.estimate == pytest.approx(refit.tvalues["v"] ** 2)


@pytest.mark.parametrize(
    ("outcome", "term", "offset", "seed"),
    [
        (*it, seed)
        for it in [
            ("count", "C(g)", None),
            ("count", "i(g, ref='c')", "v"),
            ("rare", "C(g, contr.treatment('b'))", None),
            ("y", "i(g, ref='c')", None),
        ]
        for seed in range(SWEEP or 1)
    ],
)
def test_with_absorbed_effects_each_claim_equals_pyfixest_on_the_kept_rows(
    outcome, term, offset, seed
):
    pf = pytest.importorskip("pyfixest")
    frame = simulated(seed, 240).assign(firm=np.arange(240) // (2 if outcome == "y" else 4))

    def fit(rows):
        formula, options = f"{outcome} ~ x + {term} | firm", {"vcov": "hetero"}
        if outcome == "y":
            return pf.feols(formula, rows, **options)
        options |= {"iwls_tol": 1e-12, "iwls_maxiter": 100}
        if outcome == "rare":
            return pf.feglm(formula, rows, family="logit", **options)
        return pf.fepois(formula, rows, offset=offset, **options)

    def average(refit):
        rows = refit._data.g.value_counts()
        weights = np.array([0, *(rows[name.rstrip("]")[-1]] for name in names)])
        weights = weights / weights.sum()
        return weights @ refit.coef(), np.sqrt(weights @ refit._vcov @ weights)

    def growth(refit):
        slope = refit.coef()[names[0]]
        return np.expm1(slope), np.exp(slope) * refit.se()[names[0]]

    results = fit(frame)
    wrapped, names = zr.wrap(results, data=frame), list(results.coef().index[1:])
    for claim, by_hand in ((zr.count_weighted(names), average), (f"exp({names[0]}) - 1", growth)):
        found = wrapped.audit(claim, targets="sign")["sign"]
        expected = by_hand(fit(frame.drop(found.rows)))
        assert np.allclose([found.estimate, found.se], expected, rtol=0, atol=2e-3 * found.se)
