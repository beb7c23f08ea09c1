"""The wild cluster bootstrap, against refits of every draw, wildboottest and brute force."""

import json
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import zamrobust as zr
from zamrobust.cli import main

BOOT = zr.wild_bootstrap()


def panel(seed, clusters=10, periods=4, effect=0.8):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(product(range(clusters), range(periods)), columns=["g", "t"])
    n = len(df)
    df["x"] = rng.normal(size=n) + rng.normal(size=clusters)[df.g]
    df["z"], df["w"] = rng.normal(size=n), rng.uniform(0.3, 3, n)
    df["y"] = effect * df.x + rng.normal(size=n) * 2 + rng.normal(size=clusters)[df.g]
    return df


def by_hand(df, terms=(), null=0.0):
    """The estimate and p-value of x, from a regression for every pattern of signs."""
    root = np.sqrt(df.w.to_numpy())[:, None]
    others = [np.ones(len(df)), df.z, *(pd.get_dummies(df[it]) for it in terms)]
    others = root * np.column_stack(others).astype(float)
    x, y = root * df[["x"]].to_numpy(), root * df[["y"]].to_numpy()
    design, member = np.hstack([x, others]), pd.get_dummies(df.g).to_numpy(float)
    inverse = np.linalg.pinv(design, 1e-10)

    def t(outcomes):
        scores = member.T @ (inverse[0][:, None] * (outcomes - design @ (inverse @ outcomes)))
        return np.abs(inverse[0] @ outcomes - null) / np.linalg.norm(scores, axis=0)

    fitted = null * x + others @ np.linalg.lstsq(others, y - null * x, rcond=1e-10)[0]
    signs = np.array([*product([-1, 1], repeat=member.shape[1])]).T
    larger = t(fitted + (y - fitted) * (member @ signs)) > t(y) * (1 + 1e-8)
    return (inverse[0] @ y).item(), larger.mean()


def by_package(model, df, cluster, param, weights="rademacher", draws=99_999):
    """wildboottest's p-value. It takes no weights, so it gets the weighted columns."""
    module = pytest.importorskip("wildboottest.wildboottest")
    tested = 1.0 * (np.array(model.exog_names) == param)
    boot = module.WildboottestCL(
        model.wexog, model.wendog, df[cluster].to_numpy(), tested, draws, seed=1
    )
    boot.get_scores("11", impose_null=True)
    boot.get_weights(weights)
    for step in ("numer", "denom", "tboot", "vcov", "tstat", "pvalue"):
        getattr(boot, f"get_{step}")()
    return boot.pvalue


@pytest.fixture
def uncompiled(monkeypatch):
    """wildboottest compiles its loop at every call, which takes seconds. NumPy gives the same."""
    module = pytest.importorskip("wildboottest.wildboottest")

    def denominators(scores, mixing, _ids, _draws, _count, weights, factor):
        return factor * np.square(scores[:, None] * weights - mixing @ weights).sum(axis=0)

    monkeypatch.setattr(module, "njit", lambda **_: lambda _loop: denominators)


def fit_of(df, terms=()):
    formula = "y ~ x + z" + f" | {' + '.join(terms)}" * bool(terms)
    return zr.ols(formula, df, weights="w", cluster="g")


@pytest.mark.parametrize("unit", [None, "g"])
@pytest.mark.parametrize("terms", [(), ("g",), ("t",), ("g", "t"), ("g", "t", "k")])
def test_p_values_and_intervals_equal_a_regression_for_every_draw(terms, unit):
    df = panel(1, 11, 6).sample(frac=0.9, random_state=0)
    df["k"] = np.arange(len(df)) % 3
    audit = fit_of(df, terms).audit("x", inference=BOOT, null=0.1, unit=unit, max_share=0.4)
    assert (audit.inference.draws, audit.inference.margin) == (2**11, 0)
    assert audit.pvalue == by_hand(df, terms, 0.1)[1]
    for end, out in zip(audit.conf_int, (-1e-5, 1e-5), strict=True):
        assert by_hand(df, terms, end + out)[1] < 0.05 < by_hand(df, terms, end - out)[1]
    assert audit["significance"].n_drop
    for finding in filter(lambda it: it.n_drop, audit.findings.values()):
        estimate, p = by_hand(df.drop(finding.rows), terms, 0.1)
        assert (finding.estimate, finding.pvalue) == pytest.approx((estimate, p))


@pytest.mark.parametrize(("seed", "unit"), [*product(range(6), ["g"]), (0, None), (3, None)])
def test_sets_and_bounds_agree_with_brute_force(seed, unit):
    df, most = panel(seed, 10, 3), 3 if unit else 2
    ids = df.g if unit else df.index.to_series()
    share = (most + 0.5) / ids.nunique()
    audit = fit_of(df, ["t"]).audit("x", inference=BOOT, unit=unit, max_share=share, certify=True)
    least = {}
    for size in range(most, 0, -1):
        for chosen in combinations(ids.unique(), size):
            estimate, p = by_hand(df[~ids.isin(chosen)], ["t"])
            flipped = estimate * audit.estimate < 0
            changed = (p < 0.05 and not flipped) != audit.significant
            met = {"sign": flipped, "significance": changed, "both": flipped and p < 0.05}
            least |= {target: size for target in met if met[target]}
    for target in audit:
        assert audit[target].n_drop == least.get(target)
        assert audit[target].lower_bound == least.get(target, most + 1)


def test_a_set_within_the_margin_neither_counts_nor_is_ruled_out():
    boot, seen = zr.wild_bootstrap(draws=299), 0
    for seed in range(4):
        df = panel(seed, 14, 3)
        fit = fit_of(df)
        options = {"inference": boot, "targets": "significance"}
        audit = fit.audit("x", unit="g", certify=True, max_share=0.3, **options)
        finding, margin = audit["significance"], audit.inference.margin
        assert margin == pytest.approx(2 * (0.05 * 0.95 / 299) ** 0.5)
        side = 1 if audit.significant else -1
        assert finding.n_drop is None or side * (finding.pvalue - 0.05) > margin
        singles = [fit_of(df[df.g != g]).audit("x", method="amip", **options) for g in range(14)]
        nearest = max(side * (it.pvalue - 0.05) for it in singles)
        assert (finding.lower_bound > 1) == (nearest < -margin)
        assert (finding.n_drop == 1) == (nearest > margin)
        seen += abs(nearest) < margin
    assert seen


def test_only_the_sign_lends_its_proof():
    fit = fit_of(panel(0, 40, 20, effect=0.5))
    plain, audit = fit.audit("x"), fit.audit("x", inference=BOOT)
    assert plain["significance"].lower_bound > 1
    assert (audit["significance"].lower_bound, audit["significance"].proof) == (1, "")
    assert audit["both"].lower_bound == audit["sign"].lower_bound == plain["sign"].lower_bound > 1


def test_a_cluster_keeps_its_weights_in_any_order_and_in_the_hosts_refit():
    df = panel(2, 20)
    fit = fit_of(df, ["g", "t"])
    audit = fit.audit("x", inference=BOOT, unit="g", targets="significance")
    options = {"inference": BOOT, "method": "amip", "targets": "sign"}
    assert fit_of(df[::-1].astype(float), ["g", "t"]).audit("x", **options).pvalue == audit.pvalue
    finding = audit["significance"]
    assert fit.drop(finding).audit("x", **options).pvalue == finding.pvalue
    options["inference"] = zr.wild_bootstrap(seed=1)
    assert fit.audit("x", **options).pvalue != audit.pvalue


def with_dummies(df):
    model = smf.wls("y ~ x + z + C(g) + C(t)", df, weights=df.w)
    return model.fit(cov_type="cluster", cov_kwds={"groups": df.g})


def with_pyfixest(df):
    feols = pytest.importorskip("pyfixest").feols
    return feols("y ~ x + z | g + t", df, weights="w", vcov={"CRV1": "g"})


def with_linearmodels(df):
    data, panels = df.set_index(["g", "t"]), pytest.importorskip("linearmodels")
    formula = "y ~ 1 + x + z + EntityEffects + TimeEffects"
    model = panels.PanelOLS.from_formula(formula, data, weights=data.w)
    return model.fit(cov_type="clustered", cluster_entity=True)


@pytest.mark.parametrize("host", [with_dummies, with_pyfixest, with_linearmodels])
def test_other_libraries_fits_get_the_same_p_values(host):
    df = panel(5, 10, 35, effect=0.3)
    audit = zr.audit(host(df), "x", inference=BOOT, targets="significance")
    finding = audit["significance"]
    assert audit.pvalue == by_hand(df, ["g", "t"])[1]
    assert finding.pvalue == by_hand(df.drop(df.index[finding.positions]), ["g", "t"])[1]


def close(ours, theirs):
    return abs(ours - theirs) < 4 * (theirs * (1 - theirs) / 9_000) ** 0.5 + 1e-3


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(("clusters", "weights"), [(7, "webb"), (25, "rademacher")])
def test_wildboottest_agrees(clusters, weights):
    df = panel(4, clusters, 8, effect=0.4)
    results = smf.ols("y ~ x + z", df).fit(cov_type="cluster", cov_kwds={"groups": df.g})
    audit = zr.audit(results, "x", inference=BOOT, max_share=0.4)
    assert audit.inference.weights.lower() == weights
    for fit, rows in [(audit, []), *((it, it.rows) for it in audit.findings.values() if it.n_drop)]:
        kept = df.drop(rows)
        assert close(fit.pvalue, by_package(smf.ols("y ~ x + z", kept), kept, "g", "x", weights))


@pytest.mark.usefixtures("uncompiled")
def test_the_castle_doctrine():
    df = pytest.importorskip("causaldata").castle.load_pandas().data
    df = df[["l_homicide", "post", "sid", "year", "popwt"]].astype(float)
    fit = zr.ols("l_homicide ~ post | sid + year", df, weights="popwt", cluster="sid")
    audit = fit.audit("post", inference=BOOT, targets="significance")
    finding, found = audit["significance"], []
    for ours, kept in ((audit, df), (finding, df.drop(finding.rows))):
        model = smf.wls("l_homicide ~ post + C(sid) + C(year)", kept, weights=kept.popwt)
        found.append(by_package(model, kept, "sid", "post"))
        assert close(ours.pvalue, found[-1])
    assert fit.pvalues["post"] < 0.03 < 0.045 < found[0]
    assert (found[1] < 0.05) != audit.significant
    assert "within two Monte Carlo" in " ".join(str(audit).split())


def test_every_report_says_which_p_value_it_shows():
    df = panel(0, 20)
    fits = {"a": fit_of(df), "b": fit_of(df, ["t"])}
    table = zr.audit_many(fits, "x", inference=BOOT, targets="significance")
    common = table.common_set("significance")
    for shown in (table["a"], table, common):
        for text in (str(shown), shown.to_latex(), shown.to_html(), shown.summary()):
            assert "wild cluster bootstrap" in " ".join(str(text).split())
        assert set(shown.to_frame()["inference"]) == {"the wild cluster bootstrap"}
        record = json.loads(shown.to_json())["audits"][0]["inference"]
        assert (record["draws"], record["seed"], record["weights"]) == (9999, 0, "Rademacher")
    for label, refit in common.refits.items():
        assert (refit.pvalue - 0.05) * (1 if table[label].significant else -1) > 0.004
    plain = fits["a"].audit("x", targets="sign")
    assert plain.inference is None
    assert "bootstrap" not in str(plain)


@pytest.mark.parametrize(
    ("make", "param", "cause"),
    [
        (lambda df: zr.ols("y ~ x", df), "x", "not clustered"),
        (lambda df: zr.ols("y ~ x", df, cluster=["g", "t"]), "x", "two ways"),
        (lambda df: zr.ols("y ~ x", df, cluster="g", cov_type="CRV3"), "x", "CRV1"),
        (lambda df: zr.iv("y ~ 1 + [x ~ z]", df, cluster="g"), "x", "instruments"),
        (fit_of, "x / z", "another kind"),
        (fit_of, zr.joint(["x", "z"]), "another kind"),
        (lambda df: smf.poisson("t ~ x", df).fit(disp=0), "x", "another kind"),
    ],
)
def test_other_fits_are_refused_with_the_cause(make, param, cause):
    with pytest.raises(zr.UnsupportedModelError, match=cause):
        zr.audit(make(panel(0, 20, 12)), param, inference=BOOT)


def test_the_command_gives_the_same(tmp_path, capsys):
    df = panel(0, 20)
    df.to_csv(tmp_path / "panel.csv", index=False)
    command = ["audit", str(tmp_path / "panel.csv"), "y ~ x + z", "--param", "x", "--weights", "w"]
    command += [
        "--cluster",
        "g",
        "--unit",
        "g",
        "--format",
        "json",
        "--draws",
        "999",
        "--seed",
        "3",
    ]
    assert main(command) == 2
    assert "needs --wild-bootstrap" in capsys.readouterr().err
    assert main([*command, "--wild-bootstrap"]) == 0
    (record,) = json.loads(capsys.readouterr().out)["audits"]
    audit = fit_of(df).audit("x", unit="g", inference=zr.wild_bootstrap(999, 3))
    assert record["pvalue"] == audit.pvalue
    assert [it["n_drop"] for it in record["findings"]] == [audit[it].n_drop for it in audit]


def test_bad_options_are_refused():
    fit = fit_of(panel(0, 40))
    for options in ({"draws": 0}, {"draws": 99.5}, {"seed": -1}, {"seed": None}):
        with pytest.raises(zr.InputError, match=next(iter(options))):
            zr.wild_bootstrap(**options)
    with pytest.raises(zr.InputError, match="wild_bootstrap"):
        fit.audit("x", inference="wild")
    with pytest.raises(zr.InputError, match="more draws"):
        fit.audit("x", inference=zr.wild_bootstrap(draws=50))
    with pytest.raises(zr.LimitError, match="40 clusters"):
        fit.audit("x", inference=zr.wild_bootstrap(draws=10**7))


@pytest.mark.parametrize("effect", [1e4, 1e5])
def test_rounding_does_not_count_the_samples_own_statistic_as_larger(effect):
    options = {"inference": BOOT, "method": "amip", "targets": "sign"}
    fits = [fit_of(panel(seed, 10, 6, effect), ["g", "t"]) for seed in range(4)]
    assert [fit.audit("x", **options).pvalue for fit in fits] == [0] * 4


def test_clusters_without_weight_do_not_count_in_the_choice_of_weights():
    df = panel(0, 12, 6)
    options = {"inference": BOOT, "method": "amip", "targets": "sign"}
    audit = fit_of(df.assign(w=df.w * (df.g < 4))).audit("x", **options)
    assert audit.inference.weights == "Webb"
    assert audit.pvalue == fit_of(df[df.g < 4]).audit("x", **options).pvalue
