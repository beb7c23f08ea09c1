"""Cluster jackknife errors, against refits without each cluster by the textbook formula."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support.brute_force import one_hot
from support.host_checks import check_audit, check_drop, meets, numbers, panel

import zamrobust as zr
from zamrobust.bounds.prover import Prover
from zamrobust.cli import main
from zamrobust.question.targets import named_target


def slope(design, outcome, weights):
    """The first coefficient; NaN if it is not identified."""
    weighted = np.sqrt(weights)[:, None] * design
    sizes = np.linalg.norm(weighted, axis=0) + 1e-300
    line = np.linalg.pinv(weighted / sizes, 1e-10)[0]
    identified = np.allclose(line @ (weighted / sizes), np.eye(len(sizes))[0], atol=1e-7)
    return line @ (np.sqrt(weights) * outcome) / sizes[0] if identified else np.nan


def by_refits(design, outcome, weights, clusters):
    """The estimate, CV3 and the 95% interval. Rows of weight zero are gone."""
    estimate, present = slope(design, outcome, weights), np.unique(clusters[weights > 0])
    others = np.array([slope(design, outcome, weights * (clusters != g)) for g in present])
    se = np.sqrt((1 - 1 / len(present)) * np.sum((others - estimate) ** 2))
    reach = stats.t.ppf(0.975, len(present) - 1) * se
    return [estimate, se, estimate - reach, estimate + reach]


def sample(seed, n_clusters, n=240):
    rng = np.random.default_rng(seed)
    g = np.append(np.arange(4 * n_clusters) // 4, rng.integers(0, n_clusters // 2, n))[:n]
    df = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "z", "u"])
    df = df.assign(g=g, year=rng.permutation(n) % 4, firm=rng.permutation(n) % 80)
    df["y"] = 0.2 * df.x + df.z + df.u * (1 + df.x.abs()) + rng.normal(size=n_clusters)[g]
    df["fill"] = df.z.where(df.index != 5, 1e15)
    return df.assign(w=rng.lognormal(size=n), rare=1.0 * ((g == 1) & (df.z > -0.5)))


# The formula, its other columns, and its factors.
DESIGNS = {
    "plain": ("y ~ x + z", ["z"], []),
    "an emptied dummy": ("y ~ x + z + rare", ["z", "rare"], []),
    "a fill value": ("y ~ x + fill + rare", ["fill", "rare"], []),
    "cluster dummies": ("y ~ x + z + C(g)", ["z"], ["g"]),
    "nested": ("y ~ x + z | g", ["z"], ["g"]),
    "nested and crossed": ("y ~ x + z + rare | g + year", ["z", "rare"], ["g", "year"]),
    "crossed": ("y ~ x + z | firm", ["z"], ["firm"]),
}


def fitted(name, seed, n_clusters, n=240):
    df, (formula, columns, factors) = sample(seed, n_clusters, n), DESIGNS[name]
    dummies = [one_hot(df[factor].to_numpy()) for factor in factors]
    design = np.column_stack([df[["x", *columns]], np.ones(len(df)), *dummies])
    fit = zr.ols(formula, df, weights="w", cluster="g", cov_type="CRV3")
    return df, fit, partial(by_refits, design, df.y.to_numpy(), clusters=df.g.to_numpy())


@pytest.mark.parametrize("n_clusters", [4, 40])
@pytest.mark.parametrize("name", DESIGNS)
def test_errors_and_scores_are_those_of_refits(name, n_clusters):
    df, fit, refit = fitted(name, 0, n_clusters)
    weights = df.w.to_numpy().copy()
    assert np.allclose(numbers(fit.results, "x"), refit(weights), rtol=1e-7)

    dropped = np.union1d([0, 100], np.flatnonzero(df.g == 3))
    contrast = 1.0 * (np.array(fit.host.names) == "x")
    solution = fit.host.model.estimand(contrast).solve(dropped)
    weights[dropped] = 0
    expected = refit(weights)
    assert np.allclose([solution.estimate, solution.se, *solution.conf_int(0.95)], expected)
    assert np.allclose(numbers(fit.drop(dropped).results, "x"), expected)

    step = 1e-5 * np.random.default_rng(1).normal(size=len(df)) * (weights > 0)
    change = (refit(weights * (1 + step))[1] ** 2 - refit(weights * (1 - step))[1] ** 2) / 2
    assert solution.variance_scores @ step == pytest.approx(change, rel=1e-4)


def test_few_crossed_levels_are_downdated_and_many_are_refitted():
    for name, refits in (("nested and crossed", False), ("crossed", True)):
        df, fit, refit = fitted(name, 0, 4, 1000)
        assert fit.host.model.jackknife_plans[0].refits == refits
        assert np.allclose(numbers(fit.results, "x"), refit(df.w.to_numpy()))


@settings(max_examples=16, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), arms=st.booleans(), grouped=st.booleans())
def test_no_bound_passes_brute_force(seed, arms, grouped):
    """The proofs run alone, since a set that the search finds would cap a false bound."""
    rng = np.random.default_rng(seed)
    g = np.sort(np.append(np.arange(9), rng.integers(0, 9, 20))) if grouped else np.arange(12) // 2
    x = 1.0 * (g % 2) if arms else rng.standard_t(3, len(g))
    y = rng.choice([0.5, 2, 3]) * x + rng.normal(size=len(g))
    units, design = g if grouped else np.arange(12), np.column_stack([x, np.ones(len(g))])
    fit = zr.ols("y ~ x", pd.DataFrame({"x": x, "y": y, "g": g}), cluster="g", cov_type="CRV3")
    audit = fit.audit("x", unit="g" if grouped else None, max_share=0.3)
    question = audit._subject.question
    targets = {name: named_target(name, question.estimand.full, 0.95, 0.0) for name in audit}
    prover = Prover(question.estimand, question.units, list(targets.values()), 2, certify=True)

    before = by_refits(design, y, np.ones(len(g)), g)
    sets = [each for size in (1, 2) for each in combinations(range(units.max() + 1), size)]
    after = [by_refits(design, y, 1.0 * ~np.isin(units, each), g) for each in sets]
    for name, target in targets.items():
        sizes = [len(s) for s, it in zip(sets, after, strict=True) if meets(name, before, it)]
        assert prover.after_search(target, None).lower_bound == min(sizes, default=3)
        assert not sizes or audit[name].n_drop == min(sizes)


@pytest.mark.parametrize("arms", [False, True])
def test_only_the_signs_bound_is_shared_with_the_sandwich(arms):
    pf, rng = pytest.importorskip("pyfixest"), np.random.default_rng(2)
    g = np.arange(600) // 4
    x = 1.0 * (g % 2) if arms else rng.normal(size=600)
    df = pd.DataFrame({"g": g, "x": x, "y": 0.6 * x + rng.normal(size=600)})
    plain, audit = (
        zr.audit(pf.feols("y ~ x", df, vcov={name: "g"}), "x", data=df, unit="g", max_share=0.5)
        for name in ("CRV1", "CRV3")
    )
    assert audit["sign"].lower_bound == plain["sign"].lower_bound > 5
    assert plain["significance"].lower_bound > 3 >= audit["significance"].lower_bound


def test_tests_and_ratios_take_the_jackknifes_covariance():
    df = sample(3, 10)
    fit = zr.ols("y ~ x + z", df, cluster="g", cov_type="CRV3")

    def check(rows, test, ratio):
        fits = [
            np.c_[d.x, d.z, np.ones(len(d)), d.y]
            for d in (rows, *(rows[rows.g != g] for g in set(rows.g)))
        ]
        b, *others = (np.linalg.lstsq(it[:, :3], it[:, 3], rcond=None)[0][:2] for it in fits)
        cov = (1 - 1 / len(others)) * (others - b).T @ (others - b)
        gradient = np.array([1, -b[0] / b[1]]) / b[1]
        assert test is None or test.estimate == pytest.approx(b @ np.linalg.solve(cov, b) / 2)
        assert ratio is None or ratio.se == pytest.approx(np.sqrt(gradient @ cov @ gradient))

    test, ratio = fit.audit(zr.joint(["x", "z"]), max_share=0.5), fit.audit("x / z")
    check(df, test, ratio)
    check(df.drop(test["significance"].rows), test["significance"], None)
    check(df.drop(ratio["sign"].rows), None, ratio["sign"])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + c", {"vcov": {"CRV3": "state"}, "weights": "w"}),
        ("y ~ x + c", {"vcov": {"CRV3": "state+shift"}}),
        ("y ~ x + c | firm + year", {"vcov": {"CRV3": "shift"}}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*singleton")
def test_pyfixests_own_refits(formula, options):
    fit_on = partial(pytest.importorskip("pyfixest").feols, formula, **options)
    df = panel()
    if "|" in formula:
        # pyfixest refits once for each cluster, which is slow.
        df = df.assign(shift=df["shift"] % 4)
        check_drop(fit_on, df, df.index[:9], within=1e-4)
    else:
        check_audit(fit_on, df)


def test_the_published_error_of_nlswork(shared):
    df = pd.read_csv(shared / "data" / "nlswork.csv.gz").query("20 <= age <= 40")
    formula = "ln_wage ~ msp + union + race + C(grade) + C(age) + C(birth_yr)"
    fit = zr.ols(formula, df, cluster="ind_code", cov_type="CRV3")
    assert fit.bse["msp"] == pytest.approx(0.011150, abs=5e-7)


def test_the_command_has_them(tmp_path, capsys):
    df, _, refit = fitted("plain", 0, 10)
    df.to_csv(tmp_path / "data.csv")
    options = ["--param", "x", "--cluster", "g", "--cov-type", "crv3", "--weights", "w"]
    assert not main(["audit", str(tmp_path / "data.csv"), "y ~ x + z", *options])
    assert f"{refit(df.w.to_numpy())[1]:.4g}" in capsys.readouterr().out


def test_a_reference_level_within_one_cluster_spoils_nothing_else():
    df = sample(0, 10)
    df["k"] = np.where(df.g == 1, "a", np.where(df.z > 0, "b", "c"))
    fit = zr.ols("y ~ x + C(k)", df, cluster="g", cov_type="CRV3")
    others = np.c_[df.k == "a", df.k != "a"]
    for param, columns in (
        ("x", [df.x, df.k == "b"]),
        ("C(k)[T.b] - C(k)[T.c]", [df.k == "b", df.x]),
    ):
        design = np.column_stack([*columns, others]).astype(float)
        se = by_refits(design, df.y.to_numpy(), np.ones(len(df)), df.g.to_numpy())[1]
        assert fit.audit(param, method="amip").se == pytest.approx(se)
        assert fit.t_test(param).sd.item() == pytest.approx(se)
    assert list(fit.audit(method="amip")) == ["x"]


def test_refusals():
    df, options = sample(0, 10), {"cluster": "g", "cov_type": "CRV3"}
    fit = zr.ols("y ~ x + rare", df, **options)
    assert np.isnan(fit.bse["rare"]) and "CRV3" in str(fit.summary())
    with pytest.raises(zr.DegenerateFitError, match="without one of the clusters"):
        fit.audit("rare")
    with pytest.raises(zr.UnsupportedModelError, match="without instruments"):
        zr.iv("y ~ [x ~ z]", df, **options)
    with pytest.raises(zr.InputError, match="without cluster="):
        zr.ols("y ~ x", df, cov_type="CRV3")
