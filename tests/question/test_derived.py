"""Every kind of derived quantity: scores by finite differences, and the search by brute force."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support.claims import KINDS, Claim

import zamrobust as zr
from zamrobust.cli import main
from zamrobust.models.glm.families import Binomial, NegativeBinomial, PowerVariance


@pytest.mark.parametrize("seed", [1, 2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_scores_are_finite_differences(kind, seed):
    claim = Claim(kind, seed)
    scores, nudges = claim.fit.influence(claim.quantity).scores, 1e-6 * np.eye(len(claim.y))
    above, below = claim.value(1 + nudges), claim.value(1 - nudges)
    for name, high, low in zip(("estimate", "se"), above, below, strict=False):
        expected = (high - low) / 2e-6
        assert np.allclose(scores[name], expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("kind", KINDS)
def test_the_search_and_the_bounds_agree_with_brute_force(kind):
    for seed in (1, 2):
        claim = Claim(kind, seed)
        audit = claim.audit(3)
        for target, size in claim.minima(3).items():
            assert audit[target].lower_bound <= (size or 4)
            assert audit[target].n_drop == size or (size is None and audit[target].n_drop > 3)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 300))
    d, kids = rng.integers(2, size=300), rng.integers(4, size=300)
    return pd.DataFrame({"y": 1 * (0.3 * x + d + noise > 0.5), "x": x, "d": d, "kids": kids})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("d", {"dummy": True}),
        ("kids", {"count": True, "method": "eydx"}),
        ("x", {"at": "mean"}),
        ("kids", {"at": "mean", "method": "eyex"}),
        ("d", {"at": "mean", "dummy": True}),
        ("kids", {"at": "median", "method": "dyex"}),
        ("x", {"at": "zero", "method": "eydx"}),
    ],
)
def test_the_scores_of_get_margeff_are_finite_differences(frame, name, options):
    # One row among many copies of the data has a small weight, and can be added or taken away.
    copies = pd.concat([frame[:61]] * 100, ignore_index=True)

    def margins(rows):
        return smf.probit("y ~ x + d + kids", rows).fit(disp=0).get_margeff(**options)

    scores = zr.wrap(margins(copies)).influence(name).scores.loc[0, ["estimate", "se"]]
    more, fewer = (
        margins(rows).summary_frame().loc[name].to_numpy()[:2]
        for rows in (pd.concat([copies, copies[:1]]), copies[1:])
    )
    assert np.allclose(scores, (more - fewer) / 2, rtol=2e-3, atol=0)


@pytest.mark.parametrize("of_log", [False, True])
@pytest.mark.parametrize(
    ("family", "link"),
    [
        (Binomial("logit"), "Logit"),
        (Binomial("probit"), "Probit"),
        (Binomial("cloglog"), "CLogLog"),
        (Binomial("loglog"), "LogLog"),
        (PowerVariance(0, False), "Identity"),
        (PowerVariance(2, False), "InversePower"),
        (PowerVariance(3, False), "InverseSquared"),
        (NegativeBinomial(1.0), "Log"),
    ],
)
def test_each_link_has_its_mean_and_slopes(family, link, of_log):
    curve = family.log_mean_curve if of_log else family.mean_curve
    index = np.array([0.4, 1.3])
    mean = getattr(sm.families.links, link)().inverse(index)
    assert np.allclose(curve(index)[0], np.log(mean) if of_log else mean)
    differences = np.subtract(curve(index + 1e-6), curve(index - 1e-6)) / 2e-6
    assert np.allclose(curve(index)[1:], differences[:3], atol=1e-6)


def test_tables_plots_and_paths_take_them(frame):
    fit = zr.wrap(smf.logit("y ~ x * d", frame).fit(disp=0))
    table = fit.audit([zr.marginal_effect("x"), "x / d"], name=["Slope", "Ratio"], targets="sign")
    assert list(table) == ["Slope", "Ratio"]
    assert all("Slope" in text for text in (table.to_latex(), table.summary(), table.to_json()))
    audit = table["Slope"]
    assert audit.path().estimate.iloc[0] == audit.estimate
    assert audit.plot().lines
    assert table.plot().get_yticklabels()


def test_the_command_reads_them(frame, tmp_path, capsys):
    frame.to_csv(tmp_path / "data.csv", index=False)
    asked = ["marginal_effect(x)", "marginal_effect(kids, 0, 2)", "x / d", "count_weighted(^d$)"]
    main(["audit", str(tmp_path / "data.csv"), "y ~ x * d + kids", "--param", *asked])
    printed = capsys.readouterr().out
    assert all(it in printed for it in ("AME of x", "AME of kids, 0 to 2", "x / d", "Average of"))


def test_on_large_data_a_ratio_flips_with_its_nearer_part():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 70_000))
    fit = zr.ols("y ~ x + z", pd.DataFrame({"x": x, "z": z, "y": 0.03 * x + 0.02 * z + noise}))
    ratio, *parts = (fit.audit(it, targets="sign")["sign"] for it in ("x / z", "x", "z"))
    assert ratio.n_drop == min(part.n_drop for part in parts)
    assert ratio.through_pole
